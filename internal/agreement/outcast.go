package agreement

// A leader can starve or fork one member, and then withhold its own vouches, so that readers need that member.
// Its objection usually ends the view, but it may have to wait to be backed (wish.go). So such an outcast does
// without the leader meanwhile: the others tell it of each certificate at once, and it fetches the records from them.

// Forked says that a ledger which a quorum has signed does not extend this member's.
//
// The member then withdraws from the view. It takes back its records beyond the certified ones, and witnesses no more
// until the next view, so it has witnessed one history only. Whatever it takes back of a lock, the witnesses of that
// longer ledger hold. A leader does not withdraw, since it could not go on with its log. It is always backed when it resigns.
func (m *Member) Forked() {
	if m.view.forked = true; !m.inView() {
		return
	}
	m.object(Forking)
	if leader := m.Leader(); leader != 0 && leader != m.Slot && !m.decided.withdrawn() {
		m.decided.Withdrawn, m.decided.Spent = m.decided.Running.View+1, m.ownReach()
	}
}

func (m *Member) isOutcast(slot int) bool { return m.peers[slot].objection > m.stored.Running.View }

func (m *Member) informOutcasts() {
	certificate := m.view.tally.highest(Commit).Size
	for slot := range m.peers {
		p := &m.peers[slot]
		p.due = p.due || m.isOutcast(slot) && max(p.certificate, p.certificateTold) < certificate
	}
}

// Lagging reports whether the owner should fetch the wanted ledger, since the leader's blocks do not bring it.
func (m *Member) Lagging() bool {
	wanted, _ := m.Wanted()
	return m.view.held.Size < wanted.Size && (m.conduct.lagging || m.isOutcast(m.Slot))
}
