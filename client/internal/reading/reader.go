// Package reading follows a subscription at every broker, and hands over only what a quorum vouches for.
//
// One broker, the source, sends the outputs themselves. The others send vouches: authenticated digests of the
// same chain. Package tally counts them, and this package does the I/O around it. A source that lies or trails is swapped.
//
// All the vouches that count are of one roster, the highest known. Memory is bounded: a slow reader stops the reading
// of the source, and no broker is blamed for that. Silence means "nothing happened" only while a quorum keeps
// echoing new nonces; otherwise the feed is stale.
package reading

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/tocsin/tocsin/client/internal/brokers"
	"github.com/tocsin/tocsin/client/internal/tally"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// A Hub holds what the feeds of one client share.
type Hub struct {
	*brokers.Set
	// Key proves who reads under a policy. It may be nil.
	Key *signing.PrivateKey
	// StaleAfter is how long a feed may go without a fresh quorum.
	StaleAfter time.Duration

	roll roll
	// handles counts the links that have been made.
	handles atomic.Uint64
}

// A Notice is news about a feed. Package client explains the kinds.
type Notice struct {
	Kind     string
	Slot     int
	Instance string
	Epoch    uint64
	Detail   string
}

// The kinds of notice.
const (
	Stale  = "stale"
	Fresh  = "fresh"
	Lied   = "lied"
	Lagged = "lagged"
)

// AwaitStart returns when a quorum first agrees. It fails if what they agree on is a refusal.
func (f *Feed) AwaitStart(ctx context.Context) error {
	timer := time.NewTimer(f.hub.Timeout)
	defer timer.Stop()
	select {
	case <-f.begun:
	case <-f.done:
	case <-timer.C:
	case <-ctx.Done():
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.end != nil && f.readyCount == 0 && !errors.Is(f.end, io.EOF):
		return f.end
	case f.hasBegun:
		return nil
	}
	trouble := f.trouble(time.Now(), false)
	if trouble == "" {
		trouble = "the brokers answer, but no quorum of them agrees"
	}
	return f.hub.Unavailable(ctx, reasonStale, trouble)
}

// Take returns the oldest run of verified outputs, or else why there will be no more, if that is so.
func (f *Feed) Take() ([]tally.Output, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.ready) == 0 {
		if wait.Closed(f.done) {
			return nil, f.end
		}
		return nil, nil
	}
	outputs, wasSlow := f.ready[0], f.readerIsSlow()
	f.ready[0], f.ready, f.readyCount = nil, f.ready[1:], f.readyCount-len(outputs)
	for i := range outputs {
		f.readyBytes -= tally.Cost(outputs[i].Raw)
	}
	if wasSlow && !f.readerIsSlow() {
		f.readerBack = time.Now()
		f.excused = f.readerBack
		f.drained.Broadcast()
	}
	return outputs, nil
}

// Wait returns when [Feed.Take] may have more to say, or ctx ends.
func (f *Feed) Wait(ctx context.Context) {
	select {
	case <-f.readable:
	case <-f.done:
	case <-ctx.Done():
	}
}

// Ready returns how many outputs wait to be taken, and the place after them.
func (f *Feed) Ready() (count int, end Cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.readyCount, f.cursor
}

// Stale reports whether the feed lacks a fresh quorum.
func (f *Feed) Stale() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.staleSince.IsZero()
}

// Fail ends the feed after what is ready.
func (f *Feed) Fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.finish(err)
}

// Close ends the feed, and waits until its last notice has been given.
func (f *Feed) Close() {
	f.cancel()
	<-f.done
}
