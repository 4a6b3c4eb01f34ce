package testbed

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
)

// aTermAhead makes each of a leader's entries look left over from the term before.
func aTermAhead() fault.Behaviour {
	return fault.Func(func(intruder fault.Intruder, message *fault.Message) {
		switch body := message.Body.(type) {
		case *peerapi.AppendRequest:
			if message.Outgoing {
				body.Term++
				intruder.Fired()
			}
		case *peerapi.AppendReply:
			if !message.Outgoing {
				body.Term--
			}
		}
	})
}

// The leader stops the ledger's time. A feed of the last minute must still hold what was acknowledged a moment ago.
func TestInVainALeaderStopsLedgerTimeBehindAnOldTerm(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar, began := a.Leader(), time.Now()
		// Once deposed it sets its clock right, or it would complain of honest leaders' blocks.
		var deposed atomic.Bool
		behaviours := []fault.Behaviour{fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if update, ok := message.Body.(*peerapi.Update); ok && update.Wish > 0 {
				deposed.Store(true)
			}
			if deposed.Load() {
				intruder.SkewClock(0)
				return
			}
			intruder.SkewClock(-time.Since(began))
			intruder.Fired()
		}), aTermAhead()}
		fired, c := a.Compromise(liar, behaviours...), a.Client(a.PublisherKey)
		const count = 12
		for number := range count {
			time.Sleep(10 * time.Second)
			_, err := c.Publish(t.Context(), alert(number))
			a.check(err)
		}
		recent, err := c.Subscribe(t.Context(), client.Query{Service: "maps", From: client.Ago(time.Minute), MaxStale: time.Millisecond})
		a.check(err)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		got := 0
		for _, err = recent.Next(ctx); err == nil; _, err = recent.Next(ctx) {
			got++
		}
		stale := ctx.Err() == nil
		all, err := c.Subscribe(t.Context(), client.Query{Service: "maps", From: client.AtOffset(count)})
		a.check(err)
		last, err := all.Next(t.Context())
		a.check(err)
		a.report(liar)
		t.Logf("the last alert is dated %v early; the last minute's feed has %d alerts; it went stale: %v", began.Add(count*10*time.Second).Sub(last.Time), got, stale)
		if !fired() {
			t.Error("the attack did not take place")
		}
		if got < 3 && !stale {
			t.Errorf("a fresh feed of the last minute has %d alerts, and 3 were acknowledged in the last 30 s", got)
		}
	})
}

// The leader starves one follower after another for less than a timeout, and neither commits nor vouches, so readers need all three.
func TestInVainALeaderStarvesItsFollowersInTurn(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const turn = electionTimeout * 3 / 4
		a := newArena(t)
		a.StopRefresher()
		liar, began := a.Leader(), time.Now()
		usual, _ := a.measure("calm", time.Second)
		fired := a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if _, ok := message.Body.(*peerapi.AppendRequest); ok && message.Outgoing {
				if elapsed := time.Since(began); message.Peer == (liar+int(elapsed/turn)%3)%4+1 {
					intruder.Fired()
					intruder.Sleep(turn - elapsed%turn)
				}
			}
		}), fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if update, ok := message.Body.(*peerapi.Update); ok && message.Outgoing {
				update.Votes, update.Certificate = slices.DeleteFunc(update.Votes, (*peerapi.Vote).GetCommit), nil
				intruder.Fired()
			}
		}), fault.Drop(), fault.Builtin()["object-always"]())
		median, longest := a.measure("attacked", 5*time.Second)
		if views := a.report(liar); !fired() || views == 0 {
			t.Error("the attack did not take place")
		}
		if median > 6*usual || longest > time.Second {
			t.Errorf("the median delay was %v, and the longest %v", median, longest)
		}
	})
}

// The leader orders promptly but stops the ledger's time, so no span of a feed with an interval ends.
func TestInVainALeaderSilencesAFeedWithAnInterval(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar, c := a.Leader(), a.Client(a.PublisherKey)
		feed, err := c.Subscribe(t.Context(), client.Query{Service: "maps", Interval: 100 * time.Millisecond})
		a.check(err)
		began := time.Now()
		a.Compromise(liar, fault.Func(func(intruder fault.Intruder, _ *fault.Message) { intruder.SkewClock(-time.Since(began) - time.Second) }))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				_, _ = c.Publish(ctx, alert(1))
			}
		}()
		_, err = feed.Next(ctx)
		a.check(err)
		if silence := time.Since(began); a.Leader() == liar || silence > 5*time.Second {
			t.Errorf("the feed was silent for %v, and slot %d leads", silence, a.Leader())
		}
	})
}
