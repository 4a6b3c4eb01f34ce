package feed_test

import (
	"errors"
	"strconv"
	"testing"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/feed"
	"github.com/tocsin/tocsin/node/internal/ledgertest"
	"github.com/tocsin/tocsin/node/internal/state"
)

func TestAListThatGoesOnMeasuresOnlyTheRowsThatAreLeft(t *testing.T) {
	l := ledgertest.New(t)
	for i := range 50 {
		l.Must(l.As("reader").Subscribe(&api.Subscribe{Name: strconv.Itoa(i), Subscription: &api.Subscription{Channel: "pub"}}))
	}
	l.Must(l.As("reader").Subscribe(&api.Subscribe{Subscription: &api.Subscription{Channel: state.SubscriptionsChannel}}))
	cursor := l.Cursor(l.Last().Index)
	cursor.Replay, l.Lookups = 48, 0
	if expect(t, l, from(signed(l, l.Last().Index), cursor), "49 50 complete"); l.Lookups > 10 {
		t.Errorf("two rows took %d lookups", l.Lookups)
	}
}

func TestAListThatTheStateHasForgottenIsNotComplete(t *testing.T) {
	l := ledgertest.New(t)
	for _, name := range []string{"a", "b"} {
		l.Must(l.As("reader").Subscribe(&api.Subscribe{Name: name, Subscription: &api.Subscription{Channel: "pub"}}))
	}
	l.Must(l.As("reader").Subscribe(&api.Subscribe{Subscription: &api.Subscription{Channel: state.SubscriptionsChannel}}))
	cursor := l.Cursor(l.Last().Index)
	cursor.Replay = 1
	request, broker := from(signed(l, l.Last().Index), cursor), newHost(l)
	l.Must(l.As("reader").Unsubscribe("b"))
	l.Checkpoint(l.Size())
	// The state applies a checkpoint before it is certified, and only then are records erased.
	l.Floor = 0
	if err := broker.run(request); !errors.Is(err, feed.ErrReattach) {
		t.Fatal(summary(broker.outputs), err)
	}
}
