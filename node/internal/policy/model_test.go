package policy_test

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tocsin/tocsin/node/internal/policy"
)

// This file is the naive model: docs/policy.md written as Go, with no CEL, cache, index or
// stored state. It finds each answer by reading the whole ledger again.

// A modelEvent holds every field as text, type and service included.
type modelEvent map[string]string

func (e modelEvent) String() string { return fmt.Sprint(map[string]string(e)) }

type modelUser struct{ name, role, key string }

// A modelRecord is a policy, a change of principal, a batch, or none of them.
type modelRecord struct {
	time               time.Duration
	policy             *modelPolicy
	name               string
	user               *modelUser
	channel, publisher string
	batch              []modelEvent
}

type modelLedger []modelRecord

type modelPolicy struct {
	open map[string]bool
	// alarmChannel is where the fluent alarm is switched. treats is always switched on "side".
	alarmChannel string
	publish      []modelPublishRule
	read         []modelReadRule
	replays      []modelReplayRule
}

type modelPublishRule struct {
	kind  string
	allow modelCondition
}

type modelReadRule struct {
	kind, service               string
	subscribe, replay, restrict *modelCondition
	transforms                  []modelTransform
	during                      bool
}

type modelTransform struct {
	when      *modelCondition
	keep      []string
	set, kind string
}

type modelReplayRule struct {
	kind, becomes string
	last          time.Duration
	to            *modelCondition
}

// A modelCondition is the same test written twice. ok is false where CEL would fail.
type modelCondition struct {
	cel  string
	eval func(*modelContext) (holds, ok bool)
}

type modelContext struct {
	ledger    modelLedger
	at        policy.Position
	user      *modelUser
	event     modelEvent
	age       time.Duration
	request   modelEvent
	consulted map[string]bool
}

func (c *modelContext) parameter(name string) (string, bool) {
	value, given := c.request[name]
	if given && c.consulted != nil {
		c.consulted[name] = true
	}
	return value, given
}

func (c *modelContext) allows(condition *modelCondition) bool {
	if condition == nil {
		return false
	}
	holds, ok := condition.eval(c)
	return holds && ok
}

func (l modelLedger) policyAt(record uint64) (found *modelPolicy) {
	for _, r := range l[:record+1] {
		if r.policy != nil {
			found = r.policy
		}
	}
	return found
}

func (l modelLedger) userAt(name string, record uint64) (found *modelUser) {
	for _, r := range l[:record+1] {
		if r.name == name {
			found = r.user
		}
	}
	return found
}

var (
	fluentTypes = map[string]string{"alarm": "ring", "treats": "care"}
	fluentKeys  = map[string][]string{"alarm": {"patient"}, "treats": {"doctor", "patient"}}
)

func (p *modelPolicy) switches(fluent, channel string, event modelEvent) bool {
	return event["type"] == fluentTypes[fluent] && (fluent == "alarm" && channel == p.alarmChannel || fluent == "treats" && channel == "side")
}

func keyOf(fluent string, event modelEvent) (key []string) {
	for _, field := range fluentKeys[fluent] {
		key = append(key, event[field])
	}
	return key
}

// holds reads a fluent just after a position, or just before it.
func (l modelLedger) holds(fluent string, key []string, at policy.Position, before bool) (holds bool) {
	var current *modelPolicy
	for index, r := range l[:at.Record+1] {
		if r.policy != nil {
			if fluent == "alarm" && current != nil && current.alarmChannel != r.policy.alarmChannel {
				holds = false
			}
			current = r.policy
		}
		for item, event := range r.batch {
			if uint64(index) == at.Record && (uint32(item) > at.Item || before && uint32(item) == at.Item) {
				break
			}
			if current.switches(fluent, r.channel, event) && slices.Equal(keyOf(fluent, event), key) {
				holds = event["on"] == "true"
			}
		}
	}
	return holds
}

