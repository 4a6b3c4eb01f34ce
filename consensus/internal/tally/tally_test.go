package tally

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

type electorate struct {
	roster *signing.Roster
	keys   []*signing.PrivateKey
}

func newElectorate(size int) electorate {
	e := electorate{&signing.Roster{}, make([]*signing.PrivateKey, size+1)}
	for slot := 1; slot <= size; slot++ {
		e.keys[slot] = signing.KeyFromSeed([32]byte{byte(slot)})
		public := e.keys[slot].Public()
		e.roster.Members = append(e.roster.Members, signing.Member{Slot: slot, SigningKey: &public})
	}
	return e
}

func (e electorate) vote(slot int, round signing.Round, ledger signing.Tree) *peerapi.Vote {
	return (&vote{round: round, ledger: ledger, signature: e.roster.Vote(e.keys[slot], slot, round, ledger)}).wire(slot)
}

func TestAQuorumFormsExactlyWhenANaiveCountSaysSo(t *testing.T) {
	type ballot struct {
		round  signing.Round
		ledger signing.Tree
	}
	rapid.Check(t, func(t *rapid.T) {
		e := newElectorate(rapid.SampledFrom([]int{4, 7}).Draw(t, "n"))
		tally := New(e.roster)
		voters, highest := map[ballot]map[int]bool{}, map[signing.Round]uint64{}
		for range 60 {
			slot := rapid.IntRange(1, len(e.roster.Members)).Draw(t, "slot")
			b := ballot{
				rapid.SampledFrom([]signing.Round{signing.Witness, signing.Commit}).Draw(t, "round"),
				signing.Tree{Size: rapid.Uint64Range(1, 2).Draw(t, "size"), Root: signing.Hash{rapid.ByteMax(1).Draw(t, "root")}},
			}
			if voters[b] == nil {
				voters[b] = map[int]bool{}
			}
			voters[b][slot] = true
			want := len(voters[b]) >= 2*(len(e.roster.Members)/3)+1 && b.ledger.Size > highest[b.round]
			if got := tally.Add(slot, e.vote(slot, b.round, b.ledger), false); got != want {
				t.Fatalf("a quorum formed: %v, with voters %v", got, voters[b])
			}
			if want {
				highest[b.round] = b.ledger.Size
				if ledger, err := e.roster.VerifyQuorum(b.round, tally.Highest(b.round).Wire); err != nil || ledger != b.ledger {
					t.Fatalf("the quorum is for %v: %v", ledger, err)
				}
			}
		}
	})
}

func TestForgedVotesDoNotCount(t *testing.T) {
	e, ledger := newElectorate(4), signing.Tree{Size: 5}
	asCommit := e.vote(1, signing.Witness, ledger)
	asCommit.Commit = true
	for name, forgery := range map[string]*peerapi.Vote{"a witness as a commit": asCommit, "another's vote": e.vote(4, signing.Commit, ledger), "nothing": nil} {
		tally := New(e.roster)
		tally.Add(1, forgery, false)
		tally.Add(2, e.vote(2, signing.Commit, ledger), false)
		if tally.Add(3, e.vote(3, signing.Commit, ledger), false) || !tally.Forged(1) {
			t.Errorf("%s counted, or went unnoticed", name)
		}
		if !tally.Add(4, e.vote(4, signing.Commit, ledger), false) {
			t.Errorf("%s kept the honest votes from counting", name)
		}
	}
}

func TestACertificateExposesAMemberThatSignedTwoLedgers(t *testing.T) {
	e, told, certified := newElectorate(4), signing.Tree{Size: 5}, signing.Tree{Size: 5, Root: signing.Hash{1}}
	elsewhere, here := New(e.roster), New(e.roster)
	for slot := 1; slot <= 3; slot++ {
		elsewhere.Add(slot, e.vote(slot, signing.Commit, certified), false)
	}
	here.Add(1, e.vote(1, signing.Witness, told), false)
	if _, err := here.AddQuorum(4, signing.Witness, elsewhere.Highest(signing.Commit).Wire); err == nil {
		t.Error("a certificate passed for a lock")
	}
	if _, err := here.AddQuorum(2, signing.Commit, elsewhere.Highest(signing.Commit).Wire); err != nil {
		t.Fatal(err)
	}
	if proofs := here.Proofs(); len(proofs) != 1 || proofs[0].First.Slot != 1 || !here.Contradicted(told) || here.Contradicted(certified) {
		t.Fatalf("the proofs are %v", proofs)
	}
}

func TestAFloodOfVotesIsBounded(t *testing.T) {
	tally := New(newElectorate(4).roster)
	for size := range uint64(10 * votesKept) {
		tally.Add(1, &peerapi.Vote{Slot: 1, Size: size + 1, Root: make([]byte, 32), Signature: make([]byte, 64)}, false)
	}
	if len(tally.votes[1]) != votesKept {
		t.Fatalf("it holds %d votes of one member", len(tally.votes[1]))
	}
}
