package policy

import (
	"slices"

	"github.com/tocsin/tocsin/node/internal/policy/internal/expr"
	"github.com/tocsin/tocsin/signing/notification"
)

// A Gate judges the notifications of one batch, all by the state before the batch.
type Gate struct {
	moment  moment
	name    string
	channel *channel
	size    int
	scope   expr.Scope
	view    notification.View
	// allowed marks the rules that allow whatever the notification says.
	allowed []bool
}

// Publisher returns the gate for a batch whose record would have the given time. A name
// that is no principal's stands for an unknown key, whose work the caller has checked.
// Only the goroutine that feeds the state may call it, and the gate is good until the next call.
func (s *State) Publisher(channel, principal string, time int64) (*Gate, *Refusal) {
	g := &s.gate
	*g = Gate{moment: s.moment(never, principal), name: channel}
	if g.channel = g.moment.channels[channel]; g.channel == nil {
		return nil, refuse(notPermitted, "the policy has no channel %q", channel)
	}
	if g.moment.principal == nil && g.channel.work == 0 {
		return nil, refuse(notPermitted, "channel %q does not admit unknown keys", channel)
	}
	g.size = g.moment.Limits(g.moment.principal).Size
	g.allowed = s.permissions.of(s.Version(), channel, principal, g.channel)
	g.scope = expr.Scope{Event: expr.EventFields{Publisher: principal, Time: time}, User: expr.UserFields{Principal: g.moment.principal}, Now: time, Fluents: &g.moment}
	return g, nil
}

// maxPermissions bounds the publishers whose permissions are remembered.
const maxPermissions = 4096

// permissions remembers the rules that have allowed each publisher, for as long as nothing that they read has changed.
type permissions struct {
	version uint64
	allowed map[[2]string][]bool
}

func (p *permissions) of(version uint64, name, principal string, channel *channel) []bool {
	if p.allowed == nil || p.version != version || len(p.allowed) > maxPermissions {
		p.version, p.allowed = version, map[[2]string][]bool{}
	}
	allowed := p.allowed[[2]string{name, principal}]
	if allowed == nil {
		allowed = make([]bool, len(channel.publish))
		p.allowed[[2]string{name, principal}] = allowed
	}
	for i := range allowed {
		allowed[i] = allowed[i] && channel.publish[i].allow.Uses&expr.Now == 0
	}
	return allowed
}

// OrderMatters reports whether the verdict on an event can depend on the one before it, which a batch would hide.
func (g *Gate) OrderMatters() bool {
	readsFluents := func(rule *publishRule) bool { return rule.allow.Uses&expr.Fluents != 0 }
	return len(g.channel.fluents) > 0 && slices.ContainsFunc(g.channel.publish, readsFluents)
}

// Check returns nil if a valid notification may be published.
func (g *Gate) Check(view *notification.View) *Refusal {
	if !notification.BuiltIn(string(view.Type)) && !g.moment.types[string(view.Type)] {
		return refuse("unknown_type", "type %q is neither built in nor declared by the policy", string(view.Type))
	}
	if len(view.Encoded) > g.size {
		return refuse("too_large", "the notification takes %d bytes, and the limit for %s is %d", len(view.Encoded), describe(g.moment.principal), g.size)
	}
	if !g.permits(view) {
		return refuse(notPermitted, "%s may not publish this %s about %q on channel %q", describe(g.moment.principal), string(view.Type), string(view.Service), g.name)
	}
	for _, fluent := range g.channel.fluents {
		if fluent.kind == string(view.Type) {
			if refusal := g.canSwitch(fluent, view); refusal != nil {
				return refusal
			}
		}
	}
	return nil
}

func (g *Gate) permits(view *notification.View) bool {
	for i, rule := range g.channel.publish {
		if !rule.picks(view) {
			continue
		}
		if g.allowed[i] {
			return true
		}
		allowed := g.moment.state.allows(rule.allow, g.about(view))
		g.allowed[i] = allowed && rule.allow.Uses&expr.Event == 0
		return allowed
	}
	return false
}

// about copies the view, so that the caller's need not be on the heap.
func (g *Gate) about(view *notification.View) *expr.Scope {
	g.view = *view
	g.scope.Event = expr.EventFields{View: &g.view, Publisher: g.scope.Event.Publisher, Time: g.scope.Now}
	return &g.scope
}

// canSwitch refuses an event that would leave a fluent as it was by accident:
// whoever ends a care relationship must not be told "accepted" while it goes on.
func (g *Gate) canSwitch(fluent *fluent, view *notification.View) *Refusal {
	state := g.moment.state
	key, holds, refusal := state.effect(fluent, g.about(view))
	if refusal != nil {
		return refusal
	}
	state.mu.RLock()
	defer state.mu.RUnlock()
	if keys := g.moment.stores[fluent.name].keys; holds && len(keys) >= maxKeys && keys[joinKey(key)] == nil {
		return refuse("fluent_full", "fluent %s has reached the limit of %d keys", fluent.name, maxKeys)
	}
	return nil
}
