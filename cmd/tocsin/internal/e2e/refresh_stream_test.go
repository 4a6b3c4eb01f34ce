package e2e

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
)

// refreshFullSpeed is the rate of a publisher that only its window holds back.
const refreshFullSpeed = 0

// A refreshStream is one publisher and one subscription, neither of which is ever opened again.
type refreshStream struct {
	t       testing.TB
	cluster *devtest.Cluster
	// failed ends with the first error of either side.
	failed          context.Context
	stop, flushed   atomic.Bool
	sent, delivered atomic.Uint64
	longestGap      atomic.Int64
	cancel          context.CancelFunc
}

// startRefreshStream publishes so many numbered notifications a second, and returns once the first has arrived.
func startRefreshStream(t testing.TB, cluster *devtest.Cluster, rate int) *refreshStream {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	group, ctx := errgroup.WithContext(ctx)
	t.Cleanup(cancel)
	s := &refreshStream{t: t, cluster: cluster, failed: ctx, cancel: cancel}
	subscription, err := cluster.Client("").Subscribe(ctx, client.Query{Service: "stream"})
	if err != nil {
		t.Fatal(err)
	}
	publisher, err := cluster.Client(cluster.PublisherKey).NewPublisher(client.PublisherOptions{})
	if err != nil {
		t.Fatal(err)
	}
	group.Go(func() error { return s.publish(ctx, publisher, rate) })
	group.Go(func() error {
		defer subscription.Close()
		return s.read(ctx, subscription)
	})
	s.awaitFlow()
	return s
}

func refreshPayload(number uint64) client.Value { return client.Text(fmt.Sprintf("%-256d", number)) }

func (s *refreshStream) publish(ctx context.Context, publisher *client.Publisher, rate int) error {
	defer publisher.Close()
	for began := time.Now(); !s.stop.Load(); s.sent.Add(1) {
		if rate != refreshFullSpeed {
			time.Sleep(time.Until(began.Add(time.Duration(s.sent.Load()) * time.Second / time.Duration(rate))))
		}
		if _, err := publisher.Send(ctx, client.Notification{Service: "stream", Type: client.ContextChange, Value: refreshPayload(s.sent.Load())}); err != nil {
			return fmt.Errorf("publishing: %w", err)
		}
	}
	err := publisher.Flush(ctx)
	s.flushed.Store(err == nil)
	return err
}

func (s *refreshStream) read(ctx context.Context, subscription *client.Subscription) error {
	for last := time.Now(); ; s.delivered.Add(1) {
		delivery, err := subscription.Next(ctx)
		if err != nil {
			return fmt.Errorf("subscribing: %w", err)
		}
		if want := s.delivered.Load(); delivery.Value != refreshPayload(want) {
			return fmt.Errorf("notification %.20v came in the place of %d", delivery.Value, want)
		}
		now := time.Now()
		if gap := int64(now.Sub(last)); gap > s.longestGap.Load() {
			s.longestGap.Store(gap)
		}
		last = now
	}
}

func (s *refreshStream) await(what string, holds func() bool) {
	s.t.Helper()
	s.cluster.Eventually(what, func() bool {
		if err := context.Cause(s.failed); err != nil {
			s.t.Fatal(err)
		}
		return holds()
	})
}

// awaitFlow returns once a notification that is sent after the call has arrived.
func (s *refreshStream) awaitFlow() {
	s.t.Helper()
	next := s.sent.Load() + 1
	s.await("a new notification is delivered", func() bool { return s.delivered.Load() > next })
}

// gapOf returns the longest time between two deliveries, from the start of an action until the stream flows after it.
func (s *refreshStream) gapOf(action func()) time.Duration {
	s.t.Helper()
	s.longestGap.Store(0)
	action()
	s.awaitFlow()
	return time.Duration(s.longestGap.Load())
}

// finish fails the test unless everything that was sent has arrived, once and in order.
func (s *refreshStream) finish() {
	s.t.Helper()
	s.stop.Store(true)
	s.await("all that was sent is delivered", func() bool { return s.flushed.Load() && s.delivered.Load() == s.sent.Load() })
	s.cancel()
}
