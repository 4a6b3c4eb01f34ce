package client_test

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

// Each of these is an attack that stays just under a threshold, and must gain nothing by it.

func median(all []time.Duration) time.Duration { return slices.Sorted(slices.Values(all))[len(all)/2] }

func TestInVainASourceTrailsJustUnderTheSwap(t *testing.T) {
	t.Parallel()
	// A leader can make honest sources trail first, in the hope that the reader grows patient.
	for name, wornFor := range map[string]int{"at once": 0, "after the others have": 80} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { trailJustUnderTheSwap(t, wornFor) }) })
	}
}

func trailJustUnderTheSwap(t *testing.T, wornFor int) {
	const nobody, everyone = 0, -1
	cluster := unattended(t, testbed.Options{})
	var source, trailing atomic.Int64
	for slot := range int64(4) {
		cluster.Compromise(int(slot+1), fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if reply, ok := message.Body.(*api.ReadReply); ok && len(reply.Outputs) > 0 {
				if source.Store(slot + 1); trailing.Load() == everyone || trailing.Load() == slot+1 {
					intruder.Sleep(190 * time.Millisecond)
				}
			}
		}))
	}
	c := cluster.Client(cluster.PublisherKey)
	s := must(c.Subscribe(patient(t), client.Query{Service: "maps"}))(t)
	number := 0
	delay := func(count int, slot int64) time.Duration {
		trailing.Store(slot)
		var took []time.Duration
		for range count {
			number++
			began := time.Now()
			must(c.Publish(patient(t), numbered("maps", number)))(t)
			expectNumbers(t, s, "maps", number, number)
			took = append(took, time.Since(began))
		}
		return median(took)
	}
	delay(wornFor+1, everyone)
	calm := delay(3, nobody)
	if attacked := delay(41, source.Load()); attacked > 50*time.Millisecond {
		t.Errorf("the median delay went from %v to %v", calm, attacked)
	}
}

// holdUncopied has a leader sit on each request from a client until a follower has forwarded it too.
func holdUncopied(cluster *testbed.Cluster, leader int) (lying *atomic.Bool) {
	var forwarded sync.Map
	lying = new(atomic.Bool)
	cluster.Compromise(leader, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
		if message.Outgoing {
			return
		}
		switch body := message.Body.(type) {
		case *peerapi.Forwarded:
			forwarded.Store(string(body.Request.Body), true)
		case *api.Request:
			for waits := 0; lying.Load() && waits < 5000; waits++ {
				if _, seen := forwarded.Load(string(body.Body)); seen {
					break
				}
				intruder.Sleep(200 * time.Microsecond)
			}
		}
	}))
	return lying
}

func TestInVainALeaderHoldsUncopiedRequestsUntilTheyAreResent(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{})
		leader := cluster.Leader()
		lying, c := holdUncopied(cluster, leader), cluster.Client(cluster.PublisherKey)
		publish := func(span time.Duration) (took []time.Duration) {
			for start := time.Now(); time.Since(start) < span; time.Sleep(25 * time.Millisecond) {
				began := time.Now()
				must(c.Publish(patient(t), numbered("maps", 1)))(t)
				took = append(took, time.Since(began))
			}
			return took
		}
		calm := publish(300 * time.Millisecond)
		lying.Store(true)
		attacked := publish(15 * time.Second)
		slow := len(slices.DeleteFunc(slices.Clone(attacked), func(d time.Duration) bool { return d < 250*time.Millisecond }))
		t.Logf("calm: %d in 0.3 s, median %v. Attacked: %d in 15 s, of which %d took over 250 ms; the last took %v. Leader %d, then %d",
			len(calm), median(calm), len(attacked), slow, attacked[len(attacked)-6:], leader, cluster.Leader())
		if slow > 5 && cluster.Leader() == leader {
			t.Error("the leader keeps its office, and the client does not copy everything")
		}
	})
}

func TestInVainALeaderHoldsOnePublisherAmongBusyOnes(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{})
		var lying atomic.Bool
		cluster.Compromise(cluster.Leader(), fault.Func(func(_ fault.Intruder, message *fault.Message) {
			request, ok := message.Body.(*api.Request)
			message.Drop = ok && lying.Load() && bytes.Contains(request.Items, []byte("urgent"))
		}))
		c := cluster.Client(cluster.PublisherKey)
		publisher := func(service string) func() time.Duration {
			p := must(c.NewPublisher(client.PublisherOptions{}))(t)
			return func() time.Duration {
				began := time.Now()
				if _, err := p.Send(t.Context(), numbered(service, 1)); err != nil || p.Flush(t.Context()) != nil {
					t.Error("a notification was not published", err)
				}
				return time.Since(began)
			}
		}
		// The busy ones use up the samples.
		var busy sync.WaitGroup
		var over atomic.Bool
		for range 2 {
			publish := publisher("maps")
			busy.Go(func() {
				for !over.Load() && !t.Failed() {
					publish()
				}
			})
		}
		urgent := publisher("urgent")
		calm := median([]time.Duration{urgent(), urgent(), urgent()})
		lying.Store(true)
		attacked := []time.Duration{urgent(), urgent(), urgent()}
		over.Store(true)
		if busy.Wait(); slices.Max(attacked) > 50*time.Millisecond {
			t.Errorf("its requests took %v in place of %v", attacked, calm)
		}
	})
}

type viewCounter struct {
	slog.Handler
	views *atomic.Int64
}

func (viewCounter) Enabled(context.Context, slog.Level) bool { return true }
func (c viewCounter) WithAttrs([]slog.Attr) slog.Handler     { return c }
func (c viewCounter) Handle(_ context.Context, record slog.Record) error {
	if record.Message == "view started" {
		c.views.Add(1)
	}
	return nil
}

func TestInVainViewRecordsPushAlertsOutOfRetention(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		counter := viewCounter{slog.DiscardHandler, new(atomic.Int64)}
		cluster := unattended(t, testbed.Options{Retention: &api.Retention{Bytes: 4 << 20}, Logger: slog.New(counter)})
		c := cluster.Client(cluster.PublisherKey)
		must(c.Publish(patient(t), numbered("maps", 1)))(t)
		cluster.Compromise(cluster.Leader()%4+1, fault.Func(func(_ fault.Intruder, message *fault.Message) {
			if update, ok := message.Body.(*peerapi.Update); ok && message.Outgoing {
				update.Objection, update.Backing, update.Reach = update.View+1, update.View+1, 1<<40
			}
		}))
		for number := 2; number <= 7; number++ {
			time.Sleep(30 * time.Second)
			must(c.Publish(patient(t), numbered("maps", number)))(t)
		}
		time.Sleep(time.Second)
		t.Logf("%d views in 180 s", counter.views.Load()/4)
		if kept := offsets(history(t, c, client.Query{Service: "maps"})); len(kept) != 7 {
			t.Errorf("of seven small alerts under a retention of 4 MiB, %v are left", kept)
		}
	})
}
