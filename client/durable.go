package client

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/wait"
)

const (
	// ackSpacing is the least time between acknowledgements, each of which is a record in the ledger.
	ackSpacing = 250 * time.Millisecond
	// ackKeepAlive is the most, since they also keep a quiet subscription alive and ahead of retention.
	ackKeepAlive = 10 * time.Minute
)

// Ack marks a durable subscription as done up to a cursor, such as a delivery's. It returns at once:
// acknowledgements are sent in batches, and by Close. After a crash, what followed the last one that
// was sent is delivered again. Ack does nothing for a subscription without a name.
// A cursor of another cluster ends the subscription.
func (s *Subscription) Ack(cursor Cursor) {
	a := s.acks
	if a == nil {
		return
	}
	if err := cursor.checkCluster(s.decoder.cluster); err != nil {
		s.feed.Fail(err)
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if cursor.Compare(a.marked) > 0 {
		a.marked = cursor
		wait.Signal(a.wake)
	}
}

// Unsubscribe deletes one of this key's durable subscriptions, and ends whoever reads it.
func (c *Client) Unsubscribe(ctx context.Context, name string) error {
	_, err := c.request(ctx, &api.RequestBody{Action: &api.RequestBody_Unsubscribe{Unsubscribe: &api.Unsubscribe{Name: name}}})
	return err
}

// An acker sends a durable subscription's acknowledgements.
type acker struct {
	client       *Client
	subscription *Subscription
	query        *Query
	// record is that of the Subscribe request.
	record uint64
	wake   chan struct{}
	stop   context.CancelFunc
	// stopped is closed when err is that of the last acknowledgement.
	stopped chan struct{}
	err     error

	mu     sync.Mutex
	marked Cursor
}

func (c *Client) startAcker(s *Subscription, query *Query, record uint64) *acker {
	start := s.cursor
	a := &acker{client: c, subscription: s, query: query, record: record, wake: make(chan struct{}, 1), stopped: make(chan struct{}), marked: start}
	var ctx context.Context
	ctx, a.stop = context.WithCancel(c.brokers.Context())
	if !c.brokers.Spawn(func() { a.run(ctx, start) }) {
		close(a.stopped)
	}
	return a
}

func (a *acker) close() error {
	a.stop()
	<-a.stopped
	return a.err
}

// due returns the cursor to acknowledge, and what the reader has marked. Once every delivery is marked,
// the cursor also covers the quiet stretch since.
func (a *acker) due() (cursor, marked Cursor) {
	delivered, resume := a.subscription.cursors()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.marked.Compare(delivered) >= 0 && resume.Compare(a.marked) > 0 {
		return resume, a.marked
	}
	return a.marked, a.marked
}

func (a *acker) run(ctx context.Context, sent Cursor) {
	defer close(a.stopped)
	keepAlive := ackKeepAlive
	if idle := a.query.IdleExpiry; idle > 0 {
		keepAlive = min(keepAlive, idle/3)
	}
	for {
		quiet := false
		select {
		case <-a.wake:
		case <-time.After(keepAlive):
			quiet = true
		case <-ctx.Done():
		}
		closing := ctx.Err() != nil
		if cursor, marked := a.due(); quiet || marked.Compare(sent) > 0 {
			// The client's context is used so that closing the subscription does not cut this short.
			_, a.err = a.client.request(a.client.brokers.Context(), &api.RequestBody{Action: &api.RequestBody_Acknowledge{
				Acknowledge: &api.Acknowledge{Name: a.query.Name, Cursor: cursor.at.Wire(), Record: a.record},
			}})
			switch {
			case a.err == nil:
				sent = cursor
			case errors.Is(a.err, ErrRefused), errors.Is(a.err, ErrRejected), ctx.Err() != nil:
				// After a restore the refusal may be only a symptom, and the feed is about to end with the cause.
				if roster, _ := a.client.brokers.Trust.Current(); roster.Delegation.Generation != a.subscription.decoder.generation {
					wait.Sleep(ctx, a.client.options.Timeout)
				}
				a.subscription.feed.Fail(a.err)
				return
			default:
				wait.Signal(a.wake)
			}
		}
		if closing {
			return
		}
		wait.Sleep(ctx, ackSpacing)
	}
}
