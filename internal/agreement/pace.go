package agreement

import (
	"slices"
	"time"
)

// A fixed timeout lets a leader delay every request by just under it. So a member works out what an honest leader
// would take, from things that the leader cannot slow: round trips to its peers, and its own disk and processor.
// Whatever it waits beyond that allowance is charged to the leader, and a leader that owes one timeout is objected to.
// A stall gets there at once, and a small delay in the end. Nothing is forgiven, or a leader could pay for late
// requests by serving its own quickly. So honest leaders lose their office now and then too, which costs little.

const (
	// From one member to a certificate there are two round trips, two syncs of a block, a block's work and the sync
	// of a lock. The allowance is about twice that, since a request may have to wait for the block before it.
	allowedRoundTrips = 4
	allowedSyncs      = 5
	allowedBlocks     = 3
	leastAllowance    = time.Millisecond
	// The allowance grows while one leader after another is too slow. A liar inherits that, so it grows far only
	// while nothing at all is ordered, which no client can bring about.
	mostDoublings, mostDoublingsAtWork = 8, 2
	// A calm halves the doublings.
	calmTimeouts = 25
	// spanAllowances are added to each span of timeouts. They are next to nothing unless the cluster is overloaded, and then
	// one change of leader would bring on the next: all that waits is sent again to a leader that has yet to begin.
	spanAllowances     = 4
	censorshipTimeouts = 3
	// stallTimeouts without a certificate that is due mean that the cluster cannot order.
	stallTimeouts = 10
	debtsKept     = 64
	// workDiscount divides lateness that falls in the member's own work, which on a busy machine is most of an honest leader's.
	workDiscount = 4
)

// An average follows recent samples.
type average time.Duration

func (a *average) add(sample time.Duration) {
	if *a == 0 {
		*a = average(sample)
	}
	*a += (average(sample) - *a) / 8
}

// A debt is a size that the certified ledger is to reach.
type debt struct {
	size  uint64
	since time.Duration
}

type paceState struct {
	sync, block average
	// roundTrip allows for the slowest follower, which may be a liar. spanTrip goes by the nearest peers.
	roundTrip, spanTrip time.Duration
	// Each of these times is 0 while it does not apply.
	syncingSince, workingSince time.Duration
	// idleSince is when its last work ended.
	idleSince time.Duration
	// requestSince is when the oldest request came that is next in its stream and not certified.
	requestSince time.Duration
	// anyInLine is set while any request could be ordered, even one whose delay is excused.
	anyInLine bool
	// tookOffice is when the running view was entered.
	tookOffice   time.Duration
	stalledSince time.Duration
	missLeaderAt time.Duration
	// debts ascend in both size and time.
	debts    []debt
	lateness time.Duration
	// lateAtWork is the lateness that has fallen in the present work, and is not charged yet.
	lateAtWork time.Duration
	// strikes counts the leaders in a row that were too slow. doublings of the allowance last changed at resized.
	strikes, doublings int
	resized            time.Duration
}

func (m *Member) restartPace() {
	// A withdrawal does not end the turn, or a leader could clear its record by forking the member that keeps it.
	if m.pace.debts = nil; !m.stored.withdrawn() {
		m.pace.lateness, m.pace.tookOffice = 0, m.now
	}
	m.owe(m.stored.Running.First, 0)
}

// Waiting says how long the oldest request has waited that is next in its stream and is not certified, if any is.
func (m *Member) Waiting(waited time.Duration, waits bool) {
	if m.pace.requestSince = 0; waits {
		m.pace.requestSince = max(m.now-waited, 1)
	}
}

// PassedOver says how long a request has been first in its key's line, if any is. Keys take turns, so no load excuses that.
func (m *Member) PassedOver(waited time.Duration, waits bool) {
	m.pace.anyInLine = waits
	if waited >= censorshipTimeouts*m.Timeout+m.allowance() && m.Leader() != m.Slot && m.KeepsUp() {
		m.Object(Censoring)
	}
}

// Working says that the owner has begun on blocks. Until [Member.Worked], the member may be waiting for itself and not for the leader.
func (m *Member) Working() {
	m.pace.block, m.pace.workingSince, m.pace.lateAtWork = average(m.blockWork()), m.now, 0
}

