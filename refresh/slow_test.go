package refresh_test

import (
	"testing"

	"github.com/tocsin/tocsin/refresh"
)

func TestDisksSlowerThanTheElectionTimeoutStillElectALeader(t *testing.T) {
	r := newRig(t, 4).start()
	finish := r.load()
	old := r.member(1)
	set(&r.onEvent, func(e refresh.Event) bool {
		if e.Kind == refresh.Wedging {
			r.syncDelay.Store(int64(3 * election))
		}
		return false
	})
	r.ask(1)
	r.await(refresh.Evicted, old)
	finish()
	r.expectNone(refresh.EpochFailed, "")
}
