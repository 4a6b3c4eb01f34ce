package testbed

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
)

// In its turns as leader, the liar makes each honest source trail until the reader comes to the liar with its
// widest limit. Then it holds alerts that come seldom, so that nothing else makes the reader look at the clock.
func TestInVainASourceInheritsALimitAndHoldsRareAlerts(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const starve, hold = 60 * time.Millisecond, 195 * time.Millisecond
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		var source, starved atomic.Int64
		for slot := 1; slot <= 4; slot++ {
			// This only watches. A liar could work out the source from the reader's rules.
			a.Compromise(slot, fault.Func(func(_ fault.Intruder, message *fault.Message) {
				if attach, ok := message.Body.(*api.Attach); ok && attach.Source {
					source.Store(int64(slot))
				}
			}))
		}
		a.Compromise(liar, fault.Builtin()["object-always"](), fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *peerapi.AppendRequest:
				if message.Outgoing && len(body.Entries) > 0 && int64(message.Peer) == source.Load() {
					starved.Add(1)
					intruder.Sleep(starve)
				}
			case *api.Outputs:
				if len(body.Outputs) > 0 && source.Load() == int64(liar) {
					intruder.Sleep(hold)
				}
			}
		}))
		c := a.Client(a.PublisherKey)
		feed, err := c.Subscribe(t.Context(), client.Query{Service: "maps", Source: liar%4 + 1})
		a.check(err)
		delay := func() time.Duration {
			_, err := c.Publish(t.Context(), alert(1))
			a.check(err)
			acknowledged := time.Now()
			_, err = feed.Next(t.Context())
			a.check(err)
			return time.Since(acknowledged)
		}
		began := time.Now()
		for last := int64(0); source.Load() != int64(liar) && time.Since(began) < 90*time.Second; time.Sleep(150 * time.Millisecond) {
			if a.View(liar).Leader == liar {
				delay()
			}
			if now := source.Load(); now != last {
				last = now
				t.Logf("slot %d is the source after %v", now, time.Since(began))
			}
		}
		if source.Load() != int64(liar) {
			t.Fatalf("the liar held %d blocks, and never became the source", starved.Load())
		}
		var total time.Duration
		var took []time.Duration
		for source.Load() == int64(liar) && len(took) < 40 {
			time.Sleep(100 * time.Millisecond)
			waited := delay()
			total, took = total+waited, append(took, waited.Round(time.Millisecond))
		}
		a.report(liar)
		t.Logf("%d blocks held, and then alerts were delayed by %v in all: %v", starved.Load(), total, took)
		// The limit is noticed only during the wait that passes it.
		if total > 1600*time.Millisecond+2*hold {
			t.Errorf("one source delayed its reader by %v", total)
		}
	})
}
