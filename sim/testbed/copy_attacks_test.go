package testbed

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
)

// Two publishers share a client. The copies of one's large requests use up the rate, and the leader holds the other's rare alerts meanwhile.
func TestInVainALeaderHoldsAlertsBehindAnotherPublishersCopies(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		time.Sleep(15 * time.Second)
		liar, c := a.Leader(), a.Client(a.PublisherKey)
		bulk, err := c.NewPublisher(client.PublisherOptions{})
		a.check(err)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			large := client.Notification{Service: "logs", Type: client.ContextChange, Subtype: "bulk", Value: client.Text(strings.Repeat("x", 30<<10))}
			for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
				for range 128 {
					if _, err := bulk.Send(ctx, large); err != nil && ctx.Err() == nil {
						t.Error(err)
						return
					}
				}
			}
		}()
		usual, _ := a.measureWith(c, "calm", time.Second/2, 47*time.Millisecond)
		fired := a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if _, direct := message.Body.(*api.Request); direct {
				message.Drop = true
				intruder.Fired()
			}
		}))
		median, longest := a.measureWith(c, "attacked", 2*time.Second, 47*time.Millisecond)
		a.expectUnharmed(liar, fired(), usual, median, longest)
	})
}
