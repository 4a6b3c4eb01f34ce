package agreement

import (
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

func TestAQuorumFormsExactlyWhenANaiveCountSaysSo(t *testing.T) {
	type ballot struct {
		kind   Kind
		ledger signing.Tree
	}
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{4, 7}).Draw(t, "n")
		b := newBench(size)
		voters, highest := map[ballot]map[int]bool{}, map[Kind]signing.Tree{}
		for range 60 {
			slot := rapid.IntRange(1, size).Draw(t, "slot")
			cast := ballot{
				rapid.SampledFrom([]Kind{Witness, Commit}).Draw(t, "kind"),
				rapid.SampledFrom([]signing.Tree{ours(1), ours(2), theirs(1), theirs(2)}).Draw(t, "ledger"),
			}
			if voters[cast] == nil {
				voters[cast] = map[int]bool{}
			}
			voters[cast][slot] = true
			formed := len(voters[cast]) >= 2*(size/3)+1 && cast.ledger.Size > highest[cast.kind].Size
			if formed {
				highest[cast.kind] = cast.ledger
			}
			b.view.tally.add(slot, b.voteOf(slot, cast.kind, cast.ledger))
			got := b.view.tally.highest(cast.kind)
			if got.Tree != highest[cast.kind] {
				t.Fatalf("the highest quorum is for %v, with voters %v", got.Tree, voters)
			}
			if formed {
				if ledger, err := b.roster.VerifyQuorum(rounds[cast.kind], got.Wire); err != nil || ledger != cast.ledger {
					t.Fatalf("a client reads the quorum as for %v: %v", ledger, err)
				}
			}
		}
	})
}

func TestForgedVotesDoNotCount(t *testing.T) {
	e := newElectorate(4)
	asCommit := e.voteOf(1, Witness, ours(5))
	asCommit.Commit = true
	for name, forgery := range map[string]*peerapi.Vote{"a witness as a commit": asCommit, "another's vote": e.voteOf(4, Commit, ours(5)), "nothing": nil} {
		b := newBench(4)
		b.hear(1, &peerapi.Update{Votes: []*peerapi.Vote{forgery}})
		b.hearVote(2, Commit, ours(5))
		b.hearVote(3, Commit, ours(5))
		if b.Tick(); b.Known().Size != 0 || !slices.Equal(b.accused(), []int{1}) {
			t.Errorf("%s counted, or went unnoticed", name)
		}
		if b.view.tally.add(4, e.voteOf(4, Commit, ours(5))); b.Known().Size != 5 {
			t.Errorf("%s kept the honest votes from counting", name)
		}
	}
}

func TestAForgerCostsOneVerification(t *testing.T) {
	b, verified := newIdleBench(), 0
	b.Roster.Verify = func(slot int, s Statement, signature []byte) bool {
		verified++
		return b.roster.Verify(slot, s, signature)
	}
	forged := b.started(1, ours(1))
	forged.FirstSize++
	for range 10 {
		b.hear(1, &peerapi.Update{Started: forged})
	}
	if verified != 1 {
		t.Errorf("it verified %d signatures", verified)
	}
	b.Tick()
	b.expectObjection(t, Misbehaving, "after the leader's forgery")
}

func TestAQuorumIsOfOneRosterAndBeyondItsBase(t *testing.T) {
	e := newElectorate(4)
	e.roster.Base = ours(4)
	foreign := e.quorum(Witness, ours(5))
	foreign.RosterHash = make([]byte, 32)
	if _, err := e.roster.CheckQuorum(Witness, e.quorum(Witness, ours(5))); err != nil {
		t.Error(err)
	}
	if _, err := e.roster.CheckQuorum(Witness, foreign); !errors.Is(err, ErrForged) {
		t.Error("a lock that names another roster passed")
	}
	if _, err := e.roster.CheckQuorum(Witness, e.quorum(Witness, ours(4))); !errors.Is(err, ErrForged) {
		t.Error("a lock on the base passed")
	}
	if _, err := e.roster.CheckQuorum(Witness, e.quorum(Commit, ours(5))); !errors.Is(err, ErrForged) {
		t.Error("a certificate passed for a lock")
	}
}

func TestACertificateExposesAMemberThatSignedTwoLedgers(t *testing.T) {
	b := newBench(4)
	b.hearVote(1, Witness, ours(5))
	b.hear(2, &peerapi.Update{Certificate: b.quorum(Commit, theirs(5))})
	if proofs := b.Proofs(); len(proofs) != 1 || proofs[0].First.Slot != 1 || slices.Equal(proofs[0].First.Root, proofs[0].Second.Root) {
		t.Fatalf("the proofs are %v", proofs)
	}
}

func TestAProofHoldsOnlyVerifiedVotes(t *testing.T) {
	b := newBench(4)
	unsigned := b.voteOf(1, Witness, theirs(5))
	unsigned.Signature[0]++
	b.hear(1, &peerapi.Update{Votes: []*peerapi.Vote{b.voteOf(1, Witness, ours(5)), unsigned}})
	if proofs := b.Proofs(); len(proofs) != 0 {
		t.Fatalf("the proofs are %v", proofs)
	}
}

func TestAFloodIsBounded(t *testing.T) {
	b := newBench(4)
	for size := range uint64(10 * votesKept) {
		b.hear(1, &peerapi.Update{Votes: []*peerapi.Vote{{Slot: 1, Size: size + 1000, Root: make([]byte, 32), Signature: make([]byte, 64)}}})
	}
	if held := len(b.view.tally.votes[1]); held != votesKept {
		t.Errorf("it holds %d votes of one member", held)
	}
	for size := range uint64(quorumsKept + 1) {
		b.hear(2, &peerapi.Update{Lock: b.quorum(Witness, ours(size+1))})
	}
	if locks, debts := len(b.view.tally.quorums[Witness]), len(b.pace.debts); locks > quorumsKept || debts != debtsKept {
		t.Errorf("it holds %d locks and %d debts", locks, debts)
	}
}

func TestAMemberThatTrailsFarFindsCertificates(t *testing.T) {
	b := newBench(4)
	for size := range uint64(quorumsKept + 100) {
		b.hear(2, &peerapi.Update{Certificate: b.quorum(Commit, ours(size+1))})
	}
	if b.hold(50); b.Certified().Size < 49 {
		t.Errorf("with 50 records it has %d certified", b.Certified().Size)
	}
}

func TestASignatureCoversAllOfAStatement(t *testing.T) {
	e, signed := newElectorate(4), Statement{Kind: Accept, Ledger: ours(1)}
	signature := e.sign(1, signed)
	if !e.roster.Verify(1, signed, signature) || e.roster.Verify(2, signed, signature) || e.roster.Verify(5, signed, signature) {
		t.Error("the signature is not that of its slot alone")
	}
	for _, other := range []Statement{
		{Kind: Confirm, Ledger: ours(1)}, {Kind: Witness, Ledger: ours(1)}, {Kind: Accept, Ledger: ours(2)}, {Kind: Accept, Ledger: theirs(1)},
		{Kind: Accept, Ledger: ours(1), View: 1}, {Kind: Accept, Ledger: ours(1), First: 1}, {Kind: Accept, Ledger: ours(1), Reach: 1},
		{Kind: Accept, Ledger: ours(1), Rank: Rank{View: 1}}, {Kind: Accept, Ledger: ours(1), Rank: Rank{Size: 1}},
		{Kind: Accept, Ledger: ours(1), Successor: signing.Hash{1}},
	} {
		if e.roster.Verify(1, other, signature) {
			t.Errorf("it also signs %+v", other)
		}
	}
}
