package state_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/ledgertest"
	"github.com/tocsin/tocsin/node/internal/state"
)

func durable(name string) *api.Subscribe {
	return &api.Subscribe{Name: name, Subscription: &api.Subscription{Channel: "pub"}}
}

func TestOnlyItsOwnerAndLatestReaderMoveADurable(t *testing.T) {
	l := ledgertest.New(t)
	reader := l.As("reader")
	first := l.Must(reader.Subscribe(durable("pager")))
	for _, other := range []string{"publisher", "admin"} {
		expect(t, l.As(other).Acknowledge("pager", first, l.Cursor(1)), "unknown_subscription")
		expect(t, l.As(other).Unsubscribe("pager"), "unknown_subscription")
	}
	if outcome := l.As("publisher").Subscribe(durable("pager")); outcome.Durable.GetOrigin() != l.Last().Index {
		t.Fatal("two owners share a name: ", outcome)
	}
	l.Must(reader.Acknowledge("pager", first, l.Cursor(4)))
	l.Must(reader.Acknowledge("pager", first, l.Cursor(2)))
	expect(t, reader.Acknowledge("pager", first, l.Cursor(l.Size()+1)), "bad_cursor")
	expect(t, reader.Acknowledge("pager", first, &api.Cursor{Generation: 2, Record: 5}), "wrong_generation")

	narrower := durable("pager")
	narrower.Subscription.Where = "true"
	expect(t, reader.Subscribe(narrower), "subscription_differs")
	outcome := reader.Subscribe(durable("pager"))
	second := l.Must(outcome)
	if outcome.Durable.Origin != first || !proto.Equal(outcome.Durable.Cursor, l.Cursor(4)) {
		t.Fatal("the second reader does not start at the highest acknowledgement: ", outcome)
	}
	expect(t, reader.Acknowledge("pager", first, l.Cursor(5)), "superseded")
	expect(t, reader.Acknowledge("pager", second, l.Cursor(5)), "accepted")
	l.Must(reader.Unsubscribe("pager"))
	expect(t, reader.Acknowledge("pager", second, l.Cursor(6)), "unknown_subscription")
	expect(t, reader.Subscribe(narrower), "accepted")

	l.Must(l.As("admin").Remove("reader"))
	if count := l.Machine.State().DurableCount(); count != 1 {
		t.Fatalf("%d durables are left after one of two owners was removed", count)
	}
}

func TestADurableExpiresWhenIdle(t *testing.T) {
	l := ledgertest.New(t)
	reader, brief := l.As("reader"), durable("pager")
	brief.IdleSeconds = 60
	record := l.Must(reader.Subscribe(brief))
	for range 3 {
		l.Wait(time.Minute)
		l.Must(reader.Acknowledge("pager", record, nil))
	}
	l.Wait(time.Minute + 1)
	expect(t, reader.Acknowledge("pager", record, nil), "unknown_subscription", "expired")
	if hold, _ := l.Machine.State().Hold(record); hold.EndReason != state.EndExpired {
		t.Fatal(hold)
	}

	// A reader keeps it alive by the idle time that it asked for, so that must be the one that counts.
	l.Must(reader.Subscribe(brief))
	record = l.Must(reader.Subscribe(durable("pager")))
	l.Wait(30 * 24 * time.Hour)
	expect(t, reader.Acknowledge("pager", record, nil), "accepted")
}

