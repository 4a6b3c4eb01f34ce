package agreement

import (
	"cmp"
	"slices"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
)

// Members tell each other their state, not their history. An update may be lost, repeated or
// late: whatever a peer still lacks is sent again on the next tick.

const (
	// heartbeatTicks is how many ticks may pass without an update to a peer.
	heartbeatTicks = 6
	// audibleTicks is how long a peer counts as there after its last.
	audibleTicks = 2 * heartbeatTicks
)

// A peer is what a member knows of another.
type peer struct {
	// What the peer has said. The fields are those of an update.
	view, wish, objection, backing, reach uint64
	lock, certificate                     uint64
	answer                                *peerapi.Answer
	accept, confirm                       startVote
	share                                 []byte
	// claim is that of the answer, once it is verified.
	claim *Claim
	// witnessed is the greatest size that it has voted for in the running view, and furthest in the epoch.
	witnessed, furthest uint64

	// heard is when its last update came, or 0 if its connection has closed since. clock is what that update said the time was.
	heard, clock time.Duration
	// lastHeard is kept when the connection closes.
	lastHeard time.Duration
	roundTrip average
	// quickestTrip is the least that roundTrip has been.
	quickestTrip time.Duration

	// mustWaitUntil is when its lone objection may next cut a tenure short.
	mustWaitUntil time.Duration
	past          record

	// due asks for an update that repeats whatever the peer lacks.
	due bool
	// What it was last told.
	votesSent, lockTold, certificateTold uint64
}

func (p *peer) vote(kind Kind) *startVote {
	if kind == Accept {
		return &p.accept
	}
	return &p.confirm
}

// count includes the member itself.
func (m *Member) count(matches func(*peer) bool) (count int) {
	for slot := 1; slot < len(m.peers); slot++ {
		if matches(&m.peers[slot]) {
			count++
		}
	}
	return count
}

// reached returns the highest figure that so many members reach.
func (m *Member) reached(members int, figure func(*peer) uint64) uint64 {
	figures := make([]uint64, 0, 16)
	for slot := 1; slot < len(m.peers); slot++ {
		figures = append(figures, figure(&m.peers[slot]))
	}
	slices.Sort(figures)
	return figures[len(figures)-members]
}

func (m *Member) audible(slot int) bool {
	heard := m.peers[slot].heard
	return slot == m.Slot || heard != 0 && m.now-heard <= audibleTicks*m.Timeout/2
}

func (m *Member) inTouch() bool {
	audible := 0
	for slot := 1; slot < len(m.peers); slot++ {
		if m.audible(slot) {
			audible++
		}
	}
	return audible >= m.Roster.Quorum()
}

// check verifies a signature once. It costs a forger one verification at most: after that it counts for nothing.
func (m *Member) check(slot int, checked *bool, statement Statement, signature []byte) bool {
	if !*checked && !m.forgers[slot] {
		*checked = m.Roster.Verify(slot, statement, signature)
		m.forgers[slot] = !*checked
	}
	return *checked
}

// Hear takes an update from the member in slot. It keeps parts of it.
func (m *Member) Hear(slot int, update *peerapi.Update) {
	p := &m.peers[slot]
	if p.heard == 0 || update.View != p.view {
		// It has dropped the votes that it was sent before, and casts none itself up to its reach.
		p.due, p.furthest = true, max(p.furthest, update.Reach)
	}
	p.heard, p.lastHeard, p.clock = m.now, m.now, time.Duration(update.Clock)
	p.view, p.lock, p.certificate = update.View, update.LockSize, update.CertificateSize
	if m.forgers[slot] {
		return
	}
	if trip := m.now - time.Duration(update.Echo); update.Echo > 0 && trip >= 0 {
		p.roundTrip.add(max(trip, 1))
		p.quickestTrip = min(cmp.Or(p.quickestTrip, time.Duration(p.roundTrip)), time.Duration(p.roundTrip))
		m.weighRoundTrips()
	}
	if m.Roster.HasViews() {
		p.wish, p.objection, p.backing = max(p.wish, update.Wish), max(p.objection, update.Objection), max(p.backing, update.Backing)
		if p.reach = update.Reach; update.Share != nil {
			p.share = update.Share
		}
		if update.Answer.GetView() > p.answer.GetView() {
			p.answer, p.claim = update.Answer, nil
		}
		m.hearStarted(slot, update.Started)
		m.hearProposal(slot, update.Proposal)
		m.hearStartVote(slot, update.Accept, &p.accept)
		m.hearStartVote(slot, update.Confirm, &p.confirm)
	}
	if update.View == m.stored.Running.View {
		m.hearVotes(slot, update)
	}
	m.act()
}

