package consensus

import (
	"context"
	"time"

	"github.com/tocsin/tocsin/internal/wait"
)

// A signal wakes one goroutine. Raising it twice before that goroutine looks is the same as once.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() { wait.Signal(s) }

// wait reports false once ctx has ended.
func (s signal) wait(ctx context.Context) bool {
	select {
	case <-s:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// untilMultiple returns the time until a multiple of step, so that an idle broker wakes once for all its timed work.
// It is at least half a step.
func untilMultiple(step time.Duration) time.Duration {
	return time.Until(time.Now().Round(step).Add(step))
}
