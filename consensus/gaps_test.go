package consensus_test

import (
	"testing"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

// leaveGaps gives the followers every other request of a stream, just before the leader drops its own copies of them as
// too old. It then fills the gaps one by one.
func (c *testCluster) leaveGaps(links int) (ended bool) {
	const step, pace = 400 * time.Microsecond, 80 * time.Millisecond
	leader, followers := c.leader()
	own := c.otherClient()
	sign := func(sequence, size int) *signing.Request {
		own.sequence = uint64(sequence - 1)
		return own.request(size)
	}
	give := func(to *broker, requests ...*signing.Request) {
		for _, request := range requests {
			_ = to.Submit(c.t.Context(), request)
		}
	}
	var odd []*signing.Request
	for link := range links {
		odd = append(odd, sign(2*link+1, 1))
	}
	give(leader, odd[1:]...)
	time.Sleep(2*c.timeout - step)
	for _, b := range followers {
		give(b, odd...)
	}
	time.Sleep(2 * step)
	// Any request has the leader look through its queue.
	give(leader, sign(4*links, 1))
	time.Sleep(step)
	give(leader, sign(2, 1))
	for link := 1; link < links; link++ {
		if time.Sleep(pace); leader.View().Leader != leader.slot {
			return true
		}
		give(leader, sign(2*link+1, 2), sign(2*link+2, 1))
	}
	return false
}

func TestInVainAKeyLeavesGapsToDeposeHonestLeaders(t *testing.T) {
	virtually(t, shape{timeout: devTimeout}, func(t *testing.T, c *testCluster) {
		c.withLatency()
		c.underWay()
		c.members[1].publish(20, 10)
		if c.leaveGaps(20) {
			t.Error("one key has ended a view, with every broker honest")
		}
	})
}

// The publisher sends each request on the receipt of the last, and copies every other to a follower that has not been sent that last one yet.
func TestInVainALeaderKeepsTheFollowerThatTimesItOneBlockBehind(t *testing.T) {
	virtually(t, shape{timeout: devTimeout}, func(t *testing.T, c *testCluster) {
		c.withLatency()
		leader, followers := c.underWay()
		watcher := followers[0]
		watcher.publish(20, 10)
		c.dropping(func(to *broker, message any) bool {
			time.Sleep(time.Millisecond)
			if inFirstView[*peerapi.Forwarded](message) {
				time.Sleep(devTimeout / 2)
			} else if inFirstView[*peerapi.AppendRequest](message) && to == watcher {
				time.Sleep(7 * time.Millisecond)
			}
			return false
		})
		within(t, 5, func() {
			for sent := 0; leader.View().Leader == leader.slot && sent < 20; sent++ {
				leader.timed(c.request("pub", 10))
				request := c.request("pub", 10)
				_ = watcher.Submit(t.Context(), request)
				leader.awaitRecord(request)
			}
		})
	})
}
