package testbed

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
)

// measureBursts has several publishers of one client each send an alert at the same moment, and returns the median delay until the receipt.
func (a *arena) measureBursts(what string, c *client.Client, publishers, bursts int, pause time.Duration) time.Duration {
	var mu sync.Mutex
	var took []time.Duration
	var running sync.WaitGroup
	start := time.Now()
	for range publishers {
		publisher, err := c.NewPublisher(client.PublisherOptions{})
		a.check(err)
		running.Go(func() {
			for burst := range bursts + 1 {
				time.Sleep(time.Until(start.Add(time.Duration(burst) * pause)))
				began := time.Now()
				_, err := publisher.Send(a.t.Context(), alert(burst))
				if err = errors.Join(err, publisher.Flush(a.t.Context())); err != nil {
					a.t.Error(err)
				}
				// The first one opens the stream.
				if mu.Lock(); burst > 0 {
					took = append(took, time.Since(began))
				}
				mu.Unlock()
			}
		})
	}
	running.Wait()
	slices.Sort(took)
	a.t.Logf("%s: median %v, longest %v", what, took[len(took)/2], took[len(took)-1])
	return took[len(took)/2]
}

// The leader ignores what the client sends it, and orders each copy a little within the follower's allowance.
// A client that suspects it still copies only the first request of a burst, so the others wait until they are overdue.
func TestInVainALeaderHoldsBurstsUntilTheyAreOverdue(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		time.Sleep(15 * time.Second)
		liar, brokers, c := a.Leader(), a.dialAll(), a.Client(a.PublisherKey)
		usual := a.measureBursts("calm", c, 5, 8, 250*time.Millisecond)
		before := a.report()
		var released sync.Map
		var held atomic.Int64
		a.Compromise(liar, fault.Func(func(_ fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *api.Request:
				_, free := released.Load(string(body.Signature))
				message.Drop = !free
			case *peerapi.Forwarded:
				if message.Outgoing {
					return
				}
				message.Drop = true
				held.Add(1)
				request := proto.CloneOf(body.Request)
				time.AfterFunc(time.Millisecond, func() {
					released.Store(string(request.Signature), true)
					_, _ = brokers[liar].Submit(t.Context(), request)
				})
			}
		}))
		median := a.measureBursts("attacked", c, 5, 80, 250*time.Millisecond)
		views := a.report(liar) - before
		if held.Load() == 0 {
			t.Error("the attack did not take place")
		}
		if bound := 6*usual + 2*time.Millisecond; median > bound {
			t.Errorf("the median went from %v to %v, beyond the bound of %v, with %d changes of leader", usual, median, bound, views)
		}
	})
}
