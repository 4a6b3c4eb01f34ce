// Package wait holds the small steps of waiting: for a span of time, for a channel, and of waking whoever waits.
// Whatever blocks here gives up when its context ends.
package wait

import (
	"context"
	"time"
)

// Sleep reports false once ctx has ended.
func Sleep(ctx context.Context, span time.Duration) bool {
	timer := time.NewTimer(span)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// For returns nil once done is closed, or the cause if ctx ends first.
func For(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Closed reports, without waiting, whether done is closed.
func Closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// Signal wakes whoever waits on a channel of capacity 1. Twice before that goroutine looks is the same as once.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
