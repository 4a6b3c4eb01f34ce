package policy

import (
	"bytes"
	"slices"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/policy/internal/expr"
)

// A Request is a subscription and who made it when.
type Request struct {
	Subscription *api.Subscription
	// Principal is empty for an anonymous reader.
	Principal string
	// Key signed the request. If it is set, revoking it ends the stream.
	Key []byte
	// Record holds the request. For an anonymous reader it is the latest certified record.
	Record uint64
	// Since is Record or, for a durable subscription that is being resumed, the record that created it.
	// Events before it are a replay, judged by the state at Since; later ones each by the state at their own position.
	Since uint64
	// Time is that of record Since, in nanoseconds.
	Time int64
	// Past asks for events before Since, and Future for those after it.
	Past, Future bool
}

// A grant is what one reader may see for a stretch of the ledger, from at up to until.
type grant struct {
	moment
	// version is that of the state when the grant was worked out.
	version uint64
	// refusal is set if the reader may see nothing.
	refusal *Refusal
	// whole grants show every event as it is.
	whole bool
	rules []grantedRule
	// bound names the parameters that the reader's rights rest on. They must hold
	// of the original event, whatever a transform makes of it.
	bound   map[string]bool
	replays []*replayRule
}

// A grantedRule is a read rule less the conditions that are settled for the whole grant.
type grantedRule struct {
	selector
	// barred is set if the rule withholds all that it covers.
	barred     bool
	restrict   *condition
	transforms []grantedTransform
}

type grantedTransform struct {
	*transform
	settled bool
}

// Authorize returns nil if a request may be made at its Record.
func (s *State) Authorize(request Request) *Refusal {
	if refusal := CheckFilter(request.Subscription); refusal != nil {
		return refusal
	}
	at := Position{Record: request.Record}
	if request.Future || !request.Past {
		if refusal := s.grant(&request, at, false).refusal; refusal != nil {
			return refusal
		}
	}
	if request.Past && (request.Since == request.Record || !request.Future) {
		return s.grant(&request, at, true).refusal
	}
	return nil
}

func (s *State) grant(request *Request, at Position, replay bool) *grant {
	g := &grant{version: s.Version(), bound: map[string]bool{}}
	g.moment = s.moment(at, request.Principal)
	if g.refusal = g.admit(request); g.refusal == nil && !g.whole {
		g.refusal = g.choose(request, replay)
	}
	return g
}

// admit settles all but the read rules.
func (g *grant) admit(request *Request) *Refusal {
	name := request.Subscription.Channel
	if request.Principal != "" && g.principal == nil {
		return refuse(notPermitted, "there is no principal %q", request.Principal)
	}
	isKey := func(key []byte) bool { return bytes.Equal(key, request.Key) }
	if request.Key != nil && g.at.Record >= request.Record && !slices.ContainsFunc(g.principal.GetKeys(), isKey) {
		return refuse(notPermitted, "the key that made this subscription has been revoked")
	}
	switch {
	case g.Open(name):
		for _, name := range fluentsOf(request.Subscription) {
			if !g.public(name) {
				return refuse(badFilter, "the policy has no fluent %q that is switched on an open channel", name)
			}
		}
		g.whole = true
	case g.channels[name] == nil:
		return refuse(notPermitted, "the policy has no channel %q", name)
	case g.principal == nil:
		return refuse(notPermitted, "channel %q is not open: reading it takes a key", name)
	}
	return nil
}

// public reports whether anyone could work a fluent out for themselves.
func (p *Policy) public(name string) bool {
	fluent := p.fluent(name)
	return fluent != nil && p.Open(fluent.channel)
}

func fluentsOf(subscription *api.Subscription) []string {
	return slices.DeleteFunc([]string{subscription.During, subscription.NotDuring}, func(name string) bool { return name == "" })
}

// choose finds the read rules that the reader satisfies.
func (g *grant) choose(request *Request, replay bool) *Refusal {
	subscription := request.Subscription
	channel := g.channels[subscription.Channel]
	scope := &expr.Scope{
		User: expr.UserFields{Principal: g.principal}, Request: expr.RequestFields{Subscription: subscription, Consulted: g.bound},
		Now: request.Time, Fluents: &g.moment,
	}
	verb, useful, lacking := "subscribe to", false, ""
	if replay {
		verb = "replay"
	}
	for _, rule := range channel.read {
		right := rule.subscribe
		if replay {
			right = rule.replay
		}
		if !g.state.allows(right, scope) {
			continue
		}
		granted := g.settle(rule, scope)
		if rule.serves(subscription) {
			if fluent := rule.lacks(subscription); fluent != "" {
				granted.barred, lacking = true, fluent
			} else {
				useful = true
			}
		}
		g.rules = append(g.rules, granted)
	}
	if !useful && lacking != "" {
		return refuse(notPermitted, "the policy does not let %s filter by fluent %q here", describe(g.principal), lacking)
	}
	if !useful {
		return refuse(notPermitted, "the policy does not let %s %s channel %q with these parameters", describe(g.principal), verb, subscription.Channel)
	}
	for _, rule := range channel.replays {
		if !replay && (rule.to == nil || g.state.allows(rule.to, scope)) {
			g.replays = append(g.replays, rule)
		}
	}
	first := &g.rules[0]
	g.whole = first.picksAll() && !first.barred && first.restrict == nil && len(first.transforms) == 0
	return nil
}

// serves reports whether a rule could ever give a subscription anything.
func (r *readRule) serves(subscription *api.Subscription) bool {
	if subscription.Service != nil && !listed(r.services, []byte(*subscription.Service)) {
		return false
	}
	return subscription.Type == nil || listed(r.types, []byte(*subscription.Type)) ||
		slices.ContainsFunc(r.transforms, func(t *transform) bool { return t.kind == *subscription.Type })
}

// lacks names a fluent that the subscription filters by and the rule does not reveal.
func (r *readRule) lacks(subscription *api.Subscription) string {
	for _, name := range fluentsOf(subscription) {
		if !slices.Contains(r.during, name) {
			return name
		}
	}
	return ""
}

// settle evaluates once the conditions that no event can change.
func (g *grant) settle(rule *readRule, scope *expr.Scope) grantedRule {
	fixed := func(c *condition) bool { return c != nil && c.Uses&(expr.Event|expr.Now) == 0 }
	unbound := *scope
	unbound.Request.Consulted = nil
	granted := grantedRule{selector: rule.selector, restrict: rule.restrict}
	if fixed(rule.restrict) {
		granted.restrict, granted.barred = nil, !g.state.allows(rule.restrict, &unbound)
	}
	for _, t := range rule.transforms {
		holds, settled := t.always, t.always
		if fixed(t.when) {
			// One that fails is left to fail for each event that reaches it.
			holds, settled = g.state.evaluate(t.when, &unbound)
		}
		if holds || !settled {
			granted.transforms = append(granted.transforms, grantedTransform{t, settled})
		}
	}
	return granted
}
