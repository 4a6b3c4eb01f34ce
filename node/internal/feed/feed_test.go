package feed_test

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/feed"
	"github.com/tocsin/tocsin/node/internal/ledgertest"
)

var note = ledgertest.Note

func expect(t *testing.T, l *ledgertest.Ledger, request feed.Request, want string) {
	t.Helper()
	broker := newHost(l)
	if err := broker.run(request); err != nil || summary(broker.outputs) != want {
		t.Errorf("got %q, %v; want %q", summary(broker.outputs), err, want)
	}
}

func from(request feed.Request, cursor *api.Cursor) feed.Request {
	request.Cursor = cursor
	return request
}

func open(from *api.Bound) feed.Request {
	return feed.Request{Subscription: &api.Subscription{Channel: "pub", From: from}}
}

func TestAReplayOfOneServiceReadsOnlyItsRecords(t *testing.T) {
	l := ledgertest.New(t)
	var middle int64
	for i := range 2000 {
		l.Wait(time.Second)
		l.Must(l.As("publisher").Publish("pub", note("other", 1), note(strconv.Itoa(i%500), 1)))
		if i == 1000 {
			middle = l.Now.UnixNano()
		}
	}
	for start, want := range map[*api.Bound]string{nil: "16 1016 2016 3016", atTime(middle): "2016 3016", atOffset(2017): "3016"} {
		l.Reads, l.Lookups = 0, 0
		request := open(start)
		request.Subscription.Service = new("7")
		if expect(t, l, request, want); l.Reads > 4 || l.Lookups > 40 {
			t.Errorf("from %v, it read %d of 2,000 batches and made %d lookups", start, l.Reads, l.Lookups)
		}
	}
}

func TestAStartThatRetentionHasPassedIsAGap(t *testing.T) {
	l := ledgertest.New(t)
	durable := &api.Subscribe{Name: "pager", Subscription: &api.Subscription{Channel: "pub"}}
	grant := l.Must(l.As("reader").Subscribe(durable))
	erased, erasedAt := l.Must(l.As("publisher").Publish("pub", note("maps", 1), note("maps", 2))), l.Now.UnixNano()
	l.Wait(time.Second)
	l.Checkpoint(l.Size())
	expect(t, l, open(atOffset(2)), "gap")
	expect(t, l, open(atOffset(3)), "")
	l.Wait(time.Second)
	l.Must(l.As("publisher").Publish("pub", note("maps", 3)))

	for _, request := range []feed.Request{open(atCursor(l.Cursor(erased))), from(open(nil), l.Cursor(erased)), open(atOffset(2)), open(atTime(erasedAt)), signed(l, grant)} {
		expect(t, l, request, "gap")
	}
	for _, request := range []feed.Request{open(nil), open(atCursor(l.Cursor(l.Floor))), open(atOffset(3)), open(atTime(l.Now.UnixNano())), from(signed(l, grant), l.Cursor(l.Floor))} {
		expect(t, l, request, "3")
	}
	expect(t, l, signed(l, l.Must(l.As("reader").Subscribe(durable))), "gap")
	expect(t, l, from(signed(l, grant), l.Cursor(l.Floor)), "3 superseded")
	l.Checkpoint(l.Size())
	expect(t, l, from(signed(l, grant), l.Cursor(l.Floor)), "superseded")
}

func TestAFeedThatRetentionOvertakesSkipsNothing(t *testing.T) {
	l := ledgertest.New(t)
	l.Must(l.As("publisher").Publish("pub", note("maps", 1)))
	broker := newHost(l)
	broker.grow = func() {
		l.Must(l.As("publisher").Publish("pub", note("maps", 2)))
		l.Checkpoint(l.Size())
		broker.size = l.Size()
	}
	if err := broker.run(open(nil)); !errors.Is(err, feed.ErrReattach) || summary(broker.outputs) != "1" {
		t.Fatal(summary(broker.outputs), err)
	}
}

func TestAnAttachmentGetsOnlyWhatItsRecordAllows(t *testing.T) {
	l := ledgertest.New(t)
	l.Must(l.As("admin").Apply("version: 1\nchannels: {ward: {publish: {allow: 'true'}, read: {subscribe: \"user.name == 'reader'\"}}}"))
	publish := func() uint64 { return l.Must(l.As("publisher").Publish("ward", note("maps", 1))) }
	subscribe := func(from, to *api.Bound) feed.Request {
		return signed(l, l.Must(l.As("reader").Subscribe(&api.Subscribe{Subscription: &api.Subscription{Channel: "ward", From: from, To: to}})))
	}
	secret := publish()
	l.Wait(time.Second)
	live, bounded, timed := subscribe(atOwnRecord(), nil), subscribe(atOwnRecord(), atOffset(2)), subscribe(atTime(l.Now.UnixNano()+1), nil)
	l.Wait(time.Second)
	publish()
	last := publish()

	expect(t, l, live, "2 3")
	expect(t, l, from(live, l.Cursor(secret)), "bad_cursor")
	expect(t, l, from(live, l.Cursor(1<<63)), "bad_cursor")
	expect(t, l, from(live, &api.Cursor{Generation: 2, Record: last}), "wrong_generation")
	expect(t, l, from(timed, l.Cursor(secret)), "2 3")
	expect(t, l, from(bounded, l.Cursor(last)), "complete")
	wider, borrowed := live, live
	wider.Subscription, borrowed.Reader = &api.Subscription{Channel: "ward"}, l.As("publisher").Key.Public()
	expect(t, l, wider, "bad_subscription")
	expect(t, l, borrowed, "key_revoked")
	expect(t, l, feed.Request{Subscription: wider.Subscription}, "not_permitted")
	expect(t, l, feed.Request{Subscription: &api.Subscription{Channel: "$principals"}}, "not_permitted")

	l.Must(l.As("admin").Put(&api.Principal{Name: "reader", Keys: [][]byte{l.As("new key").Public()}}))
	expect(t, l, live, "key_revoked")
}

func TestADurableThatAttachesAgainRepeatsNothingThatItAcknowledged(t *testing.T) {
	l := ledgertest.New(t)
	reader, durable := l.As("reader"), &api.Subscribe{Name: "pager", Subscription: &api.Subscription{Channel: "pub"}}
	first := l.Must(reader.Subscribe(durable))
	batch := l.Must(l.As("publisher").Publish("pub", note("maps", 1), note("maps", 2), note("maps", 3)))
	l.Must(reader.Acknowledge("pager", first, &api.Cursor{Generation: 1, Record: batch, Item: 2}))
	second := signed(l, l.Must(reader.Subscribe(durable)))
	l.Must(l.As("publisher").Publish("pub", note("maps", 4)))
	expect(t, l, second, "3 4")
	expect(t, l, from(second, l.Cursor(batch)), "3 4")
	expect(t, l, signed(l, first), "1 2 3 superseded")
}

func TestNoPositionIsVouchedBeforeAFutureStart(t *testing.T) {
	l := ledgertest.New(t)
	l.Must(l.As("publisher").Publish("pub", note("maps", 1)))
	for _, start := range []*api.Bound{atOffset(3), atTime(l.Now.Add(time.Hour).UnixNano())} {
		broker := newHost(l)
		if err := broker.run(open(start)); err != nil || len(broker.resumes) > 0 {
			t.Errorf("from %v, a reader may resume at %v: %v", start, broker.resumes, err)
		}
	}
}
