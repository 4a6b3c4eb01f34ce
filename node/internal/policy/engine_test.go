package policy_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/node/internal/policy"
	"github.com/tocsin/tocsin/signing/notification"
)

func stateWith(t testing.TB, text string) *policy.State {
	state := policy.NewState()
	state.SetPolicy(1, mustParse(t, text))
	state.SetPrincipal(2, "ann", &api.Principal{Name: "ann", Roles: []string{"publisher"}, Attributes: map[string]string{"site": "https://maps.example/"}})
	state.SetPrincipal(3, "bob", &api.Principal{Name: "bob", Roles: []string{"rater"}})
	return state
}

func viewOf(t testing.TB, n *api.Notification) *notification.View {
	view := new(notification.View)
	testkit.Check(t, view.Parse(eventOf(t, "", n).Notification))
	return view
}

func TestPublishRights(t *testing.T) {
	const custom = `version: 1
tables: {rated: {bob: [a, 007]}}
channels:
  pub:
    publish:
      - {type: TrustLevelChange, allow: "'rater' in user.roles && e.service in rated[user.name]"}
      - allow: e.service.startsWith(user.site)
  tips: {proof_of_work: 8, publish: {type: ContextChange, allow: "!user.known"}}
  any: {publish: {allow: True}}
limits: {default: {size: 100}}`
	standard := policy.Default().Text()
	for _, c := range []struct{ policy, channel, who, kind, service, want string }{
		{standard, "pub", "ann", "ContextChange", "s", ""},
		{standard, "pub", "bob", "ContextChange", "s", "not_permitted"},
		{standard, "pub", "ann", "Gossip", "s", "unknown_type"},
		{standard, "other", "ann", "ContextChange", "s", "not_permitted"},
		{standard, "$canary", "ann", "ContextChange", "s", "not_permitted"},
		{custom, "pub", "ann", "ContextChange", "https://maps.example/v1", ""},
		{custom, "pub", "ann", "ContextChange", "https://weather.example/", "not_permitted"},
		{custom, "pub", "ann", "TrustLevelChange", "https://maps.example/v1", "not_permitted"},
		{custom, "pub", "bob", "TrustLevelChange", "007", ""},
		{custom, "pub", "bob", "TrustLevelChange", "7", "not_permitted"},
		{custom, "pub", "bob", "ContextChange", "a", "not_permitted"},
		{custom, "tips", "key:00", "ContextChange", "s", ""},
		{custom, "tips", "key:00", "ServiceChange", "s", "not_permitted"},
		{custom, "any", "key:00", "ContextChange", "s", "not_permitted"},
		{custom, "any", "bob", "ContextChange", strings.Repeat("s", 100), "too_large"},
	} {
		gate, refusal := stateWith(t, c.policy).Publisher(c.channel, c.who, 0)
		if refusal == nil {
			refusal = gate.Check(viewOf(t, &api.Notification{Type: c.kind, Service: c.service}))
		}
		if reason(refusal) != c.want {
			t.Errorf("%s publishing %s about %s on %s: %v, want %q", c.who, c.kind, c.service, c.channel, refusal, c.want)
		}
	}
}

func readerUnder(t testing.TB, rule string) *policy.Reader {
	state := stateWith(t, "version: 1\ntypes: summary\nchannels: {c: {read: {subscribe: true, "+rule+"}}}")
	reader, refusal := state.Reader(policy.Request{Subscription: &api.Subscription{Channel: "c"}, Principal: "bob", Record: 4, Since: 4, Future: true})
	if refusal != nil {
		t.Fatal(refusal)
	}
	return reader
}

