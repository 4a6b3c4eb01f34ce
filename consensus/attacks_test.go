package consensus_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

// Each of these is an attack that stays just under a threshold, and must gain nothing by it.

// An otherClient has a key and a stream of its own.
type otherClient struct {
	c        *testCluster
	key      *signing.PrivateKey
	stream   signing.StreamID
	sequence uint64
}

func (c *testCluster) otherClient() *otherClient {
	return &otherClient{c: c, key: signing.GenerateKey(), stream: signing.NewStreamID(time.Now())}
}

func (o *otherClient) request(size int) *signing.Request {
	o.sequence++
	items := signing.AppendItem(nil, make([]byte, size))
	return must(signing.SignRequest(o.key, &api.RequestBody{
		Cluster: o.c.cluster.ID[:], Generation: 1, Stream: o.stream[:], Sequence: o.sequence,
		Action: &api.RequestBody_Publish{Publish: must(signing.DescribeItems("pub", items))(o.c.t)},
	}, items, 0))(o.c.t)
}

// timed submits a request and returns how long it took to be certified.
func (b *broker) timed(request *signing.Request) time.Duration {
	began := time.Now()
	_ = b.Submit(b.c.t.Context(), request)
	b.awaitRecord(request)
	return time.Since(began)
}

// awaitRecord returns at the very moment that a request is certified.
func (b *broker) awaitRecord(request *signing.Request) {
	for {
		changed := b.View().Changed
		if _, ok := b.find(request); ok {
			return
		}
		<-changed
	}
}

// withLatency puts a millisecond between brokers. The leader sits on the test's own requests for the time that is set.
func (c *testCluster) withLatency() (hold *atomic.Int64) {
	hold, key := new(atomic.Int64), c.key.Public()
	c.dropping(func(_ *broker, message any) bool {
		switch typed := message.(type) {
		case *peerapi.Update, *peerapi.AppendRequest:
			time.Sleep(time.Millisecond)
		case *peerapi.Forwarded:
			if request, _ := signing.ParseRequest(typed.Request); request.Key == key {
				time.Sleep(time.Duration(hold.Load()))
			}
		}
		return false
	})
	return hold
}

func (b *broker) medianDelay(count int) time.Duration {
	var took []time.Duration
	for range count {
		took = append(took, b.timed(b.c.request("pub", 10)))
	}
	slices.Sort(took)
	return took[count/2]
}

func TestInVainDecoysPayForLateRequests(t *testing.T) {
	for name, decoys := range map[string]bool{"control": false, "decoys": true} {
		t.Run(name, func(t *testing.T) {
			virtually(t, shape{}, func(t *testing.T, c *testCluster) {
				hold := c.withLatency()
				_, followers := c.underWay()
				watcher, own := followers[0], c.otherClient()
				calm, view := watcher.medianDelay(40), watcher.view()
				hold.Store(int64(electionTimeout * 8 / 10))
				var took time.Duration
				for start := time.Now(); time.Since(start) < 50*electionTimeout; {
					took = watcher.timed(c.request("pub", 10))
					for began := time.Now(); time.Since(began) < 4*electionTimeout; {
						if decoys {
							watcher.timed(own.request(10))
						} else {
							time.Sleep(electionTimeout)
						}
					}
					if watcher.view() != view {
						return
					}
				}
				t.Errorf("requests took %v in place of %v for 50 timeouts, and the leader kept its office", took, calm)
			})
		})
	}
}

func TestInVainCrowdedBlocksExcuseAnyDelay(t *testing.T) {
	virtually(t, shape{bulky: true}, func(t *testing.T, c *testCluster) {
		hold := c.withLatency()
		leader, followers := c.underWay()
		calm, view := followers[0].medianDelay(40), followers[0].view()
		ctx, stop := context.WithCancel(t.Context())
		done := make(chan struct{})
		go func() {
			defer close(done)
			for own := c.otherClient(); ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
				leader.timed(own.request(256 << 10))
			}
		}()
		hold.Store(int64(electionTimeout * 14 / 10))
		took := followers[0].medianDelay(3)
		stop()
		if <-done; followers[0].view() == view {
			t.Errorf("three requests took %v each in place of %v, and the leader kept its office", took, calm)
		}
	})
}

