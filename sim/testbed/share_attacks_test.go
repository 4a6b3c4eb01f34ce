package testbed

import (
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
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
)

// newCrowd returns a distant cluster with a channel for unknown keys, and the follower whose turn comes last.
func newCrowd(t *testing.T, keys int) (c *crowd, liar int) {
	c = &crowd{arena: newArena(t), keys: keys, ordered: make(chan struct{}, 1024)}
	c.applyPolicy(strangerPolicy)
	c.StopRefresher()
	for slot := 1; slot <= 4; slot++ {
		c.distance(slot, 5*time.Millisecond)
	}
	time.Sleep(10 * time.Second)
	liar = (c.Leader()+2)%4 + 1
	c.Compromise(liar, c)
	return c, liar
}

func (a *arena) signTip(key *signing.PrivateKey, stream signing.StreamID, sequence uint64, size int) *api.Request {
	items, _ := proto.Marshal(&api.Items{Items: [][]byte{make([]byte, size)}})
	publish, err := signing.DescribeItems("tips", items)
	a.check(err)
	request, err := signing.SignRequest(key, &api.RequestBody{
		Cluster: a.File.ID[:], Generation: 1, Stream: stream[:], Sequence: sequence, Action: &api.RequestBody_Publish{Publish: publish},
	}, items, strangerWork)
	a.check(err)
	return request.Wire
}

// A block that ends at the first request that does not fit holds one request of each other line, however small they are.
func TestInVainAFollowerEndsEachBlockWithALargeRequest(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const span, pause = 2 * time.Second, 5 * time.Millisecond
		c, liar := newCrowd(t, 6)
		usual, _ := c.measureRequests("calm", time.Second, pause)
		before := c.report()
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { c.run(ctx) })
		median, longest := c.measureRequests("attacked", span, pause)
		cancel()
		running.Wait()
		views := c.report(liar) - before
		t.Logf("%d requests forwarded, %d changes of leader", c.forwarded.Load(), views)
		if c.forwarded.Load() < 20 {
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

// measureRequests sends each alert as a request of its own, and returns the median and the longest delay until its receipt.
func (a *arena) measureRequests(what string, span, pause time.Duration) (median, longest time.Duration) {
	c := a.Client(a.PublisherKey)
	defer c.Close()
	took := make([]time.Duration, span/pause)
	var calls sync.WaitGroup
	for i := range took {
		calls.Go(func() {
			began := time.Now()
			if _, err := c.PublishAll(a.t.Context(), []client.Notification{alert(i)}); err != nil {
				a.t.Error(err)
			}
			took[i] = time.Since(began)
		})
		time.Sleep(pause)
	}
	calls.Wait()
	slices.Sort(took)
	median, longest = took[len(took)/2], took[len(took)-1]
	a.t.Logf("%s, %v: median %v, 90%% %v, longest %v", what, span, median, took[len(took)*9/10], longest)
	return median, longest
}

// One large request excuses all that unknown keys have sent so far. After it the leader orders only a tiny decoy every 2 T.
func TestInVainALeaderHoldsAStrangerBehindDecoys(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const decoys = 20
		a := newArena(t)
		a.applyPolicy(strangerPolicy)
		a.StopRefresher()
		liar, brokers := a.Leader(), a.dialAll()
		tip := func(size int) *api.Request {
			return a.signTip(signing.GenerateKey(), signing.NewStreamID(time.Now()), 1, size)
		}
		a.Compromise(liar, fault.Func(func(_ fault.Intruder, message *fault.Message) {
			if _, forwarded := message.Body.(*peerapi.Forwarded); forwarded && !message.Outgoing {
				message.Drop = true
			}
		}))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var answered atomic.Int64
		began, follower := time.Now(), brokers[liar%4+1]
		var held []*api.Request
		for range decoys {
			decoy := tip(40)
			held = append(held, decoy)
			go func() { _, _ = follower.Submit(ctx, decoy) }()
			time.Sleep(time.Millisecond)
		}
		victim := tip(40)
		go func() {
			if reply, _ := follower.Submit(ctx, victim); reply.GetReceipt() != nil {
				answered.Store(int64(time.Since(began)))
			}
		}()
		time.Sleep(5 * time.Millisecond)
		_, err := brokers[liar].Submit(ctx, tip(257<<10))
		a.check(err)
		for _, decoy := range held {
			time.Sleep(2 * electionTimeout)
			_, err := brokers[liar].Submit(ctx, decoy)
			a.check(err)
		}
		time.Sleep(2 * time.Second)
		a.report(liar)
		waited := time.Duration(answered.Load())
		if t.Logf("the stranger waited %v", waited); waited == 0 || waited > 5*electionTimeout {
			t.Errorf("a request of an unknown key was held for %v after one crowded block", waited)
		}
	})
}

