package consensus_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
)

func TestANewcomerCopiesFromAllPeersAtOnceAndPastOneThatFails(t *testing.T) {
	virtually(t, shape{bulky: true}, func(t *testing.T, c *testCluster) {
		requests := c.members[0].publish(60, 700<<10)
		c.agree(c.members...)
		// Each spoils the calls to one peer: it is down, it is slow, or it sends other records than were asked for.
		for name, spoil := range map[string]func(*peerapi.FetchRequest) (dropped bool){
			"down":  func(*peerapi.FetchRequest) bool { return true },
			"slow":  func(*peerapi.FetchRequest) bool { time.Sleep(electionTimeout * 3 / 2); return false },
			"false": func(request *peerapi.FetchRequest) bool { request.From++; return false },
		} {
			var mu sync.Mutex
			var atOnce, most, spoilt int
			count := func(change, bad int) {
				mu.Lock()
				defer mu.Unlock()
				atOnce, spoilt = atOnce+change, spoilt+bad
				most = max(most, atOnce)
			}
			c.dropping(func(to *broker, message any) bool {
				request, ok := message.(*peerapi.FetchRequest)
				if !ok {
					return false
				}
				count(1, 0)
				defer count(-1, 0)
				if time.Sleep(10 * time.Millisecond); to.slot != 3 {
					return false
				}
				count(0, 1)
				return spoil(request)
			})
			newcomer := c.boot(4)
			newcomer.poll(&peerapi.PollRequest{Follow: c.roster.Signed, Pass: c.credentials.Pass(c.roster, newcomer.tlsKey)})
			newcomer.await(requests...)
			must(0, newcomer.Close())(t)
			if mu.Lock(); most != 4 || spoilt == 0 || spoilt > 6 {
				t.Fatalf("with a peer that is %s, %d were asked at once, and that one %d times", name, most, spoilt)
			}
			mu.Unlock()
		}
	})
}

// A stripe may begin inside a block that the stripe before it has brought. Nothing proves what a peer sends for that overlap.
func TestInVainAPeerDawdlesOverTheOverlapOfStripes(t *testing.T) {
	virtually(t, shape{bulky: true}, func(t *testing.T, c *testCluster) {
		leader, _ := c.underWay()
		for round := range 36 {
			requests := leader.submit(33+round%17, 30<<10)
			leader.await(requests[len(requests)-1])
			// The pool makes room on a tick.
			time.Sleep(electionTimeout / 4)
		}
		last := leader.publish(1, 10)
		c.agree(c.members...)
		filler := must(proto.Marshal(&api.Record{EndsBlock: true, Outcome: &api.Outcome{Detail: strings.Repeat("x", 2<<20)}}))(t)
		endsBlock := func(index uint64) bool { return must(leader.Entry(index))(t).Record.EndsBlock }
		var fillers atomic.Int32
		forge := func(to *broker, message any) any {
			request, ok := message.(*peerapi.FetchRequest)
			if !ok || to.slot != 3 || request.From == 0 || endsBlock(request.From-1) || endsBlock(request.From) {
				return nil
			}
			fillers.Add(1)
			time.Sleep(electionTimeout * 9 / 10)
			return &peerapi.Chunk{Entries: []*peerapi.Entry{{Record: filler}}}
		}
		c.forge.Store(&forge)
		newcomer, began := c.boot(4), time.Now()
		newcomer.poll(&peerapi.PollRequest{Follow: c.roster.Signed, Pass: c.credentials.Pass(c.roster, newcomer.tlsKey)})
		if newcomer.await(last...); fillers.Load() > 2 {
			t.Errorf("the newcomer waited for %d false chunks, and took %v", fillers.Load(), time.Since(began))
		}
	})
}