func TestInVainOneKeyDeposesHonestLeadersAndStretchesTheAllowance(t *testing.T) {
	virtually(t, shape{}, func(t *testing.T, c *testCluster) {
		hold := c.withLatency()
		c.underWay()
		calm, first := c.members[1].medianDelay(40), c.members[1].view()
		began := time.Now()
		for round := range 14 {
			leader, followers := c.leader()
			own, view := c.otherClient(), leader.view()
			ctx, giveUp := context.WithCancel(t.Context())
			var requests []*signing.Request
			for range 150 + 60*round {
				requests = append(requests, own.request(10))
			}
			// The leader gets the stream backwards, and then puts one request in each block. The followers get it in order.
			for _, request := range slices.Backward(requests) {
				_ = leader.Submit(ctx, request)
			}
			time.Sleep(time.Millisecond)
			for _, b := range followers {
				for _, request := range requests {
					_ = b.Submit(ctx, request)
				}
			}
			eventually(t, "the stream is ordered", func() bool {
				_, ok := followers[0].find(requests[len(requests)-1])
				return ok
			})
			giveUp()
			time.Sleep(electionTimeout / 5)
			t.Logf("round %d: view %d to %d at %v", round, view, leader.view(), time.Since(began))
		}
		_, followers := c.leader()
		view := followers[0].view()
		if view != first {
			t.Errorf("one key changed the leader %d times in %v, with every broker honest", view-first, time.Since(began))
		}
		// The key now does nothing more, and the leader turns slow.
		hold.Store(int64(60 * time.Millisecond))
		for began = time.Now(); followers[0].view() == view; {
			followers[0].timed(c.request("pub", 10))
		}
		if kept := time.Since(began); kept > 10*electionTimeout {
			t.Errorf("a leader that takes 60 ms in place of %v then kept its office for %v", calm, kept)
		}
	})
}

func TestInVainALeaderKeepsItsFollowersAtWork(t *testing.T) {
	for name, hold := range map[string]time.Duration{"honest": 0, "holding": 2 * electionTimeout} {
		t.Run(name, func(t *testing.T) {
			virtually(t, shape{}, func(t *testing.T, c *testCluster) {
				leader, followers := c.underWay()
				c.dropping(func(_ *broker, message any) bool {
					if inFirstView[*peerapi.Forwarded](message) {
						time.Sleep(hold)
					}
					return false
				})
				for _, b := range followers {
					b.toil.Store(int64(electionTimeout / 20))
				}
				// One small block follows another, so no follower is ever idle.
				ctx, stop := context.WithCancel(t.Context())
				done := make(chan struct{})
				go func() {
					defer close(done)
					for own := c.otherClient(); ctx.Err() == nil; time.Sleep(electionTimeout / 25) {
						_ = leader.Submit(ctx, own.request(10))
					}
				}()
				var took time.Duration
				leads := func() bool { return followers[0].View().Leader == leader.slot }
				for began := time.Now(); time.Since(began) < 10*electionTimeout && leads(); {
					took = followers[0].timed(c.request("pub", 10))
				}
				if leads() != (hold == 0) {
					t.Errorf("requests took %v, and whether the leader kept its office is %v", took, leads())
				}
				stop()
				<-done
			})
		})
	}
}

// One follower times the request, and another times the block only from when others have witnessed it. The leader
// is late by just under the allowance towards each. If it does not vouch, readers wait for the second.
func TestInVainALeaderStacksTwoAllowances(t *testing.T) {
	virtually(t, shape{timeout: devTimeout}, func(t *testing.T, c *testCluster) {
		c.withLatency()
		leader, followers := c.underWay()
		watcher, last := followers[0], followers[2]
		median := func(count int) time.Duration {
			var took []time.Duration
			for range count {
				time.Sleep(50 * time.Millisecond)
				request, began := c.request("pub", 10), time.Now()
				_ = watcher.Submit(t.Context(), request)
				for _, b := range followers {
					b.awaitRecord(request)
				}
				took = append(took, time.Since(began))
			}
			slices.Sort(took)
			return took[count/2]
		}
		calm := median(40)
		c.dropping(func(to *broker, message any) bool {
			switch typed := message.(type) {
			case *peerapi.Update:
				time.Sleep(time.Millisecond)
			case *peerapi.Forwarded:
				time.Sleep(5 * time.Millisecond)
			case *peerapi.AppendRequest:
				if time.Sleep(time.Millisecond); to == last && len(typed.Entries) > 0 {
					time.Sleep(9 * time.Millisecond)
				}
			}
			return false
		})
		for rounds := 0; watcher.View().Leader == leader.slot; rounds++ {
			if took := median(20); rounds == 10 {
				t.Fatalf("the last honest member had each request after %v in place of %v, and the leader kept its office", took, calm)
			}
		}
	})
}
