package consensus_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

// Under semantics 1, which a cluster runs until its upgrade is complete, brokers only complain and the refresher acts.
// These tests use epochs with one permitted leader, so that no election can change whom a complaint is about.
func (c *testCluster) letFirstLead() (leader *broker, followers []*broker) {
	c.members[0].publish(1, 10)
	c.agree(c.members...)
	next := c.wedge(c.members...)
	next.SingleLeader = true
	c.install(next, c.members, c.members)
	c.members[0].publish(1, 10)
	c.agree(c.members...)
	return c.members[0], c.members[1:]
}

// rewritingBlocks alters each block on its way to the given brokers, as a lying leader would.
func (c *testCluster) rewritingBlocks(to []*broker, rewrite func(*peerapi.Block)) {
	c.dropping(func(receiver *broker, message any) bool {
		request, ok := message.(*peerapi.AppendRequest)
		if !ok || !slices.Contains(to, receiver) {
			return false
		}
		for _, entry := range request.Entries {
			if block := new(peerapi.Block); len(entry.Block) > 0 && proto.Unmarshal(entry.Block, block) == nil {
				rewrite(block)
				entry.Block, _ = proto.Marshal(block)
			}
		}
		return false
	})
}

func against(accused *broker, kind peerapi.Complaint_Kind, detail string) func(*peerapi.Complaint) bool {
	return func(complaint *peerapi.Complaint) bool {
		return complaint.Kind == kind && int(complaint.Accused) == accused.slot && strings.Contains(complaint.Detail, detail)
	}
}

func TestAForkedFollowerShowsNothingAndIsMendedByTheNextEpoch(t *testing.T) {
	virtually(t, shape{semantics: 1}, func(t *testing.T, c *testCluster) {
		leader, followers := c.letFirstLead()
		victim, before := followers[0], followers[0].View().Certified
		c.rewritingBlocks(followers[:1], func(block *peerapi.Block) { block.Time++ })
		requests := leader.publish(2, 10)
		victim.awaitComplaint(against(leader, peerapi.Complaint_KIND_FORK, ""))
		if certified := victim.View().Certified; certified != before {
			t.Fatalf("it took a certificate of %d records for its own fork of the first %d", certified, before)
		}
		c.dropping(nil)
		c.install(c.wedge(c.members...), c.members, c.members)
		victim.await(requests...)
		c.agree(c.members...)
	})
}

func TestALedgerSplitInHalvesIsNeverCertified(t *testing.T) {
	virtually(t, shape{semantics: 1}, func(t *testing.T, c *testCluster) {
		leader, followers := c.letFirstLead()
		before := leader.View().Certified
		c.rewritingBlocks(followers[:2], func(block *peerapi.Block) { block.Time++ })
		requests := leader.submit(1, 10)
		for _, b := range followers {
			b.awaitComplaint(against(leader, peerapi.Complaint_KIND_FORK, "more than f"))
		}
		for _, b := range c.members {
			if view := b.View(); view.Certified != before || view.Lock.GetSize() > before {
				t.Fatalf("%s has certified %d records and locked %d, where %d are common", b.name, view.Certified, view.Lock.GetSize(), before)
			}
		}
		c.dropping(nil)
		c.install(c.wedge(c.members...), c.members, c.members)
		followers[0].await(requests...)
		c.agree(c.members...)
	})
}

func TestARequestThatTheLeaderAlteredLeavesNoRecord(t *testing.T) {
	virtually(t, shape{semantics: 1}, func(t *testing.T, c *testCluster) {
		leader, followers := c.letFirstLead()
		before := leader.View().Certified
		c.rewritingBlocks(followers, func(block *peerapi.Block) { block.Requests[0].Items[20] ^= 1 })
		leader.submit(1, 10)
		for _, b := range followers {
			b.awaitComplaint(against(leader, peerapi.Complaint_KIND_BAD_BLOCK, "wrong_items"))
			if size := b.poll(&peerapi.PollRequest{}).Size; size != before {
				t.Fatalf("%s grew from %d records to %d", b.name, before, size)
			}
		}
	})
}