// refusal judges one event of a batch that would come next.
func (l modelLedger) refusal(channel, publisher string, event modelEvent) string {
	last := uint64(len(l) - 1)
	rules := l.policyAt(last)
	c := &modelContext{ledger: l, at: policy.Position{Record: last, Item: 99}, user: l.userAt(publisher, last), event: event}
	i := slices.IndexFunc(rules.publish, func(rule modelPublishRule) bool { return rule.kind == "" || rule.kind == event["type"] })
	if c.user == nil || channel == "main" && (i < 0 || !c.allows(&rules.publish[i].allow)) {
		return "not_permitted"
	}
	for fluent := range fluentKeys {
		if rules.switches(fluent, channel, event) && (slices.Contains(keyOf(fluent, event), "") || event["on"] != "true" && event["on"] != "false") {
			return "bad_event"
		}
	}
	return ""
}

type modelRequest struct {
	principal, key    string
	equals            modelEvent
	where             *modelCondition
	publisher         string
	during, notDuring bool
	since, record     uint64
	past, future      bool
}

type modelRights struct {
	*modelContext
	refusal string
	open    bool
	rules   []modelReadRule
	replays []modelReplayRule
}

func (l modelLedger) rights(request *modelRequest, at policy.Position, replay bool) modelRights {
	rules := l.policyAt(at.Record)
	r := modelRights{modelContext: &modelContext{ledger: l, at: at, request: request.equals, consulted: map[string]bool{}}, open: rules.open["main"]}
	if request.principal != "" {
		if r.user = l.userAt(request.principal, at.Record); r.user == nil || at.Record >= request.record && r.user.key != request.key {
			return modelRights{refusal: "not_permitted"}
		}
	}
	if r.open && (request.during || request.notDuring) && !rules.open[rules.alarmChannel] {
		return modelRights{refusal: "bad_filter"}
	}
	if r.open {
		return r
	}
	r.refusal = "not_permitted"
	for _, rule := range rules.read {
		if r.user == nil || !r.allows(map[bool]*modelCondition{false: rule.subscribe, true: rule.replay}[replay]) {
			continue
		}
		r.rules = append(r.rules, rule)
		kind, service := request.equals["type"], request.equals["service"]
		becomesKind := slices.ContainsFunc(rule.transforms, func(t modelTransform) bool { return t.kind == kind })
		if (kind == "" || rule.kind == "" || rule.kind == kind || becomesKind) && (service == "" || rule.service == "" || rule.service == service) &&
			(rule.during || !request.during && !request.notDuring) {
			r.refusal = ""
		}
	}
	for _, rule := range rules.replays {
		if r.refusal == "" && !replay && (rule.to == nil || r.allows(rule.to)) {
			r.replays = append(r.replays, rule)
		}
	}
	return r
}

// view applies the read rules. It returns nil for an event that is withheld.
func (r modelRights) view(request *modelRequest, event modelEvent, age time.Duration) (seen modelEvent, transformed bool) {
	if r.open {
		return event, false
	}
	for name := range r.consulted {
		if event[name] != request.equals[name] {
			return nil, false
		}
	}
	i := slices.IndexFunc(r.rules, func(rule modelReadRule) bool {
		return (rule.kind == "" || rule.kind == event["type"]) && (rule.service == "" || rule.service == event["service"])
	})
	c := *r.modelContext
	c.event, c.age, c.consulted = event, age, nil
	if i < 0 || r.rules[i].restrict != nil && !c.allows(r.rules[i].restrict) || (request.during || request.notDuring) && !r.rules[i].during {
		return nil, false
	}
	for _, t := range r.rules[i].transforms {
		if t.when != nil {
			if holds, ok := t.when.eval(&c); !ok {
				return nil, false
			} else if !holds {
				continue
			}
		}
		return t.apply(event), true
	}
	return event, false
}

func (t modelTransform) apply(event modelEvent) modelEvent {
	seen := maps.Clone(event)
	maps.DeleteFunc(seen, func(name, _ string) bool { return t.keep != nil && name != "type" && !slices.Contains(t.keep, name) })
	if t.kind != "" {
		seen["type"] = t.kind
	}
	if t.set != "" {
		if event["level"] == "" {
			return nil
		}
		seen[t.set] = map[bool]string{true: "p1", false: "p2"}[event["level"] > "1"]
	}
	return seen
}