// The liar's first request closes a stream to make room, so that the next stream never opens. The leader has
// already taken that one's large requests for next, and they fill blocks without counting as crowding.
func TestInVainAFollowerFillsBlocksWithRequestsThatLeaveNoRecord(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c, liar := newCrowd(t, 0)
		usual, _ := c.measure("calm", time.Second)
		intruder, key, opened := *c.intruder.Load(), signing.GenerateKey(), time.Now()
		forward := func(requests []*api.Request) {
			view := c.view.Load()
			stream, err := intruder.Peer(c.Leader()).Forward(t.Context())
			for i := 0; err == nil && i < len(requests); i++ {
				err = stream.Send(&peerapi.Forwarded{RosterHash: intruder.Roster().Hash[:], View: view, Request: requests[i]})
			}
			if err != nil {
				t.Error(err)
			}
		}
		var requests []*api.Request
		for i := range 4096 {
			requests = append(requests, c.signTip(key, signing.NewStreamID(opened.Add(time.Duration(i))), 1, 40))
		}
		forward(requests)
		time.Sleep(time.Second)
		before, size := c.report(), c.View(liar).Certified
		closer, doomed := signing.NewStreamID(time.Now()), signing.NewStreamID(opened.Add(-time.Second))
		requests = []*api.Request{c.signTip(key, closer, 2, 40)}
		for sequence := range uint64(60) {
			requests = append(requests, c.signTip(key, doomed, sequence+2, 513<<10))
		}
		go forward(append(requests, c.signTip(key, closer, 1, 40), c.signTip(key, doomed, 1, 40)))
		median, longest := c.measure("attacked", 2*time.Second)
		views := c.report(liar) - before
		records := c.View(liar).Certified - size
		t.Logf("%d records before, %d since, %d changes of leader", size, records, views)
		if size < 4096 || records > 80+30 {
			t.Error("the attack did not take place")
		}
		if views > 1 || median > 3*usual || longest > time.Second {
			t.Errorf("%d changes of leader, the median went from %v to %v, and the longest delay was %v", views, usual, median, longest)
		}
	})
}

// The reader hears from one honest broker at a time, while the liar leads, keeps its certificates private, hides
// each alert as the source and echoes every nonce. Echoes of different moments must not add up to a fresh quorum.
func TestInVainALiarMakesAStaleFeedFreshWithEchoesInTurn(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		var hidden, audible, delivered atomic.Int64
		a.Compromise(liar, fault.Builtin()["private-certificates"](), fault.Func(func(_ fault.Intruder, message *fault.Message) {
			if outputs, ok := message.Body.(*api.Outputs); ok {
				hidden.Add(int64(len(outputs.Outputs)))
				outputs.Outputs = nil
			}
		}))
		for slot := 1; slot <= 4; slot++ {
			// This stands for a slow network: the broker itself tells no lie.
			a.Compromise(slot, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
				if _, reply := message.Body.(*api.ReadReply); reply && slot != liar {
					for i := 0; i < 1000 && audible.Load() != 0 && audible.Load() != int64(slot); i++ {
						intruder.Sleep(5 * time.Millisecond)
					}
				}
			}))
		}
		var mu sync.Mutex
		var receipts []time.Time
		var stales, freshes int
		reader, err := client.New(a.File, client.Options{StaleAfter: staleAfter, DialOptions: a.DialOptions()})
		a.check(err)
		defer reader.Close()
		feed, err := reader.Subscribe(t.Context(), client.Query{Service: "maps", Source: liar, OnNotice: func(notice client.Notice) {
			mu.Lock()
			defer mu.Unlock()
			switch notice.Kind {
			case client.Stale:
				stales++
			case client.Fresh:
				freshes++
				var due int64
				for _, at := range receipts {
					if time.Since(at) > staleAfter {
						due++
					}
				}
				time.AfterFunc(time.Microsecond, func() {
					if delivered.Load() < due {
						t.Errorf("fresh with %d of %d alerts", delivered.Load(), due)
					}
				})
			}
		}})
		a.check(err)
		go func() {
			for _, err := feed.Next(t.Context()); err == nil; _, err = feed.Next(t.Context()) {
				delivered.Add(1)
			}
		}()
		c := a.Client(a.PublisherKey)
		const rounds = 18
		for round := range rounds {
			audible.Store(int64((liar+round%3)%4 + 1))
			_, err := c.Publish(t.Context(), alert(round))
			a.check(err)
			mu.Lock()
			receipts = append(receipts, time.Now())
			mu.Unlock()
			time.Sleep(time.Duration(rounds-round) * 60 * time.Millisecond)
		}
		audible.Store(0)
		time.Sleep(3 * time.Second)
		a.report(liar)
		mu.Lock()
		defer mu.Unlock()
		t.Logf("hidden %d, delivered %d, %d times stale, %d times fresh", hidden.Load(), delivered.Load(), stales, freshes)
		if hidden.Load() == 0 || freshes == 0 || delivered.Load() != rounds {
			t.Error("the attack did not take place, or the feed did not recover")
		}
	})
}