func TestABlockFromTheFutureIsWaitedOut(t *testing.T) {
	virtually(t, shape{semantics: 1}, func(t *testing.T, c *testCluster) {
		leader, followers := c.letFirstLead()
		before := leader.View().Certified
		leader.skew.Store(int64(time.Hour))
		requests := leader.submit(1, 10)
		for _, b := range followers {
			b.awaitComplaint(against(leader, peerapi.Complaint_KIND_BAD_BLOCK, "ahead"))
			if size := b.poll(&peerapi.PollRequest{}).Size; size != before {
				t.Fatalf("%s applied a block that is an hour ahead", b.name)
			}
		}
		for _, b := range followers {
			b.skew.Store(int64(time.Hour))
		}
		followers[0].await(requests...)
	})
}

func TestAStaleBlockIsComplainedOfAndDoesNotTurnTimeBack(t *testing.T) {
	virtually(t, shape{semantics: 1}, func(t *testing.T, c *testCluster) {
		leader, followers := c.letFirstLead()
		before := leader.View().Certified
		leader.skew.Store(int64(-time.Hour))
		b := followers[0]
		// A follower complains only while it keeps up, which it may not at one given moment.
		eventually(t, "a follower complains", func() bool {
			b.publish(1, 10)
			return len(b.poll(&peerapi.PollRequest{}).Complaints) > 0
		})
		b.awaitComplaint(against(leader, peerapi.Complaint_KIND_BAD_BLOCK, "ago"))
		if earlier, later := must(b.Entry(before-1))(t).Record.Time, must(b.Entry(before))(t).Record.Time; later != earlier {
			t.Fatalf("ledger time moved by %v", time.Duration(later-earlier))
		}
	})
}

func TestAStaleBlockBehindAnEmptyEntryIsComplainedOf(t *testing.T) {
	virtually(t, shape{semantics: 1}, func(t *testing.T, c *testCluster) {
		leader, followers := c.letFirstLead()
		var stale atomic.Uint64
		c.dropping(func(_ *broker, message any) bool {
			request, ok := message.(*peerapi.AppendRequest)
			if !ok {
				return false
			}
			for i, entry := range request.Entries {
				index := request.PreviousIndex + 1 + uint64(i)
				if stale.CompareAndSwap(0, index); index > stale.Load() {
					entry.Block = nil
				} else if block := new(peerapi.Block); proto.Unmarshal(entry.Block, block) == nil {
					block.Time -= int64(time.Hour)
					entry.Block, _ = proto.Marshal(block)
				}
			}
			// The followers learn in one step that both are committed.
			if first := stale.Load(); first > 0 && (request.CommitIndex == first || request.PreviousIndex+uint64(len(request.Entries)) <= first) {
				request.CommitIndex = min(request.CommitIndex, first-1)
			}
			return false
		})
		leader.submit(1, 10)
		eventually(t, "the first block is sent", func() bool { return stale.Load() > 0 })
		leader.submit(1, 10)
		for _, b := range followers {
			b.awaitComplaint(against(leader, peerapi.Complaint_KIND_BAD_BLOCK, "ago"))
		}
	})
}

// This runs in real time, as virtual time stands still while one goroutine waits for a lock that another holds.
func TestALongCheckpointIsNotTakenForCensorship(t *testing.T) {
	t.Parallel()
	c := startCluster(t, shape{semantics: 1, retention: &api.Retention{Bytes: 1 << 20}})
	leader, followers := c.letFirstLead()
	var paused atomic.Int32
	pause, resume := context.WithCancel(t.Context())
	defer resume()
	for _, b := range c.members {
		b.machine.beforeSnapshot.Store(new(func() {
			paused.Add(1)
			<-pause.Done()
		}))
	}
	leader.submit(1, 200<<10)
	eventually(t, "every broker is taking a checkpoint", func() bool { return paused.Load() == 4 })
	requests := followers[0].submit(1, 10)
	// A complaint would come after six election timeouts on the followers' own clocks, which their updates show.
	var first, latest atomic.Int64
	c.dropping(func(to *broker, message any) bool {
		if update, ok := message.(*peerapi.Update); ok && to == leader {
			first.CompareAndSwap(0, update.Clock)
			latest.Store(update.Clock)
		}
		return false
	})
	eventually(t, "the follower has waited", func() bool { return time.Duration(latest.Load()-first.Load()) > 15*electionTimeout })
	if _, found := followers[0].find(requests[0]); found {
		t.Fatal("the checkpoint did not hold the request up")
	}
	resume()
	followers[0].await(requests...)
	if followers[0].complains(against(leader, peerapi.Complaint_KIND_CENSORSHIP, "")) {
		t.Fatal("the follower blames the leader for a pause that it shared")
	}
}

