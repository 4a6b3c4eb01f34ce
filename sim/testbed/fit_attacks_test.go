package testbed

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
)

// feed keeps so many requests in the queue of each honest leader, and counts a large block as so many of them.
func (c *crowd) feed(ctx context.Context, perBlock int, next func() *api.Request) {
	intruder := *c.intruder.Load()
	roster := intruder.Roster()
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		view := c.view.Load()
		leader := agreement.RosterOf(roster).LeaderOf(view)
		if leader == intruder.Slot() {
			continue
		}
		round, cancel := context.WithCancel(ctx)
		stream, err := intruder.Peer(leader).Forward(round)
		for queued := 0; err == nil && c.view.Load() == view && ctx.Err() == nil; {
			if queued >= c.keys {
				select {
				case <-c.ordered:
					queued -= perBlock
				case <-time.After(time.Millisecond):
				}
				continue
			}
			err = stream.Send(&peerapi.Forwarded{RosterHash: roster.Hash[:], View: view, Request: next()})
			queued++
			c.forwarded.Add(1)
		}
		cancel()
	}
}

// The liar cuts its requests so that two of them leave room in a block for only two of the publisher's.
func TestInVainAFollowerFillsEachBlockToTheBrim(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const span, pause, spare = 2 * time.Second, 3 * time.Millisecond, 2
		c, liar := newCrowd(t, 10)
		sizeOf := func(wire *api.Request) int {
			request, err := signing.ParseRequest(wire)
			if err != nil {
				t.Error(err)
			}
			return request.Size()
		}
		var small atomic.Int64
		c.Compromise(c.Leader(), fault.Func(func(_ fault.Intruder, message *fault.Message) {
			// This only reads the size, which every member sees in the blocks.
			if request, ok := message.Body.(*api.Request); ok && small.Load() == 0 {
				small.Store(int64(sizeOf(request)))
			}
		}))
		usual, _ := c.measureRequests("calm", span/4, pause)
		tip := func(size int) *api.Request {
			return c.signTip(signing.GenerateKey(), signing.NewStreamID(time.Now()), 1, size)
		}
		room := spare*int(small.Load()) + int(small.Load())/2
		size := (1<<20-room)/2 - (sizeOf(tip(500<<10)) - 500<<10)
		before := c.report()
		ctx, cancel := context.WithTimeout(t.Context(), span)
		defer cancel()
		var running sync.WaitGroup
		running.Go(func() { c.feed(ctx, 2, func() *api.Request { return tip(size) }) })
		median, longest := c.measureRequests("attacked", span, pause)
		running.Wait()
		views := c.report(liar) - before
		t.Logf("alerts of %d bytes, %d requests forwarded, %d changes of leader", small.Load(), c.forwarded.Load(), views)
		if small.Load() == 0 || c.forwarded.Load() < 20 {
			t.Error("the attack did not take place")
		}
		if views > 0 {
			t.Errorf("the leader changed %d times, though the liar did not object to an honest one", views)
		}
		if median > 3*usual || longest > time.Second {
			t.Errorf("the median went from %v to %v, and the longest delay was %v", usual, median, longest)
		}
	})
}

// The leader keeps its certificates private, hides each alert as the source, and says by turns that it replays.
// After each receipt one honest holder of the lock loses power and comes back, and a new reader relies on the liar.
func TestInVainALiarHidesAlertsWhileLockHoldersRestartInTurn(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar, c := a.Leader(), a.Client(a.PublisherKey)
		var hidden, replies atomic.Int64
		a.Compromise(liar, fault.Builtin()["private-certificates"](), fault.Func(func(_ fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *api.Outputs:
				hidden.Add(int64(len(body.Outputs)))
				body.Outputs = nil
			case *api.ReadReply:
				body.Replaying = replies.Add(1)%2 == 0
			}
		}))
		for round := range 6 {
			w := a.watch(liar)
			time.Sleep(time.Second)
			_, err := c.Publish(t.Context(), alert(round))
			a.check(err)
			acknowledged, holder := time.Now(), (liar+round%3)%4+1
			a.Crash(holder)
			time.Sleep(time.Duration(round) * 100 * time.Millisecond)
			a.Restart(holder)
			var passed time.Duration
			for ; time.Since(acknowledged) < 3*time.Second; time.Sleep(2 * time.Millisecond) {
				if !w.stale.Load() && w.delivered.Load() == 0 {
					passed = time.Since(acknowledged)
				}
			}
			t.Logf("round %d: last fresh without it %v after the receipt", round, passed)
			if passed > staleAfter*4/3 || w.delivered.Load() != 1 || w.stale.Load() {
				t.Errorf("round %d: the feed passed for fresh without the alert, or did not recover", round)
			}
		}
		if a.report(liar); hidden.Load() == 0 {
			t.Error("the attack did not take place")
		}
	})
}

