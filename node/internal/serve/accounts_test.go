package serve

import (
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/policy"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

func TestOnlyARecordUsesUpARateForLong(t *testing.T) {
	var a account
	now, limits := time.Now(), policy.Limits{Rate: 100}
	expect := func(when string, next, later time.Duration) {
		t.Helper()
		for progress, want := range map[state.Progress]time.Duration{state.InTurn: next, state.Ahead: later} {
			if got := a.owes(now, limits, progress).Round(time.Millisecond); got != want {
				t.Errorf("%s, a request that is %v owes %v, not %v", when, progress, got, want)
			}
		}
	}
	batch := &signing.Request{Wire: &api.Request{}, Body: &api.RequestBody{Action: &api.RequestBody_Publish{Publish: &api.Publish{Count: 1000}}}}
	ahead, inTurn := &waitingRequest{Request: batch, admittedAs: state.Ahead}, &waitingRequest{Request: batch, admittedAs: state.InTurn}
	a.count(ahead, 1)
	expect("while a batch waits for its turn", 0, busyRetry)
	a.count(inTurn, 1)
	expect("while one is in turn", busyRetry, busyRetry)
	a.count(ahead, -1)
	a.count(inTurn, -1)
	expect("once both have gone", 0, 0)
	a.spend(now, limits, 1000, 0)
	expect("once one has a record", 9010*time.Millisecond, 9010*time.Millisecond)
}