func TestTheSubscriptionTableIsBounded(t *testing.T) {
	l := ledgertest.New(t)
	reader := l.As("reader")
	bulky := func(i int) *api.Subscribe {
		subscribe := durable(strconv.Itoa(i))
		subscribe.Subscription.Service = new(strings.Repeat("x", 32<<10-200))
		return subscribe
	}
	for range 50 {
		l.Must(reader.Subscribe(bulky(0)))
	}
	if snapshot, err := l.Machine.Snapshot(); err != nil || len(snapshot) > 40<<10 {
		t.Fatalf("readers that came back left a state of %d bytes: %v", len(snapshot), err)
	}
	made := 1
	for ; made < 2000 && reader.Subscribe(bulky(made)).Refusal == ""; made++ {
		l.Must(reader.Unsubscribe(strconv.Itoa(made)))
	}
	expect(t, l.Last().Record.Outcome, "too_many", "32 MiB")
	expect(t, reader.Subscribe(bulky(0)), "accepted")
	expect(t, l.As("publisher").Subscribe(bulky(0)), "accepted")
	l.Checkpoint(l.Size())
	expect(t, reader.Subscribe(bulky(made)), "accepted")

	l.Must(l.As("admin").Apply("version: 1\nchannels: {pub: {open: true}}\nlimits: {default: {subscriptions: 2}}"))
	expect(t, reader.Subscribe(durable("third")), "too_many", "2 durable")
	l.Must(reader.Unsubscribe("0"))
	expect(t, reader.Subscribe(durable("third")), "accepted")
}

func TestBadSubscriptionsAreRefused(t *testing.T) {
	l := ledgertest.New(t)
	padded := l.Cursor(1)
	padded.ProtoReflect().SetUnknown([]byte{15 << 3, 1})
	at := func(cursor *api.Cursor) *api.Bound { return &api.Bound{At: &api.Bound_Cursor{Cursor: cursor}} }
	for words, subscription := range map[string]*api.Subscription{
		"channel":       nil,
		"32768 bytes":   {Channel: "pub", Publishers: []string{strings.Repeat("x", 32<<10)}},
		"interval":      {Channel: "pub", Interval: -1},
		"needs an end":  {Channel: "pub", Latest: true},
		"empty":         {Channel: "pub", From: &api.Bound{}},
		"out of range":  {Channel: "pub", To: at(l.Cursor(1 << 63))},
		"does not know": {Channel: "pub", From: at(padded)},
		"nor a filter":  {Channel: state.SubscriptionsChannel, Where: "true"},
	} {
		expect(t, l.As("reader").Subscribe(&api.Subscribe{Subscription: subscription}), "bad_subscription", words)
	}
	expect(t, l.As("reader").Subscribe(durable("two\nlines")), "bad_subscription", "name")
	for _, channel := range []string{"elsewhere", state.PrincipalsChannel, state.SettingsChannel} {
		expect(t, l.As("reader").Subscribe(&api.Subscribe{Subscription: &api.Subscription{Channel: channel}}), "not_permitted")
	}
}

func TestAReplayNeedsItsOwnRight(t *testing.T) {
	l := ledgertest.New(t)
	l.Must(l.As("admin").Apply("version: 1\nchannels: {ward: {read: {subscribe: 'true'}}}"))
	from := func(bound *api.Bound) *api.Outcome {
		return l.As("reader").Subscribe(&api.Subscribe{Subscription: &api.Subscription{Channel: "ward", From: bound}})
	}
	expect(t, from(&api.Bound{At: &api.Bound_OwnRecord{OwnRecord: true}}), "accepted")
	expect(t, from(&api.Bound{At: &api.Bound_Time{Time: l.Now.UnixNano() + 1}}), "accepted")
	for _, past := range []*api.Bound{
		nil, {At: &api.Bound_Time{Time: l.Now.UnixNano()}}, {At: &api.Bound_Offset{Offset: 1}}, {At: &api.Bound_Cursor{Cursor: l.Cursor(l.Size() - 1)}},
	} {
		expect(t, from(past), "not_permitted", "replay")
	}
}

func TestACursorIsGoodOnlyAsFarAsARestoreKeptItsHistory(t *testing.T) {
	l := ledgertest.New(t)
	l.Must(l.As("publisher").Publish("pub", note("maps", 1)))
	kept, lost := l.Cursor(l.Size()), l.Cursor(l.Size())
	lost.Item = 1
	l.NextGeneration()
	if s := l.Machine.State(); !s.Shares(kept) || s.Shares(lost) || !s.Shares(l.Cursor(9)) || s.Shares(&api.Cursor{Generation: 3}) {
		t.Fatal("a cursor is taken for one of another history, or the reverse")
	}
}
