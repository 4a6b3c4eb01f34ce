package testbed

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/sim/fault"
)

// A leader's credit is spent by requests and not by time, while an honest leader can be deposed after its tenure.
// So the liar tries to spread its credit over a turn that is longer than all honest turns together.
func TestInVainALiarLeadsMostOfTheTime(t *testing.T) {
	t.Parallel()
	for name, load := range map[string]struct{ pause, hold, span time.Duration }{
		"second": {time.Second, 30 * time.Millisecond, 60 * time.Second},
		"rare":   {7 * time.Second, 190 * time.Millisecond, 84 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newArena(t)
				liar := a.Leader()
				a.StopRefresher()
				usual, _ := a.measureEvery("calm", 5*load.pause, load.pause)
				var held atomic.Int64
				a.Compromise(liar, fault.Builtin()["object-always"](), fault.Func(func(intruder fault.Intruder, message *fault.Message) {
					request, _ := message.Body.(*api.Request)
					if forwarded, ok := message.Body.(*peerapi.Forwarded); ok {
						request = forwarded.Request
					}
					if !message.Outgoing && request != nil {
						held.Add(1)
						intruder.Sleep(load.hold)
					}
				}))
				median, _ := a.measureEvery("attacked", load.span, load.pause)
				views := a.report(liar)
				if held.Load() == 0 {
					t.Error("the attack did not take place")
				}
				if median > 3*usual {
					t.Errorf("the median delay rose from %v to %v, with %d changes of leader", usual, median, views)
				}
			})
		})
	}
}
