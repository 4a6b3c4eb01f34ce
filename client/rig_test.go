package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/sim/testbed"
)

// patience bounds every wait.
const patience = 2 * time.Minute

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

var eventually = testkit.Poll{Every: 10 * time.Millisecond, Patience: patience}.Until

func must[V any](value V, err error) func(testkit.T) V { return testkit.Got(value, err) }

// unattended returns a cluster whose liars and dead stay in their slots.
func unattended(t *testing.T, options testbed.Options) *testbed.Cluster {
	cluster := testbed.StartVirtual(t, options)
	cluster.StopRefresher()
	return cluster
}

func connect(t *testing.T, cluster *testbed.Cluster, options client.Options) *client.Client {
	t.Helper()
	options.DialOptions = append(options.DialOptions, cluster.DialOptions()...)
	c := must(client.New(cluster.File, options))(t)
	t.Cleanup(func() { c.Close() })
	return c
}

func numbered(service string, number int) client.Notification {
	return client.Notification{Service: service, Type: client.ContextChange, Subtype: fmt.Sprint("number ", number), Value: client.Number(float64(number))}
}

// expectNumbers reads the notifications that numbered makes, from first to last.
func expectNumbers(t *testing.T, s *client.Subscription, service string, first, last int) (latest client.Delivery) {
	t.Helper()
	ctx := patient(t)
	for number := first; number <= last; number++ {
		latest = must(s.Next(ctx))(t)
		if want := numbered(service, number); latest.Service != service || latest.Subtype != want.Subtype || latest.Value != want.Value {
			t.Fatalf("got %s, %q, %v in place of number %d", latest.Service, latest.Subtype, latest.Value, number)
		}
	}
	return latest
}

// history reads a query up to now.
func history(t *testing.T, c *client.Client, query client.Query) (all []client.Delivery) {
	t.Helper()
	if query.From == (client.Position{}) {
		query.From = client.Beginning()
	}
	if query.To == (client.Position{}) {
		query.To = client.Now()
	}
	s := must(c.Subscribe(patient(t), query))(t)
	defer s.Close()
	for delivery, err := range s.All(patient(t)) {
		all = append(all, must(delivery, err)(t))
	}
	return all
}

func offsets(deliveries []client.Delivery) (all []uint64) {
	for _, delivery := range deliveries {
		all = append(all, delivery.Offset)
	}
	return all
}

func expectFailure(t *testing.T, err, kind error, reason string) {
	t.Helper()
	if failure := new(client.Error); !errors.Is(err, kind) || !errors.As(err, &failure) || failure.Reason != reason {
		t.Errorf("got %v, not %v with reason %q", err, kind, reason)
	}
}

// notices collects what a subscription says about its feed.
type notices struct {
	mu  sync.Mutex
	all []client.Notice
}

func (n *notices) add(notice client.Notice) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.all = append(n.all, notice)
}

// slots returns those that notices of a kind have named, in ascending order.
func (n *notices) slots(kind client.NoticeKind) (slots []int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, notice := range n.all {
		if notice.Kind == kind {
			slots = append(slots, notice.Slot)
		}
	}
	slices.Sort(slots)
	return slots
}
