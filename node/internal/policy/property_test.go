package policy_test

import (
	"bytes"
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/node/internal/policy"
	"github.com/tocsin/tocsin/signing/notification"
)

// TestEngineMatchesModel also holds a broker that reads a finished ledger against one that reads
// as it grows and is restored from snapshots, and one that has forgotten the start.
func TestEngineMatchesModel(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1") // A run is the same each time, unless -rapid.seed says otherwise.
	}
	met := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		d := dice{rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))}
		ledger, whole := d.history(t, rapid.IntRange(20, 50).Draw(t, "records"))
		floor := d.Uint64N(uint64(len(ledger)))
		trimmed := restored(t, whole)
		trimmed.Forget(floor)
		trimmed = restored(t, trimmed)
		var growing []*follower
		for range 12 {
			request := d.request(ledger)
			refusal := reason(whole.Authorize(request.real(ledger)))
			if want := ledger.authorize(request); refusal != want {
				t.Fatalf("%+v is refused as %q, and by the model as %q", request, refusal, want)
			}
			if refusal != "" {
				met["refused"]++
				continue
			}
			for _, broker := range []struct {
				state *policy.State
				floor uint64
			}{{whole, 0}, {trimmed, floor}} {
				f := &follower{request: request, floor: broker.floor, next: policy.Position{Record: broker.floor}}
				f.attach(t, broker.state, ledger)
				f.read(t, ledger)
				f.compare(t, ledger)
			}
			growing = append(growing, &follower{request: request})
		}
		d.follow(t, ledger, whole, growing)
		for _, f := range growing {
			for _, word := range []string{"end", "replayed=true", "replayed=false", "transformed=true"} {
				met[word] += strings.Count(strings.Join(f.outputs, "\n"), word)
			}
			met["replayed by a rule"] += f.replayedByRule
		}
	})
	t.Log(met)
	for what, count := range met {
		if count == 0 && !t.Failed() {
			t.Errorf("the random histories never gave %q, so they do not test it", what)
		}
	}
}

// history draws records, and keeps those that the engine and the model both accept.
func (d dice) history(t *rapid.T, length int) (modelLedger, *policy.State) {
	ledger := modelLedger{{policy: d.policy()}, {name: "ann", user: d.user("ann")}, {name: "bob", user: d.user("bob")}, {}}
	state := policy.NewState()
	for index := range ledger {
		feed(t, state, ledger, index)
	}
	for range length {
		record := d.record(ledger[len(ledger)-1].time)
		gate, refusal := state.Publisher(record.channel, record.publisher, int64(record.time))
		accepted := true
		for _, event := range record.batch {
			var view notification.View
			testkit.Check(t, view.Parse(event.encode(t)))
			if gate != nil {
				refusal = gate.Check(&view)
			}
			if want := ledger.refusal(record.channel, record.publisher, event); reason(refusal) != want {
				t.Fatalf("%v is refused as %v, and by the model as %q", event, refusal, want)
			}
			accepted = accepted && refusal == nil
		}
		if accepted {
			ledger = append(ledger, record)
			feed(t, state, ledger, len(ledger)-1)
		}
	}
	return ledger, state
}

// follow feeds a second broker record by record, while its readers keep up or lag.
func (d dice) follow(t *rapid.T, ledger modelLedger, whole *policy.State, followers []*follower) {
	state := policy.NewState()
	for index := range ledger {
		feed(t, state, ledger, index)
		replaced := d.oneIn(25)
		if replaced {
			state = restored(t, state)
		}
		for _, f := range followers {
			if f.request.record > uint64(index) {
				continue
			}
			if f.reader == nil || replaced || d.oneIn(20) {
				f.attach(t, state, ledger)
			}
			if d.oneIn(2) || index == len(ledger)-1 {
				f.read(t, ledger[:index+1])
			}
		}
	}
	for _, f := range followers {
		f.compare(t, ledger)
	}
	if a, b := snapshot(t, whole), snapshot(t, state); !bytes.Equal(a, b) {
		t.Fatalf("equal histories gave different snapshots:\n%s\n%s", a, b)
	}
}

func snapshot(t rapid.TB, state *policy.State) []byte {
	data, err := state.Snapshot()
	testkit.Check(t, err)
	return data
}

func restored(t rapid.TB, state *policy.State) *policy.State {
	fresh := policy.NewState()
	testkit.Check(t, fresh.Restore(snapshot(t, state)))
	return fresh
}

func reason(refusal *policy.Refusal) string {
	if refusal == nil {
		return ""
	}
	return refusal.Reason
}

func feed(t *rapid.T, state *policy.State, ledger modelLedger, index int) {
	switch r := ledger[index]; {
	case r.policy != nil:
		state.SetPolicy(uint64(index), mustParse(t, r.policy.text()))
	case r.user != nil:
		state.SetPrincipal(uint64(index), r.name, &api.Principal{Name: r.name, Roles: []string{r.user.role}, Keys: [][]byte{[]byte(r.user.key)}})
	case r.name != "":
		state.SetPrincipal(uint64(index), r.name, nil)
	case state.Observes(r.channel):
		for item := range r.batch {
			state.Observe(ledger.event(t, policy.Position{Record: uint64(index), Item: uint32(item)}))
		}
	}
}

