package agreement

import (
	"slices"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

const (
	// Window is how many records a member witnesses beyond its highest lock. That bounds how long an
	// abandoned lock can be, and so how many view records a liar can have written. It has room for two full blocks.
	Window = 2560
	// votesLogged covers the votes that a busy peer connection can fall behind by and still need.
	votesLogged = 32
)

// viewState is what a member forgets when its view changes.
type viewState struct {
	tally *tally
	// held is the ledger, once that is known to be in this view.
	held signing.Tree
	// open holds the latest ledgers that the member has held and that are not certified, oldest first.
	open []signing.Tree
	// witnessed and committed are the greatest sizes that it has dealt with in each round.
	witnessed, committed uint64
	// votes holds its latest, for each peer to be sent at its own pace. cast counts them all.
	votes  []*peerapi.Vote
	cast   uint64
	latest [2]*peerapi.Vote
	// forked is set once a quorum has signed another ledger.
	forked bool
}

// enterView is called when the ledger has been cut back, or after a restart.
func (m *Member) enterView() {
	m.view, m.reach = viewState{tally: newTally(m)}, 0
	m.view.tally.addQuorum(0, Witness, m.stored.Lock.Wire)
	for slot := range m.peers {
		m.peers[slot].votesSent, m.peers[slot].witnessed = 0, 0
	}
	m.restartPace()
}

// Held takes the synced ledger after a block, and the view of its last record.
func (m *Member) Held(ledger signing.Tree, view uint64) {
	// What comes after the member has left the view is never signed, and the next leader may not hear of it in time.
	if m.inView() {
		m.reach = max(m.reach, ledger.Size)
	}
	// Records of a later view may have been fetched. A witness for what followed them would count in that view.
	if v := &m.view; view == m.stored.Running.View && ledger.Size >= m.stored.Running.First && ledger.Size > v.held.Size {
		v.held = ledger
		v.open = append(v.open[max(0, len(v.open)+1-votesLogged):], ledger)
		m.owe(ledger.Size, 0)
		m.act()
	}
}

// Room returns how many records may be added from the leader's blocks now.
func (m *Member) Room() uint64 {
	if !m.inView() || m.decided.withdrawn() {
		return 0
	}
	return m.limit() - min(m.limit(), m.view.held.Size)
}

// limit is the greatest size that may be witnessed. It counts only what a view change is sure to hear of.
func (m *Member) limit() uint64 {
	if !m.Roster.HasViews() {
		return ^uint64(0)
	}
	return max(m.stored.Running.First-1, m.stored.Lock.Size, m.view.tally.highest(Commit).Size) + Window
}

// certify takes the steps of both rounds that are due.
func (m *Member) certify() {
	v := &m.view
	if m.inView() {
		for _, ledger := range v.open {
			if ledger.Size > v.witnessed && ledger.Size <= m.limit() {
				if v.witnessed = ledger.Size; !m.decided.withdrawn() {
					m.vote(Witness, ledger)
				}
			}
		}
		if lock := v.tally.within(Witness, v.held.Size); lock.Size > m.decided.Lock.Size && m.holds(lock) {
			m.decided.Lock = lock
		}
		// The commit waits for the lock to be stored, so that whoever helped to make a certificate can still show its lock.
		if lock := m.stored.Lock; lock.Size > v.committed && lock.Size >= m.stored.Running.First {
			v.committed = lock.Size
			m.vote(Commit, lock.Tree)
		}
	}
	// Once a new view is decided the owner is about to cut the ledger back, to what was certified by then.
	reached := v.tally.within(Commit, v.held.Size)
	if m.decided.Running.View == m.stored.Running.View && reached.Size > m.certified.Size && m.holds(reached) {
		// A view's first records show only that views can change.
		if m.certified = reached; reached.Size > m.stored.Running.First {
			m.pace.stalledSince = 0
		}
	}
	v.open = slices.DeleteFunc(v.open, func(ledger signing.Tree) bool { return ledger.Size <= min(m.certified.Size, v.witnessed) })
	m.settleDebts()
}

func (m *Member) holds(quorum Quorum) bool {
	if m.view.forked {
		return false
	}
	if slices.Contains(m.view.open, quorum.Tree) {
		return true
	}
	holds, erased := m.Holds(quorum.Tree)
	if !holds && !erased {
		m.Forked()
	}
	return holds
}

func (m *Member) vote(kind Kind, ledger signing.Tree) {
	// The member may have signed for another ledger of this size, and taken that back.
	if ledger.Size <= m.stored.Spent {
		return
	}
	signature := m.Sign(Statement{Kind: kind, Ledger: ledger})
	if signature == nil {
		return
	}
	v := &m.view
	vote := &peerapi.Vote{Commit: kind == Commit, Slot: uint32(m.Slot), Size: ledger.Size, Root: ledger.Root[:], Signature: signature}
	v.votes, v.latest[kind] = append(v.votes[max(0, len(v.votes)+1-votesLogged):], vote), vote
	v.cast++
	v.tally.add(m.Slot, vote)
}

// RecallCertificate gives a restarted member the certificate that it had.
func (m *Member) RecallCertificate(wire *api.Quorum) {
	m.view.tally.addQuorum(0, Commit, wire)
	m.act()
}

// Certified returns the highest certificate of this epoch whose records the member holds.
func (m *Member) Certified() Quorum { return m.certified }

// Known returns the highest certificate of this epoch that the member has seen.
func (m *Member) Known() Quorum {
	if highest := m.view.tally.highest(Commit); highest.Size > m.certified.Size {
		return highest
	}
	return m.certified
}

// Wanted returns the ledger to fetch from peers if the owner's is shorter, and whether it is certified or only a base.
func (m *Member) Wanted() (ledger signing.Tree, certified bool) {
	if highest := m.view.tally.highest(Commit); highest.Size > 0 {
		return highest.Tree, true
	}
	return m.stored.Running.Base, false
}
