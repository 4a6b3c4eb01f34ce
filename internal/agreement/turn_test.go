package agreement

import (
	"testing"
	"time"
)

// leadAgain has slot 1 be so late in each of two turns, and then take office after the given time out of it.
func leadAgain(late, outOfOffice time.Duration) *bench {
	b := newIdleBench()
	for round := range uint64(2) {
		b.serve(late)
		b.enter(4*round + 1)
		b.pass(outOfOffice)
		b.enter(4*round + 4)
	}
	return b
}

func TestALeaderThatWasLateGetsOnlyItsShareOfTheTime(t *testing.T) {
	b := leadAgain(timeout*3/4, 40*timeout)
	b.pass(19 * timeout)
	b.expectObjection(t, "", "within half the time that it was out of office")
	b.pass(2 * timeout)
	b.expectObjection(t, TurnOver, "beyond that")
}

func TestEveryLeaderGetsATenure(t *testing.T) {
	b := leadAgain(timeout*3/4, timeout)
	b.pass((tenureTimeouts + 1) * timeout)
	b.expectObjection(t, "", "within a tenure")
	b.pass(timeout)
	b.expectObjection(t, TurnOver, "beyond it")
}

func TestALeaderThatWasHardlyLateStays(t *testing.T) {
	b := leadAgain(timeout/4, timeout)
	b.pass(4 * tenureTimeouts * timeout)
	b.expectObjection(t, "", "after four tenures")
}

func TestAWithdrawalClearsNoRecord(t *testing.T) {
	b := newIdleBench()
	b.serve(timeout / 2)
	owed := b.pace.lateness
	b.Forked()
	if b.sync(); owed == 0 || b.pace.lateness != owed {
		t.Errorf("the leader owed %v, and owes %v after it has forked the member", owed, b.pace.lateness)
	}
}
