package agreement

import (
	"fmt"
	"slices"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
)

// An objection costs the leader its office and nothing more. An accusation goes to the refresher and can cost a
// server, so it is made only of what no honest member does on any machine, or of a silence that lasts.

const (
	silenceTicks  = 20
	withholdTicks = 50
	// lagTicks is how long a member that still makes progress may trail a certificate before it fetches.
	lagTicks = 10
)

// An Accusation is what the owner is to sign as a complaint.
type Accusation struct {
	Kind peerapi.Complaint_Kind
	// Accused is 0 for whoever leads, under semantics without views.
	Accused int
	Detail  string
}

type conductState struct {
	ticks       int
	accusations []Accusation
	proofs      []*peerapi.Equivocation
	// proven marks the slots that proofs holds one for.
	proven []bool
	// touchSince is when the member last failed to hear a quorum. Nobody is silent for longer than that.
	touchSince time.Duration
	// owed is a size that has been certified since tick owedSince. Every member should come to witness it.
	owed      uint64
	owedSince int
	// chased is a certified size that the ledger has been short of since tick chasedSince, and lastHeld its size on the last tick.
	chased, lastHeld uint64
	chasedSince      int
	lagging          bool
}

func (m *Member) accuse(kind peerapi.Complaint_Kind, slot int, format string, args ...any) {
	m.conduct.accusations = append(m.conduct.accusations, Accusation{kind, slot, fmt.Sprintf(format, args...)})
}

// Accusations returns those made since the last call. One that still stands is made again on each tick.
func (m *Member) Accusations() []Accusation {
	made := m.conduct.accusations
	m.conduct.accusations = nil
	return made
}

// Proofs returns an equivocation for each member that has been caught in one.
func (m *Member) Proofs() []*peerapi.Equivocation { return slices.Clone(m.conduct.proofs) }

// OpenVotes returns, unverified, each member's oldest few witnesses that are not certified here, to compare with other members'.
func (m *Member) OpenVotes(perSlot int) []*peerapi.Vote {
	return m.view.tally.open(m.certified.Size, perSlot)
}

// KeepsUp reports whether the member is in touch with a quorum, and holds all that it knows to be certified.
func (m *Member) KeepsUp() bool { return m.inTouch() && m.view.held.Size >= max(1, m.Known().Size) }

func (m *Member) watchLag() {
	c, held := &m.conduct, m.view.held.Size
	wanted, _ := m.Wanted()
	if held >= c.chased {
		c.chased, c.chasedSince = wanted.Size, c.ticks
	}
	c.lagging = held < wanted.Size && (held == c.lastHeld || c.ticks-c.chasedSince >= lagTicks)
	c.lastHeld = held
}

// watchForks accuses the leader on the word of f+1 members of this view. A lock or certificate is not
// enough for that, since a liar may have brought it from a later view.
func (m *Member) watchForks() {
	leader := 0
	if m.Roster.HasViews() {
		leader = m.Roster.LeaderOf(m.stored.Running.View)
	}
	switch {
	case slices.ContainsFunc(m.view.open, m.view.tally.contradicted):
		m.accuse(peerapi.Complaint_KIND_FORK, leader, "more than f members hold another ledger than this broker's")
		if m.inView() {
			m.object(Forking)
		}
	case m.view.forked && leader == 0:
		m.accuse(peerapi.Complaint_KIND_FORK, leader, "a quorum has signed another ledger than this broker's")
	}
}

func (m *Member) watchPeers() {
	c := &m.conduct
	m.watchForks()
	overdue := c.ticks-c.owedSince >= withholdTicks
	for _, member := range m.Roster.Members {
		p := &m.peers[member.Slot]
		switch quiet := m.now - max(p.lastHeard, c.touchSince); {
		case member.Slot == m.Slot:
		case m.forgers[member.Slot]:
			m.accuse(peerapi.Complaint_KIND_GUARD, member.Slot, "sent a vote, lock, certificate or proposal that does not verify")
		case !m.inTouch():
			// This member may be the one that is cut off.
			c.touchSince = m.now
		case quiet >= silenceTicks*m.Timeout/2:
			m.accuse(peerapi.Complaint_KIND_SILENCE, member.Slot, "has said nothing for %v", quiet.Round(time.Millisecond))
		case overdue && member.SigningKey != nil && p.furthest < c.owed:
			m.accuse(peerapi.Complaint_KIND_SILENCE, member.Slot, "has not witnessed record %d, certified %v ago", c.owed, withholdTicks*m.Timeout/2)
		}
	}
	if overdue || c.owed == 0 {
		c.owed, c.owedSince = m.certified.Size, c.ticks
	}
}
