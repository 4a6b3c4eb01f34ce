// Package tally counts the votes of one epoch. It has no clock, disk or network.
package tally

import (
	"bytes"
	"errors"
	"slices"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

const (
	// votesKept bounds what one member can make the tally hold. An honest leader has
	// only a few blocks uncertified, and older votes are replaced by their quorums.
	votesKept = 64
	// quorumsKept lets a replica that lags a little use the newest quorum that it can.
	quorumsKept = 32
)

// A Quorum is a verified lock or certificate.
type Quorum struct {
	signing.Tree
	Wire *api.Quorum
}

type vote struct {
	round     signing.Round
	ledger    signing.Tree
	signature []byte
	// checked is set once the signature is verified, which happens only when it matters.
	checked bool
}

// A Tally is not safe for concurrent use.
type Tally struct {
	roster *signing.Roster
	// votes[slot] ends with the newest.
	votes [][]*vote
	// sizes holds those of votes, where a search finds them side by side.
	sizes [][]uint64
	// quorums ascend by size.
	quorums map[signing.Round][]Quorum
	forged  []bool
	proofs  []*peerapi.Equivocation
}

// New returns an empty tally.
func New(roster *signing.Roster) *Tally {
	slots := len(roster.Members) + 1
	return &Tally{roster: roster, votes: make([][]*vote, slots), sizes: make([][]uint64, slots), forged: make([]bool, slots), quorums: map[signing.Round][]Quorum{}}
}

// RoundOf returns the round of a vote.
func RoundOf(v *peerapi.Vote) signing.Round {
	if v.Commit {
		return signing.Commit
	}
	return signing.Witness
}

func (v *vote) wire(slot int) *peerapi.Vote {
	return &peerapi.Vote{Commit: v.round == signing.Commit, Slot: uint32(slot), Size: v.ledger.Size, Root: v.ledger.Root[:], Signature: v.signature}
}

// Add counts a vote that the member in slot is known to have sent. With own set,
// the signature is the caller's and is not checked. It reports whether a new quorum resulted.
func (t *Tally) Add(slot int, wire *peerapi.Vote, own bool) bool {
	if t.forged[slot] {
		return false
	}
	if int(wire.GetSlot()) != slot || len(wire.Root) != len(signing.Hash{}) || len(wire.Signature) != 64 || wire.Size <= t.roster.Base.Size {
		t.forged[slot] = true
		return false
	}
	v := &vote{RoundOf(wire), signing.Tree{Size: wire.Size, Root: signing.Hash(wire.Root)}, wire.Signature, own}
	return t.keep(slot, v) && t.count(v.round, v.ledger)
}

// keep reports whether the vote is new.
func (t *Tally) keep(slot int, v *vote) bool {
	for i, size := range t.sizes[slot] {
		if size != v.ledger.Size {
			continue
		}
		earlier := t.votes[slot][i]
		if earlier.ledger.Root != v.ledger.Root {
			t.prove(slot, earlier, v)
		} else if earlier.round == v.round {
			return false
		}
	}
	if len(t.votes[slot]) == votesKept {
		t.votes[slot], t.sizes[slot] = t.votes[slot][1:], t.sizes[slot][1:]
	}
	t.votes[slot], t.sizes[slot] = append(t.votes[slot], v), append(t.sizes[slot], v.ledger.Size)
	return true
}

func (t *Tally) prove(slot int, first, second *vote) {
	proven := slices.ContainsFunc(t.proofs, func(p *peerapi.Equivocation) bool { return int(p.First.Slot) == slot })
	if !proven && t.check(slot, first) && t.check(slot, second) {
		t.proofs = append(t.proofs, &peerapi.Equivocation{RosterHash: t.roster.Hash[:], First: first.wire(slot), Second: second.wire(slot)})
	}
}

// check costs a forger one verification at most: after that its unchecked votes count for nothing.
func (t *Tally) check(slot int, v *vote) bool {
	if !v.checked && !t.forged[slot] {
		v.checked = t.roster.VerifyVote(slot, v.round, v.ledger, v.signature)
		t.forged[slot] = !v.checked
	}
	return v.checked
}

func (t *Tally) find(slot int, round signing.Round, ledger signing.Tree) *vote {
	for i, size := range slices.Backward(t.sizes[slot]) {
		if v := t.votes[slot][i]; size == ledger.Size && v.ledger == ledger && v.round == round {
			return v
		}
	}
	return nil
}

func (t *Tally) count(round signing.Round, ledger signing.Tree) bool {
	if ledger.Size <= t.Highest(round).Size {
		return false
	}
	matching := make([]*vote, len(t.votes))
	found := 0
	for slot := range t.votes {
		if matching[slot] = t.find(slot, round, ledger); matching[slot] != nil {
			found++
		}
	}
	if found < t.roster.Quorum() {
		return false
	}
	wire := &api.Quorum{RosterHash: t.roster.Hash[:], Size: ledger.Size, Root: ledger.Root[:]}
	for slot, v := range matching {
		if v != nil && len(wire.Signatures) < t.roster.Quorum() && t.check(slot, v) {
			wire.Signatures = append(wire.Signatures, &api.SlotSignature{Slot: uint32(slot), Signature: v.signature})
		}
	}
	if len(wire.Signatures) < t.roster.Quorum() {
		return false
	}
	t.record(round, Quorum{ledger, wire})
	return true
}

func (t *Tally) record(round signing.Round, quorum Quorum) {
	kept := t.quorums[round]
	if len(kept) == quorumsKept {
		kept = slices.Delete(kept, 0, 1)
	}
	t.quorums[round] = append(kept, quorum)
}

// ErrForged is returned for a quorum that does not verify.
var ErrForged = errors.New("sent a lock or certificate that does not verify")

// AddQuorum takes a lock or certificate that the member in slot passed on, or that
// was read from disk (slot 0). It reports whether it is the highest so far.
func (t *Tally) AddQuorum(slot int, round signing.Round, wire *api.Quorum) (bool, error) {
	if wire.GetSize() <= t.Highest(round).Size || t.forged[slot] {
		return false, nil
	}
	quorum, err := Verify(t.roster, round, wire)
	if err != nil {
		t.forged[slot] = true
		return false, ErrForged
	}
	for _, signature := range quorum.Wire.Signatures {
		t.keep(int(signature.Slot), &vote{round, quorum.Tree, signature.Signature, true})
	}
	t.record(round, quorum)
	return true, nil
}

// Verify checks a quorum and copies it, leaving behind whatever its sender added to it.
func Verify(roster *signing.Roster, round signing.Round, wire *api.Quorum) (Quorum, error) {
	ledger, err := roster.VerifyQuorum(round, wire)
	if err != nil {
		return Quorum{}, err
	}
	clean := &api.Quorum{RosterHash: roster.Hash[:], Size: ledger.Size, Root: ledger.Root[:]}
	for _, signature := range wire.Signatures[:roster.Quorum()] {
		clean.Signatures = append(clean.Signatures, &api.SlotSignature{Slot: signature.Slot, Signature: bytes.Clone(signature.Signature)})
	}
	return Quorum{ledger, clean}, nil
}

// Highest returns the highest lock (Witness) or certificate (Commit). Its size is 0 if there is none.
func (t *Tally) Highest(round signing.Round) Quorum { return t.Within(round, ^uint64(0)) }

// Within returns the highest that has at most the given size.
func (t *Tally) Within(round signing.Round, size uint64) Quorum {
	for _, quorum := range slices.Backward(t.quorums[round]) {
		if quorum.Size <= size {
			return quorum
		}
	}
	return Quorum{}
}

// Contradicted reports whether more than f members, so an honest one, hold another ledger of the same size.
func (t *Tally) Contradicted(ledger signing.Tree) bool {
	against := 0
	for _, votes := range t.votes {
		if slices.ContainsFunc(votes, func(v *vote) bool { return v.ledger.Size == ledger.Size && v.ledger.Root != ledger.Root }) {
			against++
		}
	}
	return against > t.roster.Faults()
}

// Forged reports whether the member in slot has sent something that does not verify.
func (t *Tally) Forged(slot int) bool { return t.forged[slot] }

// Witnessed returns the greatest size that the member in slot has claimed to witness lately.
func (t *Tally) Witnessed(slot int) (size uint64) {
	for _, v := range t.votes[slot] {
		size = max(size, v.ledger.Size)
	}
	return size
}

// Proofs returns an equivocation for each member that has been caught in one.
func (t *Tally) Proofs() []*peerapi.Equivocation { return slices.Clone(t.proofs) }

// Open returns, unverified, up to perSlot of each member's oldest witnesses beyond the given size.
func (t *Tally) Open(beyond uint64, perSlot int) []*peerapi.Vote {
	var open []*peerapi.Vote
	for slot, votes := range t.votes {
		limit := len(open) + perSlot
		for _, v := range votes {
			if v.round == signing.Witness && v.ledger.Size > beyond && len(open) < limit {
				open = append(open, v.wire(slot))
			}
		}
	}
	return open
}
