package testbed

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/internal/simnet"
)

// With one member away, the leader orders the first request of a publisher and then nothing at all.
// It has shown the followers the second request beforehand.
// A large request excuses those behind it, and the followers must still see that they wait for a certificate.
func TestInVainALeaderStopsOrderingBehindAnExcuse(t *testing.T) {
	t.Parallel()
	const size = 256<<10 - 100
	synctest.Test(t, func(t *testing.T) {
		a := newSquatter(t, 0)
		a.StopRefresher()
		liar := a.Leader()
		var shown sync.Once
		absent, gate := liar%4+1, time.Now().Add(2*time.Second)
		a.Compromise(liar, fault.Func(func(_ fault.Intruder, message *fault.Message) {
			request, _ := message.Body.(*api.Request)
			switch body := message.Body.(type) {
			case *peerapi.Forwarded:
				request = body.Request
			case *peerapi.Update:
				body.Wish, body.Objection, body.Backing = 0, 0, 0
			}
			if body := new(api.RequestBody); request != nil && proto.Unmarshal(request.Body, body) == nil {
				message.Drop = body.Sequence > 1 || time.Now().Before(gate)
				if body.Sequence == 2 && message.Peer == 0 {
					shown.Do(func() {
						a.send(absent%4+1, proto.CloneOf(request))
						a.send((absent+1)%4+1, proto.CloneOf(request))
					})
				}
			}
		}))
		w := a.watch(liar)
		a.server(absent).Relink(func(link *simnet.Link) { link.Frozen = true })
		publisher, err := a.Client(a.PublisherKey).NewPublisher(client.PublisherOptions{})
		a.check(err)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		time.Sleep(time.Second)
		go func() {
			for i := 0; ctx.Err() == nil; i++ {
				notification := alert(i)
				if i == 0 {
					notification.Value = client.Text(strings.Repeat("x", size))
				}
				if _, err := publisher.Send(ctx, notification); err != nil && ctx.Err() == nil {
					t.Error(err)
				}
				time.Sleep(250 * time.Millisecond)
			}
		}()
		var run, longest time.Duration
		var certified uint64
		for range 1000 {
			time.Sleep(10 * time.Millisecond)
			now := a.View(liar).Certified
			if run += 10 * time.Millisecond; w.stale.Load() || now != certified {
				run, certified = 0, now
			}
			longest = max(longest, run)
		}
		a.report(liar, absent)
		t.Logf("delivered %d; fresh without any certificate for %v; stale at the end: %v", w.delivered.Load(), longest, w.stale.Load())
		if w.delivered.Load() != 1 {
			t.Error("the attack did not take place")
		}
		if longest > 10*electionTimeout+2*staleAfter {
			t.Errorf("the feed passed for fresh for %v while nothing was ordered", longest)
		}
	})
}

// The liar follows, votes at once, and only withholds its vouches. Readers then need the distant member, while the others make blocks as fast as they can.
func TestInVainAMuteFollowerLeavesReadersToADistantMember(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar, distant := (a.Leader()+1)%4+1, (a.Leader()+2)%4+1
		a.distance(distant, 40*time.Millisecond)
		fired := a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if reply, ok := message.Body.(*api.ReadReply); ok && reply.Vouch != nil {
				reply.Vouch = nil
				intruder.Fired()
			}
		}))
		_, longest := a.measureEvery("attacked", 600*time.Millisecond, 600*time.Microsecond)
		if a.report(liar); !fired() || longest > 300*time.Millisecond {
			t.Errorf("fired %v, and an alert took %v", fired(), longest)
		}
	})
}
