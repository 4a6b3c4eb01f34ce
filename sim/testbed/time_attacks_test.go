package testbed

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/agreement"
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

// stoppedClock dates each block at one moment.
func stoppedClock(at time.Time) fault.Behaviour {
	return fault.Func(func(intruder fault.Intruder, message *fault.Message) {
		switch body := message.Body.(type) {
		case *api.Request, *peerapi.Forwarded:
			intruder.SkewClock(-time.Since(at))
			intruder.Fired()
		case *peerapi.AppendRequest:
			// Otherwise it would complain of honest leaders' blocks.
			if !message.Outgoing {
				intruder.SkewClock(0)
			}
		case *peerapi.Update:
			// Its own view must last until the block is certified, so it neither backs the objections nor acts on them.
			if agreement.RosterOf(intruder.Roster()).LeaderOf(body.View) == intruder.Slot() {
				body.Wish, body.Objection, body.Backing = 0, 0, 0
			}
		}
	})
}

// Alerts are a round of leaders apart, so a liar that cuts the honest turns short is in office for each.
func TestInVainALeaderBackdatesRareAlerts(t *testing.T) {
	t.Parallel()
	for name, also := range map[string]fault.Behaviour{"turn after turn": fault.Builtin()["object-always"](), "behind an old term": aTermAhead()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newArena(t)
				a.StopRefresher()
				liar, c := a.Leader(), a.Client(a.PublisherKey)
				fired := a.Compromise(liar, stoppedClock(time.Now()), also)
				for number := range 6 {
					time.Sleep(7 * time.Second)
					sent := time.Now()
					result, err := c.Publish(t.Context(), alert(number))
					if a.check(err); result.Time.Before(sent) || time.Since(sent) > time.Second {
						t.Errorf("alert %d is dated %v early, and took %v", number, sent.Sub(result.Time), time.Since(sent))
					}
				}
				if a.report(liar); !fired() {
					t.Error("the attack did not take place")
				}
			})
		})
	}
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
