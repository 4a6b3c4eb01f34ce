package serve

import (
	"testing"
	"time"

	"github.com/tocsin/tocsin/node/internal/policy"
	"github.com/tocsin/tocsin/node/internal/state"
)

func TestRequestsAheadOfTheirTurnHoldUpTheNextOnlyOnceTheyHaveRecords(t *testing.T) {
	var a account
	now, limits := time.Now(), policy.Limits{Rate: 100}
	a.spend(now, limits, 1000, 0)
	if next, later := a.owes(now, limits, state.InTurn), a.owes(now, limits, state.Ahead); next != 0 || later != busyRetry {
		t.Errorf("while they wait, the next owes %v, and a later one %v", next, later)
	}
	a.inTurn.spend(now, limits, 1000, 0)
	if next, later := a.owes(now, limits, state.InTurn), a.owes(now, limits, state.Ahead); next < 9*time.Second || later != next {
		t.Errorf("once they have records, the next owes %v, and a later one %v", next, later)
	}
}
