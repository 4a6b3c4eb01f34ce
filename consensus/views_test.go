package consensus_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

// No refresher acts in these tests, and time is virtual.

func (c *testCluster) underWay() (leader *broker, followers []*broker) {
	c.members[0].publish(1, 10)
	c.agree(c.members...)
	return c.leader()
}

func (b *broker) view() uint64 { return b.poll(&peerapi.PollRequest{}).View }

func within(t *testing.T, timeouts float64, work func()) {
	t.Helper()
	began := time.Now()
	if work(); time.Since(began) > time.Duration(timeouts*float64(electionTimeout)) {
		t.Fatalf("it took %v, which is more than %v timeouts", time.Since(began), timeouts)
	}
}

func (c *testCluster) expectNoComplaint() {
	c.t.Helper()
	for _, b := range c.members {
		if b.complains(func(*peerapi.Complaint) bool { return true }) {
			c.t.Fatalf("%s complains", b.name)
		}
	}
}

// inFirstView matches the messages that the first leader's Raft instance sends or is sent.
func inFirstView[Message interface{ GetView() uint64 }](message any) bool {
	typed, ok := message.(Message)
	return ok && typed.GetView() == 0
}

func TestALeaderThatDiesIsReplacedBeforeAnyTimeout(t *testing.T) {
	virtually(t, shape{}, func(t *testing.T, c *testCluster) {
		leader, followers := c.underWay()
		within(t, 0.5, func() {
			_ = leader.Close()
			followers[1].publish(1, 10)
		})
		leader.start()
		leader.publish(1, 10)
		c.agree(c.members...)
	})
}

func TestALeaderThatIgnoresOneMemberIsReplacedWithoutBlame(t *testing.T) {
	for name, ignores := range map[string]func(to, victim *broker, message any) bool{
		"its requests": func(_, _ *broker, message any) bool { return inFirstView[*peerapi.Forwarded](message) },
		"its log": func(to, victim *broker, message any) bool {
			return to == victim && inFirstView[*peerapi.AppendRequest](message)
		},
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, shape{}, func(t *testing.T, c *testCluster) {
				leader, followers := c.underWay()
				victim := followers[2]
				c.dropping(func(to *broker, message any) bool { return ignores(to, victim, message) })
				within(t, 3, func() {
					for victim.View().Leader == leader.slot {
						victim.publish(1, 10)
					}
				})
				victim.publish(1, 10)
				within(t, 0.2, func() { victim.publish(1, 10) })
				c.expectNoComplaint()
			})
		})
	}
}

func TestALeaderIsReplacedHoweverLittleItDelays(t *testing.T) {
	for _, delay := range []time.Duration{3 * time.Millisecond, 20 * time.Millisecond, electionTimeout - time.Millisecond} {
		t.Run(delay.String(), func(t *testing.T) {
			virtually(t, shape{}, func(t *testing.T, c *testCluster) {
				leader, followers := c.underWay()
				// The members come to know their round trips.
				followers[0].publish(30, 10)
				c.dropping(func(_ *broker, message any) bool {
					if inFirstView[*peerapi.Forwarded](message) {
						time.Sleep(delay)
					}
					return false
				})
				within(t, 10, func() {
					for followers[0].View().Leader == leader.slot {
						followers[0].publish(1, 10)
					}
				})
				c.expectNoComplaint()
			})
		})
	}
}

func TestAnHonestLeaderKeepsItsOfficeOnASlowNetwork(t *testing.T) {
	virtually(t, shape{}, func(t *testing.T, c *testCluster) {
		c.dropping(func(_ *broker, message any) bool {
			if _, poll := message.(*peerapi.PollRequest); !poll {
				time.Sleep(electionTimeout / 10)
			}
			return false
		})
		_, followers := c.underWay()
		followers[0].publish(10, 10)
		settled := followers[0].view()
		if followers[0].publish(50, 10); followers[0].view() != settled {
			t.Fatalf("the view went from %d to %d", settled, followers[0].view())
		}
	})
}

func TestAForkIsMendedWithinTheEpoch(t *testing.T) {
	for name, forked := range map[string]int{"one follower": 1, "half": 2} {
		t.Run(name, func(t *testing.T) {
			virtually(t, shape{}, func(t *testing.T, c *testCluster) {
				leader, followers := c.underWay()
				c.rewritingBlocks(followers[:forked], func(block *peerapi.Block) { block.Time++ })
				requests := leader.submit(1, 10)
				within(t, 2, func() { followers[0].await(requests...) })
				c.dropping(nil)
				followers[0].publish(1, 10)
				c.agree(c.members...)
				for _, b := range c.members {
					if proofs := b.poll(&peerapi.PollRequest{}).Equivocations; len(proofs) > 0 {
						t.Fatalf("an honest member signed two ledgers of one size: %v", proofs)
					}
				}
			})
		})
	}
}

// hideCommits lets a request be locked and never certified.
func (c *testCluster) hideCommits() {
	c.dropping(func(_ *broker, message any) bool {
		if update, ok := message.(*peerapi.Update); ok {
			update.Votes = slices.DeleteFunc(update.Votes, func(vote *peerapi.Vote) bool { return vote.Commit })
		}
		return false
	})
}

