package serve

import (
	"sync"

	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node/internal/feed"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

// shortSleep is how many records a reader may always sleep through, however few are retained.
const shortSleep = 64

// A waiter is a reader that has dealt with the whole certified ledger.
type waiter struct {
	// signal has room for one.
	signal   chan struct{}
	interest feed.Interest
	parked   bool
	// quiet is the record for which it was woken.
	quiet uint64
	// claim is what it had come to when it was parked.
	claim claim
}

// A claim is what a vouch says.
type claim struct {
	chain    signing.Chain
	position uint64
}

type waiterSet map[*waiter]struct{}

// waiterSets groups waiters, and keeps no empty group.
type waiterSets[K comparable] map[K]waiterSet

func (sets waiterSets[K]) add(key K, w *waiter) {
	if sets[key] == nil {
		sets[key] = waiterSet{}
	}
	sets[key][w] = struct{}{}
}

func (sets waiterSets[K]) remove(key K, w *waiter) {
	if delete(sets[key], w); len(sets[key]) == 0 {
		delete(sets, key)
	}
}

type channelField struct {
	channel string
	field   feed.Field
}

// A readerIndex holds waiting readers by what they wait for, so that a record costs only the readers that it concerns.
type readerIndex struct {
	mu      sync.Mutex
	source  feed.Source
	horizon feed.Horizon

	all, everything, context waiterSet
	byValue                  map[channelField]waiterSets[string]
	byDurable                waiterSets[feed.DurableName]
}

func (x *readerIndex) init() {
	x.all, x.everything, x.context = waiterSet{}, waiterSet{}, waiterSet{}
	x.byValue, x.byDurable = map[channelField]waiterSets[string]{}, waiterSets[feed.DurableName]{}
}

// park makes a reader wait, unless the ledger has grown past size or the state has been replaced.
func (x *readerIndex) park(w *waiter, known *state.State, size uint64, interest feed.Interest, reached claim) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	w.quiet = size
	if x.horizon.Size != size || x.source.State != known {
		return false
	}
	w.interest, w.claim, w.parked = interest, reached, true
	x.all[w] = struct{}{}
	if interest.Everything {
		x.everything[w] = struct{}{}
	}
	if interest.Context {
		x.context[w] = struct{}{}
	}
	if interest.Durable != (feed.DurableName{}) {
		x.byDurable.add(interest.Durable, w)
	}
	place := channelField{interest.Key.Channel, interest.Key.Field}
	if x.byValue[place] == nil {
		x.byValue[place] = waiterSets[string]{}
	}
	x.byValue[place].add(interest.Key.Value, w)
	return true
}

// resume ends a reader's wait. It returns the present, and a record before which nothing concerned the reader.
func (x *readerIndex) resume(w *waiter) (feed.Source, feed.Horizon, uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if w.parked {
		x.remove(w, x.horizon.Size)
	}
	select {
	case <-w.signal:
	default:
	}
	return x.source, x.retained(), w.quiet
}

func (x *readerIndex) retained() feed.Horizon {
	horizon := x.horizon
	if x.source.State != nil {
		horizon.Floor = min(max(horizon.Floor, x.source.State.Floor()), horizon.Size)
	}
	return horizon
}

// idle returns what a reader can claim without being woken: nothing has concerned it since it claimed the whole ledger.
func (x *readerIndex) idle(w *waiter) (claim, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !w.parked || w.claim.position != w.quiet {
		return claim{}, false
	}
	if w.interest.Durable != (feed.DurableName{}) {
		if hold, known := x.source.State.Hold(w.interest.Origin); !known || hold.EndRecord != 0 {
			return claim{}, false
		}
	}
	// Its feed moves only when it is woken, and must keep well ahead of retention.
	horizon := x.retained()
	return claim{w.claim.chain, horizon.Size}, horizon.Size-w.quiet <= max(shortSleep, (horizon.Size-horizon.Floor)/2)
}

func (x *readerIndex) remove(w *waiter, quiet uint64) {
	w.parked, w.quiet = false, quiet
	delete(x.all, w)
	delete(x.everything, w)
	delete(x.context, w)
	x.byDurable.remove(w.interest.Durable, w)
	place := channelField{w.interest.Key.Channel, w.interest.Key.Field}
	if x.byValue[place].remove(w.interest.Key.Value, w); len(x.byValue[place]) == 0 {
		delete(x.byValue, place)
	}
}

func (x *readerIndex) wake(waiters waiterSet, quiet uint64) {
	for w := range waiters {
		x.remove(w, quiet)
		w.signal <- struct{}{}
	}
}

// advance moves to a new horizon. If the entries that it adds are not all there, it wakes everyone.
func (x *readerIndex) advance(source feed.Source, horizon feed.Horizon, entries []*consensus.Entry, whole bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	previous := x.horizon.Size
	if !whole || source.State != x.source.State {
		x.wake(x.all, previous)
	}
	x.source, x.horizon = source, horizon
	for _, entry := range entries {
		if len(x.all) == 0 {
			return
		}
		if entry.Request != nil && entry.Record.Outcome.GetRefusal() == "" {
			x.wakeFor(entry)
		}
	}
	if horizon.Size > previous {
		x.wake(x.everything, horizon.Size)
		if len(x.context) > 0 && source.State.Mark().ContextChanged >= previous {
			x.wake(x.context, horizon.Size)
		}
	}
}

func (x *readerIndex) wakeFor(entry *consensus.Entry) {
	body, owner := entry.Request.Body, entry.Record.Outcome.GetPrincipal()
	switch {
	case body.GetAdmin() != nil:
		x.wake(x.all, entry.Index)
	case body.GetSubscribe() != nil:
		x.wake(x.byDurable[feed.DurableName{Owner: owner, Name: body.GetSubscribe().Name}], entry.Index)
	case body.GetUnsubscribe() != nil:
		x.wake(x.byDurable[feed.DurableName{Owner: owner, Name: body.GetUnsubscribe().Name}], entry.Index)
	}
	channel, count := state.Notifications(entry)
	if count == 0 {
		return
	}
	x.wake(x.byValue[channelField{channel, feed.Whole}][""], entry.Index)
	for field := feed.Whole + 1; field < feed.FieldCount; field++ {
		waiting := x.byValue[channelField{channel, field}]
		if len(waiting) == 0 {
			continue
		}
		batch, err := x.source.Batch(entry.Index, x.horizon.Size)
		if err != nil {
			// Each reader will meet the error and report it.
			x.wake(x.all, entry.Index)
			return
		}
		for value := range batch.Values(field) {
			x.wake(waiting[value], entry.Index)
		}
	}
}
