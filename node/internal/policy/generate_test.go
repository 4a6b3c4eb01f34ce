package policy_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// A dice makes policies, histories and requests from a small world, so that they often meet.
type dice struct{ *rand.Rand }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) maybe(n int, choices []modelCondition) *modelCondition {
	if !d.oneIn(n) {
		return nil
	}
	return new(pick(d, choices...))
}

var (
	anyone  = modelCondition{"true", func(*modelContext) (bool, bool) { return true, true }}
	byUser  = []modelCondition{anyone, {"'senior' in user.roles", func(c *modelContext) (bool, bool) { return c.user.role == "senior", true }}}
	byField = []modelCondition{
		{"e.level >= 2", func(c *modelContext) (bool, bool) { return c.event["level"] >= "2", c.event["level"] != "" }},
		{"!has(e.patient) || e.patient == 'p1'", func(c *modelContext) (bool, bool) { return c.event["patient"] != "p2", true }},
		{"e.service != 's2'", func(c *modelContext) (bool, bool) { return c.event["service"] != "s2", c.event["service"] != "" }},
	}
	byEvent = append(slices.Clone(byField), []modelCondition{
		{"!(e.level in hidden)", func(c *modelContext) (bool, bool) { return c.event["level"] != "3", c.event["level"] != "" }},
		{"!alarm(e.patient)", func(c *modelContext) (bool, bool) {
			return !c.ledger.holds("alarm", keyOf("alarm", c.event), c.at, false), c.event["patient"] != ""
		}},
		{"treats(user.name, e.patient)", func(c *modelContext) (bool, bool) {
			return c.ledger.holds("treats", []string{c.user.name, c.event["patient"]}, c.at, false), c.event["patient"] != ""
		}},
	}...)
	byReader = append(slices.Clone(byUser), []modelCondition{
		anyone,
		{"has(req.patient)", func(c *modelContext) (bool, bool) { _, given := c.parameter("patient"); return given, true }},
		{"!alarm('p2')", func(c *modelContext) (bool, bool) { return !c.ledger.holds("alarm", []string{"p2"}, c.at, false), true }},
		{"treats(user.name, req.patient)", func(c *modelContext) (bool, bool) {
			patient, given := c.parameter("patient")
			return c.ledger.holds("treats", []string{c.user.name, patient}, c.at, false), given
		}},
	}...)
	byDelivery = slices.Concat(byEvent, byReader[1:], []modelCondition{
		{"now - e.time < duration('90m')", func(c *modelContext) (bool, bool) { return c.age < 90*time.Minute, true }},
	})
)

func (d dice) policy() *modelPolicy {
	p := &modelPolicy{open: map[string]bool{"main": d.oneIn(6), "side": d.oneIn(2)}, alarmChannel: pick(d, "main", "main", "main", "side")}
	if d.oneIn(2) {
		p.publish = append(p.publish, modelPublishRule{pick(d, "reading", "note"), pick(d, slices.Concat(byUser, byEvent)...)})
	}
	p.publish = append(p.publish, modelPublishRule{pick(d, "", "", "", "", "", "ring"), anyone})
	if p.open["main"] {
		return p
	}
	for range 1 + d.IntN(3) {
		rule := modelReadRule{
			kind: pick(d, "", "", "reading", "note"), service: pick(d, "", "", "", "s1"), during: !d.oneIn(4),
			subscribe: d.maybe(1, byReader), replay: d.maybe(pick(d, 1, 2), byReader), restrict: d.maybe(3, byDelivery),
		}
		for range d.IntN(3) {
			t := modelTransform{when: d.maybe(1, byDelivery), set: pick(d, "", "", "patient", "band"), kind: pick(d, "", "", "note")}
			t.keep = pick(d, nil, []string{}, []string{"patient", "publisher"}, []string{"level", "service", "patient"})
			if t.keep == nil && t.set == "" {
				t.kind = "note"
			}
			rule.transforms = append(rule.transforms, t)
		}
		if n := len(rule.transforms); n > 0 && d.oneIn(3) {
			rule.transforms[n-1].when = nil
		}
		p.read = append(p.read, rule)
	}
	for range d.IntN(3) {
		p.replays = append(p.replays, modelReplayRule{pick(d, "", "reading"), pick(d, "alarm", "alarm", "treats"), pick(d, time.Hour, 3*time.Hour), d.maybe(4, byReader)})
	}
	return p
}