func TestTransforms(t *testing.T) {
	retyped := sample()
	retyped.Type = "summary"
	for _, c := range []struct {
		transform, publisher string
		want                 *api.Notification
	}{
		{"{type: summary}", "ann", retyped},
		{"{keep: []}", "", &api.Notification{Type: "ContextChange"}},
		{"{keep: [time, publisher, id]}", "ann", &api.Notification{Type: "ContextChange", Id: "n1"}},
		{"{keep: [attributes.time, value]}", "", &api.Notification{Type: "ContextChange", Value: sample().Value, Attributes: []*api.Attribute{text("time", "noon")}}},
		{"{keep: score, set: {score: size(e.id), value: e.score / 2, subtype: e.score}}", "", &api.Notification{
			Type: "ContextChange", Subtype: "7", Value: &api.Notification_Number{Number: 3.5}, Attributes: []*api.Attribute{number("score", 2)},
		}},
		{"{keep: [], set: {value: e.patched}}", "", &api.Notification{Type: "ContextChange", Value: &api.Notification_Json{Json: "true"}}},
		{"{set: {a: e.absent}}", "", nil},
		{"{set: {a: e.score / 0}}", "", nil},
		{"{set: {a: e.value}}", "", nil},
	} {
		delivery, ok := readerUnder(t, "transform: "+c.transform).Deliver(eventOf(t, "c", sample()))
		got := new(api.Notification)
		if err := proto.Unmarshal(delivery.Notification, got); err != nil || ok != (c.want != nil) || ok && (!proto.Equal(got, c.want) || delivery.Publisher != c.publisher || !delivery.Transformed) {
			t.Errorf("%s gave %v from %q, %t, %v", c.transform, got, delivery.Publisher, ok, err)
		}
	}
}

func TestAnAttributeCannotPoseAsTheService(t *testing.T) {
	state := stateWith(t, "version: 1\nchannels: {c: {read: {subscribe: req.service == user.name}}}")
	request := policy.Request{Subscription: &api.Subscription{Channel: "c", Service: new("bob")}, Principal: "bob", Record: 4, Since: 4, Future: true}
	if refusal := state.Authorize(request); refusal != nil {
		t.Fatal(refusal)
	}
	request.Subscription = &api.Subscription{Channel: "c", Equals: []*api.Attribute{text("service", "bob")}}
	if state.Authorize(request) == nil {
		t.Error("it was allowed")
	}
}

func TestABadSnapshotChangesNothing(t *testing.T) {
	state := stateWith(t, header+"channels: {c: }")
	good := string(snapshot(t, state))
	for _, bad := range []string{good[:len(good)/2], strings.Replace(good, `"Version":1`, `"Version":2`, 1), strings.Replace(good, `"Stores":[0]`, `"Stores":[1]`, 1), `{"Version":1}`} {
		if err := state.Restore([]byte(bad)); err == nil || string(snapshot(t, state)) != good {
			t.Errorf("%.80s gave %v", bad, err)
		}
	}
}

func switchEvent(t testing.TB, record uint64, on bool) *policy.Event {
	event := eventOf(t, "c", &api.Notification{Type: "t", Attributes: []*api.Attribute{text("k", "x"), {Name: "on", Value: &api.Attribute_Flag{Flag: on}}}})
	event.Record = record
	return event
}

