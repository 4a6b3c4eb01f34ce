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
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/internal/simnet"
)

const (
	ratedPolicy = `
version: 1
channels:
  pub: {open: true, publish: {allow: 'true'}}
limits:
  default: {rate: 100}
`
	burstAlerts = 10_000
)

// A hoarder leads, and keeps a publisher's burst to itself. It shows the honest brokers only the later requests,
// which cannot be ordered but use up the publisher's rate. It has no client's key.
type hoarder struct {
	*arena
	liar    int
	brokers []api.BrokerClient
	armed   atomic.Bool
	lodged  atomic.Int64

	mu    sync.Mutex
	hoard []*signing.Request
}

func newHoarder(t *testing.T) *hoarder {
	h := &hoarder{arena: newArena(t)}
	h.applyPolicy(ratedPolicy)
	h.liar = h.Leader()
	for slot, broker := range h.dialAll() {
		if slot != h.liar {
			h.brokers = append(h.brokers, broker)
		}
	}
	// Clients are further from the brokers than those are from each other.
	h.host = h.world.Network.Host("publisher", simnet.Link{Delay: time.Millisecond})
	h.Compromise(h.liar, h)
	return h
}

func (h *hoarder) Intercept(_ fault.Intruder, message *fault.Message) {
	wire, ok := message.Body.(*api.Request)
	if !ok || !h.armed.Load() || !isAlert(wire) {
		return
	}
	message.Drop = true
	request, err := signing.ParseRequest(wire)
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil && request.Body.GetPublish().GetCount() > 100 && !slices.ContainsFunc(h.hoard, func(r *signing.Request) bool { return r.Hash == request.Hash }) {
		h.hoard = append(h.hoard, request)
	}
}

// drain keeps the publisher in debt at one broker. That forgets a request after 30 s, and then charges for it again.
func (h *hoarder) drain(ctx context.Context, broker api.BrokerClient) {
	h.mu.Lock()
	hoard := slices.Clone(h.hoard)
	h.mu.Unlock()
	forgotten := make([]time.Time, len(hoard))
	for next := 0; len(hoard) > 0 && wait.Sleep(ctx, time.Until(forgotten[next])); {
		call, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		// No reply in that time means that the request waits there.
		reply, _ := broker.Submit(call, hoard[next].Wire)
		cancel()
		switch deferral := reply.GetDeferral(); {
		case deferral == nil:
			h.lodged.Add(1)
			forgotten[next], next = time.Now().Add(31*time.Second), (next+1)%len(hoard)
		case deferral.GetReason() == "rate_limited":
			wait.Sleep(ctx, time.Duration(deferral.RetryAfter)-500*time.Microsecond)
		default:
			return
		}
	}
}

// burst sends one alert and then many, just after a request that the client has copied.
func (h *hoarder) burst(ctx context.Context, w *watch, attack bool) (*client.Client, *sync.WaitGroup) {
	c := h.Client(h.PublisherKey)
	publisher, err := c.NewPublisher(client.PublisherOptions{})
	h.check(err)
	_, err = publisher.Send(ctx, alert(0))
	h.check(err)
	h.check(publisher.Flush(ctx))
	for w.delivered.Load() == 0 {
		time.Sleep(time.Millisecond)
	}
	h.armed.Store(attack)
	for number := range burstAlerts {
		_, err = publisher.Send(ctx, alert(number))
		if h.check(err); number == 0 {
			time.Sleep(10 * time.Microsecond)
		}
	}
	time.Sleep(2 * time.Millisecond)
	drains := new(sync.WaitGroup)
	for _, broker := range h.brokers {
		drains.Go(func() { h.drain(ctx, broker) })
	}
	return c, drains
}

func (h *hoarder) awaitDelivery(ctx context.Context, w *watch, count int64) (took time.Duration, wentStale bool) {
	began := time.Now()
	for ; w.delivered.Load() < count && ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		wentStale = wentStale || w.stale.Load()
	}
	return time.Since(began), wentStale
}

func TestInVainALeaderSpendsAPublishersRateOnItsLaterRequests(t *testing.T) {
	t.Parallel()
	for name, attack := range map[string]bool{"calm": false, "attacked": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHoarder(t)
				ctx, cancel := context.WithTimeout(t.Context(), 250*time.Second)
				defer cancel()
				w, began := h.watch(h.liar%4+1), time.Now()
				_, drains := h.burst(ctx, w, attack)
				first, wentStale := h.awaitDelivery(ctx, w, 2)
				h.awaitDelivery(ctx, w, 1+burstAlerts)
				all := time.Since(began)
				cancel()
				drains.Wait()
				h.report(h.liar)
				t.Logf("lodged %d; the first alert after %v, stale %v; %d after %v", h.lodged.Load(), first, wentStale, w.delivered.Load()-1, all)
				if attack && h.lodged.Load() == 0 {
					t.Error("the attack did not take place")
				}
				if first > time.Second || w.delivered.Load() <= burstAlerts {
					t.Error("the burst was held up")
				}
			})
		})
	}
}

// The publisher dies in its burst, and starts again. The liar resigns, and goes on as a follower with what it has hoarded.
func TestInVainAFollowerSpendsAPublishersRateOnADeadStream(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := newHoarder(t)
		ctx, cancel := context.WithTimeout(t.Context(), 250*time.Second)
		defer cancel()
		w := h.watch(h.liar%4 + 1)
		dead, drains := h.burst(ctx, w, true)
		dead.Close()
		h.Compromise(h.liar, fault.Func(func(_ fault.Intruder, message *fault.Message) {
			if update, ok := message.Body.(*peerapi.Update); ok && message.Outgoing && update.View == 0 {
				update.Objection = 1
			}
		}))
		time.Sleep(2 * time.Second)
		if h.Leader() == h.liar {
			t.Error("the liar still leads")
		}
		before := w.delivered.Load()
		publisher, err := h.Client(h.PublisherKey).NewPublisher(client.PublisherOptions{MaxBatch: 1})
		h.check(err)
		// Three alerts at a time, so that some come before their turn, at less than a third of the rate.
		var took time.Duration
		for sent := before; sent < before+30 && ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			for range 3 {
				_, err := publisher.Send(ctx, alert(1))
				h.check(err)
			}
			sent += 3
			waited, _ := h.awaitDelivery(ctx, w, sent)
			took = max(took, waited)
		}
		cancel()
		drains.Wait()
		h.report(h.liar)
		t.Logf("lodged %d; %d delivered, the slowest after %v", h.lodged.Load(), w.delivered.Load()-before, took)
		if h.lodged.Load() == 0 || took > time.Second {
			t.Error("the attack did not take place, or alerts were held up")
		}
	})
}
