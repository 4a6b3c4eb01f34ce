package explore

import (
	"slices"
	"time"
)

// requests is a set of a schedule's requests, of which there are at most 64.
type requests uint64

// clients publish, and challenge the members to show that they are fresh.
type clients struct {
	*world
	published int
}

type heldRequest struct {
	request requests
	since   time.Duration
}

// A challenge asks for everything that has been acknowledged.
type challenge struct {
	acknowledged *ledger
	// stale holds the honest members that have called a ledger fresh which lacks some of that.
	stale slots
}

type heldChallenge struct {
	*challenge
	required uint64
}

// publish gives a new request to one member only.
func (c *clients) publish(b *broker) requests {
	request := requests(1) << c.published
	c.published++
	b.later(0, func() {
		b.note("%v is given a request", b)
		b.waiting = append(b.waiting, heldRequest{request, b.now})
		b.dropCertified()
		b.forward()
	})
	return request
}

func (b *broker) held() (held requests) {
	for _, waiting := range b.waiting {
		held |= waiting.request
	}
	return held
}

func (b *broker) dropCertified() {
	b.waiting = slices.DeleteFunc(b.waiting, func(r heldRequest) bool { return r.request&b.shown.requests != 0 })
	if len(b.waiting) == 0 {
		b.core.Waiting(0, false)
	} else {
		b.core.Waiting(b.now-b.waiting[0].since, true)
	}
}

// challenge reaches all members that are up, at once. The liars vouch for anything.
func (c *clients) challenge() {
	asked := &challenge{acknowledged: c.judge.acknowledged}
	var short slots
	known := false
	for _, b := range c.honest {
		if b.core == nil {
			continue
		}
		required := b.core.Required()
		if required < asked.acknowledged.Size {
			short |= only(b.slot)
		}
		known = known || b.core.Known().Size >= asked.acknowledged.Size
		c.reachIf(required > b.shown.Size, freshnessWaited)
		b.challenges = append(b.challenges, heldChallenge{asked, required})
		b.answerChallenges()
	}
	c.reachIf(!known && asked.acknowledged != c.origin, privateCertificate)
	if c.isQuorum(short) {
		c.fail("freshness", "%v is acknowledged, but %v would call less fresh, and make a quorum with the liars", asked.acknowledged, short)
	}
}

func (b *broker) answerChallenges() {
	b.challenges = slices.DeleteFunc(b.challenges, func(c heldChallenge) bool {
		if b.shown.Size < c.required {
			return false
		}
		if !b.shown.startsWith(c.acknowledged.Tree) {
			if c.stale |= only(b.slot); b.isQuorum(c.stale) {
				b.fail("freshness", "%v and the liars have called a feed fresh that lacks %v", c.stale, c.acknowledged)
			}
		}
		return true
	})
}
