package testbed

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/sim/fault"
)

// A rosterReader counts the starts of its broker, and those at which it knew the roster.
type rosterReader struct{ starts, knew atomic.Int64 }

func (*rosterReader) Intercept(fault.Intruder, *fault.Message) {}

func (r *rosterReader) Run(_ context.Context, intruder fault.Intruder) {
	if r.starts.Add(1); intruder.Roster() != nil {
		r.knew.Add(1)
	}
}

func TestAnIntruderKeepsItsRosterAcrossARestart(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a, reader := newArena(t), new(rosterReader)
		a.StopRefresher()
		a.Compromise(1, reader)
		a.Crash(1)
		a.Restart(1)
		if time.Sleep(time.Millisecond); reader.starts.Load() != 2 || reader.knew.Load() != 2 {
			t.Errorf("it knew the roster at %d of %d starts", reader.knew.Load(), reader.starts.Load())
		}
	})
}
