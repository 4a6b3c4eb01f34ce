// Package sending signs requests, and sends them until a quorum has certified what became of each.
//
// A [Publisher] numbers its requests within a stream. The brokers give each number one place at most, so
// sending again, to any broker, is always safe. A request goes to the leader first, and to all on a sign of trouble.
//
// One broker's word ends nothing. A request ends with a verified receipt, with the same signed rejection from
// more brokers than can be faulty, or as unknown when time is up. After the last two, all later requests of
// that publisher fail, so that none can overtake it.
package sending

import (
	"context"
	"errors"
	"sync"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/brokers"
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/signing"
)

// A Hub holds what the publishers of one client share.
type Hub struct {
	*brokers.Set
	// Key signs for publishers that have none of their own. It may be nil.
	Key *signing.PrivateKey

	pace   pace
	copies copies

	pipelinesMu sync.Mutex
	pipelines   []*pipeline

	sharedMu sync.Mutex
	// shared carries the synchronous calls.
	shared *Publisher
}

// SharedPublisher replaces one that has failed: synchronous callers have each heard of their own failure.
func (c *Hub) SharedPublisher() (*Publisher, error) {
	c.sharedMu.Lock()
	defer c.sharedMu.Unlock()
	if c.shared == nil || c.shared.Err() != nil {
		publisher, err := c.NewPublisher(nil, 0)
		if err != nil {
			return nil, err
		}
		c.shared, publisher.packs = publisher, true
	}
	return c.shared, nil
}

// Submit queues a whole batch on the shared publisher.
func (c *Hub) Submit(ctx context.Context, b *Batch) error {
	publisher, err := c.SharedPublisher()
	if err != nil {
		return err
	}
	return publisher.enqueue(ctx, b)
}

// Request submits an action that is no publish.
func (c *Hub) Request(ctx context.Context, body *api.RequestBody) (*Batch, error) {
	// What cannot be signed must not reach the shared publisher, which would stop for everyone.
	if encoded, err := failure.Marshal(body); err != nil {
		return nil, err
	} else if limit := signing.MaxBodyBytes - 256; len(encoded) > limit {
		return nil, failure.New(failure.ErrInvalid, "the request takes %d bytes, and the limit is %d", len(encoded), limit)
	} else if _, err := signing.ParseRequest(&api.Request{Body: encoded}); err != nil {
		// The body is not complete yet, so only its size can be judged.
		if rejection := new(signing.RejectionError); errors.As(err, &rejection) && rejection.Reason == signing.RejectOversized {
			return nil, failure.New(failure.ErrInvalid, "%s", rejection.Detail)
		}
	}
	b := &Batch{body: body, full: true, done: make(chan struct{})}
	return b, c.Submit(ctx, b)
}