// text writes the policy as JSON, which is YAML.
func (p *modelPolicy) text() string {
	type object = map[string]any
	given := func(all object) object {
		for key, value := range all {
			if condition, is := value.(*modelCondition); is && condition != nil {
				all[key] = condition.cel
			} else if is || value == "" {
				delete(all, key)
			}
		}
		return all
	}
	main := object{"open": p.open["main"]}
	add := func(to object, key string, element object) {
		list, _ := to[key].([]object)
		to[key] = append(list, given(element))
	}
	for _, rule := range p.publish {
		add(main, "publish", object{"type": rule.kind, "allow": &rule.allow})
	}
	for _, rule := range p.read {
		written := object{"type": rule.kind, "service": rule.service, "subscribe": rule.subscribe, "replay": rule.replay, "restrict": rule.restrict}
		if rule.during {
			written["during"] = "alarm"
		}
		for _, t := range rule.transforms {
			transform := object{"when": t.when, "type": t.kind}
			if t.keep != nil {
				transform["keep"] = t.keep
			}
			if t.set != "" {
				transform["set"] = object{t.set: "e.level > 1 ? 'p1' : 'p2'"}
			}
			add(written, "transform", transform)
		}
		add(main, "read", written)
	}
	for _, rule := range p.replays {
		add(main, "auto_replay", object{"type": rule.kind, "becomes": rule.becomes, "match": "patient", "last": rule.last.String(), "to": rule.to})
	}
	channels, err := json.Marshal(object{"main": main, "side": object{"open": p.open["side"], "publish": object{"allow": true}}})
	if err != nil {
		panic(err)
	}
	return fmt.Sprintf(`version: 1
types: [reading, note, ring, care]
tables: {hidden: [3]}
fluents:
  alarm: {channel: %s, type: ring, key: patient, holds: bool(e.on)}
  treats: {channel: side, type: care, key: [doctor, patient], holds: bool(e.on)}
channels: %s
`, p.alarmChannel, channels)
}

func (d dice) event(channel string) modelEvent {
	e := modelEvent{"type": pick(d, "reading", "reading", "note", "ring"), "service": pick(d, "s1", "s1", "s2"), "value": "v"}
	if channel == "side" {
		e["type"] = pick(d, "care", "care", "ring")
	}
	if !d.oneIn(12) {
		e["patient"] = pick(d, "p1", "p1", "p2")
	}
	if !d.oneIn(8) {
		e["level"] = pick(d, "1", "2", "3")
	}
	if e["type"] == "care" || e["type"] == "ring" {
		e["doctor"], e["on"] = pick(d, "ann", "bob"), pick(d, "true", "true", "true", "true", "false", "false", "false", "perhaps")
	}
	return e
}

func (d dice) user(name string) *modelUser {
	return &modelUser{name, pick(d, "senior", "senior", "junior"), pick(d, "old", "old", "old", "new")}
}

// record returns a record that may yet be refused.
func (d dice) record(after time.Duration) modelRecord {
	r := modelRecord{time: after + pick(d, 0, 0, 30*time.Minute)}
	switch n := d.IntN(30); {
	case n < 1:
		r.policy = d.policy()
	case n < 4:
		if r.name = pick(d, "ann", "bob"); !d.oneIn(6) {
			r.user = d.user(r.name)
		}
	case n > 7:
		r.channel, r.publisher = pick(d, "main", "main", "main", "side"), pick(d, "ann", "bob")
		for range 1 + d.IntN(3) {
			r.batch = append(r.batch, d.event(r.channel))
		}
	}
	return r
}

func (d dice) request(l modelLedger) *modelRequest {
	var free []uint64
	for index, r := range l {
		if r.policy == nil && r.name == "" && r.batch == nil {
			free = append(free, uint64(index))
		}
	}
	r := &modelRequest{principal: pick(d, "ann", "ann", "ann", "bob", "bob", ""), equals: modelEvent{}, where: d.maybe(5, byField), record: pick(d, free...)}
	r.since, r.past, r.future = r.record, d.oneIn(2), !d.oneIn(6)
	r.past = r.past || !r.future
	if user := l.userAt(r.principal, r.record); r.principal != "" && user != nil {
		r.key, r.since = user.key, min(r.record, pick(d, r.record, pick(d, free...)))
	}
	for _, choice := range [][]string{{"patient", "p1", "p1", "p2", "", ""}, {"type", "note", "reading", "", "", "", "", ""}, {"service", "s1", "", "", "", ""}, {"level", "2", "", "", "", "", "", "", ""}} {
		if value := pick(d, choice[1:]...); value != "" {
			r.equals[choice[0]] = value
		}
	}
	if d.oneIn(8) {
		r.publisher = "ann"
	}
	r.during = d.oneIn(10)
	r.notDuring = !r.during && d.oneIn(10)
	return r
}
