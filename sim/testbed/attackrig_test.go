package testbed

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/sim/internal/simnet"
	"github.com/tocsin/tocsin/sim/internal/world"
)

const electionTimeout = 200 * time.Millisecond

// An arena is a virtual cluster of four with the election timeout of dev, and what its brokers have logged.
type arena struct {
	*Cluster
	t *testing.T

	mu         sync.Mutex
	views      map[uint64]bool
	objections map[string]int
	accused    map[int]int
}

func newArena(t *testing.T, principals ...*api.Principal) *arena {
	t.Cleanup(func() { time.Sleep(time.Hour) })
	a := &arena{t: t, views: map[uint64]bool{}, objections: map[string]int{}, accused: map[int]int{}}
	config := world.Config{Jitter: 200 * time.Microsecond, Timeouts: refresh.Timeouts{Election: electionTimeout}}
	for slot := range 4 {
		config.Slots = append(config.Slots, fmt.Sprint("127.0.0.1:", slot+1))
	}
	a.Cluster = start(t, Options{Principals: principals, Logger: slog.New(listener{slog.DiscardHandler, a})}, config)
	a.host = a.world.Network.Host("client", simnet.Link{})
	return a
}

type listener struct {
	slog.Handler
	*arena
}

func (listener) Enabled(context.Context, slog.Level) bool { return true }
func (l listener) WithAttrs([]slog.Attr) slog.Handler     { return l }
func (l listener) Handle(_ context.Context, record slog.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for attr := range record.Attrs {
		switch record.Message + "/" + attr.Key {
		case "view started/view":
			l.views[attr.Value.Uint64()] = true
		case "asking for another leader/cause":
			l.objections[attr.Value.String()]++
		case "complaint/accused":
			l.accused[int(attr.Value.Int64())]++
		}
	}
	return nil
}

// report logs what the brokers did, fails if any but the given slots was accused, and returns how many views have started.
func (a *arena) report(faulty ...int) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.t.Logf("%d views, objections %v, complaints by accused slot %v", len(a.views), a.objections, a.accused)
	for slot := range a.accused {
		if !slices.Contains(faulty, slot) {
			a.t.Errorf("honest slot %d was accused", slot)
		}
	}
	return len(a.views)
}

func (a *arena) distance(slot int, delay time.Duration) {
	a.server(slot).Relink(func(link *simnet.Link) { link.Delay = delay })
}

func alert(number int) client.Notification {
	return client.Notification{Service: "maps", Type: client.ContextChange, Subtype: "alert", Value: client.Number(float64(number))}
}

// measure publishes every 25 ms, and returns the median and the longest delay until delivery.
func (a *arena) measure(what string, span time.Duration) (median, longest time.Duration) {
	return a.measureEvery(what, span, 25*time.Millisecond)
}

func (a *arena) measureEvery(what string, span, pause time.Duration) (median, longest time.Duration) {
	c := a.Client(a.PublisherKey)
	defer c.Close()
	return a.measureWith(c, what, span, pause)
}

func (a *arena) measureWith(c *client.Client, what string, span, pause time.Duration) (median, longest time.Duration) {
	ctx, cancel := context.WithTimeout(a.t.Context(), span+time.Minute)
	defer cancel()
	feed, err := c.Subscribe(ctx, client.Query{Service: "maps"})
	a.check(err)
	publisher, err := c.NewPublisher(client.PublisherOptions{})
	a.check(err)
	began, took := time.Now(), make([]time.Duration, span/pause)
	go func() {
		for i := range took {
			time.Sleep(time.Until(began.Add(time.Duration(i) * pause)))
			if _, err := publisher.Send(ctx, alert(i)); err != nil {
				return
			}
		}
	}()
	for i := range took {
		_, err := feed.Next(ctx)
		a.check(err)
		took[i] = time.Since(began) - time.Duration(i)*pause
	}
	slices.Sort(took)
	median, longest = took[len(took)/2], took[len(took)-1]
	a.t.Logf("%s, %v: median %v, 90%% %v, longest %v", what, span, median, took[len(took)*9/10], longest)
	return median, longest
}

// expectUnharmed fails unless the attack took place, only the liar was accused, and the delays stayed within their bounds.
func (a *arena) expectUnharmed(liar int, fired bool, usual, median, longest time.Duration) {
	a.t.Helper()
	if a.report(liar); !fired || median > 3*usual || longest > time.Second {
		a.t.Errorf("fired %v, the median went from %v to %v, and the longest was %v", fired, usual, median, longest)
	}
}
