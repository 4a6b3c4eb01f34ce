package testbed

import (
	"context"
	"slices"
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

// The leader holds each request for a millisecond for each that is ahead of it, so the backlog
// that would excuse it is of its own making. The publisher never sends more than 20 requests in 20 ms.
func TestInVainALeaderMakesTheBacklogThatExcusesIt(t *testing.T) {
	t.Parallel()
	const burst = 19
	at := func(i int) time.Duration {
		return time.Duration(i/burst)*250*time.Millisecond + time.Duration(i%burst)*50*time.Microsecond
	}
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar, c := a.Leader(), a.Client(a.PublisherKey)
		feed, err := c.Subscribe(t.Context(), client.Query{Service: "maps", Source: liar%4 + 1})
		a.check(err)
		publisher, err := c.NewPublisher(client.PublisherOptions{MaxBatch: 1})
		a.check(err)
		// The turns come from the test, since the tap cannot read ahead. A leader knows them from arrivals and its own receipts.
		var turns sync.Map
		var sent, answered, forwarded atomic.Uint64
		measure := func(what string, count int) time.Duration {
			time.Sleep(250 * time.Millisecond)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			began, took := time.Now(), make([]time.Duration, count)
			go func() {
				for i := range took {
					time.Sleep(time.Until(began.Add(at(i))))
					ahead := sent.Load() - answered.Load()
					turns.Store(sent.Add(1), time.Now().Add(time.Duration(ahead)*time.Second/1024))
					pending, err := publisher.Send(ctx, alert(i))
					if err != nil {
						return
					}
					go func() {
						_, _ = pending.Wait(t.Context())
						answered.Add(1)
					}()
				}
			}()
			for i := range took {
				_, err := feed.Next(ctx)
				a.check(err)
				took[i] = time.Since(began) - at(i)
			}
			late := slices.Sorted(slices.Values(took[count*3/4:]))[count/8]
			slices.Sort(took)
			t.Logf("%s, %v: median %v, in the last quarter %v, longest %v", what, time.Since(began), took[count/2], late, took[count-1])
			return took[count/2]
		}
		measure("opening", 1)
		usual := measure("calm", 4*burst)
		before := a.report()
		sequence := func(wire *api.Request) uint64 {
			request, err := signing.ParseRequest(wire)
			if err != nil {
				return 0
			}
			return request.Body.Sequence
		}
		var copies atomic.Int64
		fired := a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *peerapi.Forwarded:
				if !message.Outgoing {
					copies.Add(1)
					forwarded.Store(max(forwarded.Load(), sequence(body.Request)))
				}
			case *api.Request:
				number := sequence(body)
				turn, known := turns.Load(number)
				for known && forwarded.Load() < number && time.Now().Before(turn.(time.Time).Add(usual/2+300*time.Microsecond)) {
					intruder.Fired()
					intruder.Sleep(100 * time.Microsecond)
				}
			}
		}))
		attacked := measure("attacked", 16*burst)
		views := a.report(liar) - before
		t.Logf("%d of %d requests were copied, and the leader changed %d times", copies.Load(), 16*burst, views)
		if bound := 6*usual + 2*time.Millisecond; !fired() || attacked > bound {
			t.Errorf("fired %v, and the median went from %v to %v, beyond the bound of %v", fired(), usual, attacked, bound)
		}
	})
}
