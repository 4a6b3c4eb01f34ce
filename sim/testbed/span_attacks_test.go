package testbed

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/sim/fault"
)

// A staller orders nothing once it is on, and holds its proposal for view 1 until proposeAt.
type staller struct {
	on        atomic.Bool
	proposeAt atomic.Int64
	intruder  atomic.Pointer[fault.Intruder]
}

func (s *staller) Intercept(intruder fault.Intruder, message *fault.Message) {
	s.intruder.Store(&intruder)
	switch body := message.Body.(type) {
	case *api.Request, *peerapi.Forwarded:
		message.Drop = s.on.Load()
	case *peerapi.Update:
		if !message.Outgoing {
			return
		}
		// Its own broker must not resign.
		body.Wish, body.Objection, body.Backing = min(body.Wish, 1), min(body.Objection, 1), min(body.Backing, 1)
		if left := time.Until(time.Unix(0, s.proposeAt.Load())); body.Proposal.GetView() == 1 && left > 0 {
			held, slot := proto.CloneOf(body), message.Peer
			held.Echo, held.Clock, body.Proposal = 0, 0, nil
			time.AfterFunc(left, func() { intruder.Tell(slot, held) })
		}
	}
}

// takeOffice deposes the leader of view 0, starts view 1 late, and stalls.
func (s *staller) takeOffice(late time.Duration) {
	s.on.Store(true)
	s.proposeAt.Store(time.Now().Add(late).UnixNano())
	intruder := *s.intruder.Load()
	for slot := 1; slot <= 4; slot++ {
		intruder.Tell(slot, &peerapi.Update{RosterHash: intruder.Roster().Hash[:], Objection: 1, Backing: 1, Wish: 1})
	}
}

// One honest member is distant. The liar feigns a distance too, so that the round trip of a quorum is a long one. Then it starts its view late, and stalls.
func TestInVainALiarStretchesItsStallToADistantMember(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar, s := a.Leader()%4+1, new(staller)
		a.distance((liar+1)%4+1, 20*time.Millisecond)
		a.Compromise(liar, s, feign(60*time.Millisecond))
		usual, _ := a.measure("before", time.Second)
		time.AfterFunc(500*time.Millisecond, func() { s.takeOffice(780 * time.Millisecond) })
		median, longest := a.measure("after", 3*time.Second)
		a.expectUnharmed(liar, a.report(liar) > 0, usual, median, longest)
	})
}
