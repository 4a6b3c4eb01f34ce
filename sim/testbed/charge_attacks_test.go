package testbed

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
)

// trackSource only watches. A liar could work out the source from the reader's rules.
func (a *arena) trackSource() *atomic.Int64 {
	source := new(atomic.Int64)
	for slot := 1; slot <= 4; slot++ {
		a.Compromise(slot, fault.Func(func(_ fault.Intruder, message *fault.Message) {
			if attach, ok := message.Body.(*api.Attach); ok && attach.Source {
				source.Store(int64(slot))
			}
		}))
	}
	return source
}

// The liar inherits the reader's widest limit. Then it ends each wait with an empty reply just before the outputs,
// so that the reader adds up the wait at a moment when nothing is released.
func TestInVainASourceHalvesItsLatenessWithEmptyReplies(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const starve, hold = 60 * time.Millisecond, 195 * time.Millisecond
		a := newArena(t)
		a.StopRefresher()
		liar, source := a.Leader(), a.trackSource()
		var mu sync.Mutex
		var kept *api.Outputs
		var holding atomic.Bool
		a.Compromise(liar, fault.Builtin()["object-always"](), fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *peerapi.AppendRequest:
				if message.Outgoing && len(body.Entries) > 0 && int64(message.Peer) == source.Load() {
					intruder.Sleep(starve)
				}
			case *api.ReadReply:
				// A vouch without the outputs would be a lie that the reader can prove.
				body.Vouch = nil
			case *api.Outputs:
				first := holding.Swap(false)
				if first {
					intruder.Sleep(hold)
				}
				mu.Lock()
				defer mu.Unlock()
				if first {
					kept, body.Outputs = &api.Outputs{Outputs: body.Outputs}, nil
				} else if kept != nil {
					kept, body.Outputs = nil, append(kept.Outputs, body.Outputs...)
				}
			}
		}))
		c := a.Client(a.PublisherKey)
		feed, err := c.Subscribe(t.Context(), client.Query{Service: "maps", Source: liar%4 + 1})
		a.check(err)
		// The rig cannot add a reply, so a second alert brings the one that carries the outputs.
		delay := func(alerts int) time.Duration {
			var acknowledged time.Time
			for number := range alerts {
				_, err := c.Publish(t.Context(), alert(number))
				if a.check(err); number == 0 {
					acknowledged = time.Now()
				}
			}
			for range alerts {
				_, err = feed.Next(t.Context())
				a.check(err)
			}
			return time.Since(acknowledged)
		}
		for began := time.Now(); source.Load() != int64(liar) && time.Since(began) < 90*time.Second; time.Sleep(150 * time.Millisecond) {
			if a.View(liar).Leader == liar {
				delay(1)
			}
		}
		if source.Load() != int64(liar) {
			t.Fatal("the liar never became the source")
		}
		var total time.Duration
		waits := 0
		for ; source.Load() == int64(liar) && waits < 40; time.Sleep(100 * time.Millisecond) {
			holding.Store(true)
			total, waits = total+delay(2), waits+1
		}
		a.report(liar)
		t.Logf("%d waits, %v in all", waits, total)
		if total > 1600*time.Millisecond+2*hold {
			t.Errorf("one source delayed its reader by %v", total)
		}
	})
}

// The leader tells the publisher that it is busy for an hour, and takes only what followers forward.
func TestInVainALeaderDefersItsPublisherForGood(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		usual, _ := a.measure("calm", time.Second)
		fired := a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if reply, ok := message.Body.(*api.SubmitReply); ok {
				intruder.Fired()
				reply.Result = &api.SubmitReply_Deferral{Deferral: &api.Deferral{Reason: "busy", RetryAfter: int64(time.Hour)}}
			}
		}))
		median, longest := a.measure("attacked", 12*time.Second)
		a.expectUnharmed(liar, fired(), usual, median, longest)
	})
}

