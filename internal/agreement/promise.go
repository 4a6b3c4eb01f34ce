package agreement

import (
	"errors"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
)

// A Promise is all that a member must remember across a crash. It signs nothing that rests on a promise before that is stored.
type Promise struct {
	// Lock is the highest that it has committed to. It outlives views that lock nothing.
	Lock Quorum
	Views
}

// Views is the part of a promise that changes only with the leader.
type Views struct {
	// Wish is the highest view that the member has asked for.
	Wish uint64
	// Target is the view that it runs or is moving to. It signs nothing for an earlier one.
	Target uint64
	// Accepted is the latest start that it has accepted, Chosen the latest that a quorum
	// has accepted, and Running the latest that a quorum has confirmed.
	Accepted, Chosen, Running Start
	// Spent is the greatest size that it may have signed for before its ledger was last cut back.
	Spent uint64
	// Withdrawn is one more than the last view that it has withdrawn from (outcast.go).
	Withdrawn uint64
	// Escrow is that of a handover which it has accepted since Running began, if any.
	Escrow *peerapi.Escrow
}

// Claim returns how far the member has got.
func (p Promise) Claim() Claim { return Claim{p.Chosen, p.Lock} }

// Cuts counts up each time that the ledger is cut back: for a new view, and on withdrawing from one.
func (v Views) Cuts() uint64 {
	if v.withdrawn() {
		return 2*v.Running.View + 1
	}
	return 2 * v.Running.View
}

func (v Views) withdrawn() bool { return v.Withdrawn > v.Running.View }

// Encode returns what to store.
func (v Views) Encode() *peerapi.ViewPromises {
	return &peerapi.ViewPromises{
		Wish: v.Wish, Target: v.Target, Accepted: v.Accepted.Wire, Chosen: v.Chosen.Wire, Running: v.Running.Wire, Spent: v.Spent,
		Withdrawn: v.Withdrawn, Escrow: v.Escrow,
	}
}

// FirstPromise returns that of a member whose epoch has just begun.
func (r Roster) FirstPromise() Promise {
	first := r.firstStart()
	return Promise{Views: Views{Accepted: first, Chosen: first, Running: first}}
}

// Recall rebuilds a stored promise. Either part may be nil.
func (r Roster) Recall(lock *api.Quorum, views *peerapi.ViewPromises) (Promise, error) {
	claim, claimErr := r.CheckClaim(views.GetChosen(), lock)
	running, runningErr := r.checkStart(views.GetRunning())
	accepted, _ := r.parseStart(views.GetAccepted())
	return Promise{claim.Lock, Views{
		Wish: views.GetWish(), Target: views.GetTarget(), Accepted: accepted, Chosen: claim.Start, Running: running, Spent: views.GetSpent(),
		Withdrawn: views.GetWithdrawn(), Escrow: views.GetEscrow(),
	}}, errors.Join(claimErr, runningErr)
}

// Unsynced returns the promise that is to be stored next, if there is one.
func (m *Member) Unsynced() (Promise, bool) {
	if m.decided == m.stored {
		return Promise{}, false
	}
	m.pace.syncingSince = m.now
	return m.decided, true
}

// MustSync reports whether [Member.Unsynced] has a promise.
func (m *Member) MustSync() bool { return m.decided != m.stored }

// Synced takes the promise that has been stored.
func (m *Member) Synced(promise Promise) {
	m.pace.sync.add(m.now - m.pace.syncingSince)
	before := m.stored
	m.stored = promise
	if promise.Cuts() != before.Cuts() {
		m.enterView()
	}
	if promise.Views != before.Views {
		m.remindAll()
	}
	m.act()
}