func (l modelLedger) event(t *rapid.T, at policy.Position) *policy.Event {
	r := l[at.Record]
	return &policy.Event{Position: at, Time: int64(r.time), Channel: r.channel, Publisher: r.publisher, Notification: r.batch[at.Item].encode(t)}
}

func (e modelEvent) encode(t rapid.TB) []byte {
	n := &api.Notification{Type: e["type"], Service: e["service"], Value: &api.Notification_Text{Text: e["value"]}, Attributes: e.attributes()}
	data, err := proto.Marshal(n)
	testkit.Check(t, err)
	return data
}

func (e modelEvent) attributes() (attributes []*api.Attribute) {
	for _, name := range slices.Sorted(maps.Keys(e)) {
		if number, err := strconv.ParseFloat(e[name], 64); err == nil {
			attributes = append(attributes, &api.Attribute{Name: name, Value: &api.Attribute_Number{Number: number}})
		} else if name != "type" && name != "service" && name != "value" {
			attributes = append(attributes, &api.Attribute{Name: name, Value: &api.Attribute_Text{Text: e[name]}})
		}
	}
	return attributes
}

func decode(t rapid.TB, delivery policy.Delivery) modelEvent {
	var n api.Notification
	testkit.Check(t, proto.Unmarshal(delivery.Notification, &n))
	e := modelEvent{"type": n.Type, "service": n.Service, "value": n.GetText(), "publisher": delivery.Publisher}
	for _, attribute := range n.Attributes {
		if e[attribute.Name] = attribute.GetText(); e[attribute.Name] == "" {
			e[attribute.Name] = strconv.Itoa(int(attribute.GetNumber()))
		}
	}
	maps.DeleteFunc(e, func(_, value string) bool { return value == "" })
	return e
}

func (r *modelRequest) real(ledger modelLedger) policy.Request {
	s := &api.Subscription{Channel: "main", Equals: r.equals.attributes()}
	if kind, given := r.equals["type"]; given {
		s.Type = &kind
	}
	if service, given := r.equals["service"]; given {
		s.Service = &service
	}
	if r.where != nil {
		s.Where = r.where.cel
	}
	if r.publisher != "" {
		s.Publishers = []string{r.publisher}
	}
	if r.during {
		s.During = "alarm"
	}
	if r.notDuring {
		s.NotDuring = "alarm"
	}
	request := policy.Request{Subscription: s, Principal: r.principal, Record: r.record, Since: r.since, Time: int64(ledger[r.since].time), Past: r.past, Future: r.future}
	if r.key != "" {
		request.Key = []byte(r.key)
	}
	return request
}

// A follower reads as a broker does: it visits only the events of its channel.
type follower struct {
	request        *modelRequest
	reader         *policy.Reader
	floor          uint64
	next           policy.Position
	ended          bool
	outputs        []string
	replayedByRule int
}

func (f *follower) attach(t *rapid.T, state *policy.State, ledger modelLedger) {
	var refusal *policy.Refusal
	if f.reader, refusal = state.Reader(f.request.real(ledger)); refusal != nil {
		t.Fatal(refusal)
	}
}

func (f *follower) read(t *rapid.T, ledger modelLedger) {
	offer := func(from, to policy.Position, deliver func(*policy.Event) (policy.Delivery, bool)) {
		for _, at := range ledger.positions() {
			if at.Before(from) || !at.Before(to) || ledger[at.Record].channel != "main" {
				continue
			}
			if delivery, ok := deliver(ledger.event(t, at)); ok {
				f.outputs = append(f.outputs, describeDelivery(at, decode(t, delivery), delivery.Replayed, delivery.Transformed))
			}
		}
	}
	head := policy.Position{Record: uint64(len(ledger))}
	for from := f.next; !f.ended; {
		turn, found := f.reader.NextTurn(from, head.Record)
		if !found {
			offer(f.next, head, f.reader.Deliver)
			f.next = head
			return
		}
		offer(f.next, turn.At, f.reader.Deliver)
		f.next, from = turn.At, turn.At.Next()
		if f.ended = turn.End != nil; f.ended {
			f.outputs = append(f.outputs, describeEnd(turn.At, turn.End.Reason))
			return
		}
		before := len(f.outputs)
		first := slices.IndexFunc(ledger, func(r modelRecord) bool { return int64(r.time) >= turn.Replay.Since })
		offer(policy.Position{Record: max(f.floor, uint64(first))}, head, turn.Replay.Deliver)
		f.replayedByRule += len(f.outputs) - before
	}
}

func (f *follower) compare(t *rapid.T, ledger modelLedger) {
	if want := ledger.stream(f.request, f.floor); !slices.Equal(f.outputs, want) {
		t.Fatalf("%+v from record %d, first under\n%s\ngot\n%s\nand the model gives\n%s",
			f.request, f.floor, ledger[0].policy.text(), strings.Join(f.outputs, "\n"), strings.Join(want, "\n"))
	}
}

func mustParse(t rapid.TB, text string) *policy.Policy {
	t.Helper()
	compiled, err := policy.Parse(text)
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return compiled
}
