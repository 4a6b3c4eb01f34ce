package state_test

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/ledgertest"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/signing/notification"
)

var note = ledgertest.Note

// expect checks a verdict, which is the name of a refusal, "accepted" or "no record", and words of its detail.
func expect(t *testing.T, outcome *api.Outcome, want string, words ...string) {
	t.Helper()
	got := outcome.GetRefusal()
	if outcome == nil {
		got = "no record"
	} else if got == "" {
		got = "accepted"
	}
	if got != want {
		t.Fatalf("the verdict is %s (%s), not %s", got, outcome.GetDetail(), want)
	}
	for _, word := range words {
		if !strings.Contains(outcome.Detail, word) {
			t.Fatalf("%q does not say %q", outcome.Detail, word)
		}
	}
}

func typed(kind string, value float64) *api.Notification {
	n := note("maps", value)
	n.Type = kind
	return n
}

func TestTypesAreValidatedByName(t *testing.T) {
	l := ledgertest.New(t)
	publisher := l.As("publisher")
	for _, kind := range []string{notification.ThreatLevelChange, notification.TrustLevelChange} {
		expect(t, publisher.Publish("pub", typed(kind, 0), typed(kind, 1)), "accepted")
		for _, level := range []float64{-0.001, 1.001} {
			expect(t, publisher.Publish("pub", typed(kind, level)), "invalid_notification", kind, "from 0 to 1")
		}
		expect(t, publisher.Publish("pub", typed(kind, math.NaN())), "invalid_notification", "finite")
		expect(t, publisher.Publish("pub", &api.Notification{Service: "maps", Type: kind, Value: &api.Notification_Text{Text: "0.5"}}), "invalid_notification", kind)
	}
	for _, kind := range []string{notification.SecurityPropertyChange, notification.ContextChange, notification.ContractViolation, notification.ServiceChange} {
		expect(t, publisher.Publish("pub", typed(kind, 7)), "accepted")
		expect(t, publisher.Publish("pub", &api.Notification{Service: "maps", Type: kind}), "invalid_notification", "value is required")
	}
	expect(t, publisher.Publish("pub", typed("threatlevelchange", 1)), "unknown_type", "threatlevelchange")
}

func TestARefusalCoversTheBatchAndTakesNoOffsetOrID(t *testing.T) {
	l := ledgertest.New(t)
	expect(t, l.As("publisher").Publish("pub", withID("a", 1), note("", 1)), "invalid_notification", "notification 2", "service")
	if outcome := l.As("publisher").Publish("pub", withID("a", 2)); outcome.FirstOffset != 1 || len(outcome.Conflicts) > 0 {
		t.Fatal(outcome)
	}
}

func withID(id string, value float64) *api.Notification {
	n := note("maps", value)
	n.Id = id
	return n
}

func TestARepeatedIDIsADuplicateOrAConflict(t *testing.T) {
	l := ledgertest.New(t)
	publisher := l.As("publisher")
	l.Must(publisher.Publish("pub", note("maps", 0), withID("a", 1)))
	outcome := publisher.Publish("pub", withID("a", 1), withID("b", 1), withID("a", 2), withID("b", 1), withID("b", 2), note("maps", 0))
	if outcome.FirstOffset != 3 || !slices.Equal(outcome.Duplicates, []uint32{0, 3}) ||
		!slices.Equal(outcome.DuplicateOffsets, []uint64{2, 3}) || !slices.Equal(outcome.Conflicts, []uint32{2, 4}) {
		t.Fatal(outcome)
	}
	if tip := l.Machine.State().Tip("pub"); tip.Offset != 4 {
		t.Fatalf("the channel ends at offset %d", tip.Offset)
	}

	l.Must(l.As("admin").Put(l.Principal("other", "publisher")))
	if outcome := l.As("other").Publish("pub", withID("a", 2)); len(outcome.Duplicates)+len(outcome.Conflicts) > 0 {
		t.Fatal("one publisher's id held up another: ", outcome)
	}

	l.Must(l.As("admin").Put(&api.Principal{Name: "publisher", Roles: []string{"publisher"}, Keys: [][]byte{l.As("new key").Public()}}))
	l.Wait(24 * time.Hour)
	if outcome := l.As("new key").Publish("pub", withID("a", 1)); len(outcome.Duplicates) != 1 {
		t.Fatal("the id did not last for a day, through a new key: ", outcome)
	}
	l.Wait(time.Nanosecond)
	if outcome := l.As("new key").Publish("pub", withID("a", 1)); len(outcome.Duplicates) != 0 {
		t.Fatal("the id outlasted its day: ", outcome)
	}
	l.Wait(time.Hour)
	l.Must(l.As("new key").Publish("pub", note("sweep", 1)))
	if outcome := l.As("new key").Publish("pub", withID("a", 1)); len(outcome.Duplicates) != 1 {
		t.Fatal("sweeping an id's first use forgot its second: ", outcome)
	}
}

