package testbed

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/internal/simnet"
)

// hangUp refuses to be the source. If the turn before its own lasted for longTurn, it first waits for two seconds,
// and then refuses just before the reader's next check of freshness, whose time it knows from the nonces.
func hangUp(oneWay, longTurn time.Duration, chosen, timed *atomic.Int64) fault.Behaviour {
	var mu sync.Mutex
	var check time.Time
	last := time.Now()
	return fault.Func(func(intruder fault.Intruder, message *fault.Message) {
		mu.Lock()
		request, _ := message.Body.(*api.ReadRequest)
		if _, isCall := message.Body.(*api.RollCallRequest); check.IsZero() && (isCall || request.GetNonce() != nil) {
			check = time.Now().Add(-oneWay)
		}
		var hold time.Duration
		if attach, ok := message.Body.(*api.Attach); ok && attach.Source {
			chosen.Add(1)
			if message.Drop = true; time.Since(last) >= longTurn && !check.IsZero() {
				timed.Add(1)
				hold = time.Until(check.Add((time.Since(check) + 3*time.Second).Truncate(time.Second) - oneWay - 5*time.Millisecond))
			}
			last = time.Now().Add(hold)
		}
		mu.Unlock()
		intruder.Sleep(hold)
	})
}

// On a narrow link a source needs a wide limit to get one reply through. The liar has that limit set back each time.
func TestInVainASourceHangsUpToResetTheLimit(t *testing.T) {
	t.Parallel()
	const rate, longTurn = 32 << 10, 3 * time.Second
	synctest.Test(t, func(t *testing.T) {
		const lines, oneWay = 30, 10 * time.Millisecond
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()%4 + 1
		a.publishLines(lines)
		a.host = a.world.Network.Host("reader", simnet.Link{Delay: oneWay})
		usual := a.replayLines(lines, liar%4+1, rate)
		var chosen, timed atomic.Int64
		a.Compromise(liar, hangUp(oneWay, longTurn, &chosen, &timed))
		attacked := a.replayLines(lines, liar%4+1, rate)
		t.Logf("the liar was chosen %d times, and timed %d refusals", chosen.Load(), timed.Load())
		if a.report(liar); chosen.Load() == 0 || attacked > 3*usual {
			t.Errorf("the replay went from %v to %v", usual, attacked)
		}
	})
}
