package testbed

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
)

// tease gives the followers requests whose streams become too old to open on the way to the leader.
// It does so just after each tick and each block, when a follower has looked at its pool.
func (s *squatter) tease(ctx context.Context, life time.Duration) {
	const openingWindow, tick = 5 * time.Minute, electionTimeout / 2
	committed := make(chan struct{}, 1)
	s.Compromise(s.liar, fault.Func(func(_ fault.Intruder, message *fault.Message) {
		if update, ok := message.Body.(*peerapi.Update); ok && !message.Outgoing && len(update.Votes) > 0 && update.Votes[len(update.Votes)-1].Commit {
			wait.Signal(committed)
		}
	}))
	for {
		select {
		case <-committed:
		case <-time.After(time.Until(time.Now().Add(tick).Truncate(tick))):
		case <-ctx.Done():
			return
		}
		time.Sleep(time.Millisecond)
		select {
		case <-committed:
		default:
		}
		leader := s.View(s.liar).Leader
		request := s.sign(0, signing.NewStreamID(time.Now().Add(life-openingWindow)), 1, 1)
		for slot := range s.pipes {
			if slot != s.liar && slot != leader && leader != 0 && leader != s.liar {
				s.send(slot, request)
			}
		}
	}
}

// A key without rights would make honest leaders look slow, so that a liar's turn came sooner than tenures allow.
func TestInVainRequestsExpireOnTheWayToTheLeader(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const link = 200 * time.Microsecond
		s := newSquatter(t, 1)
		s.StopRefresher()
		s.liar = (s.liar+2)%4 + 1
		for slot := range s.pipes {
			s.distance(slot, link)
		}
		ctx, cancel := context.WithCancel(t.Context())
		var teaser sync.WaitGroup
		teaser.Go(func() { s.tease(ctx, 5*link/2) })
		s.measureEvery("attacked", 5*time.Second, 130*time.Millisecond)
		cancel()
		teaser.Wait()
		if changes := s.report(); changes > 0 || s.sent.Load() == 0 {
			t.Errorf("%d requests brought %d changes of leader", s.sent.Load(), changes)
		}
	})
}

// The leader orders only what followers forward. It tells clients that it is busy for an hour, which is no sign of trouble to them.
func TestInVainALeaderFeignsBeingBusy(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		liar := a.Leader()
		usual, _ := a.measure("calm", time.Second)
		fired := a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if reply, ok := message.Body.(*api.SubmitReply); ok {
				reply.Result = &api.SubmitReply_Deferral{Deferral: &api.Deferral{Reason: "busy", RetryAfter: int64(time.Hour)}}
				intruder.Fired()
			}
		}), fault.Builtin()["false-complaints"]())
		median, longest := a.measure("attacked", 3*time.Second)
		if a.report(liar); !fired() {
			t.Error("the attack did not take place")
		}
		if median > 6*usual || longest > time.Second {
			t.Errorf("the median delay rose from %v to %v, and the longest was %v", usual, median, longest)
		}
	})
}

// The reader's source holds each output for just under the time after which it is swapped, and outputs are far apart.
func TestInVainASourceTrailsJustUnderItsLimit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const hold, count = 195 * time.Millisecond, 20
		a := newArena(t)
		liar := (a.Leader()+1)%4 + 1
		fired := a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if _, ok := message.Body.(*api.Outputs); ok {
				intruder.Fired()
				intruder.Sleep(hold)
			}
		}))
		c := a.Client(a.PublisherKey)
		feed, err := c.Subscribe(t.Context(), client.Query{Service: "maps", Source: liar})
		a.check(err)
		var total time.Duration
		for number := range count {
			time.Sleep(300 * time.Millisecond)
			_, err := c.Publish(t.Context(), alert(number))
			a.check(err)
			acknowledged := time.Now()
			_, err = feed.Next(t.Context())
			a.check(err)
			total += time.Since(acknowledged)
		}
		a.report(liar)
		t.Logf("%d alerts were delayed by %v in all", count, total)
		if !fired() || total < hold {
			t.Error("the attack did not take place")
		}
		if total > 1600*time.Millisecond {
			t.Errorf("one source delayed its reader by %v", total)
		}
	})
}
