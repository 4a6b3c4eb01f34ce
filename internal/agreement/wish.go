package agreement

import "time"

// Members leave a view together or not at all. A wish binds nobody. A member joins in when f+1 wish, since one of
// them is honest, and stops signing only when a quorum does. Then f+1 honest members have stored the wish, and all follow.
//
// That is not enough against a leader who mistreats one member only, by starving it, forking it or ignoring its
// requests. So one member's objection can end a view too, if a quorum backs it. A liar would use that to depose every
// honest leader, so it is backed only once the leader has had its tenure. Each member is let off that wait once in a calm.
//
// Nobody is passed over for what it did before, since a liar could second one honest member's mistake, and so skip
// honest leaders. Its turn comes once in a round, in which most honest leaders have their tenures.

// A tenure is so many timeouts, and a few allowances.
const tenureTimeouts = 10

// A Cause is why a member objects to a leader.
type Cause string

// The causes.
const (
	Slow      Cause = "slow"
	Silent    Cause = "silent"
	Censoring Cause = "censoring"
	Forking   Cause = "forking"
	// Misbehaving covers a bad block and a broken rule of the guard.
	Misbehaving Cause = "misbehaving"
	// NotStarted means that the view did not get under way.
	NotStarted Cause = "not_started"
	// LongLog is nobody's fault: a new view drops the Raft log.
	LongLog Cause = "long_log"
	// TurnOver means that a leader which was late in earlier turns has had its share of the time.
	TurnOver Cause = "turn_over"
	// Unfit is the leader's own word that it cannot do the work.
	Unfit Cause = "unfit"
)

type wishState struct {
	// cause is that of the member's last objection.
	cause Cause
	// leaveBy is when it stops signing at the latest, once a quorum wishes it to.
	leaveBy time.Duration
}

// Object asks for another leader than that of the running view, for a cause that the member has seen itself.
func (m *Member) Object(cause Cause) {
	if m.inView() {
		m.object(cause)
		m.act()
	}
}

func (m *Member) object(cause Cause) {
	own, view := &m.peers[m.Slot], m.decided.Target
	if !m.Roster.HasViews() || own.objection > view {
		return
	}
	own.objection, m.wishes.cause = view+1, cause
	if cause == Slow || cause == Censoring || cause == NotStarted {
		m.strike()
	}
	m.wishToLeave()
	m.remindAll()
}

// Objection returns why the member has objected to the given view, or "" if it has not.
func (m *Member) Objection(view uint64) Cause {
	if m.peers[m.Slot].objection != view+1 {
		return ""
	}
	return m.wishes.cause
}

// wishToLeave asks for the next view whose leader seems able.
func (m *Member) wishToLeave() {
	next := m.decided.Target + 1
	if m.decided.Wish >= next || m.holding() {
		return
	}
	m.decided.Wish = next
	for view := next; view < next+uint64(len(m.Roster.Members)); view++ {
		slot := m.Roster.LeaderOf(view)
		if m.audible(slot) && !m.forgers[slot] && m.Roster.Member(slot).SigningKey != nil {
			m.decided.Wish = view
			return
		}
	}
}

func (m *Member) weighWishes() {
	own, view := &m.peers[m.Slot], m.decided.Target
	own.wish = m.stored.Wish
	m.backObjections(view)
	if m.count(func(p *peer) bool { return p.backing > view || p.wish > view }) >= m.Roster.Quorum() {
		m.wishToLeave()
	}
	if m.count(func(p *peer) bool { return p.wish > view }) <= m.Roster.Faults() {
		return
	}
	wish := func(p *peer) uint64 { return p.wish }
	joined := m.reached(m.Roster.Faults()+1, wish)
	m.expectOffer(joined)
	m.decided.Wish = max(m.decided.Wish, joined)
	agreed := m.reached(m.Roster.Quorum(), wish)
	if agreed <= view {
		return
	}
	// Blocks that are under way get a moment to be certified, since taking one back means rebuilding the state.
	if m.wishes.leaveBy == 0 {
		m.wishes.leaveBy = m.now + m.grace()
	}
	if !m.inView() || m.view.held.Size <= m.certified.Size || m.now >= m.wishes.leaveBy {
		m.moveTo(agreed)
	}
}

func (m *Member) backObjections(view uint64) {
	own, leader := &m.peers[m.Slot], m.Roster.LeaderOf(view)
	for slot := 1; slot < len(m.peers) && own.backing <= view; slot++ {
		p := &m.peers[slot]
		if p.objection != view+1 || m.Roster.Member(slot).SigningKey == nil {
			continue
		}
		if slot != leader && !m.HadTenure() {
			if m.now < p.mustWaitUntil {
				continue
			}
			p.mustWaitUntil = m.now + m.span(calmTimeouts)
		}
		own.backing = view + 1
		m.remindAll()
	}
}
