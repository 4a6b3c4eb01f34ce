package refresh_test

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
)

// In virtual time work takes none, so a gap is made of nothing but waits for timers.
func TestPlannedRefreshWaitsForNoTimeout(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		r.config.Timeouts.Election = 200 * time.Millisecond
		r.start()
		// Members hear each order at different moments, as they would on a real machine.
		set(&r.meddle, func(_ string, _, _ any, send func() error) error {
			time.Sleep(rand.N(5 * time.Millisecond))
			return send()
		})
		subscription := must(r.client().Subscribe(t.Context(), client.Query{}))
		publisher := must(r.client().NewPublisher(client.PublisherOptions{}))
		go func() {
			for ; t.Context().Err() == nil; time.Sleep(5 * time.Millisecond) {
				_, _ = publisher.Send(t.Context(), client.Notification{Service: "load", Type: client.ContextChange, Value: client.Number(1)})
			}
		}()
		var longest, delivered atomic.Int64
		go func() {
			last := time.Now()
			for _, err := range subscription.All(t.Context()) {
				if err != nil {
					return
				}
				longest.Store(max(longest.Load(), int64(time.Since(last))))
				delivered.Add(1)
				last = time.Now()
			}
		}()
		for i := range 6 {
			slot := []int{int(r.report().Leader), r.follower(i % 3)}[i%2]
			longest.Store(0)
			r.refresh(slot)
			next := delivered.Load() + 10
			r.eventually("deliveries go on", func() bool { return delivered.Load() > next })
			if gap := time.Duration(longest.Load()); gap >= r.config.Timeouts.Election/4 {
				t.Errorf("refresh %d, of slot %d, paused delivery for %v", i+1, slot, gap)
			}
		}
	})
}
