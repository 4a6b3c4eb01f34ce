package testbed

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/internal/simnet"
)

const staleAfter = 600 * time.Millisecond

// A watch is a subscriber that counts what it gets.
type watch struct {
	delivered atomic.Int64
	stale     atomic.Bool
}

func (a *arena) watch(source int) *watch {
	c, err := client.New(a.File, client.Options{StaleAfter: staleAfter, DialOptions: a.DialOptions()})
	a.check(err)
	a.t.Cleanup(func() { c.Close() })
	w := new(watch)
	feed, err := c.Subscribe(a.t.Context(), client.Query{Service: "maps", Source: source, OnNotice: func(notice client.Notice) {
		if notice.Kind == client.Stale || notice.Kind == client.Fresh {
			w.stale.Store(notice.Kind == client.Stale)
		}
	}})
	a.check(err)
	go func() {
		for _, err := feed.Next(a.t.Context()); err == nil; _, err = feed.Next(a.t.Context()) {
			w.delivered.Add(1)
		}
	}()
	return w
}

// The leader acknowledges with certificates that it keeps to itself, while one follower gets nothing from any peer.
// As the reader's source it sends no outputs, and echoes each nonce. That follower and the liar are one short of a quorum.
func TestInVainALeaderAcknowledgesWhatItsReaderLacks(t *testing.T) {
	t.Parallel()
	for name, replaying := range map[string]bool{"plain": false, "replaying": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newArena(t)
				a.StopRefresher()
				liar := a.Leader()
				behind := liar%4 + 1
				var lying atomic.Bool
				var hidden atomic.Int64
				a.Compromise(liar, fault.Func(func(_ fault.Intruder, message *fault.Message) {
					if !message.Outgoing || !lying.Load() {
						return
					}
					switch body := message.Body.(type) {
					case *peerapi.Update:
						body.Votes, body.Certificate = slices.DeleteFunc(body.Votes, (*peerapi.Vote).GetCommit), nil
					case *api.Outputs:
						hidden.Add(int64(len(body.Outputs)))
						body.Outputs = nil
					case *api.ReadReply:
						body.Replaying = replaying
					}
				}))
				// This stands for a slow network: the follower itself tells no lie.
				a.Compromise(behind, fault.Func(func(_ fault.Intruder, message *fault.Message) {
					message.Drop = lying.Load() && message.Peer != 0 && !message.Outgoing
				}))
				w, c := a.watch(liar), a.Client(a.PublisherKey)
				time.Sleep(time.Second)
				lying.Store(true)
				_, err := c.Publish(t.Context(), alert(1))
				a.check(err)
				acknowledged := time.Now()
				var passed time.Duration
				for ; time.Since(acknowledged) < 5*time.Second; time.Sleep(5 * time.Millisecond) {
					if !w.stale.Load() && w.delivered.Load() == 0 {
						passed = time.Since(acknowledged)
					}
				}
				t.Logf("hidden %d, delivered %d, stale %v, last fresh without it %v after the receipt", hidden.Load(), w.delivered.Load(), w.stale.Load(), passed)
				if hidden.Load() == 0 || w.delivered.Load() > 0 {
					t.Error("the alert was not hidden")
				}
				if passed > staleAfter*4/3 {
					t.Errorf("the feed passed for fresh %v after the receipt", passed)
				}
				lying.Store(false)
				if time.Sleep(3 * time.Second); w.delivered.Load() != 1 || w.stale.Load() {
					t.Error("the feed did not recover")
				}
			})
		})
	}
}

// With one member cut off, the liar keeps the other two in touch and helps them change views, but lets no request be certified.
func TestInVainALiarKeepsUpAppearances(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		absent := liar%4 + 1
		var withheld atomic.Int64
		var first atomic.Uint64
		a.Compromise(liar, fault.Func(func(_ fault.Intruder, message *fault.Message) {
			if _, isAppend := message.Body.(*peerapi.AppendRequest); isAppend && message.Outgoing {
				message.Drop = true
			}
			if update, ok := message.Body.(*peerapi.Update); ok && message.Outgoing {
				first.Store(max(first.Load(), update.Accept.GetFirstSize()))
				update.Lock, update.Certificate = nil, nil
				update.Votes = slices.DeleteFunc(update.Votes, func(vote *peerapi.Vote) bool { return vote.Size > first.Load() && withheld.Add(1) > 0 })
			}
		}))
		w, c := a.watch(liar), a.Client(a.PublisherKey)
		a.server(absent).Relink(func(link *simnet.Link) { link.Frozen = true })
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		var acknowledged atomic.Int64
		go func() {
			for ctx.Err() == nil {
				if _, err := c.Publish(ctx, alert(1)); err == nil {
					acknowledged.Add(1)
				}
			}
		}()
		var run, longest time.Duration
		for count := int64(0); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			if run += 10 * time.Millisecond; w.stale.Load() || acknowledged.Load() != count {
				run, count = 0, acknowledged.Load()
			}
			longest = max(longest, run)
		}
		views := a.report(liar, absent)
		t.Logf("%d votes withheld, %d acknowledged, fresh without a receipt for at most %v", withheld.Load(), acknowledged.Load(), longest)
		if withheld.Load() == 0 || views == 0 {
			t.Error("the attack did not take place")
		}
		if longest > 10*electionTimeout+2*staleAfter {
			t.Errorf("the feed passed for fresh for %v without any receipt", longest)
		}
	})
}

// The leader acknowledges with a private certificate and hides the alert as the source. Then the honest brokers lose power.
func TestInVainALiarHidesAnAlertAcrossAPowerCut(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		var hidden atomic.Int64
		fired := a.Compromise(liar, fault.Builtin()["private-certificates"](), fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *api.Outputs:
				intruder.Fired()
				hidden.Add(int64(len(body.Outputs)))
				body.Outputs = nil
			case *peerapi.Update:
				if message.Outgoing {
					body.Lock, body.Answer = nil, nil
				}
			}
		}))
		w, c := a.watch(liar), a.Client(a.PublisherKey)
		time.Sleep(time.Second)
		_, err := c.Publish(t.Context(), alert(1))
		a.check(err)
		acknowledged := time.Now()
		starved, first, second := liar%4+1, (liar+1)%4+1, (liar+2)%4+1
		a.Crash(first)
		a.Crash(second)
		a.Crash(starved)
		a.Restart(starved)
		a.Restart(first)
		var passed time.Duration
		observe := func(span time.Duration) {
			for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(2 * time.Millisecond) {
				if !w.stale.Load() && w.delivered.Load() == 0 {
					passed = time.Since(acknowledged)
				}
			}
		}
		observe(3 * time.Second)
		t.Logf("with one broker still down: delivered %d, stale %v", w.delivered.Load(), w.stale.Load())
		a.Restart(second)
		observe(3 * time.Second)
		t.Logf("hidden %d, delivered %d, stale %v, last fresh without it %v after the receipt", hidden.Load(), w.delivered.Load(), w.stale.Load(), passed)
		if !fired() || hidden.Load() == 0 {
			t.Error("the attack did not take place")
		}
		if passed > staleAfter*4/3 || w.delivered.Load() != 1 || w.stale.Load() {
			t.Error("the feed passed for fresh without the alert, or did not recover")
		}
	})
}
