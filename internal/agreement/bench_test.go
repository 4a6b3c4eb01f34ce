package agreement

import (
	"slices"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

// These tests cover what package internal/explore cannot reach or judge. Each drives one member, with real signatures.

const timeout = 100 * time.Millisecond

// ours is the history that the member holds, and theirs is another.
func ours(size uint64) signing.Tree   { return signing.Tree{Size: size, Root: signing.Hash{1}} }
func theirs(size uint64) signing.Tree { return signing.Tree{Size: size, Root: signing.Hash{2}} }

// An electorate is a roster with all its keys. Slot 1 leads view 0.
type electorate struct {
	roster Roster
	keys   []*signing.PrivateKey
}

func newElectorate(size int) electorate {
	roster := &signing.Roster{Hash: signing.Hash{9}, Semantics: ViewSemantics, Leader: 1}
	keys := make([]*signing.PrivateKey, size+1)
	for slot := 1; slot <= size; slot++ {
		keys[slot] = signing.KeyFromSeed([32]byte{byte(slot)})
		public := keys[slot].Public()
		roster.Members = append(roster.Members, signing.Member{Slot: slot, SigningKey: &public})
	}
	return electorate{RosterOf(roster), keys}
}

func (e electorate) sign(slot int, s Statement) []byte { return e.roster.Sign(e.keys[slot], slot, s) }

func (e electorate) voteOf(slot int, kind Kind, ledger signing.Tree) *peerapi.Vote {
	return (&vote{kind: kind, ledger: ledger, signature: e.sign(slot, Statement{Kind: kind, Ledger: ledger})}).wire(slot)
}

// signatures returns those of the first quorum of slots.
func (e electorate) signatures(s Statement) (all []*api.SlotSignature) {
	for slot := 1; slot <= e.roster.Quorum(); slot++ {
		all = append(all, &api.SlotSignature{Slot: uint32(slot), Signature: e.sign(slot, s)})
	}
	return all
}

func (e electorate) quorum(kind Kind, ledger signing.Tree) *api.Quorum {
	return &api.Quorum{RosterHash: e.roster.Hash[:], Size: ledger.Size, Root: ledger.Root[:], Signatures: e.signatures(Statement{Kind: kind, Ledger: ledger})}
}

func (e electorate) started(view uint64, base signing.Tree) *peerapi.ViewStart {
	start := Start{View: view, Base: base, First: base.Size + 1}
	return start.signedBy(Confirm, e.signatures(start.statement(Confirm))...).Wire
}

func (e electorate) answerOf(slot int, view uint64) *peerapi.Answer {
	answer := &peerapi.Answer{View: view, Slot: uint32(slot)}
	answer.Signature = e.sign(slot, answerStatement(answer))
	return answer
}

func (e electorate) proposal(view uint64) *peerapi.Proposal {
	return &peerapi.Proposal{View: view, FirstSize: 1, Answers: []*peerapi.Answer{e.answerOf(1, view), e.answerOf(2, view), e.answerOf(3, view)}}
}

// A bench is the member in the last slot, with an owner and peers that do only what a test says.
type bench struct {
	electorate
	*Member
	elapsed time.Duration
	// size is that of the ledger.
	size uint64
	// mute holds the peers that send no heartbeats.
	mute []int
}

func newBench(size int) *bench {
	b := newBenchIn(newElectorate(size), size)
	b.heartbeats()
	return b
}

func newBenchIn(e electorate, slot int) *bench {
	b := &bench{electorate: e}
	b.Member = New(Config{
		Roster: b.roster, Slot: slot, Timeout: timeout, Sign: func(s Statement) []byte { return b.sign(slot, s) },
		Holds: func(ledger signing.Tree) (bool, bool) {
			return ledger == ours(ledger.Size) && ledger.Size <= b.size, false
		},
	}, b.roster.FirstPromise(), 0)
	return b
}

// newIdleBench has four members, whose first ledger is certified.
func newIdleBench() *bench {
	b := newBench(4)
	b.certifyUpTo(1)
	return b
}

func (b *bench) heartbeats() {
	for slot := 1; slot < b.Slot; slot++ {
		if !slices.Contains(b.mute, slot) {
			b.hear(slot, &peerapi.Update{})
		}
	}
}

// hear takes an update from a peer that runs the same view.
func (b *bench) hear(slot int, update *peerapi.Update) {
	update.View = b.Running().View
	b.Hear(slot, update)
}

func (b *bench) hearVote(slot int, kind Kind, ledger signing.Tree) {
	b.hear(slot, &peerapi.Update{Votes: []*peerapi.Vote{b.voteOf(slot, kind, ledger)}})
}

func (b *bench) sync() {
	for promise, due := b.Unsynced(); due; promise, due = b.Unsynced() {
		b.Synced(promise)
	}
}

func (b *bench) hold(size uint64) {
	b.size = size
	b.Held(ours(size), b.Running().View)
}

func (b *bench) certifyUpTo(size uint64) {
	b.hold(size)
	b.hear(2, &peerapi.Update{Certificate: b.quorum(Commit, ours(size))})
}

// enter moves on to a view, in which nothing is then owed.
func (b *bench) enter(view uint64) {
	b.hear(2, &peerapi.Update{Started: b.started(view, ours(b.size))})
	b.sync()
	b.certifyUpTo(b.size + 1)
}

func (b *bench) pass(span time.Duration) {
	for end := b.elapsed + span; b.elapsed < end; {
		b.elapsed += time.Millisecond
		due := b.Alarm() != 0 && b.Alarm() <= time.Millisecond
		if b.Advance(b.elapsed); due {
			b.Wake()
		}
		if b.elapsed%(timeout/2) == 0 {
			b.heartbeats()
			b.Tick()
		}
	}
}

// says returns all that the member would tell a peer.
func (b *bench) says() *peerapi.Update { return b.Update(1, true) }

func (b *bench) hasWitnessed(size uint64) bool {
	return slices.ContainsFunc(b.says().Votes, func(v *peerapi.Vote) bool { return !v.Commit && v.Size == size })
}

// accused returns the slots that it has accused since the last call.
func (b *bench) accused() (slots []int) {
	for _, accusation := range b.Accusations() {
		slots = append(slots, accusation.Accused)
	}
	slices.Sort(slots)
	return slices.Compact(slots)
}

func (b *bench) expectObjection(t *testing.T, want Cause, when string) {
	t.Helper()
	if got := b.Objection(b.Running().View); got != want {
		t.Errorf("%s the objection is %q, not %q", when, got, want)
	}
}
