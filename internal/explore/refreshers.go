package explore

import (
	"fmt"
	"slices"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/internal/handover"
	"github.com/tocsin/tocsin/signing"
)

// Refreshers decide by the shipped rules of package handover. There is no lease in the model: in a storm several
// may be at work at once, members obey them all, and each may die at any step.

// mostTries is how many handovers in a row may come to nothing in the calm.
const mostTries = 4

// An attempt is one refresher's try at a handover.
type attempt struct {
	*world
	answers *handover.Answers
	// heard holds the slots whose answer has come. done is set once it has made its offer, or has died.
	heard slots
	done  bool
}

// A successor is a roster that has been offered.
type successor struct {
	sealed *peerapi.SealedRoster
	base   *ledger
	// kept holds the present members that it lists, among so many.
	kept slots
	size int
}

func (s *successor) String() string { return fmt.Sprintf("roster %s", s.sealed.Body) }

func (s *successor) name() (name signing.Hash) {
	if s != nil {
		name = agreement.NameOf(s.sealed)
	}
	return name
}

func (w *world) attemptHandover(hold time.Duration) {
	if !w.roster.HasViews() {
		return
	}
	w.note("a refresher pauses the members")
	a := &attempt{world: w, answers: handover.NewAnswers(w.roster)}
	a.callAll(func(b *broker) {
		b.core.Pause(hold)
		b.pausedBy = append(b.pausedBy, a)
	})
	if w.weather.stormy && w.oneIn(6) {
		w.after(w.upTo(6*w.weather.delay), func() { a.done = true })
	}
}

// callAll reaches only some in a storm, as a refresher that dies halfway does.
func (a *attempt) callAll(call func(*broker)) {
	reached := a.everyone
	if a.weather.stormy {
		reached = pick(a.world, a.everyone, a.everyone, a.mostSlots(), a.anySlots())
	}
	for _, slot := range reached.list() {
		for _, b := range a.brokers[slot] {
			b.later(a.latency(), func() { call(b) })
		}
	}
}

func (b *broker) answerPauses() {
	if len(b.pausedBy) == 0 || b.core.OwnAnswer() == nil {
		return
	}
	answer := b.core.OwnAnswer()
	for _, a := range b.pausedBy {
		b.after(b.latency(), func() {
			for _, liar := range b.liars.slots {
				if b.liars.use(answerFalsely) {
					a.hear(liar, b.liars.falseAnswer(liar, answer.View))
				}
			}
			a.hear(b.slot, answer)
		})
	}
	b.pausedBy = nil
}

func (a *attempt) hear(slot int, answer *peerapi.Answer) {
	if a.done || a.heard.has(slot) {
		return
	}
	a.heard |= only(slot)
	if err := a.answers.AddPaused(slot, answer); err != nil && !a.faulty.has(slot) {
		a.fail("no blame", "the refresher refuses the answer of broker %d, which is honest", slot)
	}
	// The members must not depend on its leaving a handover that stands alone, so here it never does.
	if ending, enough := a.answers.Ending(); enough {
		a.done = true
		a.offer(ending)
	}
}

func (a *attempt) offer(ending handover.Ending) {
	next := a.draft(ending)
	a.note("a refresher offers %v on %v, which keeps %v among %d", next, next.base, next.kept, next.size)
	a.callAll(func(b *broker) {
		b.core.Offer(ending.Proposal, ending.Base, &peerapi.Escrow{Roster: next.sealed, Share: shareOf(next.sealed, b.slot)})
	})
}

// draft wants to resize the cluster, or to replace any number of members, and does if the rules let it.
func (w *world) draft(ending handover.Ending) *successor {
	next := &successor{sealed: &peerapi.SealedRoster{Body: fmt.Append(nil, len(w.successors)+1)}, base: w.find(ending.Base), size: w.size}
	if next.kept = w.everyone; w.oneIn(2) {
		next.size = 4 + 7 - w.size
		next.kept &= only(next.size+1) - 2
	} else {
		for range 1 + w.random.IntN(w.faults+1) {
			next.kept &^= only(w.anySlot())
		}
	}
	if !ending.MayList(instances(next.kept, next.size), instances(w.everyone, w.size)) {
		next.kept, next.size = w.everyone, w.size
	}
	w.successors[next.name()] = next
	return next
}

func instances(kept slots, size int) []string {
	names := slices.Repeat([]string{"new"}, size)
	for _, slot := range kept.list() {
		names[slot-1] = "old"
	}
	return names
}

func shareOf(sealed *peerapi.SealedRoster, slot int) []byte {
	return append([]byte{byte(slot)}, sealed.Body...)
}

// open ends the broker's epoch once it has f+1 true shares. The liars keep theirs.
func (b *broker) open() {
	sealed, shares := b.core.Successor()
	var given slots
	for slot, share := range shares {
		if !b.faulty.has(slot) && slices.Equal(share, shareOf(sealed, slot)) {
			given |= only(slot)
		}
	}
	if given.count() > b.faults {
		b.after(0, b.succeed)
	}
}

// askForRoster stands for the answer that a peer gives about an epoch which it has left.
func (b *broker) askForRoster() {
	for _, peer := range b.honest {
		if peer.hasSucceeded {
			b.transmit(peer.slot, b, func() { b.after(0, b.succeed) })
		}
	}
}

func (b *broker) succeed() {
	if b.isWedged || b.isFace {
		return
	}
	b.note("%v has the next roster", b)
	b.isWedged, b.hasSucceeded = true, true
	b.crash()
	b.checkRound()
}

// handOverInCalm ends a schedule with a refresher that lives, and must get its way.
func (w *world) handOverInCalm(try int) {
	w.calm.handingOver = true
	if try == mostTries {
		w.fail("progress", "%d handovers in a row have come to nothing in the calm: %s", try, w.standing())
		return
	}
	w.attemptHandover(timeout << min(try, 2))
	w.after(10*timeout, func() { w.handOverInCalm(try + 1) })
}