func TestALeaderThatIgnoresARequestIsComplainedOf(t *testing.T) {
	virtually(t, shape{semantics: 1}, func(_ *testing.T, c *testCluster) {
		leader, followers := c.letFirstLead()
		c.dropping(func(_ *broker, message any) bool {
			_, ok := message.(*peerapi.Forwarded)
			return ok
		})
		requests := followers[0].submit(1, 10)
		followers[0].awaitComplaint(against(leader, peerapi.Complaint_KIND_CENSORSHIP, ""))
		c.dropping(nil)
		followers[0].await(requests...)
	})
}

func TestAMemberThatForwardsAForgeryIsComplainedOf(t *testing.T) {
	virtually(t, shape{semantics: 1}, func(t *testing.T, c *testCluster) {
		leader, followers := c.letFirstLead()
		c.dropping(func(_ *broker, message any) bool {
			if forwarded, ok := message.(*peerapi.Forwarded); ok {
				signature := bytes.Clone(forwarded.Request.Signature)
				signature[0] ^= 1
				forwarded.Request = &api.Request{Body: forwarded.Request.Body, Signature: signature, Items: forwarded.Request.Items}
			}
			return false
		})
		request := followers[1].submit(1, 10)[0]
		leader.awaitComplaint(against(followers[1], peerapi.Complaint_KIND_GUARD, "bad_signature"))
		if _, found := leader.find(request); found {
			t.Fatal("the forgery has a record")
		}
	})
}

func TestALeaderThatFillsTheLogWithReplaysIsStopped(t *testing.T) {
	virtually(t, shape{bulky: true, semantics: 1}, func(t *testing.T, c *testCluster) {
		leader, followers := c.letFirstLead()
		replay := leader.publish(1, 1000<<10)[0]
		c.rewritingBlocks(followers, func(block *peerapi.Block) { block.Requests = append(block.Requests, replay.Wire) })
		// A follower that lags fetches the records and never sees the replays, so only f+1 are sure to complain.
		stopped := func() bool {
			return len(slices.DeleteFunc(slices.Clone(followers), func(b *broker) bool {
				return !b.complains(against(leader, peerapi.Complaint_KIND_BAD_BLOCK, "leave no record"))
			})) > c.roster.Faults()
		}
		var last []*signing.Request
		for blocks := 0; !stopped(); blocks++ {
			if blocks == 200 {
				t.Fatal("the followers took 200 MB of replays")
			}
			last = leader.submit(1, 10)
			// The leader cannot know that its blocks have grown, and would send a follower that lags more than fits in one call.
			eventually(t, "the request is certified, or the leader stopped", func() bool {
				return stopped() || !slices.ContainsFunc(followers, func(b *broker) bool {
					_, found := b.find(last[0])
					return !found
				})
			})
		}
		c.dropping(nil)
		c.install(c.wedge(c.members...), c.members, c.members)
		followers[0].await(append(last, leader.submit(1, 10)...)...)
	})
}

func TestASilentMemberIsComplainedOf(t *testing.T) {
	virtually(t, shape{semantics: 1}, func(_ *testing.T, c *testCluster) {
		leader, followers := c.letFirstLead()
		crash(followers[2])
		leader.awaitComplaint(against(followers[2], peerapi.Complaint_KIND_SILENCE, ""))
	})
}
