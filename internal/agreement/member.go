package agreement

import (
	"time"

	"github.com/tocsin/tocsin/signing"
)

// Config describes one member of one epoch.
type Config struct {
	Roster Roster
	Slot   int
	// Timeout is how long a leader may be late before it is replaced. The other spans of time are multiples of it.
	Timeout time.Duration
	// Sign returns nil if the member has no key, and then it only follows.
	Sign func(Statement) []byte
	// Holds reports whether the synced ledger starts with the given one, or that retention has erased too much to tell.
	Holds func(signing.Tree) (holds, erased bool)
}

// A Member is one broker's part in one epoch. It is not safe for concurrent use.
type Member struct {
	Config
	// decided runs ahead of stored. The member stops signing by the first, and starts by the second.
	decided, stored Promise
	// reach is the greatest size that the ledger has had while the member could sign for the running view.
	reach uint64
	// certified is the highest certificate of this epoch whose ledger the member holds.
	certified Quorum
	// peers is indexed by slot. The member's own entry holds what it says itself.
	peers []peer
	// forgers marks the slots that have sent a signature which does not verify. They are not listened to again.
	forgers []bool

	// now leaves out time in which the member was frozen, for which no other is to blame. clock is the owner's own reading.
	now, clock time.Duration
	// woken is when it last answered an alarm. What was due by then and could not be done waits for an event or a tick.
	woken time.Duration

	view     viewState
	change   changeState
	handover handoverState
	wishes   wishState
	pace     paceState
	conduct  conductState
}

// New returns a member that goes on from a stored promise, with a ledger of the given size.
func New(config Config, stored Promise, ledgerSize uint64) *Member {
	slots := len(config.Roster.Members) + 1
	// Time starts above 0, which stands for never.
	m := &Member{Config: config, decided: stored, stored: stored, peers: make([]peer, slots), forgers: make([]bool, slots), now: 1}
	m.conduct.proven = make([]bool, slots)
	m.enterView()
	m.reach = ledgerSize
	m.change.began = m.now
	m.act()
	return m
}

// Advance sets the time, which counts from the call of [New].
func (m *Member) Advance(clock time.Duration) {
	before := m.now
	m.now += min(max(clock-m.clock, 0), m.Timeout*3/4)
	m.clock = max(m.clock, clock)
	m.judgePace(before)
}

// Tick does the timed work: repeating what peers lack, and noticing what has not happened.
func (m *Member) Tick() {
	m.conduct.ticks++
	m.remindPeers()
	m.watchLag()
	m.watchPeers()
	m.watchLeader()
	m.act()
}

// Alarm returns how soon [Member.Wake] is due, or 0 if the next tick is soon enough.
func (m *Member) Alarm() time.Duration {
	var alarm time.Duration
	for _, due := range [...]time.Duration{m.wishes.leaveBy, m.handover.holdUntil, m.pace.missLeaderAt} {
		if left := max(due-m.now, 1); due > m.woken && (alarm == 0 || left < alarm) {
			alarm = left
		}
	}
	return alarm
}

// Wake answers an alarm.
func (m *Member) Wake() {
	m.woken = m.now
	m.watchLeader()
	m.act()
}

// act takes every step that is now possible. Each step looks only at the state, so none depends on the order of events.
func (m *Member) act() {
	if m.Roster.HasViews() && !m.Closed() {
		m.endHold()
		m.weighWishes()
		m.changeView()
	}
	m.certify()
	m.informOutcasts()
}

// Running returns the start of the view that the ledger is in.
func (m *Member) Running() Start { return m.stored.Running }

// inView reports whether the member may still sign for the running view.
func (m *Member) inView() bool { return m.decided.Target == m.stored.Running.View }

// Leader returns the slot that leads, or 0 between views and under semantics without them.
func (m *Member) Leader() int {
	if !m.Roster.HasViews() || !m.inView() {
		return 0
	}
	return m.Roster.LeaderOf(m.decided.Target)
}

// MayPropose is false once the view is sure to end, so that the leader leaves no block half done.
// Its own wish does not tell that: a liar can draw one from it that no other member follows.
func (m *Member) MayPropose() bool {
	return m.inView() && m.wishes.leaveBy == 0 && m.peers[m.Slot].objection <= m.decided.Target
}

// Required returns how many certified records the member must have before it calls a feed fresh, for
// a question that comes now. It is always reached: if the lock is abandoned, the next view starts beyond it.
func (m *Member) Required() uint64 { return max(m.stored.Lock.Size, m.Roster.Base.Size) }

// CanOrder is false if the member is cut off from a quorum, has long waited in vain for a certificate, or its epoch may be over.
func (m *Member) CanOrder() bool {
	return !m.MayBeOver() && m.inTouch() && (m.pace.stalledSince == 0 || m.now-m.pace.stalledSince < stallTimeouts*m.Timeout)
}
