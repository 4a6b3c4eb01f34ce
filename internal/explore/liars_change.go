package explore

import (
	"cmp"
	"math"
	"slices"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/agreement"
)

// addChange adds lies about the view that a member is moving to.
func (l *liars) addChange(update *peerapi.Update, slot int, b *broker) {
	view := b.promise.Target
	if l.use(answerFalsely) {
		update.Reach = l.anyReach()
		if b.changing() && l.leaderOf(view) == b.slot {
			update.Answer = l.falseAnswer(slot, view)
		}
	}
	if len(l.judge.answers) > 0 && l.use(propose) {
		// A member that has not left its view yet, or that has left this one too, may be offered it as well.
		if asked := pickRecent(l.world, l.judge.answers).statement.View; asked > b.promise.Running.View && (l.leaderOf(asked) == slot || l.oneIn(8)) {
			update.Proposal = l.anyProposal(asked)
		}
	}
	if accepted := b.promise.Accepted; l.use(endorse) && b.changing() && accepted.View == view {
		s := &start{view: view, base: l.find(accepted.Base), first: accepted.First, successor: l.successors[accepted.Successor]}
		own := func(kind agreement.Kind) *peerapi.ViewStart {
			signer := slot
			if l.forges() {
				signer = 0
			}
			return s.wire(kind, []*api.SlotSignature{{Slot: uint32(slot), Signature: l.sign(signer, s.statement(kind))}})
		}
		if update.Accept = own(agreement.Accept); !l.oneIn(3) {
			update.Confirm = own(agreement.Confirm)
		}
	}
}

func (s *start) statement(kind agreement.Kind) agreement.Statement {
	return agreement.Statement{Kind: kind, View: s.view, Ledger: s.base.Tree, First: s.first, Successor: s.successor.name()}
}

func (s *start) wire(kind agreement.Kind, signatures []*api.SlotSignature) *peerapi.ViewStart {
	wire := &peerapi.ViewStart{
		View: s.view, BaseSize: s.base.Size, BaseRoot: s.base.Root[:], FirstSize: s.first, Confirmed: kind == agreement.Confirm, Signatures: signatures,
	}
	if name := s.successor.name(); s.successor != nil {
		wire.Successor = name[:]
	}
	return wire
}

func (l *liars) acceptance(s *start) *peerapi.ViewStart {
	return s.wire(agreement.Accept, l.assemble(s.statement(agreement.Accept), s.accepted))
}

// anyStarted returns a start that is confirmed, or one passed off as that, or nil.
func (l *liars) anyStarted(b *broker) *peerapi.ViewStart {
	s := &start{view: b.promise.Target + 1, base: b.ledger, first: b.ledger.Size + 1}
	if len(l.judge.starts) > 0 {
		s = pickRecent(l.world, l.judge.starts)
	}
	switch {
	case s.view <= b.promise.Running.View && !l.oneIn(8):
		return nil
	case l.isQuorum(s.confirmed) && l.use(replay) && l.oneIn(2) || l.forges():
		return s.wire(agreement.Confirm, l.assemble(s.statement(agreement.Confirm), s.confirmed))
	case l.forges():
		return l.acceptance(s)
	}
	return nil
}

func (l *liars) anyReach() uint64 {
	return pick(l.world, 0, 0, 0, 0, 0, l.judge.highestLock+l.random.Uint64N(4), l.judge.highestLock+l.random.Uint64N(4), math.MaxUint64)
}

// A claim is one that the liars have put together, with the rank that they expect it to get.
type claim struct {
	wire *peerapi.Claim
	rank agreement.Rank
}

// claimOf pairs a start with a lock, which need not be of its view. Either may be nil.
func (l *liars) claimOf(s *start, lock *ledger) claim {
	c := claim{&peerapi.Claim{}, l.rankOf(s, lock)}
	if s != nil {
		c.wire.Start = l.acceptance(s)
	}
	if lock != nil {
		c.wire.Lock = l.quorumFor(agreement.Witness, lock)
	}
	return c
}

func (l *liars) rankOf(s *start, lock *ledger) agreement.Rank {
	rank := agreement.Rank{Size: l.origin.Size}
	if s != nil {
		rank = agreement.Rank{View: s.view, Size: s.first - 1}
	}
	if lock != nil {
		rank.Size = max(rank.Size, lock.Size)
	}
	return rank
}

func compareRanks(a, b agreement.Rank) int {
	return cmp.Or(cmp.Compare(a.View, b.View), cmp.Compare(a.Size, b.Size))
}

// anyClaim returns a genuine claim from before a view.
func (l *liars) anyClaim(before uint64) claim {
	var s *start
	var lock *ledger
	if len(l.judge.chosen) > 0 && !l.oneIn(3) {
		if s = pickRecent(l.world, l.judge.chosen); s.view >= before {
			s = nil
		}
	}
	if len(l.judge.locks) > 0 && l.oneIn(2) {
		lock = pickRecent(l.world, l.judge.locks)
	}
	return l.claimOf(s, lock)
}

