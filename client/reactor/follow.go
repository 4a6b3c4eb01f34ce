package reactor

import (
	"context"
	"errors"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/wait"
)

const (
	// tick is how often a quiet reactor looks at the time and at the freshness of its feed.
	tick = 100 * time.Millisecond
	// idleStoreEvery keeps the cursor of a quiet reactor ahead of retention.
	idleStoreEvery = time.Minute
	// maxBatch is how many notifications share one write of the state.
	maxBatch        = 256
	retryEvery      = time.Second
	catchUpPatience = 30 * time.Second
)

func (r *Reactor) query(from client.Position) client.Query {
	query := r.file.Query()
	query.From = from
	query.OnNotice = func(notice client.Notice) { r.options.Logger.Warn(notice.String()) }
	return query
}

// catchUp reads the ledger up to now, and only then chooses a plan: the service used the stored one all along,
// and must not be sent to one that was safe for a while in between.
func (r *Reactor) catchUp(ctx context.Context) error {
	r.mu.Lock()
	seen, heard, sameRules := r.record.Cursor, r.record.Heard, r.record.Rules == r.file.Fingerprint()
	r.mu.Unlock()
	isOld := func(d client.Delivery) bool {
		// Cursors start anew when a cluster is restored, and times do not.
		return seen.IsZero() || d.Cursor.Compare(seen) <= 0 || !d.Replayed && d.Time.Before(heard)
	}
	if sameRules {
		err := r.readUpToNow(ctx, client.AtCursor(seen), func(client.Delivery) bool { return false })
		if !errors.Is(err, client.ErrGap) {
			return err
		}
		r.options.Logger.Error("the cluster has erased notifications that were not read; going on from the oldest that remains", "error", err)
		r.mu.Lock()
		r.record.Gap = time.Now().UTC()
		r.mu.Unlock()
	}
	// The beginning itself can be erased while it is read.
	for deadline := time.Now().Add(catchUpPatience); ; {
		if err := r.readUpToNow(ctx, client.Beginning(), isOld); !errors.Is(err, client.ErrGap) || time.Now().After(deadline) || !wait.Sleep(r.running, tick) {
			return err
		}
	}
}

// readUpToNow keeps what it learns to itself until the end, since old alerts that are half read would be acted on.
func (r *Reactor) readUpToNow(ctx context.Context, from client.Position, isOld func(client.Delivery) bool) error {
	query := r.query(from)
	query.To, query.MaxStale = client.Now(), catchUpPatience
	subscription, err := r.reader.Subscribe(ctx, query)
	if err != nil {
		return err
	}
	defer subscription.Close()
	r.mu.Lock()
	draft := r.core.Clone()
	r.mu.Unlock()
	var heard time.Time
	for d, err := range subscription.All(ctx) {
		if err != nil {
			return err
		}
		if heard = wait.Later(d.Time, heard); isOld(d) {
			draft.Recall(d)
		} else {
			draft.Observe(d)
		}
	}
	return r.change(func() error {
		draft.Runs, r.core = r.core.Runs, draft
		r.core.Advance(time.Now())
		r.core.Decide()
		r.record.Cursor, r.record.Heard, r.record.Rules = subscription.Cursor(), wait.Later(heard, r.record.Heard), r.file.Fingerprint()
		r.stale, r.caughtUp = false, true
		return nil
	})
}

// follow keeps up with the ledger until the reactor is closed or cannot go on.
func (r *Reactor) follow() {
	for {
		var err error
		if !r.caughtUp {
			err = r.catchUp(r.running)
		}
		if err == nil {
			err = r.readLive()
		}
		if r.change(func() error { r.stale, r.caughtUp = true, false; return nil }) != nil {
			return
		}
		if !errors.Is(err, client.ErrUnavailable) && !errors.Is(err, client.ErrUnknown) && !errors.Is(err, client.ErrGap) {
			r.fail(err)
			return
		}
		r.options.Logger.Warn("the plan is stale; will try again", "error", err)
		if !wait.Sleep(r.running, retryEvery) {
			return
		}
	}
}

func (r *Reactor) readLive() error {
	subscription, err := r.reader.Subscribe(r.running, r.query(client.AtCursor(r.record.Cursor)))
	if err != nil {
		return err
	}
	defer subscription.Close()
	for ticked, stored := time.Now(), time.Now(); ; {
		batch, err := nextBatch(r.running, subscription)
		if err != nil {
			return err
		}
		// Time counts only while a quorum vouches that nothing is missing, so silence never clears an alert.
		// A reactor that was itself suspended has not seen that either.
		stale, elapsed := subscription.Stale(), min(time.Since(ticked), 10*tick)
		if ticked = time.Now(); stale || len(batch) == maxBatch {
			elapsed = 0
		}
		if len(batch) == 0 && time.Since(stored) < idleStoreEvery && r.idle(elapsed, stale) {
			continue
		}
		stored = time.Now()
		err = r.change(func() error {
			now := r.core.Clock.Add(elapsed)
			for _, d := range batch {
				r.core.Observe(d)
				r.record.Heard = wait.Later(d.Time, r.record.Heard)
			}
			r.core.Advance(now)
			r.core.Decide()
			r.record.Cursor, r.stale = subscription.Cursor(), stale
			return nil
		})
		if err != nil {
			return err
		}
	}
}

// idle lets time pass if nothing comes of it, which spares the disk.
func (r *Reactor) idle(elapsed time.Duration, stale bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, next := r.core.Clock.Add(elapsed), r.core.NextChange()
	if stale != r.stale || !next.IsZero() && !next.After(now) {
		return false
	}
	r.core.Advance(now)
	return true
}

// nextBatch waits for at most a tick.
func nextBatch(ctx context.Context, subscription *client.Subscription) (batch []client.Delivery, err error) {
	waiting, cancel := context.WithTimeout(ctx, tick)
	defer cancel()
	for len(batch) == 0 || len(batch) < maxBatch && subscription.Buffered() > 0 {
		d, err := subscription.Next(waiting)
		if waiting.Err() != nil && errors.Is(err, waiting.Err()) {
			break
		} else if err != nil {
			return nil, err
		}
		batch = append(batch, d)
	}
	return batch, ctx.Err()
}
