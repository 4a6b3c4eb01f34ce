package explore

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/internal/handover"
)

// In the calm nothing between honest members is lost or late, and none crashes. The liars go on. Progress is
// checked in rounds: one member is given a request, and every honest member must come to show it, along with
// all that was owed when the round began. A siege is a long calm, which shows whether leaders can stay in office.

const (
	// roundTimeouts bounds a round. A member whose own requests are ignored may have to
	// wait out a tenure to be backed, and that again for each liar that leads next.
	roundTimeouts = 18
	// trailTimeouts bounds how long an honest member trails another. Readers may need it, so it cannot wait to be backed.
	trailTimeouts = 12
	siegeTimeouts = 60
	siegeOneIn    = 40
	// shortTerm is the least time in office that counts as having had it.
	shortTerm = 2 * timeout
	tenure    = 10 * timeout
	// aftermath is how long members may still hold the storm against each other.
	aftermath = 10 * timeout
)

type calm struct {
	// until is when the last round may begin. pause lies between two rounds, and may leave the cluster idle all along.
	until, pause time.Duration
	// round counts from 1. While it is open, all must come to show these requests and this size.
	round    int
	open     bool
	requests requests
	size     uint64
	// settledAt is when the first round has cleared up after the storm, and its aftermath has passed.
	settledAt time.Duration
	// changes counts the views of the calm, the last of which began at changedAt.
	changes   int
	changedAt time.Duration
	// shortTerms counts the views since an honest leader last kept its office.
	shortTerms int
	// handingOver is set once the rounds are done, and only the next roster is awaited.
	handingOver bool
}

func (w *world) beginCalm() {
	w.note("the calm begins")
	w.clear()
	old := w.weather
	w.weather = weather{hears: old.hears, delay: old.delay, disk: old.disk, pause: old.pause, fullBlocks: old.fullBlocks}
	for _, b := range w.honest {
		b.frozenUntil = 0
		b.start()
	}
	if !w.roster.HasViews() && w.faulty.has(w.roster.Leader) {
		// Only the refresher can replace this leader.
		w.wedge()
		return
	}
	if w.oneIn(siegeOneIn) {
		w.reachIf(true, besieged)
		w.calm.until, w.calm.pause = w.now+siegeTimeouts*timeout, pick(w, 3*timeout, 3*timeout, 2*siegeTimeouts*timeout)
	}
	w.beginRound()
}

func (w *world) beginRound() {
	c := &w.calm
	c.round, c.open, c.size = c.round+1, true, w.judge.highestLock
	// What the storm has left must be finished even if no new request comes.
	if c.requests = 0; c.round > 1 || w.oneIn(2) {
		c.requests = w.clients.publish(pick(w, w.liars.victim, pick(w, w.honest...)))
	}
	for _, b := range w.honest {
		if !b.hasSucceeded {
			c.requests, c.size = c.requests|b.held(), max(c.size, b.core.Required())
		}
	}
	round, limit := c.round, time.Duration(w.faults+1)*roundTimeouts*timeout
	w.after(limit, func() {
		if c.open && c.round == round {
			w.fail("progress", "after %v of calm not all show the requests and %d records: %s", limit, c.size, w.standing())
		}
	})
	w.checkRound()
}

// expectOfAll is called when an honest member shows a ledger.
func (w *world) expectOfAll(shown *ledger) {
	if w.weather.stormy || !w.roster.HasViews() {
		return
	}
	w.after(trailTimeouts*timeout, func() {
		for _, b := range w.honest {
			if b.shown.Size < shown.Size && w.judge.successor == nil && !b.isWedged {
				w.fail("nobody trails", "%v does not show %v, which another did %v ago: %s", b, shown, trailTimeouts*timeout, w.standing())
			}
		}
	})
}

func (w *world) standing() string {
	var all []string
	for _, b := range w.honest {
		p := b.promise
		all = append(all, fmt.Sprintf("%v runs view %d, is bound for %d, wishes for %d, holds %v and shows %v", b, p.Running.View, p.Target, p.Wish, b.ledger, b.shown))
	}
	return strings.Join(all, "; ")
}

