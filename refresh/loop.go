package refresh

import (
	"context"
	"sync"
	"time"

	"github.com/tocsin/tocsin/refresh/internal/judge"
)

// A loop runs the reconciler on one goroutine, and everything that may wait on others.
type loop struct {
	ctx     context.Context
	cancel  context.CancelFunc
	failure error
	inbox   chan func()
	tasks   sync.WaitGroup
	// awake is the clock of every timeout. It leaves out time in which this process was
	// frozen or starved, for which no broker should be blamed.
	awake time.Duration
	wake  time.Duration
}

// run calls reconcile after each result, when it has asked to be, and at least once a tick.
// A sleep that overruns by more than slack is taken for a freeze.
func (l *loop) run(tick, slack time.Duration, reconcile func()) {
	timer := time.NewTimer(tick)
	defer timer.Stop()
	for last := time.Now(); l.ctx.Err() == nil; {
		l.wake = l.awake + tick
		reconcile()
		sleep := max(l.wake-l.awake, 0)
		timer.Reset(sleep - time.Since(last))
		result := func() {}
		select {
		case result = <-l.inbox:
		case <-timer.C:
		case <-l.ctx.Done():
		}
		now := time.Now()
		l.awake += min(now.Sub(last), sleep+slack)
		last = now
		if l.ctx.Err() == nil {
			result()
		}
	}
}

func (l *loop) fail(err error) {
	if l.ctx.Err() == nil {
		l.failure = err
	}
	l.cancel()
}

func (l *loop) wakeAt(when time.Duration) { l.wake = min(l.wake, when) }

// reached reports whether a moment has come, and otherwise asks to be woken then.
func (l *loop) reached(when time.Duration) bool {
	if l.awake < when {
		l.wakeAt(when)
	}
	return l.awake >= when
}

// post hands a result to the loop from another goroutine.
func (l *loop) post(result func()) {
	select {
	case l.inbox <- result:
	case <-l.ctx.Done():
	}
}

// A job is one kind of call, of which one at a time is in flight, with a growing wait after each failure.
type job struct {
	// cancel is set while the job runs.
	cancel    context.CancelFunc
	failures  int
	notBefore time.Duration
}

func (j *job) running() bool { return j.cancel != nil }

func (j *job) stop() {
	if j.running() {
		j.cancel()
	}
}

// A pacing bounds one attempt, and the wait before the next.
type pacing struct {
	timeout, firstRetry, longestRetry time.Duration
}

func (l *loop) due(j *job) bool { return !j.running() && l.reached(j.notBefore) }

// start runs work on a goroutine of its own, where it must not touch the loop's state, and then done on the loop's.
func (l *loop) start(j *job, pace pacing, work func(context.Context) error, done func(error)) {
	if l.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(l.ctx, pace.timeout)
	j.cancel = cancel
	l.tasks.Go(func() {
		err := work(ctx)
		cancel()
		l.post(func() {
			j.cancel = nil
			if err == nil {
				j.failures = 0
			} else {
				j.notBefore = l.awake + judge.Doubled(pace.firstRetry, j.failures, pace.longestRetry)
				j.failures++
			}
			done(err)
		})
	})
}