// The liar starts each of its views as late as it may, sends no block, names the furthest reach, and says that it leads for good.
func TestInVainALiarStacksAllThatWastesATurn(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		usual, _ := a.measure("calm", time.Second)
		var late atomic.Uint64
		fired := a.Compromise(liar, fault.Builtin()["object-always"](), fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *api.Request:
				message.Drop = true
			case *peerapi.AppendRequest:
				message.Drop = message.Outgoing
			case *peerapi.Update:
				if !message.Outgoing {
					if view := body.Answer.GetView(); view > late.Load() {
						intruder.Sleep(electionTimeout)
						intruder.Fired()
						late.Store(view)
					}
					return
				}
				body.Votes, body.Answer, body.Reach = nil, nil, 1<<40
			}
		}))
		median, longest := a.measure("attacked", 12*time.Second)
		a.report(liar)
		if !fired() || median > 6*usual+2*time.Millisecond || longest > time.Second {
			t.Errorf("fired %v, the median went from %v to %v, and the longest was %v", fired(), usual, median, longest)
		}
	})
}

// While honest brokers are replaced, the liar withholds its votes, share and outputs, and draws out every copy.
func TestInVainALiarStallsTheRefreshOfHonestBrokers(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		liar := a.Leader()
		usual, _ := a.measure("calm", time.Second)
		fired := a.Compromise(liar, fault.Builtin()["object-always"](), fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if !message.Outgoing {
				return
			}
			switch body := message.Body.(type) {
			case *peerapi.Update:
				intruder.Fired()
				body.Votes, body.Share, body.Accept, body.Confirm, body.Roster = nil, nil, nil, nil, nil
			case *peerapi.AppendRequest:
				message.Drop = true
			case *peerapi.Chunk, *peerapi.SnapshotPart, *peerapi.TipReply:
				intruder.Sleep(electionTimeout * 9 / 10)
			case *api.Outputs:
				body.Outputs = nil
			}
		}))
		var refreshes sync.WaitGroup
		refreshes.Go(func() {
			time.Sleep(time.Second)
			if err := a.world.Refresh(t.Context(), liar%4+1); err != nil {
				t.Error(err)
			}
		})
		median, longest := a.measure("attacked", 4*time.Second)
		refreshes.Wait()
		a.report(liar)
		if !fired() || median > 6*usual+2*time.Millisecond || longest > time.Second {
			t.Errorf("fired %v, the median went from %v to %v, and the longest was %v", fired(), usual, median, longest)
		}
	})
}

// The leader acknowledges with a private certificate, and as the source hides the alert and calls its echoes a replay.
// Meanwhile an honest broker is replaced, so the reader attaches anew.
func TestInVainASourceHidesAnAlertAcrossAHandover(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		liar := a.Leader()
		var hidden atomic.Int64
		a.Compromise(liar, fault.Builtin()["private-certificates"](), fault.Func(func(_ fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *api.Outputs:
				hidden.Add(int64(len(body.Outputs)))
				body.Outputs = nil
			case *api.ReadReply:
				body.Replaying = true
			case *peerapi.Update:
				if message.Outgoing {
					body.Lock, body.Answer, body.Share = nil, nil, nil
				}
			}
		}))
		w, c := a.watch(liar), a.Client(a.PublisherKey)
		var refreshes sync.WaitGroup
		refreshes.Go(func() {
			if err := a.world.Refresh(t.Context(), (liar+1)%4+1); err != nil {
				t.Error(err)
			}
		})
		var longest time.Duration
		for number := range 60 {
			_, err := c.Publish(t.Context(), alert(number))
			a.check(err)
			for acknowledged := time.Now(); w.delivered.Load() <= int64(number); time.Sleep(2 * time.Millisecond) {
				if !w.stale.Load() {
					longest = max(longest, time.Since(acknowledged))
				}
				if time.Since(acknowledged) > 5*time.Second {
					t.Fatal("an alert was not delivered")
				}
			}
			time.Sleep(20 * time.Millisecond)
		}
		refreshes.Wait()
		a.report(liar)
		t.Logf("hidden %d, fresh without an alert for at most %v", hidden.Load(), longest)
		if hidden.Load() == 0 || longest > staleAfter*4/3 {
			t.Error("the attack did not take place, or the feed passed for fresh without an alert")
		}
	})
}
