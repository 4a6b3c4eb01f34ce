package sim

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tocsin/tocsin/internal/wait"
)

const clockTick = 10 * time.Millisecond

// A clock counts the time in which this process got to run. On an idle machine that is real time, and
// on a starved one less. It never stops, so a cluster that is stuck or spinning still runs out of it.
type clock struct{ awake atomic.Int64 }

func (c *clock) run(ctx context.Context) {
	ticker := time.NewTicker(clockTick)
	defer ticker.Stop()
	for last := time.Now(); ctx.Err() == nil; {
		<-ticker.C
		now := time.Now()
		c.advance(now.Sub(last))
		last = now
	}
}

// advance leaves out most of a tick that came late.
func (c *clock) advance(sinceLastTick time.Duration) {
	c.awake.Add(int64(min(sinceLastTick, clockTick*3/2)))
}

func (c *clock) now() time.Duration { return time.Duration(c.awake.Load()) }

func (c *clock) sleep(ctx context.Context, span time.Duration) error {
	for until := c.now() + span; c.now() < until; {
		if !wait.Sleep(ctx, max(until-c.now(), clockTick/2)) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// bounded returns a context that ends when the scenario's recovery bound has passed.
func (r *run) bounded(ctx context.Context, what string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	r.background.Go(func() {
		if r.clock.sleep(ctx, r.scenario.Recovery) == nil {
			cancel(fmt.Errorf("waited %v in vain for %s", r.scenario.Recovery, what))
		}
	})
	return ctx, func() { cancel(nil) }
}
