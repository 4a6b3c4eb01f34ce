package policy

import (
	"github.com/tocsin/tocsin/node/internal/policy/internal/expr"
	"github.com/tocsin/tocsin/signing/notification"
)

// A Reader works out one subscription's deliveries. Its answers depend only on the request
// and the ledger, not on what it was asked before. It serves one goroutine.
type Reader struct {
	state   *State
	request Request
	filter  filter
	// live, past and ahead are the last grants used for events, for the replay on request, and for turns.
	live, past, ahead *grant

	scope          expr.Scope
	moment         moment
	original, seen notification.View
}

// A Delivery is an event as one reader sees it.
type Delivery struct {
	// Notification is serialized. It is the event's own unless Transformed is set.
	Notification []byte
	// Publisher is empty if a transform hides it.
	Publisher string
	// Replayed marks an event that is judged by the state at a later position than its own.
	Replayed bool
	// Transformed deliveries must not be sent with the publisher's proof.
	Transformed bool
}

// Reader returns the reader for a request that [State.Authorize] has allowed.
func (s *State) Reader(request Request) (*Reader, *Refusal) {
	filter, refusal := compileFilter(request.Subscription)
	if refusal != nil {
		return nil, refusal
	}
	r := &Reader{state: s, request: request, filter: filter}
	r.scope.Request.Subscription, r.scope.Fluents = request.Subscription, &r.moment
	return r, nil
}

// Deliver returns what the reader gets for an event, if anything.
func (r *Reader) Deliver(event *Event) (Delivery, bool) {
	if event.Record >= r.request.Since {
		if !r.request.Future {
			return Delivery{}, false
		}
		return r.show(r.renew(&r.live, event.Position, false), event.Position, event.Time, event)
	}
	if !r.request.Past {
		return Delivery{}, false
	}
	at := Position{Record: r.request.Since}
	grant := r.renew(&r.past, at, true)
	delivery, ok := r.show(grant, at, r.request.Time, event)
	delivery.Replayed = ok && (!grant.whole || grant.rules != nil)
	return delivery, ok
}

// renew returns the grant at a position, which is usually the one that is cached.
func (r *Reader) renew(cached **grant, at Position, replay bool) *grant {
	if g := *cached; g == nil || g.version != r.state.Version() || at.Before(g.at) || !at.Before(g.until) {
		*cached = r.state.grant(&r.request, at, replay)
	}
	return *cached
}

// show judges an event by a grant, and by the fluents and time of a position that the grant covers.
func (r *Reader) show(g *grant, at Position, now int64, event *Event) (Delivery, bool) {
	if g.refusal != nil || event.Channel != r.filter.Channel {
		return Delivery{}, false
	}
	delivery := Delivery{Notification: event.Notification, Publisher: event.Publisher}
	if g.whole && !r.filter.readsContent() {
		return delivery, r.filter.admitsPublisher(event.Publisher)
	}
	seen := event.view(&r.original)
	if seen == nil {
		return Delivery{}, false
	}
	r.scope.Event = expr.EventFields{View: seen, Publisher: event.Publisher, Time: event.Time}
	if !g.whole {
		r.moment, r.scope.User.Principal, r.scope.Now = g.moment, g.principal, now
		r.moment.at = at
		if !r.filter.equal(seen, g.bound) || !r.enforce(g, &delivery) {
			return Delivery{}, false
		}
	}
	if !r.during(g, event.Position) {
		return Delivery{}, false
	}
	// The reader's own filters see only what the reader may, or they would reveal the rest.
	if delivery.Transformed {
		if seen = &r.seen; seen.Parse(delivery.Notification) != nil {
			return Delivery{}, false
		}
		r.scope.Event = expr.EventFields{View: seen, Publisher: delivery.Publisher, Time: event.Time}
	}
	if !r.filter.equal(seen, nil) || !r.filter.admitsPublisher(delivery.Publisher) || r.filter.where != nil && !r.state.allows(r.filter.where, &r.scope) {
		return Delivery{}, false
	}
	return delivery, true
}

// enforce applies the first granted rule that covers the event in scope.
func (r *Reader) enforce(g *grant, delivery *Delivery) bool {
	for i := range g.rules {
		rule := &g.rules[i]
		if !rule.picks(r.scope.Event.View) {
			continue
		}
		if rule.barred || rule.restrict != nil && !r.state.allows(rule.restrict, &r.scope) {
			return false
		}
		for _, t := range rule.transforms {
			if !t.settled {
				if holds, ok := r.state.evaluate(t.when, &r.scope); !ok {
					return false
				} else if !holds {
					continue
				}
			}
			delivery.Notification, delivery.Transformed = t.apply(r.state, &r.scope), true
			if !t.keeps("publisher") {
				delivery.Publisher = ""
			}
			return delivery.Notification != nil
		}
		return true
	}
	return false
}

// during reads fluents at the event's own position, with the key that the original event gives.
// An event that lacks a field of the key is neither during nor not during.
func (r *Reader) during(g *grant, at Position) bool {
	if r.filter.During == "" && r.filter.NotDuring == "" {
		return true
	}
	then := r.state.moment(at, "")
	is := func(name string, wanted bool) bool {
		if name == "" {
			return true
		}
		fluent := then.fluent(name)
		if fluent == nil || g.Open(r.filter.Channel) && !then.public(name) {
			return !wanted
		}
		key, absent := fluent.keyOf(&r.scope.Event)
		return absent == "" && then.Holds(name, key) == wanted
	}
	return is(r.filter.During, true) && is(r.filter.NotDuring, false)
}