func (w *world) checkRound() {
	c := &w.calm
	if w.judge.successor != nil && !w.weather.stormy {
		// What is still owed falls to the next epoch.
		w.over = w.over || !slices.ContainsFunc(w.honest, func(b *broker) bool { return !b.hasSucceeded })
		return
	}
	if !c.open {
		return
	}
	for _, b := range w.honest {
		if b.shown.Size < c.size || c.requests&^b.shown.requests != 0 {
			return
		}
	}
	w.note("round %d of the calm is done", c.round)
	if c.open = false; c.settledAt == 0 {
		c.settledAt = w.now + aftermath
	}
	if w.now < c.until || c.round == 1 && c.requests == 0 {
		w.after(min(w.about(c.pause), max(c.until-w.now, 0)), w.beginRound)
		return
	}
	for _, b := range w.honest {
		w.judge.accused(b, b.core.Accusations(), b.core.Proofs())
	}
	if w.roster.HasViews() && w.oneIn(6) {
		w.handOverInCalm(0)
	} else {
		w.over = true
	}
}

func (w *world) settled() bool { return w.calm.settledAt != 0 && w.now >= w.calm.settledAt }

// checkObjection sees to it that liars cannot make an honest leader look bad.
func (b *broker) checkObjection() {
	view := b.promise.Target
	if b.objectedTo > view || b.core.Objection(view) == "" {
		return
	}
	b.objectedTo = view + 1
	leader, cause := b.leaderOf(view), b.core.Objection(view)
	b.note("%v objects to view %d as %s", b, view, cause)
	switch {
	case b.faulty.has(leader) || b.calm.handingOver || b.judge.successor != nil:
	case cause == agreement.NotStarted && b.promise.Running.View == view && b.promise.Running.First <= b.promise.Spent:
		// The leader heard of this broker's reach too late, so the broker cannot vote. leaderChanged bounds how often that may be.
	case cause == agreement.TurnOver && (view < b.judge.view || b.now-b.calm.changedAt >= tenure):
		// The leader was late in the storm. leaderChanged bounds these changes too.
	case b.settled():
		b.fail("stable leader", "%v finds broker %d %s, which is honest, long after the storm", b, leader, cause)
	case cause == agreement.Forking && b.judge.view == view:
		// Only a later view can have signed a ledger that parts from an honest leader's.
		b.fail("stable leader", "%v finds broker %d forking, which is honest and leads the latest view", b, leader)
	}
}

// leaderChanged is called when the first honest member enters a view after the given one.
func (w *world) leaderChanged(view uint64) {
	c := &w.calm
	if w.weather.stormy {
		return
	}
	objectors := 0
	for _, b := range w.honest {
		if b.core != nil && b.core.Objection(view) != "" {
			objectors++
		}
	}
	w.reachIf(objectors == 1 && w.faulty.has(w.leaderOf(view)), loneObjection)
	if c.shortTerms++; !w.faulty.has(w.leaderOf(view)) && w.now-c.changedAt >= shortTerm {
		c.shortTerms = 0
	}
	c.changes, c.changedAt = c.changes+1, w.now
	if c.shortTerms > 2*w.size {
		w.fail("stable leader", "in %d views of the calm no honest leader has kept its office", c.shortTerms)
	}
	if c.changes > 6*w.size {
		w.fail("stable leader", "the view has changed %d times in the calm", c.changes)
	}
}

// wedge ends the epoch as the refresher does. It stops a quorum one by one while the rest go on, and takes the highest claim.
func (w *world) wedge() {
	w.reachIf(true, wedged)
	answers := handover.NewAnswers(w.roster)
	var asked slots
	var ask func()
	ask = func() {
		slot := pick(w, (w.everyone &^ asked).list()...)
		if unasked := w.faulty &^ asked; unasked != 0 && !w.oneIn(4) {
			slot = unasked.list()[0]
		}
		claim := w.liars.anyClaim(^uint64(0)).wire
		reply := &peerapi.WedgeReply{Start: claim.Start, Lock: claim.Lock}
		if !w.faulty.has(slot) {
			b := w.brokers[slot][0]
			w.reachIf(b.changing(), wedgedMidChange)
			b.isWedged = true
			b.crash()
			own := b.promise.Claim()
			reply = &peerapi.WedgeReply{Start: own.Start.Wire, Lock: own.Lock.Wire, Offered: b.promise.Escrow.GetRoster()}
		}
		if err := answers.AddWedged(slot, reply); err != nil {
			w.fail("no blame", "the claim of slot %d is refused: %v", slot, err)
		}
		w.note("slot %d is wedged with a lock of size %d after view %d", slot, reply.Lock.GetSize(), reply.Start.GetView())
		if asked |= only(slot); asked.count() < w.quorum {
			w.after(w.upTo(pick(w, w.weather.delay, 10*w.weather.delay)), ask)
			return
		}
		ending, _ := answers.Ending()
		w.judge.wedged(ending)
		w.after(timeout/2, func() { w.over = true })
	}
	if w.weather.stormy && w.oneIn(2) {
		w.provoke()
	}
	w.after(w.upTo(15*w.weather.delay), ask)
}
