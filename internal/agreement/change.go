package agreement

import (
	"cmp"
	"slices"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

// A view change has the shape of certifying a block, with a question before it.
//
//  1. Each member stops signing, stores that, and answers the next leader with its claim.
//  2. The leader proposes the highest claim among a quorum's answers.
//  3. A member that finds the proposal sound stores it and accepts it. It accepts one for a view.
//  4. A member that sees a quorum accept stores that and confirms.
//  5. A member that sees a quorum confirm cuts its ledger back, and runs the view.
//
// Safety would need only the first three. The last two let members drop abandoned records for good:
// once a quorum has confirmed, every later quorum of claims includes one that outranks them.

// changeState is what a member keeps about the view that it is moving to.
type changeState struct {
	// began is when it stopped signing for the view before.
	began time.Duration
	// proposal is its own, if it is to lead.
	proposal *peerapi.Proposal
}

// moveTo stops all signing for views before this one.
func (m *Member) moveTo(view uint64) {
	if view > m.decided.Target {
		m.weighTenure()
		m.closeTurn()
		m.wishes.leaveBy, m.pace.missLeaderAt = 0, 0
		m.decided.Target, m.decided.Wish = view, max(m.decided.Wish, view)
		m.change = changeState{began: m.now}
		if m.pace.roundTrip != 0 {
			// The new leader may have feigned a distance while it followed.
			m.weighRoundTrips()
		}
	}
}

// changeView takes the steps of a view change that are due.
func (m *Member) changeView() {
	view, own := m.decided.Target, &m.peers[m.Slot]
	if view == m.decided.Running.View || view != m.stored.Target {
		return
	}
	if own.answer.GetView() != view && m.stored.Chosen.View < view {
		m.answer(view)
	}
	if m.Roster.LeaderOf(view) == m.Slot && m.decided.Accepted.View < view && !m.holding() {
		m.propose(view)
	}
	if m.stored.Accepted.View == view {
		m.voteStart(Accept, m.stored.Accepted, &own.accept)
	}
	if m.decided.Chosen.View < view {
		if chosen, ok := m.gather(Accept, view); ok {
			m.decided.Chosen = chosen
		}
	}
	if m.stored.Chosen.View == view {
		m.voteStart(Confirm, m.stored.Chosen, &own.confirm)
	}
	if confirmed, ok := m.gather(Confirm, view); ok {
		m.run(confirmed)
	}
}

func answerStatement(answer *peerapi.Answer) Statement {
	return Statement{Kind: Answer, View: answer.View, Rank: Rank{answer.ClaimView, answer.ClaimSize}, Reach: answer.Reach}
}

// ownReach is the greatest size that the member may have signed for in this epoch.
func (m *Member) ownReach() uint64 { return max(m.reach, m.decided.Spent) }

func (m *Member) answer(view uint64) {
	claim := m.stored.Claim()
	answer := &peerapi.Answer{
		View: view, Slot: uint32(m.Slot), ClaimView: claim.Rank().View, ClaimSize: claim.Rank().Size, Reach: m.ownReach(), Claim: claim.wire(),
	}
	if answer.Signature = m.Sign(answerStatement(answer)); answer.Signature != nil {
		m.peers[m.Slot].answer, m.peers[m.Slot].claim = answer, &claim
		m.peers[m.Roster.LeaderOf(view)].due = true
	}
}

// checkAnswer verifies the latest answer from a slot, once, and returns its claim or nil.
func (m *Member) checkAnswer(slot int) *Claim {
	p := &m.peers[slot]
	if p.claim == nil && !m.forgers[slot] {
		p.claim = m.Roster.CheckAnswer(slot, p.answer)
		m.forgers[slot] = p.claim == nil
	}
	return p.claim
}

// CheckAnswer returns the claim of an answer from a slot, or nil if it is false.
func (r Roster) CheckAnswer(slot int, answer *peerapi.Answer) *Claim {
	claim, err := r.CheckClaim(answer.Claim.GetStart(), answer.Claim.GetLock())
	statement := answerStatement(answer)
	if err != nil || int(answer.Slot) != slot || claim.Rank() != statement.Rank || claim.Start.View >= statement.View || !r.Verify(slot, statement, answer.Signature) {
		return nil
	}
	return &claim
}

// NewProposal makes the case for a claim from a quorum's checked answers for one view. The view is to start beyond reach too.
func NewProposal(answers []*peerapi.Answer, highest Claim, reach uint64) *peerapi.Proposal {
	proposal := &peerapi.Proposal{View: answers[0].View, Claim: highest.wire()}
	for _, a := range answers {
		reach = max(reach, a.Reach)
		proposal.Answers = append(proposal.Answers, &peerapi.Answer{
			View: a.View, Slot: a.Slot, ClaimView: a.ClaimView, ClaimSize: a.ClaimSize, Reach: a.Reach, Signature: a.Signature,
		})
	}
	slices.SortFunc(proposal.Answers, func(a, b *peerapi.Answer) int { return cmp.Compare(a.Slot, b.Slot) })
	proposal.FirstSize = firstSize(highest, reach)
	return proposal
}

// propose starts the view beyond every reach that the member has heard of, also of those whose answers it leaves out. Such a
// member cannot vote up to its own reach, and until then a liar could stall the view by withholding its votes.
// A liar may name any reach, and so have a window of view records written. Nothing tells that from an honest member's.
func (m *Member) propose(view uint64) {
	if m.count(func(p *peer) bool { return p.answer.GetView() == view }) < m.Roster.Quorum() {
		return
	}
	var answers []*peerapi.Answer
	highest, reach := Claim{Start: m.Roster.firstStart()}, m.ownReach()
	for slot := 1; slot < len(m.peers); slot++ {
		p := &m.peers[slot]
		if reach = max(reach, p.reach); p.answer.GetView() != view {
			continue
		}
		if claim := m.checkAnswer(slot); claim != nil {
			if answers = append(answers, p.answer); claim.Rank().Compare(highest.Rank()) > 0 {
				highest = *claim
			}
		}
	}
	if len(answers) < m.Roster.Quorum() {
		return
	}
	m.change.proposal = NewProposal(answers, highest, reach)
	m.accept(highest, m.change.proposal, highest.Successor())
	m.remindAll()
}

// firstSize returns the least size for a first ledger that is longer than every earlier lock, given the
// highest claim and the greatest reach among a quorum's answers. One of those who answered witnessed that
// lock, so its reach covers it. A liar may name any reach, but nobody honest witnesses beyond the window.
func firstSize(highest Claim, reach uint64) uint64 {
	size := highest.Rank().Size
	return min(max(size, reach), size+Window) + 1
}

func (m *Member) accept(claim Claim, proposal *peerapi.Proposal, successor signing.Hash) {
	m.moveTo(proposal.View)
	m.decided.Accepted = Start{View: proposal.View, Base: claim.Base(), First: proposal.FirstSize, Successor: successor}.signedBy(Accept)
}

// mayAccept reports whether the member is still free to accept a start for a view.
func (m *Member) mayAccept(view uint64) bool {
	return view >= m.decided.Target && view > max(m.decided.Accepted.View, m.decided.Running.View) && !m.Closed()
}

func (m *Member) hearProposal(slot int, proposal *peerapi.Proposal) {
	if view := proposal.GetView(); !m.mayAccept(view) || m.Roster.LeaderOf(view) != slot || m.holding() {
		return
	}
	if claim, sound := m.checkProposal(proposal); sound {
		m.accept(claim, proposal, claim.Successor())
	} else {
		m.forgers[slot] = true
	}
}

func (m *Member) checkProposal(proposal *peerapi.Proposal) (Claim, bool) {
	claim, err := m.Roster.CheckClaim(proposal.Claim.GetStart(), proposal.Claim.GetLock())
	if err != nil || claim.Start.View >= proposal.View || len(proposal.Answers) < m.Roster.Quorum() {
		return claim, false
	}
	var reach uint64
	var previous uint32
	for _, answer := range proposal.Answers {
		if answer.GetSlot() <= previous || answer.View != proposal.View {
			return claim, false
		}
		statement := answerStatement(answer)
		if statement.Rank.Compare(claim.Rank()) > 0 || !m.Roster.Verify(int(answer.Slot), statement, answer.Signature) {
			return claim, false
		}
		reach, previous = max(reach, answer.Reach), answer.Slot
	}
	return claim, proposal.FirstSize >= firstSize(claim, reach) && proposal.FirstSize <= firstSize(claim, ^uint64(0))
}

// A startVote is one member's latest accept or confirm.
type startVote struct {
	Start
	// checked is set once the signature is verified, which happens only when it would complete a quorum.
	checked bool
}

func (m *Member) voteStart(kind Kind, start Start, own *startVote) {
	if own.View == start.View {
		return
	}
	if signature := m.Sign(start.statement(kind)); signature != nil {
		*own = startVote{start.signedBy(kind, &api.SlotSignature{Slot: uint32(m.Slot), Signature: signature}), true}
		m.remindAll()
	}
}

func (m *Member) hearStartVote(slot int, wire *peerapi.ViewStart, latest *startVote) {
	if wire.GetView() <= latest.View {
		return
	}
	if start, ok := m.Roster.parseStart(wire); ok && len(wire.Signatures) == 1 {
		*latest = startVote{Start: start}
	} else {
		m.forgers[slot] = true
	}
}

// gather returns the start of a view that a quorum has voted for in the given round, if there is one.
func (m *Member) gather(kind Kind, view uint64) (Start, bool) {
	// A quorum includes one of any f+1 slots.
	for candidate := 1; candidate <= m.Roster.Faults()+1; candidate++ {
		start := m.peers[candidate].vote(kind).Start
		statement := start.statement(kind)
		agrees := func(p *peer) bool { return p.vote(kind).statement(kind) == statement }
		if start.View != view || m.count(agrees) < m.Roster.Quorum() {
			continue
		}
		var signatures []*api.SlotSignature
		for slot := 1; slot < len(m.peers) && len(signatures) < m.Roster.Quorum(); slot++ {
			if vote := m.peers[slot].vote(kind); agrees(&m.peers[slot]) && m.check(slot, &vote.checked, statement, vote.Wire.Signatures[0].GetSignature()) {
				signatures = append(signatures, &api.SlotSignature{Slot: uint32(slot), Signature: vote.Wire.Signatures[0].Signature})
			}
		}
		if len(signatures) == m.Roster.Quorum() {
			return start.signedBy(kind, signatures...), true
		}
	}
	return Start{}, false
}

// hearStarted takes a start that a quorum has confirmed, which is all that a member needs who missed the change.
func (m *Member) hearStarted(slot int, wire *peerapi.ViewStart) {
	// A handover stands whichever view the member has gone on to, since every later one repeats it.
	if m.Closed() || len(wire.GetSuccessor()) == 0 && (wire.GetView() < m.decided.Target || wire.GetView() <= m.decided.Running.View) {
		return
	}
	if start, err := m.Roster.checkStart(wire); err == nil && wire.Confirmed && start.handsOver() == (len(wire.Successor) > 0) {
		m.run(start)
	} else {
		m.forgers[slot] = true
	}
}

// run decides to enter a view. The member signs for it once the owner has stored that and cut the ledger back.
func (m *Member) run(confirmed Start) {
	m.moveTo(confirmed.View)
	m.handover.holdUntil = 0
	if confirmed.handsOver() {
		m.close(confirmed)
		return
	}
	m.decided.Chosen, m.decided.Running, m.decided.Spent, m.decided.Escrow = confirmed, confirmed, m.ownReach(), nil
}