// blockWork is what a block has lately cost the member. The leader chooses the blocks, and could buy itself
// an allowance with large ones while nobody waits. So all beyond a small block's cost fades while the member is idle.
func (m *Member) blockWork() time.Duration {
	p := &m.pace
	if p.workingSince != 0 {
		return time.Duration(p.block)
	}
	return min(time.Duration(p.block), max(time.Duration(p.block)-(m.now-p.idleSince)/2, 2*time.Duration(p.sync)+leastAllowance))
}

// Worked says how many blocks that was, and whether it left some that were there when it began.
//
// Only such a backlog, or work of unusual length, excuses the leader wholly. It could otherwise
// hide any delay behind a trickle of small blocks that never leaves the member idle.
func (m *Member) Worked(blocks int, behind bool) {
	p := &m.pace
	if blocks > 0 {
		p.block.add(m.now - p.workingSince)
		if !behind {
			p.lateness += min(p.lateAtWork, time.Duration(p.block)) / workDiscount
		}
	}
	p.workingSince, p.lateAtWork, p.idleSince = 0, 0, m.now
}

// owe notes a debt of which some of the allowance is spent already.
func (m *Member) owe(size uint64, spent time.Duration) {
	switch debts := m.pace.debts; {
	case size <= max(m.certified.Size, m.Owed()):
	case len(debts) == debtsKept:
		debts[debtsKept-1].size = size
	default:
		m.pace.debts = append(debts, debt{size, max(m.now-spent, 1)})
	}
}

// Owed returns the greatest size that the member waits to see certified, or 0.
func (m *Member) Owed() uint64 {
	if debts := m.pace.debts; len(debts) > 0 {
		return debts[len(debts)-1].size
	}
	return 0
}

func (m *Member) settleDebts() {
	m.pace.debts = slices.DeleteFunc(m.pace.debts, func(d debt) bool { return d.size <= m.certified.Size })
}

// weighRoundTrips finds the round trip to the f nearest peers, which liars cannot raise beyond that to honest ones.
//
// A quick peer may be dead or withhold its votes, and then every quorum needs a slower one. So the allowance goes by the slowest
// followers too, except for the f-1 that may be in league with the leader. That is capped, since a stall gains four times as much.
func (m *Member) weighRoundTrips() {
	unknown, leader := uint64(m.Timeout/8), &m.peers[m.Roster.LeaderOf(m.decided.Target)]
	nearest := func(trip func(*peer) time.Duration) time.Duration {
		return time.Duration(m.reached(m.Roster.Quorum(), func(p *peer) uint64 {
			if p.roundTrip == 0 && p != &m.peers[m.Slot] {
				return unknown
			}
			return uint64(trip(p))
		}))
	}
	ofFollowers := m.reached(m.Roster.Faults(), func(p *peer) uint64 {
		if p == leader {
			return 0
		}
		return min(uint64(p.roundTrip), unknown)
	})
	m.pace.roundTrip = max(nearest(func(p *peer) time.Duration { return time.Duration(p.roundTrip) }), time.Duration(ofFollowers))
	// Spans grow for an overload. Mere distance counts once in them, or a liar could stall for all those round trips.
	m.pace.spanTrip = nearest(func(p *peer) time.Duration {
		return time.Duration(p.roundTrip) - p.quickestTrip + p.quickestTrip/spanAllowances
	})
}

func (m *Member) allowance() time.Duration { return m.allowanceFor(m.pace.roundTrip) }

func (m *Member) allowanceFor(roundTrip time.Duration) time.Duration {
	p := &m.pace
	honest := allowedRoundTrips*roundTrip + allowedSyncs*time.Duration(p.sync) + allowedBlocks*m.blockWork() + leastAllowance
	return honest << p.doublings
}

// grace is how long a view change waits for something that it can do without.
func (m *Member) grace() time.Duration { return min(m.allowance(), m.Timeout/2) }

func (m *Member) span(timeouts time.Duration) time.Duration {
	return timeouts*m.Timeout + spanAllowances*m.allowanceFor(m.pace.spanTrip)
}

func (m *Member) hasServed(timeouts time.Duration) bool {
	return m.inView() && m.now-m.pace.tookOffice >= m.span(timeouts)
}

