package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/signing/seal"
)

// Publish sends one notification and waits. The error is nil only for [Accepted] and [Duplicate].
// Concurrent calls share signatures. From one goroutine, a [Publisher] is far faster.
func (c *Client) Publish(ctx context.Context, n Notification) (Result, error) {
	publisher, err := c.sharedPublisher()
	if err != nil {
		return Result{Outcome: Unsent}, err
	}
	pending, err := publisher.Send(ctx, n)
	if err != nil {
		return Result{Outcome: Unsent}, err
	}
	result, err := pending.Wait(ctx)
	if result.Outcome != Refused || pending.batch.count == 1 {
		return result, err
	}
	// Another caller's notification may have been the cause, so this one gets a verdict of its own.
	results, err := c.PublishAll(ctx, []Notification{n})
	if err == nil && results[0].Outcome == Conflict {
		err = errIDConflict
	}
	return results[0], err
}

// PublishAll sends notifications of one channel as one request, which is accepted or refused whole.
// There is always a result for each. A conflict shows only in its own result, not in the error.
func (c *Client) PublishAll(ctx context.Context, notifications []Notification) ([]Result, error) {
	results := make([]Result, len(notifications))
	if len(notifications) == 0 {
		return results, nil
	}
	b, err := wholeBatch(notifications, c.options.Seal)
	if err == nil {
		err = c.submit(ctx, b)
	}
	if err != nil {
		for i := range results {
			results[i].Outcome = Unsent
		}
		return results, err
	}
	first, err := Pending{b, 0}.Wait(ctx)
	for i := range results {
		if results[i] = first; first.batch != nil {
			results[i].index = i
			results[i].Outcome, results[i].Offset = outcomeOf(b.record.GetOutcome(), i)
		}
	}
	if errors.Is(err, ErrConflict) {
		err = nil
	}
	return results, err
}

func wholeBatch(notifications []Notification, box *seal.Box) (*batch, error) {
	b := &batch{channel: notifications[0].channel(), full: true, done: make(chan struct{})}
	var encoded []byte
	for i := range notifications {
		n, err := notifications[i].sealedBy(box)
		if err == nil {
			encoded, err = n.appendChecked(encoded[:0])
		}
		if err != nil {
			return nil, fmt.Errorf("notification %d: %w", i+1, err)
		}
		if channel := notifications[i].channel(); channel != b.channel {
			return nil, failure(ErrInvalid, "notification %d is for channel %q, and one request is for one channel, here %q", i+1, channel, b.channel)
		}
		if !b.fits(encoded, signing.MaxItems) {
			return nil, failure(ErrInvalid, "one request holds at most %d notifications and %d bytes, and only the first %d fit",
				signing.MaxItems, signing.MaxItemsBytes, i)
		}
		b.add(encoded)
	}
	return b, nil
}

// submit queues a whole request on the shared publisher.
func (c *Client) submit(ctx context.Context, b *batch) error {
	publisher, err := c.sharedPublisher()
	if err != nil {
		return err
	}
	return publisher.enqueue(ctx, b)
}

// request sends an action that is no publish, and waits for its record.
func (c *Client) request(ctx context.Context, body *api.RequestBody) (Result, error) {
	// What cannot be signed must not reach the shared publisher, which would stop for everyone.
	if encoded, err := marshal(body); err != nil {
		return Result{Outcome: Unsent}, err
	} else if limit := signing.MaxBodyBytes - 256; len(encoded) > limit {
		return Result{Outcome: Unsent}, failure(ErrInvalid, "the request takes %d bytes, and the limit is %d", len(encoded), limit)
	} else if _, err := signing.ParseRequest(&api.Request{Body: encoded}); err != nil {
		// The body is not complete yet, so only its size can be judged.
		if rejection := new(signing.RejectionError); errors.As(err, &rejection) && rejection.Reason == signing.RejectOversized {
			return Result{Outcome: Unsent}, failure(ErrInvalid, "%s", rejection.Detail)
		}
	}
	b := &batch{body: body, full: true, done: make(chan struct{})}
	if err := c.submit(ctx, b); err != nil {
		return Result{Outcome: Unsent}, err
	}
	return Pending{b, 0}.Wait(ctx)
}

// sharedPublisher replaces one that has failed: synchronous callers have each heard of their own failure.
func (c *Client) sharedPublisher() (*Publisher, error) {
	c.sharedMu.Lock()
	defer c.sharedMu.Unlock()
	if c.shared == nil || c.shared.failure() != nil {
		publisher, err := c.NewPublisher(PublisherOptions{})
		if err != nil {
			return nil, err
		}
		c.shared = publisher
	}
	return c.shared, nil
}
