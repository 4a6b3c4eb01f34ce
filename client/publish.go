package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/client/internal/sending"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/signing/seal"
)

// Publish sends one notification and waits. The error is nil only for [Accepted] and [Duplicate].
// Concurrent calls share signatures. From one goroutine, a [Publisher] is far faster.
func (c *Client) Publish(ctx context.Context, n Notification) (Result, error) {
	if _, alone := c.unpacked.Load(n.channel()); alone {
		return c.publishAlone(ctx, n)
	}
	shared, err := c.sending.SharedPublisher()
	if err != nil {
		return Result{Outcome: Unsent}, err
	}
	pending, err := (&Publisher{shared, c.options.Seal}).Send(ctx, n)
	if err != nil {
		return Result{Outcome: Unsent}, err
	}
	result, err := pending.Wait(ctx)
	if result.Outcome != Refused || pending.batch.Count == 1 {
		return result, err
	}
	if pending.batch.Record.GetOutcome().GetRefusal() == reasonOrderMatters {
		c.unpacked.Store(n.channel(), nil)
	}
	// Another caller's notification may have been the cause, so this one gets a verdict of its own.
	return c.publishAlone(ctx, n)
}

const reasonOrderMatters = "order_matters"

func (c *Client) publishAlone(ctx context.Context, n Notification) (Result, error) {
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
		err = c.sending.Submit(ctx, b)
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
			results[i].Outcome, results[i].Offset = outcomeOf(b.Record.GetOutcome(), i)
		}
	}
	if errors.Is(err, ErrConflict) {
		err = nil
	}
	return results, err
}

func wholeBatch(notifications []Notification, box *seal.Box) (*sending.Batch, error) {
	b := sending.NewBatch(notifications[0].channel())
	var encoded []byte
	for i := range notifications {
		n, err := notifications[i].sealedBy(box)
		if err == nil {
			encoded, err = n.appendChecked(encoded[:0])
		}
		if err != nil {
			return nil, fmt.Errorf("notification %d: %w", i+1, err)
		}
		if channel := notifications[i].channel(); channel != b.Channel {
			return nil, failure.New(ErrInvalid, "notification %d is for channel %q, and one request is for one channel, here %q", i+1, channel, b.Channel)
		}
		if !b.Fits(encoded, signing.MaxItems) {
			return nil, failure.New(ErrInvalid, "one request holds at most %d notifications and %d bytes, and only the first %d fit",
				signing.MaxItems, signing.MaxItemsBytes, i)
		}
		b.Add(encoded)
	}
	return b, nil
}

// request sends an action that is no publish, and waits for its record.
func (c *Client) request(ctx context.Context, body *api.RequestBody) (Result, error) {
	b, err := c.sending.Request(ctx, body)
	if err != nil {
		return Result{Outcome: Unsent}, err
	}
	return Pending{b, 0}.Wait(ctx)
}
