package testbed

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
)

// crowdWith forwards requests of the given sizes in turn, of which one is over half a block, and
// gives the honest brokers small ones that wait behind them. It fails if the leader changes.
func crowdWith(t *testing.T, span time.Duration, sizes ...int) {
	c, liar := newCrowd(t, 10*len(sizes))
	usual, _ := c.measure("calm", time.Second)
	before, brokers := c.report(), c.dialAll()
	ctx, cancel := context.WithTimeout(t.Context(), span)
	defer cancel()
	var running sync.WaitGroup
	running.Go(func() {
		var view uint64
		var sent int
		c.feed(ctx, len(sizes), func() *api.Request {
			// Each leader gets the first size first, which decides which of its two blocks in flight is the later.
			if sent++; view != c.view.Load() {
				view, sent = c.view.Load(), 1
			}
			return c.signTip(signing.GenerateKey(), signing.NewStreamID(time.Now()), 1, sizes[(sent-1)%len(sizes)])
		})
	})
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(40 * time.Millisecond) {
			bait := c.signTip(signing.GenerateKey(), signing.NewStreamID(time.Now()), 1, 40)
			for slot, broker := range brokers {
				if slot != liar {
					go func() { _, _ = broker.Submit(ctx, bait) }()
				}
			}
		}
	})
	median, longest := c.measure("attacked", span)
	running.Wait()
	views := c.report(liar) - before
	t.Logf("%d requests forwarded, %d changes of leader", c.forwarded.Load(), views)
	if c.forwarded.Load() < 20 {
		t.Error("the attack did not take place")
	}
	if views > 0 {
		t.Errorf("the leader changed %d times in %v", views, span)
	}
	if median > 3*usual || longest > time.Second {
		t.Errorf("the median went from %v to %v, and the longest delay was %v", usual, median, longest)
	}
}

// A request that is too small to crowd a block is followed by one that does not fit beside it. So every
// other block of an honest leader ends the excuse of all that waits behind them.
func TestInVainAFollowerEndsAnExcuseWithEveryOtherBlock(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { crowdWith(t, 2*time.Second, 200<<10, 830<<10) })
}

// Idle feeds share a roll call. The leader starves one member, keeps its certificates private and hides each alert as the source.
func TestInVainALiarHidesAlertsFromFeedsThatShareARollCall(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const feeds = 6
		a := newArena(t)
		a.StopRefresher()
		liar, c := a.Leader(), a.Client(a.PublisherKey)
		var lying atomic.Bool
		var hidden atomic.Int64
		a.Compromise(liar, aloof(), fault.Builtin()["private-certificates"](), fault.Func(func(_ fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *api.Outputs:
				hidden.Add(int64(len(body.Outputs)))
				body.Outputs = nil
			case *peerapi.AppendRequest:
				message.Drop = lying.Load() && message.Outgoing && message.Peer == liar%4+1
			}
		}))
		reader, err := client.New(a.File, client.Options{StaleAfter: staleAfter, DialOptions: a.DialOptions()})
		a.check(err)
		defer reader.Close()
		var watches []*watch
		var worst time.Duration
		for round := range feeds {
			w := new(watch)
			feed, err := reader.Subscribe(t.Context(), client.Query{Service: "maps", Source: liar, OnNotice: func(notice client.Notice) {
				if notice.Kind == client.Stale || notice.Kind == client.Fresh {
					w.stale.Store(notice.Kind == client.Stale)
				}
			}})
			a.check(err)
			go func() {
				for _, err := feed.Next(t.Context()); err == nil; _, err = feed.Next(t.Context()) {
					w.delivered.Add(1)
				}
			}()
			watches = append(watches, w)
			time.Sleep(2*time.Second + time.Duration(round)*37*time.Millisecond)
			lying.Store(true)
			_, err = c.Publish(t.Context(), alert(round))
			a.check(err)
			for acknowledged := time.Now(); time.Since(acknowledged) < 2*time.Second; time.Sleep(2 * time.Millisecond) {
				for joined, w := range watches {
					if !w.stale.Load() && int(w.delivered.Load()) <= round-joined {
						worst = max(worst, time.Since(acknowledged))
					}
				}
			}
		}
		a.report(liar)
		t.Logf("hidden %d, last fresh without an alert %v after its receipt", hidden.Load(), worst)
		if hidden.Load() == 0 || watches[0].delivered.Load() != feeds {
			t.Error("the attack did not take place, or the feed did not recover")
		}
		if worst > staleAfter*4/3 {
			t.Errorf("a feed passed for fresh %v after the receipt", worst)
		}
	})
}

// The leader stalls, and gives the greatest number that fits for every figure of its updates that nobody signs.
func TestInVainALiarNamesTheGreatestFigures(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		liar := a.Leader()
		usual, _ := a.measure("calm", time.Second)
		fired := a.Compromise(liar, fault.Builtin()["stall"](), fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if update, ok := message.Body.(*peerapi.Update); ok && message.Outgoing {
				const most = math.MaxUint64
				update.Wish, update.Objection, update.Backing, update.Reach = most, most, most, most
				update.LockSize, update.CertificateSize, update.Clock, update.Echo = most, most, math.MaxInt64, 1
				intruder.Fired()
			}
		}))
		median, longest := a.measure("attacked", 7*time.Second)
		if a.report(liar); !fired() {
			t.Error("the attack did not take place")
		}
		if median > 3*usual || longest > time.Second {
			t.Errorf("the median went from %v to %v, and the longest delay was %v", usual, median, longest)
		}
	})
}