func TestAFloodOfIDsForgetsOnlyItsOwnOldest(t *testing.T) {
	l := ledgertest.New(t)
	l.Must(l.As("admin").Put(l.Principal("flood", "publisher")))
	l.Must(l.As("publisher").Publish("pub", withID("0", 1)))
	for first := 0; first < 105_000; first += 5000 {
		batch := make([]*api.Notification, 5000)
		for i := range batch {
			batch[i] = withID(strconv.Itoa(first+i), 1)
		}
		l.Must(l.As("flood").Publish("pub", batch...))
	}
	if outcome := l.As("flood").Publish("pub", withID("4999", 1), withID("5000", 1)); !slices.Equal(outcome.Duplicates, []uint32{1}) {
		t.Fatal("the window is not the last 100,000 ids: ", outcome)
	}
	if outcome := l.As("publisher").Publish("pub", withID("0", 1)); len(outcome.Duplicates) != 1 {
		t.Fatal("another's flood pushed out an id")
	}
}

func TestWhoMayPublish(t *testing.T) {
	l := ledgertest.New(t)
	refresher := l.As(state.RefresherPrincipal)
	expect(t, l.As("stranger").Publish("pub", note("maps", 1)), "no record")
	expect(t, l.As("reader").Publish("pub", note("maps", 1)), "not_permitted", "reader")
	expect(t, l.As("admin").Publish("pub", note("maps", 1)), "not_permitted")
	expect(t, l.As("publisher").Publish("elsewhere", note("maps", 1)), "not_permitted", "elsewhere")
	expect(t, refresher.Publish("pub", note("maps", 1)), "not_permitted")
	expect(t, refresher.Publish(state.CanaryChannel, note("maps", 1)), "accepted")
	for _, channel := range []string{state.CanaryChannel, state.RefreshChannel, state.UsageChannel} {
		expect(t, l.As("admin").Publish(channel, note("maps", 1)), "not_permitted")
	}
	expect(t, l.As("publisher").Send(&api.RequestBody{}, nil), "unknown_action")

	l.Must(l.As("admin").Apply("version: 1\nchannels: {pub: {publish: {allow: 'true'}}}\nlimits: {principals: {reader: {size: 40}}}"))
	expect(t, l.As("reader").Publish("pub", note("maps", 1)), "accepted")
	expect(t, l.As("reader").Publish("pub", note(strings.Repeat("x", 40), 1)), "too_large", "40")
	expect(t, l.As("publisher").Publish("pub", note(strings.Repeat("x", 40), 1)), "accepted")
}

func TestProofOfWorkAdmitsAnUnknownKeyToItsChannelOnly(t *testing.T) {
	l := ledgertest.New(t)
	l.Must(l.As("admin").Apply(`version: 1
channels:
  pub: {open: true, publish: {allow: 'true'}}
  tips: {open: true, proof_of_work: 6, publish: {allow: 'true'}}`))
	stranger := l.As("stranger")
	withWork := func(bits int) *signing.Request {
		for {
			body, items := l.Batch("tips", note("maps", 1))
			if request := stranger.Sign(signing.NewStreamID(l.Now), 1, body, items); request.Work() == bits {
				return request
			}
		}
	}
	short := withWork(5)
	expect(t, l.Order(short), "no record")
	if _, err := l.Machine.State().Identify(short); err == nil || err.Error() != "work_required: 6" {
		t.Fatal(err)
	}
	if outcome := l.Order(withWork(6)); outcome.GetFirstOffset() != 1 || outcome.Principal != "key:"+stranger.Key.Public().String() {
		t.Fatal(outcome)
	}
	stranger.Work = 8
	expect(t, stranger.Publish("pub", note("maps", 1)), "no record")
	expect(t, stranger.Subscribe(&api.Subscribe{Subscription: &api.Subscription{Channel: "tips"}}), "no record")
}