func (m *Member) hearVotes(slot int, update *peerapi.Update) {
	p, tally := &m.peers[slot], m.view.tally
	for _, vote := range update.Votes[max(0, len(update.Votes)-2*votesLogged):] {
		tally.add(slot, vote)
		p.witnessed, p.furthest = max(p.witnessed, vote.GetSize()), max(p.furthest, vote.GetSize())
	}
	tally.addQuorum(slot, Witness, update.Lock)
	tally.addQuorum(slot, Commit, update.Certificate)
	// What f+1 others hold, an honest one holds, and the leader owes it to this member too.
	// It has come half its way by then. With a whole allowance the leader could be late twice, towards two members.
	witnessed := m.reached(m.Roster.Faults()+1, func(p *peer) uint64 { return p.witnessed })
	m.owe(max(witnessed, tally.highest(Witness).Size, tally.highest(Commit).Size), m.allowance()/2)
}

// HasNews reports whether [Member.Update] has something for the peer.
func (m *Member) HasNews(slot int) bool {
	p := &m.peers[slot]
	return slot != m.Slot && (p.due || p.votesSent != m.view.cast)
}

// Update returns what to send to a peer now. The first on a new connection repeats everything, since the peer may have restarted.
func (m *Member) Update(slot int, first bool) *peerapi.Update {
	p, own, v := &m.peers[slot], &m.peers[m.Slot], &m.view
	lock, certificate := v.tally.highest(Witness), v.tally.highest(Commit)
	update := &peerapi.Update{
		RosterHash: m.Roster.Hash[:], LockSize: lock.Size, CertificateSize: certificate.Size, Clock: int64(m.now),
		View: m.stored.Running.View, Wish: m.stored.Wish, Objection: own.objection, Backing: own.backing, Reach: m.ownReach(),
		Votes: slices.Clone(v.votes[len(v.votes)-int(min(v.cast-p.votesSent, uint64(len(v.votes)))):]),
	}
	if p.heard != 0 && p.clock > 0 {
		update.Echo = int64(p.clock + m.now - p.heard)
	}
	if first || p.due {
		// A peer may have the certificate and have missed these votes. If no more come, it would take this member for one that withholds them.
		if first || min(p.certificate, certificate.Size) < v.held.Size || m.heartbeatIsDue() {
			for _, vote := range v.latest {
				if vote != nil {
					update.Votes = append(update.Votes, vote)
				}
			}
		}
		if first || p.lock < lock.Size {
			update.Lock = lock.Wire
		}
		if first || p.certificate < certificate.Size {
			update.Certificate = certificate.Wire
		}
		m.addChange(slot, update)
	}
	p.due, p.votesSent, p.lockTold, p.certificateTold = false, v.cast, lock.Size, certificate.Size
	return update
}

// addChange adds what a peer needs to get as far in changing views as this member has.
func (m *Member) addChange(slot int, update *peerapi.Update) {
	own, view := &m.peers[m.Slot], m.decided.Target
	if m.Closed() {
		update.Started, update.Share = m.handover.confirmed.Wire, m.ownShare()
		return
	}
	if m.peers[slot].view < m.decided.Running.View {
		update.Started = m.decided.Running.Wire
	}
	if view == m.decided.Running.View {
		return
	}
	if own.answer.GetView() == view && m.Roster.LeaderOf(view) == slot {
		update.Answer = own.answer
	}
	if m.peers[slot].accept.View < view {
		update.Proposal = m.change.proposal
	}
	update.Accept, update.Confirm = own.accept.Wire, own.confirm.Wire
}

func (m *Member) remindAll() {
	for slot := range m.peers {
		m.peers[slot].due = true
	}
}

// remindPeers asks for an update to every peer that lacks something, and now and then to all.
func (m *Member) remindPeers() {
	lock, certificate := m.view.tally.highest(Witness).Size, m.view.tally.highest(Commit).Size
	unsettled := certificate < m.view.held.Size || !m.inView() || m.Closed() || m.peers[m.Slot].objection > m.decided.Target
	for slot := range m.peers {
		p := &m.peers[slot]
		lacks := p.lock < lock || p.certificate < certificate || p.view != m.stored.Running.View
		news := p.lockTold != lock || p.certificateTold != certificate
		p.due = p.due || unsettled || lacks || news || m.heartbeatIsDue()
	}
}

func (m *Member) heartbeatIsDue() bool { return m.conduct.ticks%heartbeatTicks == 0 }