func TestForgottenHistoryLeavesNothing(t *testing.T) {
	busy, quiet := stateWith(t, header+"channels: {c: }"), stateWith(t, header+"channels: {c: }")
	busy.SetPrincipal(4, "eve", &api.Principal{Name: "eve"})
	busy.SetPrincipal(5, "eve", nil)
	for record := uint64(6); record < 100; record++ {
		busy.Observe(switchEvent(t, record, record%2 == 0))
	}
	busy.Forget(100)
	quiet.Forget(100)
	if got, want := snapshot(t, busy), snapshot(t, quiet); string(got) != string(want) {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func TestReadersRunBesideTheWriter(t *testing.T) {
	const first, last = 5, 500
	state := stateWith(t, readRule+"{subscribe: true, restrict: f(e.k)}")
	var fed atomic.Uint64
	var readers sync.WaitGroup
	progress := make(chan struct{}, 3*last)
	for range 3 {
		reader, _ := state.Reader(policy.Request{Subscription: &api.Subscription{Channel: "c"}, Principal: "bob", Record: 4, Since: 4, Future: true})
		readers.Go(func() {
			for record := uint64(first); record <= last; record++ {
				for fed.Load() < record {
					<-progress
				}
				if _, got := reader.Deliver(switchEvent(t, record, false)); got != (record%2 == 0) {
					t.Errorf("record %d gives %t", record, got)
				}
			}
		})
	}
	for record := uint64(first); record <= last; record++ {
		state.Observe(switchEvent(t, record, record%2 == 0))
		fed.Store(record)
		progress <- struct{}{}
	}
	close(progress)
	readers.Wait()
}

func TestRulesThatIgnoreTheEventAllocateNothing(t *testing.T) {
	gate, _ := stateWith(t, policy.Default().Text()).Publisher("pub", "ann", 0)
	reader := readerUnder(t, `type: ContextChange, restrict: user.known, transform: {when: "user.name == 'ann'", keep: []}`)
	view, event := viewOf(t, sample()), eventOf(t, "c", sample())
	allocations := testing.AllocsPerRun(100, func() {
		if _, ok := reader.Deliver(event); !ok || gate.Check(view) != nil {
			t.Fatal("it was not allowed")
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations for each notification", allocations)
	}
}

func BenchmarkGate(b *testing.B) {
	gate, _ := stateWith(b, policy.Default().Text()).Publisher("pub", "ann", 0)
	view := viewOf(b, sample())
	for b.Loop() {
		gate.Check(view)
	}
}

func BenchmarkDeliver(b *testing.B) {
	for _, c := range [][2]string{
		{"user", "restrict: user.known"}, {"type", "type: ContextChange"}, {"restrict", "restrict: e.score > 5"}, {"transform", "transform: {keep: score, set: {high: e.score > 5}}"},
	} {
		b.Run(c[0], func(b *testing.B) {
			reader, event := readerUnder(b, c[1]), eventOf(b, "c", sample())
			b.ReportAllocs()
			for b.Loop() {
				reader.Deliver(event)
			}
		})
	}
}

// Brokers remember different permissions, since a restart forgets them. So a stale one would be a fork.
func TestARememberedPermissionEndsWithItsCause(t *testing.T) {
	const text = `version: 1
types: ban
fluents: {banned: {channel: bans, type: ban, key: [service], holds: "true"}}
channels:
  bans: {publish: {allow: True}}
  pub: {publish: {allow: "'publisher' in user.roles && !banned(user.name)"}}
  early: {publish: {allow: "now < timestamp('1970-01-01T01:00:00Z')"}}`
	for name, c := range map[string]struct {
		channel string
		change  func(*policy.State)
	}{
		"role": {"pub", func(s *policy.State) { s.SetPrincipal(9, "ann", &api.Principal{Name: "ann"}) }},
		"policy": {"pub", func(s *policy.State) {
			s.SetPolicy(9, mustParse(t, strings.Replace(text, "'publisher'", "'rater'", 1)))
		}},
		"fluent": {"pub", func(s *policy.State) { s.Observe(eventOf(t, "bans", &api.Notification{Type: "ban", Service: "ann"})) }},
		"time":   {"early", func(*policy.State) {}},
	} {
		state := stateWith(t, text)
		verdict := func(at time.Duration) string {
			gate, refusal := state.Publisher(c.channel, "ann", int64(at))
			if refusal == nil {
				refusal = gate.Check(viewOf(t, &api.Notification{Type: "ContextChange", Service: "s"}))
			}
			return reason(refusal)
		}
		before := verdict(0)
		c.change(state)
		if after := verdict(3 * time.Hour); before != "" || after != "not_permitted" {
			t.Errorf("a change of %s turns %q into %q", name, before, after)
		}
	}
}
