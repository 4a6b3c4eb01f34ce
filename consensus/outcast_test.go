package consensus_test

import (
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api/peerapi"
)

func forkBlocks(request *peerapi.AppendRequest) (drop bool) {
	for _, entry := range request.Entries {
		if block := new(peerapi.Block); len(entry.Block) > 0 && proto.Unmarshal(entry.Block, block) == nil {
			block.Time++
			entry.Block, _ = proto.Marshal(block)
		}
	}
	return false
}

func TestAMemberThatIsNotBackedFollowsTheOthers(t *testing.T) {
	for name, mistreat := range map[string]func(*peerapi.AppendRequest) (drop bool){
		"starved": func(*peerapi.AppendRequest) bool { return true },
		"forked":  forkBlocks,
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, shape{}, func(t *testing.T, c *testCluster) {
				c.underWay()
				honest, liar, victim := c.members[0], c.members[1], c.members[3]
				var fetchesFromLiar atomic.Int64
				// The victim has cut the tenure of view 0 short, so it must wait. The liar leads view 1, and is slow to help it.
				c.dropping(func(to *broker, message any) bool {
					switch typed := message.(type) {
					case *peerapi.AppendRequest:
						return to == victim && (typed.View == 0 || mistreat(typed))
					case *peerapi.Update:
						time.Sleep(time.Millisecond)
						return to == victim && typed.View == 1 && len(typed.Votes) > 0 && int(typed.Votes[0].Slot) == liar.slot
					case *peerapi.FetchRequest:
						if to == liar {
							fetchesFromLiar.Add(1)
							time.Sleep(electionTimeout * 4 / 10)
						}
					}
					return false
				})
				for victim.view() == 0 {
					victim.publish(1, 10)
				}
				expectToFollow := func() {
					t.Helper()
					for began := time.Now(); time.Since(began) < 2*electionTimeout; {
						victim.await(honest.publish(1, 10)...)
					}
					fetchesFromLiar.Store(0)
					within(t, 2.5, func() {
						for range 20 {
							victim.await(honest.publish(1, 10)...)
						}
					})
					if view, asked := honest.view(), fetchesFromLiar.Load(); view != 1 || asked > 1 {
						t.Fatalf("the view is %d, and the victim asked the slow liar %d times", view, asked)
					}
				}
				expectToFollow()
				crash(victim)
				victim.start()
				expectToFollow()
				eventually(t, "the victim is backed", func() bool { return honest.view() > 1 })
				c.dropping(nil)
				victim.publish(1, 10)
				c.agree(c.members...)
				if proofs := honest.poll(&peerapi.PollRequest{}).Equivocations; len(proofs) > 0 || honest.complains(func(*peerapi.Complaint) bool { return true }) {
					t.Errorf("the victim is blamed: %v", proofs)
				}
			})
		})
	}
}
