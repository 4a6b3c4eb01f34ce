package testbed

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/sim/fault"
)

// abstain answers its peers at once, and votes in no view but its own.
func abstain() fault.Behaviour {
	return fault.Func(func(intruder fault.Intruder, message *fault.Message) {
		update, ok := message.Body.(*peerapi.Update)
		if ok && message.Outgoing && agreement.RosterOf(intruder.Roster()).LeaderOf(update.View) != intruder.Slot() {
			update.Votes, update.Lock, update.Certificate = nil, nil, nil
			intruder.Fired()
		}
	})
}

// The faulty broker belongs to the quickest quorum, but every quorum that signs needs the distant member.
func TestInVainANearLiarLeavesTheQuorumToADistantMember(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const oneWay = 10 * time.Millisecond
		a := newArena(t)
		a.StopRefresher()
		leader := a.Leader()
		distant, liar := (leader+1)%4+1, (leader+2)%4+1
		a.distance(distant, oneWay)
		a.measure("calm", time.Second)
		before, fired := a.report(), a.Compromise(liar, abstain())
		median, longest := a.measure("attacked", 5*time.Second)
		if !fired() {
			t.Error("the liar withheld nothing")
		}
		if views := a.report(liar) - before; median > 3*4*oneWay || longest > time.Second || views > 1 {
			t.Errorf("%d changes of leader, with a median delay of %v and a longest of %v", views, median, longest)
		}
	})
}