// A publisher gives the followers one large request and some small ones, and never sends them again.
// The leader orders the large one, which excuses the rest, and then one every 2 T.
func TestInVainALeaderDripsTheStreamOfAPublisherThatDoesNotResend(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSquatter(t, 1)
		s.StopRefresher()
		s.Compromise(s.liar, aloof())
		stream := signing.NewStreamID(time.Now())
		requests := []*api.Request{s.sign(0, stream, 1, 257<<10)}
		for sequence := range uint64(19) {
			requests = append(requests, s.sign(0, stream, sequence+2, 40))
		}
		for _, request := range requests {
			s.sendToHonest(request)
		}
		began, first := time.Now(), s.View(s.liar).Certified
		time.Sleep(5 * time.Millisecond)
		for _, request := range requests {
			if s.View(s.liar%4+1).Leader != s.liar {
				break
			}
			s.send(s.liar, request)
			time.Sleep(2 * electionTimeout)
		}
		led := time.Since(began)
		views := s.report(s.liar)
		t.Logf("the liar led for %v, %d records, %d changes of leader", led, s.View(s.liar).Certified-first, views)
		if led > 5*electionTimeout {
			t.Errorf("the liar held requests for %v after one crowded block, and kept its office", led)
		}
	})
}

// The same, with one stream of the Go client. Each receipt comes just before it would turn to the other brokers.
func TestInVainALeaderDripsOneStreamOfTheGoClient(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.applyPolicy(strangerPolicy)
		a.StopRefresher()
		liar, brokers := a.Leader(), a.dialAll()
		publisher, err := a.Client(a.PublisherKey).NewPublisher(client.PublisherOptions{})
		a.check(err)
		// The client copies overdue requests only once it has timed one.
		first := alert(0)
		first.Channel = "pub"
		_, err = publisher.Send(t.Context(), first)
		a.check(err)
		a.check(publisher.Flush(t.Context()))
		time.Sleep(time.Second)
		var mu sync.Mutex
		var held []*api.Request
		released := map[string]bool{}
		a.Compromise(liar, aloof(), fault.Func(func(_ fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *api.Request:
				mu.Lock()
				defer mu.Unlock()
				if _, known := released[string(body.Signature)]; !known {
					held, released[string(body.Signature)] = append(held, body), false
				}
				message.Drop = !released[string(body.Signature)]
			}
		}))
		// A change of channel ends a batch.
		for i := range 21 {
			notification := alert(i)
			if notification.Channel = []string{"pub", "tips"}[max(i-1, 0)%2]; i < 2 {
				notification.Value = client.Text(strings.Repeat("x", 129<<10))
			}
			_, err := publisher.Send(t.Context(), notification)
			a.check(err)
		}
		began := time.Now()
		var took time.Duration
		var flushed sync.WaitGroup
		flushed.Go(func() {
			if err := publisher.Flush(t.Context()); err != nil {
				t.Error(err)
			}
			took = time.Since(began)
		})
		time.Sleep(100 * time.Millisecond)
		mu.Lock()
		order := slices.Clone(held)
		mu.Unlock()
		for _, request := range order {
			if a.View(liar%4+1).Leader != liar {
				break
			}
			mu.Lock()
			released[string(request.Signature)] = true
			mu.Unlock()
			go func() { _, _ = brokers[liar].Submit(t.Context(), request) }()
			time.Sleep(280 * time.Millisecond)
		}
		led := time.Since(began)
		views := a.report(liar)
		flushed.Wait()
		t.Logf("%d requests held, the last for %v; the liar led for %v, %d changes of leader", len(order), took, led, views)
		if len(order) < 5 {
			t.Error("the attack did not take place")
		}
		if led > 5*electionTimeout {
			t.Errorf("the liar held requests for %v after one crowded block, and kept its office", led)
		}
	})
}
