package agreement

import (
	"slices"
	"sort"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

const (
	// votesKept bounds what one member can make the tally hold. An honest leader has
	// only a few blocks uncertified, and older votes are replaced by their quorums.
	votesKept = 64
	// quorumsKept bounds those that a member keeps for records which it does not hold yet.
	quorumsKept = 1024
	// signatureBytes is the size of an Ed25519 signature.
	signatureBytes = 64
)

type vote struct {
	kind      Kind
	ledger    signing.Tree
	signature []byte
	// checked is set once the signature is verified, which happens only when it matters.
	checked bool
	// relayed is set if it came within a quorum, and so may belong to another view than its sender says.
	relayed bool
}

func (v *vote) wire(slot int) *peerapi.Vote {
	return &peerapi.Vote{Commit: v.kind == Commit, Slot: uint32(slot), Size: v.ledger.Size, Root: v.ledger.Root[:], Signature: v.signature}
}

// A tally counts the witnesses and commits of one view.
type tally struct {
	*Member
	// first is the size of the view's first ledger. Whatever is shorter belongs to an earlier view.
	first uint64
	// votes[slot] ends with the newest, and sizes[slot] holds their sizes, where a search finds them side by side.
	votes [][]*vote
	sizes [][]uint64
	// quorums[kind] ascend by size.
	quorums [2][]Quorum
}

func newTally(m *Member) *tally {
	return &tally{Member: m, first: m.stored.Running.First, votes: make([][]*vote, len(m.peers)), sizes: make([][]uint64, len(m.peers))}
}

// add counts a vote that the member in slot is known to have sent.
func (t *tally) add(slot int, wire *peerapi.Vote) {
	ledger, ok := treeOf(wire.GetSize(), wire.GetRoot())
	if !ok || int(wire.Slot) != slot || len(wire.Signature) != signatureBytes || ledger.Size < t.first {
		t.forgers[slot] = true
		return
	}
	v := &vote{kind: Witness, ledger: ledger, signature: wire.Signature, checked: slot == t.Slot}
	if wire.Commit {
		v.kind = Commit
	}
	if t.keep(slot, v) {
		t.seekQuorum(v.kind, ledger)
	}
}

// keep reports whether the vote is new.
func (t *tally) keep(slot int, v *vote) bool {
	for i, size := range t.sizes[slot] {
		if size != v.ledger.Size {
			continue
		}
		if earlier := t.votes[slot][i]; earlier.ledger.Root != v.ledger.Root {
			t.prove(slot, earlier, v)
		} else if earlier.kind == v.kind {
			earlier.relayed = earlier.relayed && v.relayed
			return false
		}
	}
	drop := max(0, len(t.votes[slot])+1-votesKept)
	t.votes[slot], t.sizes[slot] = append(t.votes[slot][drop:], v), append(t.sizes[slot][drop:], v.ledger.Size)
	return true
}

func (t *tally) verify(slot int, v *vote) bool {
	return t.check(slot, &v.checked, Statement{Kind: v.kind, Ledger: v.ledger}, v.signature)
}

func (t *tally) prove(slot int, first, second *vote) {
	if c := &t.conduct; !c.proven[slot] && t.verify(slot, first) && t.verify(slot, second) {
		c.proven[slot] = true
		c.proofs = append(c.proofs, &peerapi.Equivocation{RosterHash: t.Roster.Hash[:], First: first.wire(slot), Second: second.wire(slot)})
	}
}

func (t *tally) find(slot int, kind Kind, ledger signing.Tree) *vote {
	for i, size := range slices.Backward(t.sizes[slot]) {
		if v := t.votes[slot][i]; size == ledger.Size && v.ledger == ledger && v.kind == kind {
			return v
		}
	}
	return nil
}

func (t *tally) seekQuorum(kind Kind, ledger signing.Tree) {
	if ledger.Size <= t.highest(kind).Size {
		return
	}
	matching, found := make([]*vote, 0, 16), 0
	for slot := range t.votes {
		if matching = append(matching, t.find(slot, kind, ledger)); matching[slot] != nil {
			found++
		}
	}
	if found < t.Roster.Quorum() {
		return
	}
	wire := &api.Quorum{RosterHash: t.Roster.Hash[:], Size: ledger.Size, Root: slices.Clone(ledger.Root[:])}
	for slot, v := range matching {
		if v != nil && len(wire.Signatures) < t.Roster.Quorum() && t.verify(slot, v) {
			wire.Signatures = append(wire.Signatures, &api.SlotSignature{Slot: uint32(slot), Signature: v.signature})
		}
	}
	if len(wire.Signatures) == t.Roster.Quorum() {
		t.record(kind, Quorum{ledger, wire})
	}
}

// record keeps every quorum that the member may yet use. One that is far behind keeps every other one.
// With only the newest it would never reach any, and readers who need its vouches would get nothing.
func (t *tally) record(kind Kind, quorum Quorum) {
	kept := t.quorums[kind]
	kept = kept[max(t.countWithin(kind, t.view.held.Size), 1)-1:]
	if len(kept) == quorumsKept {
		for i := range quorumsKept / 2 {
			kept[i] = kept[2*i]
		}
		kept = kept[:quorumsKept/2]
	}
	t.quorums[kind] = append(kept, quorum)
}

// addQuorum takes a lock or certificate that the member in slot passed on, or that was read from disk (slot 0).
func (t *tally) addQuorum(slot int, kind Kind, wire *api.Quorum) {
	if wire.GetSize() <= t.highest(kind).Size || wire.Size < t.first || t.forgers[slot] {
		return
	}
	quorum, err := t.Roster.CheckQuorum(kind, wire)
	if err != nil {
		t.forgers[slot] = true
		return
	}
	for _, signature := range quorum.Wire.Signatures {
		t.keep(int(signature.Slot), &vote{kind, quorum.Tree, signature.Signature, true, true})
	}
	t.record(kind, quorum)
}

// highest returns the highest lock (Witness) or certificate (Commit). Its size is 0 if there is none.
func (t *tally) highest(kind Kind) Quorum { return t.within(kind, ^uint64(0)) }

// within returns the highest that has at most the given size.
func (t *tally) within(kind Kind, size uint64) Quorum {
	if count := t.countWithin(kind, size); count > 0 {
		return t.quorums[kind][count-1]
	}
	return Quorum{}
}

func (t *tally) countWithin(kind Kind, size uint64) int {
	return sort.Search(len(t.quorums[kind]), func(i int) bool { return t.quorums[kind][i].Size > size })
}

// contradicted reports whether more than f members, so an honest one, say that they hold another ledger of the same size.
func (t *tally) contradicted(ledger signing.Tree) bool {
	against := 0
	for _, votes := range t.votes {
		if slices.ContainsFunc(votes, func(v *vote) bool { return !v.relayed && v.ledger.Size == ledger.Size && v.ledger.Root != ledger.Root }) {
			against++
		}
	}
	return against > t.Roster.Faults()
}

func (t *tally) open(beyond uint64, perSlot int) []*peerapi.Vote {
	var open []*peerapi.Vote
	for slot, votes := range t.votes {
		limit := len(open) + perSlot
		for _, v := range votes {
			if v.kind == Witness && v.ledger.Size > beyond && len(open) < limit {
				open = append(open, v.wire(slot))
			}
		}
	}
	return open
}