func TestAnAbandonedLockIsOvertaken(t *testing.T) {
	virtually(t, shape{}, func(t *testing.T, c *testCluster) {
		leader, followers := c.underWay()
		before := leader.View().Certified
		// Only the leader hears the witnesses, and it says nothing.
		c.dropping(func(to *broker, message any) bool {
			update, ok := message.(*peerapi.Update)
			if ok && to != leader && update.View == 0 {
				update.Votes, update.Lock = nil, nil
			}
			return false
		})
		ctx, giveUp := context.WithCancel(t.Context())
		for range 20 {
			testkit.Check(t, leader.Submit(ctx, c.request("pub", 10)))
		}
		eventually(t, "the leader has a lock", func() bool { return leader.View().Required > before+1 })
		giveUp()
		crash(leader)
		eventually(t, "the others have gone on", func() bool { return followers[0].View().Certified > before })
		leader.start()
		c.agree(c.members...)
		if view := leader.View(); view.Certified < view.Required || must(leader.Entry(before))(t).Request != nil {
			t.Fatalf("%d records are certified, %d are required, and the first after the change is %v", view.Certified, view.Required, must(leader.Entry(before))(t).Record)
		}
	})
}

func TestALockIsRequiredBeforeItIsCertified(t *testing.T) {
	virtually(t, shape{}, func(t *testing.T, c *testCluster) {
		leader, followers := c.underWay()
		before := leader.View().Certified
		c.hideCommits()
		leader.submit(1, 10)
		time.Sleep(electionTimeout / 10)
		for _, b := range followers {
			if view := b.View(); view.Certified != before || view.Required != before+1 {
				t.Fatalf("%s has certified %d records and requires %d, after %d", b.name, view.Certified, view.Required, before)
			}
		}
		eventually(t, "a follower says that it cannot order", func() bool { return !followers[0].View().CanOrder })
		c.dropping(nil)
		followers[0].publish(1, 10)
		eventually(t, "it can again", func() bool { return followers[0].View().CanOrder })
	})
}

func TestAMemberThatIsCutOffSaysThatItCannotOrder(t *testing.T) {
	virtually(t, shape{}, func(t *testing.T, c *testCluster) {
		c.underWay()
		c.dropping(func(*broker, any) bool { return true })
		time.Sleep(7 * electionTimeout)
		for _, b := range c.members {
			if b.View().CanOrder {
				t.Fatalf("%s hears nobody, and says that it can order", b.name)
			}
		}
	})
}

func TestAnEpochChangeKeepsWhatLaterViewsCertified(t *testing.T) {
	virtually(t, shape{}, func(_ *testing.T, c *testCluster) {
		leader, followers := c.underWay()
		crash(leader)
		requests := followers[0].publish(3, 10)
		crash(followers...)
		for _, b := range c.members {
			b.start()
		}
		c.install(c.wedge(leader, followers[1], followers[2]), c.members, c.members)
		leader.await(append(requests, leader.submit(1, 10)...)...)
		c.agree(c.members...)
	})
}

func TestReplaysEndTheViewAfterItsTenureAndBlameNobody(t *testing.T) {
	virtually(t, shape{bulky: true}, func(t *testing.T, c *testCluster) {
		leader, followers := c.underWay()
		replay := leader.publish(1, 1000<<10)[0]
		c.rewritingBlocks(followers, func(block *peerapi.Block) { block.Requests = append(block.Requests, replay.Wire) })
		for range 20 {
			leader.publish(1, 10)
		}
		if time.Sleep(2 * electionTimeout); followers[0].view() != 0 {
			t.Fatal("replays cut the leader's tenure short")
		}
		time.Sleep(10 * electionTimeout)
		leader.publish(1, 10)
		within(t, 2, func() { eventually(t, "the view ends", func() bool { return followers[0].view() > 0 }) })
		c.dropping(nil)
		followers[0].publish(1, 10)
		c.expectNoComplaint()
	})
}

func TestMembersDropALongLogByThemselves(t *testing.T) {
	virtually(t, shape{bulky: true, retention: &api.Retention{Bytes: 4 << 20}}, func(t *testing.T, c *testCluster) {
		var requests []*signing.Request
		for range 60 {
			requests = c.members[0].publish(1, 1000<<10)
			for _, b := range c.members {
				if bytes := b.poll(&peerapi.PollRequest{}).LogBytes; bytes > 52<<20 {
					t.Fatalf("%s has a log of %d bytes", b.name, bytes)
				}
			}
		}
		c.members[3].await(requests...)
	})
}

func TestAReleasedRefresherIsOfferedOnlyWhatItKnows(t *testing.T) {
	virtually(t, shape{}, func(t *testing.T, c *testCluster) {
		b := c.members[0]
		if old, current := b.poll(&peerapi.PollRequest{}).Semantics, b.poll(&peerapi.PollRequest{Semantics: 2}).Semantics; old != 1 || current != 2 {
			t.Fatalf("it offers versions %d and %d", old, current)
		}
		order := c.credentials.Wedge(c.roster)
		order.Semantics = 0
		if _, err := b.control.Wedge(t.Context(), order); err == nil {
			t.Fatal("a refresher that knows no views could end the epoch")
		}
		b.publish(1, 10)
	})
}
