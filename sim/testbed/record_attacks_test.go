package testbed

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/sim/fault"
)

// A spender holds each request that only the client's watcher times, and forks that member once it has held forkAfter in a turn.
type spender struct {
	hold      time.Duration
	forkAfter int

	mu               sync.Mutex
	view             uint64
	inTurn           int
	held, forkedLogs int
}

func (s *spender) Intercept(intruder fault.Intruder, message *fault.Message) {
	watcher := intruder.Slot()%4 + 1
	switch body := message.Body.(type) {
	case *api.Request:
		if isAlert(body) {
			intruder.Sleep(s.hold)
		}
	case *peerapi.Forwarded:
		if message.Outgoing || message.Peer != watcher || !isAlert(body.Request) {
			return
		}
		s.mu.Lock()
		if body.View != s.view {
			s.view, s.inTurn = body.View, 0
		}
		s.inTurn, s.held = s.inTurn+1, s.held+1
		s.mu.Unlock()
		intruder.Sleep(s.hold)
	case *peerapi.AppendRequest:
		s.mu.Lock()
		defer s.mu.Unlock()
		if message.Outgoing && message.Peer == watcher && body.View == s.view && s.inTurn >= s.forkAfter {
			s.forkedLogs += redate(body)
		}
	}
}

// isAlert keeps the liar from spending its credit on the refresher's canary.
func isAlert(request *api.Request) bool { return bytes.Contains(request.GetItems(), []byte("alert")) }

func (s *spender) counts() (held, forked int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held, s.forkedLogs
}

// redate gives the blocks of an append another time, and so other records.
func redate(request *peerapi.AppendRequest) (changed int) {
	for _, entry := range request.Entries {
		if block := new(peerapi.Block); len(entry.Block) > 0 && proto.Unmarshal(entry.Block, block) == nil {
			block.Time++
			entry.Block, _ = proto.Marshal(block)
			changed++
		}
	}
	return changed
}

// Only one member times the requests. The liar forks that member at the end of each turn, so that it withdraws and forgets them.
func TestInVainALiarWipesItsRecordByForkingTheWatcher(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		liar, s := a.Leader(), &spender{hold: 10 * time.Millisecond, forkAfter: 15}
		usual, _ := a.measureEvery("calm", 5*time.Second, time.Second)
		a.Compromise(liar, fault.Builtin()["object-always"](), s)
		a.measureEvery("first turns", 50*time.Second, time.Second)
		median, _ := a.measureEvery("attacked", time.Minute, time.Second)
		a.report(liar)
		if held, forked := s.counts(); held == 0 || forked == 0 {
			t.Error("the attack did not take place")
		}
		if median > 3*usual {
			t.Errorf("the median delay rose from %v to %v", usual, median)
		}
	})
}

// As a follower the liar claims to have witnessed everything, so that members time each record from the leader's own witness.
// Honest leaders would then look late, and lose their office to the rule on turns.
func TestInVainAFollowerGivesHonestLeadersARecord(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		leader := a.Leader()
		liar := (leader+1)%4 + 1
		a.distance(leader, 5*time.Millisecond)
		usual, _ := a.measure("calm", time.Second)
		before := a.report()
		fired := a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if update, ok := message.Body.(*peerapi.Update); ok && message.Outgoing {
				update.Lock, update.Certificate = nil, nil
				update.Votes = []*peerapi.Vote{{Slot: uint32(liar), Size: 1 << 50, Root: make([]byte, 32), Signature: make([]byte, 64)}}
				intruder.Fired()
			}
		}))
		median, _ := a.measure("attacked", 6*time.Second)
		if views := a.report(liar) - before; !fired() || views > 1 || median > 3*usual {
			t.Errorf("%d changes of leader, and the median delay went from %v to %v", views, usual, median)
		}
	})
}

// The leader forks one member, acknowledges with a private certificate, and as the source hides the alert.
// The forked member takes records back, and might then echo a nonce without them.
func TestInVainAForkedMemberKeepsAFeedFresh(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		liar := a.Leader()
		var forked, hidden atomic.Int64
		a.Compromise(liar, fault.Builtin()["object-always"](), fault.Func(func(_ fault.Intruder, message *fault.Message) {
			if !message.Outgoing {
				return
			}
			switch body := message.Body.(type) {
			case *peerapi.AppendRequest:
				if message.Peer == liar%4+1 {
					forked.Add(int64(redate(body)))
				}
			case *peerapi.Update:
				body.Votes, body.Certificate, body.Answer = slices.DeleteFunc(body.Votes, (*peerapi.Vote).GetCommit), nil, nil
			case *peerapi.Chunk:
				message.Drop = true
			case *api.Outputs:
				hidden.Add(int64(len(body.Outputs)))
				body.Outputs = nil
			}
		}))
		w, c := a.watch(liar), a.Client(a.PublisherKey)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var longest time.Duration
		for number := range 20 {
			_, err := c.Publish(ctx, alert(number))
			a.check(err)
			for acknowledged := time.Now(); time.Since(acknowledged) < time.Second; time.Sleep(5 * time.Millisecond) {
				if !w.stale.Load() && w.delivered.Load() <= int64(number) {
					longest = max(longest, time.Since(acknowledged))
				}
			}
		}
		a.report(liar)
		t.Logf("forked %d, hidden %d, delivered %d, fresh without an alert for at most %v", forked.Load(), hidden.Load(), w.delivered.Load(), longest)
		if forked.Load() == 0 || hidden.Load() == 0 {
			t.Error("the attack did not take place")
		}
		if longest > staleAfter*4/3 || w.delivered.Load() != 20 {
			t.Error("the feed passed for fresh without an alert, or did not recover")
		}
	})
}