// lowestClaim returns the genuine claim from before a view that gives up the most and still has the given rank.
func (l *liars) lowestClaim(before uint64, least agreement.Rank) (claim, bool) {
	var bestStart *start
	var bestLock *ledger
	found := false
	locks := append([]*ledger{nil}, l.judge.locks...)
	for _, s := range append([]*start{nil}, l.judge.chosen...) {
		for _, lock := range locks {
			rank := l.rankOf(s, lock)
			if rank.View < before && compareRanks(rank, least) >= 0 && (!found || compareRanks(rank, l.rankOf(bestStart, bestLock)) < 0) {
				bestStart, bestLock, found = s, lock, true
			}
		}
	}
	return l.claimOf(bestStart, bestLock), found
}

func (l *liars) wireOf(a answer) *peerapi.Answer {
	s := a.statement
	return &peerapi.Answer{View: s.View, Slot: uint32(a.slot), ClaimView: s.Rank.View, ClaimSize: s.Rank.Size, Reach: s.Reach, Signature: l.sign(a.slot, s)}
}

func (l *liars) falseAnswer(slot int, view uint64) *peerapi.Answer {
	c := l.anyClaim(view)
	trick := -1
	if l.use(forge) && l.oneIn(2) {
		trick = l.random.IntN(4)
	}
	switch unlocked := l.extend(l.origin, 0, l.judge.highestLock+1, 0, 2); trick {
	case 0:
		c.rank.Size += 1 + l.judge.highestLock
	case 1:
		c = l.claimOf(nil, unlocked)
	case 2:
		c = l.claimOf(&start{view: view - 1, base: l.origin, first: unlocked.Size}, nil)
	}
	wire := l.wireOf(answer{slot, agreement.Statement{Kind: agreement.Answer, View: view, Rank: c.rank, Reach: l.anyReach()}})
	if wire.Claim = c.wire; trick == 3 {
		wire.Signature = l.sign(0, agreement.Statement{})
	}
	return wire
}

// A flaw is a way for a proposal to be unsound.
type flaw int

const (
	sound flaw = iota
	tooFewAnswers
	repeatedAnswers
	forgedAnswers
	oldAnswers
	lowClaim
	forgedClaim
	tooShort
	tooLong
)

// anyProposal leaves out the highest answers that it can. It returns nil if too few honest members have answered.
func (l *liars) anyProposal(view uint64) *peerapi.Proposal {
	flaw := sound
	if l.use(forge) && l.oneIn(2) {
		flaw = pick(l.world, tooFewAnswers, repeatedAnswers, forgedAnswers, oldAnswers, lowClaim, forgedClaim, tooShort, tooLong)
	}
	if flaw == sound && l.proposal.GetView() == view && (!l.use(split) || l.oneIn(2)) {
		return l.proposal
	}
	answers := l.chooseAnswers(view, flaw)
	if answers == nil {
		return nil
	}
	proposal := &peerapi.Proposal{View: view}
	var highest agreement.Rank
	var reach uint64
	for _, a := range answers {
		wire := l.wireOf(a)
		if flaw == forgedAnswers && !l.faulty.has(a.slot) {
			wire.Signature = l.sign(0, a.statement)
		}
		if compareRanks(a.statement.Rank, highest) > 0 {
			highest = a.statement.Rank
		}
		proposal.Answers, reach = append(proposal.Answers, wire), max(reach, a.statement.Reach)
	}
	c, _ := l.lowestClaim(view, highest)
	switch other := l.anyClaim(view); {
	case flaw == forgedClaim:
		c = l.claimOf(&start{view: view - 1, base: l.origin, first: highest.Size + 2}, nil)
	case flaw == lowClaim || compareRanks(other.rank, highest) >= 0:
		c = other
	}
	least, most := min(max(c.rank.Size, reach), c.rank.Size+agreement.Window)+1, c.rank.Size+agreement.Window+1
	proposal.Claim, proposal.FirstSize = c.wire, pick(l.world, least, least, least, min(least+1, most), min(least+2, most), most)
	switch flaw {
	case tooShort:
		proposal.FirstSize = c.rank.Size + 1
	case tooLong:
		proposal.FirstSize = most + agreement.Window
	case sound:
		l.proposal = proposal
	}
	return proposal
}

// chooseAnswers returns them by ascending slot. The liars' own claim nothing.
func (l *liars) chooseAnswers(view uint64, flaw flaw) []answer {
	blank := agreement.Statement{Kind: agreement.Answer, View: view}
	var answers, honest []answer
	for _, slot := range l.slots {
		answers = append(answers, answer{slot, blank})
	}
	for _, a := range l.judge.answers {
		if a.statement.View == view || flaw == oldAnswers && a.statement.View < view {
			honest = append(honest, a)
		}
	}
	slices.SortStableFunc(honest, func(a, b answer) int {
		return cmp.Or(compareRanks(a.statement.Rank, b.statement.Rank), cmp.Compare(a.statement.Reach, b.statement.Reach))
	})
	switch flaw {
	case tooFewAnswers:
		return answers
	case repeatedAnswers:
		return slices.Repeat(answers[:1], l.quorum)
	case forgedAnswers:
		honest = nil
		for _, b := range l.honest {
			honest = append(honest, answer{b.slot, blank})
		}
	}
	taken := l.faulty
	for _, a := range honest {
		if !taken.has(a.slot) && len(answers) < l.quorum {
			answers, taken = append(answers, a), taken|only(a.slot)
		}
	}
	if len(answers) < l.quorum {
		return nil
	}
	slices.SortFunc(answers, func(a, b answer) int { return cmp.Compare(a.slot, b.slot) })
	return answers
}
