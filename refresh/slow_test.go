package refresh_test

import (
	"testing"

	"github.com/tocsin/tocsin/refresh"
)

// This runs in real time, as virtual time stands still while one goroutine waits for a lock that another holds through a sync.
func TestDisksSlowerThanTheElectionTimeoutStillElectALeader(t *testing.T) {
	t.Parallel()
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
	if r.roster().ElectionDoublings == 0 {
		t.Error("the election timeout was not doubled")
	}
}