func (l modelLedger) show(request *modelRequest, r modelRights, now time.Duration, at policy.Position, replayed bool) []string {
	record := l[at.Record]
	if r.refusal != "" || record.channel != "main" {
		return nil
	}
	event := maps.Clone(record.batch[at.Item])
	event["publisher"] = record.publisher
	seen, transformed := r.view(request, event, now-record.time)
	if seen == nil || request.publisher != "" && seen["publisher"] != request.publisher {
		return nil
	}
	for name, value := range request.equals {
		if seen[name] != value {
			return nil
		}
	}
	if request.where != nil && !(&modelContext{event: seen}).allows(request.where) {
		return nil
	}
	if then := l.policyAt(at.Record); request.during || request.notDuring {
		secret := r.open && !then.open[then.alarmChannel]
		if holds := !secret && l.holds("alarm", keyOf("alarm", event), at, false); holds != request.during || !secret && event["patient"] == "" {
			return nil
		}
	}
	return []string{describeDelivery(at, seen, replayed, transformed)}
}

func describeDelivery(at policy.Position, seen modelEvent, replayed, transformed bool) string {
	return fmt.Sprintf("%v %v replayed=%t transformed=%t", at, seen, replayed, transformed)
}

func describeEnd(at policy.Position, reason string) string {
	return fmt.Sprintf("%v end %s", at, reason)
}

func (l modelLedger) positions() (all []policy.Position) {
	for index, r := range l {
		for item := range max(len(r.batch), 1) {
			all = append(all, policy.Position{Record: uint64(index), Item: uint32(item)})
		}
	}
	return all
}

// stream returns everything that a reader is given from a record on, when older ones have been erased.
func (l modelLedger) stream(request *modelRequest, floor uint64) (outputs []string) {
	since := policy.Position{Record: request.since}
	retained := slices.DeleteFunc(l.positions(), func(p policy.Position) bool { return p.Record < floor })
	for i, at := range retained {
		if at.Before(since) {
			if r := l.rights(request, since, true); request.past {
				outputs = append(outputs, l.show(request, r, l[request.since].time, at, !r.open)...)
			}
			continue
		}
		if !request.future {
			break
		}
		r, now := l.rights(request, at, false), l[at.Record].time
		if r.refusal != "" && at.Record >= request.record {
			return append(outputs, describeEnd(at, r.refusal))
		}
		for _, old := range retained[:i] {
			if slices.ContainsFunc(r.replays, func(rule modelReplayRule) bool { return l.replays(rule, at, old) }) {
				outputs = append(outputs, l.show(request, r, now, old, true)...)
			}
		}
		outputs = append(outputs, l.show(request, r, now, at, false)...)
	}
	return outputs
}

// replays reports whether the event at one position makes a rule replay an older one.
func (l modelLedger) replays(rule modelReplayRule, at, old policy.Position) bool {
	if l[at.Record].batch == nil || l[old.Record].batch == nil {
		return false
	}
	trigger, event := l[at.Record].batch[at.Item], l[old.Record].batch[old.Item]
	key := keyOf(rule.becomes, trigger)
	return l.policyAt(at.Record).switches(rule.becomes, l[at.Record].channel, trigger) &&
		l.holds(rule.becomes, key, at, false) && !l.holds(rule.becomes, key, at, true) &&
		l[at.Record].time-l[old.Record].time <= rule.last && event["patient"] == trigger["patient"] && (rule.kind == "" || rule.kind == event["type"])
}

func (l modelLedger) authorize(request *modelRequest) string {
	at := policy.Position{Record: request.record}
	if refusal := l.rights(request, at, false).refusal; refusal != "" && request.future {
		return refusal
	}
	if request.past && (request.since == request.record || !request.future) {
		return l.rights(request, at, true).refusal
	}
	return ""
}
