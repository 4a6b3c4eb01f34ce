package testbed

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
)

const (
	strangerWork   = 8
	strangerPolicy = `
version: 1
channels:
  pub: {open: true, publish: {allow: 'true'}}
  tips: {open: true, proof_of_work: 8, publish: {allow: 'true'}}
`
)

// A crowd is a follower that makes up keys, and forwards their requests to whoever leads. It has no enrolled key.
// Each request is just over half a block, so a block holds one.
type crowd struct {
	*arena
	keys      int
	intruder  atomic.Pointer[fault.Intruder]
	view      atomic.Uint64
	forwarded atomic.Int64
	// ordered is told of each large block that comes.
	ordered chan struct{}
}

func (c *crowd) Intercept(intruder fault.Intruder, message *fault.Message) {
	c.intruder.Store(&intruder)
	switch body := message.Body.(type) {
	case *peerapi.Update:
		if message.Outgoing {
			c.view.Store(body.View)
			// It resigns at once, and would otherwise serve as an honest leader does.
			if agreement.RosterOf(intruder.Roster()).LeaderOf(body.View) == intruder.Slot() {
				body.Objection, body.Backing = body.View+1, body.View+1
			}
		}
	case *peerapi.AppendRequest:
		for _, entry := range body.Entries {
			if !message.Outgoing && len(entry.Block) > 500<<10 {
				select {
				case c.ordered <- struct{}{}:
				default:
				}
			}
		}
	}
}

// run feeds requests of just over half a block, each under a new key.
func (c *crowd) run(ctx context.Context) {
	c.feed(ctx, 1, func() *api.Request {
		return c.signTip(signing.GenerateKey(), signing.NewStreamID(time.Now()), 1, 513<<10)
	})
}

// bait gives honest followers small requests of unknown keys, which they time while those wait behind the crowd.
func (c *crowd) bait(ctx context.Context, liar int, brokers map[int]api.BrokerClient) {
	items := signing.AppendItem(nil, []byte{0})
	publish, _ := signing.DescribeItems("tips", items)
	for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		id := signing.NewStreamID(time.Now())
		request, _ := signing.SignRequest(signing.GenerateKey(), &api.RequestBody{
			Cluster: c.File.ID[:], Generation: 1, Stream: id[:], Sequence: 1, Action: &api.RequestBody_Publish{Publish: publish},
		}, items, strangerWork)
		for slot, broker := range brokers {
			if slot != liar {
				go func() { _, _ = broker.Submit(ctx, request.Wire) }()
			}
		}
	}
}

// Keys take turns at the leader, and unknown keys cost only their proof of work.
func TestInVainAFollowerCrowdsHonestLeadersWithUnknownKeys(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const span = 4 * time.Second
		c := &crowd{arena: newArena(t), keys: 40, ordered: make(chan struct{}, 1024)}
		c.applyPolicy(strangerPolicy)
		c.StopRefresher()
		for slot := 1; slot <= 4; slot++ {
			c.distance(slot, 5*time.Millisecond)
		}
		time.Sleep(10 * time.Second)
		liar := (c.Leader()+2)%4 + 1
		c.Compromise(liar, c)
		usual, _ := c.measure("calm", time.Second)
		before := c.report()
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { c.run(ctx) })
		brokers := c.dialAll()
		running.Go(func() { c.bait(ctx, liar, brokers) })
		median, longest := c.measure("attacked", span)
		cancel()
		running.Wait()
		views := c.report(liar) - before
		t.Logf("%d requests forwarded, %d changes of leader", c.forwarded.Load(), views)
		if c.forwarded.Load() < int64(c.keys) {
			t.Error("the attack did not take place")
		}
		if allowed := int(span/(10*electionTimeout)) + 2; views > allowed {
			t.Errorf("the leader changed %d times, where one broker may force %d", views, allowed)
		}
		if median > 3*usual || longest > time.Second {
			t.Errorf("the median went from %v to %v, and the longest delay was %v", usual, median, longest)
		}
	})
}