// HadTenure reports whether the view can end now without bringing a liar's turn nearer than a lone objection could.
func (m *Member) HadTenure() bool { return m.hasServed(tenureTimeouts) }

// strike counts a leader that was too slow, unless it took long over that, as an honest one does on any machine.
// A liar can be slow itself and spoil the start of the next view. So only 2f+1 in a row show that the allowance is too small.
func (m *Member) strike() {
	p, most := &m.pace, mostDoublings
	if m.inView() && m.certified.Size > m.stored.Running.First {
		most = mostDoublingsAtWork
	}
	if m.hasServed(calmTimeouts) || p.doublings > most {
		p.strikes = 0
	} else if p.strikes++; p.strikes == m.Roster.Quorum() {
		p.strikes, p.doublings, p.resized = 0, min(p.doublings+1, most), m.now
	}
}

// weighTenure is called as a view ends. One that went well breaks a row of strikes.
func (m *Member) weighTenure() {
	if m.HadTenure() && m.pace.lateness < m.Timeout/2 {
		m.pace.strikes = 0
	}
}

// owedSince returns when the member began to wait for the oldest thing that it lacks, or 0.
func (m *Member) owedSince() (since time.Duration) {
	if p := &m.pace; p.requestSince != 0 && m.Roster.HasViews() {
		since = max(p.requestSince, p.tookOffice)
	}
	if debts := m.pace.debts; len(debts) > 0 && (since == 0 || debts[0].since < since) {
		since = debts[0].since
	}
	return since
}

// judgePace accounts for the time from before until now.
func (m *Member) judgePace(before time.Duration) {
	p, since := &m.pace, m.owedSince()
	if since == 0 && m.inView() && !p.anyInLine {
		p.stalledSince = 0
		return
	}
	if p.stalledSince == 0 {
		p.stalledSince = before
	}
	// A member that is cut off, or still fetches the base, cannot tell how the leader does.
	if leader := m.Leader(); since == 0 || leader == 0 || leader == m.Slot || m.reach < m.stored.Running.Base.Size || !m.inTouch() {
		return
	}
	late := m.now - max(before, since+m.allowance())
	if late <= 0 {
		// The span below shrinks as an overload passes, which is no cause to object.
		return
	}
	if p.workingSince != 0 {
		p.lateAtWork += late
	} else {
		p.lateness += late
	}
	if p.lateness >= m.span(1) && m.Objection(m.decided.Target) == "" {
		m.Object(Slow)
	}
}

// Lost says that the connection from a peer has closed, which is how a process that dies is first noticed.
func (m *Member) Lost(slot int) {
	m.peers[slot].heard = 0
	if m.Roster.HasViews() && m.Roster.LeaderOf(m.decided.Target) == slot && m.pace.missLeaderAt == 0 {
		// It may only be reconnecting, or ending the epoch a moment before this member does.
		m.pace.missLeaderAt = m.now + m.Timeout/8
	}
}

// watchLeader objects to a leader that has gone, that does not get its view started, or whose turn is over.
func (m *Member) watchLeader() {
	p, leader := &m.pace, m.Roster.LeaderOf(m.decided.Target)
	if m.now-p.resized >= m.span(calmTimeouts) {
		p.doublings, p.resized = p.doublings/2, m.now
	}
	missed := p.missLeaderAt != 0 && m.now >= p.missLeaderAt
	if missed {
		p.missLeaderAt = 0
	}
	switch {
	case !m.inTouch() || m.Closed() || m.holding() && !m.inView():
		m.change.began = m.now
	case !m.audible(leader) && (missed || m.now-m.change.began > audibleTicks*m.Timeout/2):
		m.object(Silent)
	case m.decided.withdrawn() && m.inView():
		// It may have restarted since it objected.
		m.object(Forking)
	case m.inView() && m.view.held.Size != 0 && m.view.held.Size <= m.stored.Spent:
		// The view began below its reach, so it cannot vote, and every quorum needs a liar. The next one starts beyond it.
		m.object(NotStarted)
	case m.forgers[leader]:
		m.object(Misbehaving)
	case m.decided.Target != m.decided.Running.View && m.now-m.change.began > m.span(1):
		m.object(NotStarted)
	case m.turnIsOver(leader):
		m.object(TurnOver)
	}
}
