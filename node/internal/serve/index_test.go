package serve

import (
	"slices"
	"strconv"
	"testing"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/feed"
	"github.com/tocsin/tocsin/node/internal/ledgertest"
)

type indexRig struct {
	*ledgertest.Ledger
	readerIndex
	library *feed.Library
}

func newIndexRig(t ledgertest.T) *indexRig {
	r := &indexRig{Ledger: ledgertest.New(t)}
	r.library = feed.NewLibrary(r.Ledger)
	r.init()
	r.certify()
	return r
}

func (r *indexRig) certify() {
	r.advance(feed.Source{Library: r.library, State: r.Machine.State()}, feed.Horizon{Size: r.Size()}, r.Entries[r.horizon.Size:], true)
}

func (r *indexRig) wait(interest feed.Interest) *waiter {
	w := &waiter{signal: make(chan struct{}, 1)}
	r.park(w, r.Machine.State(), r.Size(), interest, claim{position: r.Size()})
	return w
}

func onPub(field feed.Field, value string) feed.Interest {
	return feed.Interest{Key: feed.Key{Channel: "pub", Field: field, Value: value}}
}

func TestARecordWakesOnlyTheReadersThatItConcerns(t *testing.T) {
	r := newIndexRig(t)
	r.Must(r.As("admin").Apply(`version: 1
channels: {pub: {publish: {allow: 'true'}, open: true}, alarms: {publish: {allow: 'true'}}}
fluents: {alarm: {channel: alarms, type: ContextChange, key: service, holds: e.value > 0}}`))
	r.certify()
	interests := map[string]feed.Interest{
		"all": onPub(feed.Whole, ""), "maps": onPub(feed.Service, "maps"), "type": onPub(feed.Type, "ServiceChange"),
		"subtype": onPub(feed.Subtype, "moved"), "bed": onPub(feed.Attribute, "bed\x007"),
		"context": {Context: true}, "pager": {Durable: feed.DurableName{Owner: "reader", Name: "pager"}},
	}
	publisher, pager := r.As("publisher"), &api.Subscribe{Name: "pager", Subscription: &api.Subscription{Channel: "pub"}}
	rich := ledgertest.Note("mail", 1)
	rich.Type, rich.Subtype, rich.Attributes = "ServiceChange", "moved", []*api.Attribute{{Name: "bed", Value: &api.Attribute_Number{Number: 7}}}
	for i, step := range []struct {
		act  func() *api.Outcome
		want []string
	}{
		{func() *api.Outcome { return publisher.Publish("pub", ledgertest.Note("maps", 1)) }, []string{"all", "maps"}},
		{func() *api.Outcome { return publisher.Publish("pub", rich) }, []string{"all", "bed", "subtype", "type"}},
		{func() *api.Outcome { return publisher.Publish("alarms", ledgertest.Note("maps", 0)) }, nil},
		{func() *api.Outcome { return publisher.Publish("alarms", ledgertest.Note("maps", 1)) }, []string{"context"}},
		{func() *api.Outcome { return publisher.Subscribe(pager) }, nil},
		{func() *api.Outcome { return r.As("reader").Subscribe(pager) }, []string{"pager"}},
		{func() *api.Outcome { return r.As("reader").Unsubscribe("pager") }, []string{"pager"}},
		{func() *api.Outcome { return r.As("admin").Remove("reader") }, []string{"all", "bed", "context", "maps", "pager", "subtype", "type"}},
	} {
		waiters := map[string]*waiter{}
		for name, interest := range interests {
			waiters[name] = r.wait(interest)
		}
		record := r.Must(step.act())
		r.certify()
		var woken []string
		for name, w := range waiters {
			if len(w.signal) > 0 {
				woken = append(woken, name)
			}
			if _, _, quiet := r.resume(w); quiet > record && name != "context" && slices.Contains(step.want, name) {
				t.Errorf("step %d: %s is told to skip the record that woke it", i+1, name)
			}
		}
		if slices.Sort(woken); !slices.Equal(woken, step.want) {
			t.Errorf("step %d wakes %v, not %v", i+1, woken, step.want)
		}
	}
	if len(r.all)+len(r.byValue)+len(r.byDurable)+len(r.context) > 0 {
		t.Error("readers that have left are still indexed")
	}
}

func TestAReaderDoesNotWaitPastARecordThatItHasNotSeen(t *testing.T) {
	r := newIndexRig(t)
	seen := r.Size()
	r.Must(r.As("publisher").Publish("pub", ledgertest.Note("maps", 1)))
	r.certify()
	w := &waiter{signal: make(chan struct{}, 1)}
	parked := r.park(w, r.Machine.State(), seen, onPub(feed.Service, "maps"), claim{})
	if _, _, quiet := r.resume(w); parked || quiet != seen {
		t.Fatal(parked, quiet)
	}
}

func TestAReaderIsSpokenForOnlyWhileNothingConcernsIt(t *testing.T) {
	r := newIndexRig(t)
	publish := func(service string, times int) {
		for range times {
			r.Must(r.As("publisher").Publish("pub", ledgertest.Note(service, 1)))
		}
		r.certify()
	}
	expectIdle := func(what string, w *waiter, want bool) {
		t.Helper()
		if reached, idle := r.idle(w); idle != want || idle && reached.position != r.Size() {
			t.Errorf("%s: idle is %v, at %d of %d", what, idle, reached.position, r.Size())
		}
	}
	maps, weather, seeking := r.wait(onPub(feed.Service, "maps")), r.wait(onPub(feed.Service, "weather")), &waiter{signal: make(chan struct{}, 1)}
	r.park(seeking, r.Machine.State(), r.Size(), onPub(feed.Service, "weather"), claim{})
	publish("maps", 1)
	expectIdle("a reader with a match", maps, false)
	expectIdle("a reader with none", weather, true)
	expectIdle("a reader that has not found its start", seeking, false)
	publish("mail", shortSleep)
	expectIdle("a reader in the older half of the ledger", weather, false)
}

// BenchmarkMatching wakes one reader among so many that wait for other services.
func BenchmarkMatching(b *testing.B) {
	for _, readers := range []int{0, 1000, maxReaders} {
		b.Run(strconv.Itoa(readers), func(b *testing.B) {
			r := newIndexRig(b)
			for i := range readers {
				r.wait(onPub(feed.Service, strconv.Itoa(i)))
			}
			r.Must(r.As("publisher").Publish("pub", ledgertest.Note("maps", 1)))
			r.certify()
			for b.Loop() {
				w := r.wait(onPub(feed.Service, "maps"))
				r.advance(r.source, feed.Horizon{Size: r.Size()}, r.Entries[r.Size()-1:], true)
				<-w.signal
			}
		})
	}
}
