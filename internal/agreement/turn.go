package agreement

import "time"

// A leader's credit is spent by requests, and not by time. Where requests are rare a liar could make it last for
// long, cut the honest turns short, and so be in office whenever one comes. So a leader that has been late before
// keeps its office only in proportion to how long it was out of it. Honest leaders fall under this too on a
// busy machine. Their turns then grow from one round to the next, so the changes soon become rare.

// A record is what a member remembers of a slot's earlier turns in this epoch.
type record struct {
	lateness   time.Duration
	leftOffice time.Duration
}

// closeTurn is called as a view ends.
func (m *Member) closeTurn() {
	if m.inView() {
		past := &m.peers[m.Roster.LeaderOf(m.decided.Target)].past
		past.lateness, past.leftOffice = past.lateness+m.pace.lateness, m.now
	}
}

// turnIsOver waits a little longer than a tenure, so that the objection is backed without using up the one that need not wait.
// Beyond that, f liars together get less than half of the time.
func (m *Member) turnIsOver(leader int) bool {
	past, tookOffice := m.peers[leader].past, m.pace.tookOffice
	share := (tookOffice - past.leftOffice) / time.Duration(2*m.Roster.Faults())
	return past.lateness >= m.Timeout && m.hasServed(tenureTimeouts+1) && m.now-tookOffice >= share
}
