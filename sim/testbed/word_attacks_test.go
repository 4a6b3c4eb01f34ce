package testbed

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/sim/fault"
)

// The roster goes into the ledger. Members that took it with the liar's additions would fork, and accuse an honest leader.
func TestInVainALiarPadsTheNextRoster(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		liar := a.Leader()%4 + 1
		fired := a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if update, ok := message.Body.(*peerapi.Update); ok && message.Outgoing {
				if update.Share = nil; update.Roster != nil {
					padding := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), uint64(message.Peer))
					old := update.Roster
					update.Roster = &api.SignedRoster{Body: old.Body, Signature: old.Signature, Delegation: &api.SignedDelegation{Body: old.Delegation.Body, Signature: old.Delegation.Signature}}
					update.Roster.ProtoReflect().SetUnknown(padding)
					update.Roster.Delegation.ProtoReflect().SetUnknown(padding)
					intruder.Fired()
				}
			}
		}))
		a.Refresh(liar%4 + 1)
		_, longest := a.measure("attacked", 2*time.Second)
		if a.report(liar); !fired() || longest > time.Second {
			t.Errorf("fired %v, and the longest delay was %v", fired(), longest)
		}
	})
}

// Members keep a view free for the refresher if f+1 wish for it. The liar wishes for that view, and stalls when it leads.
func TestInVainALiarFeignsAHandover(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		usual, _ := a.measure("calm", time.Second)
		fired := a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *peerapi.AppendRequest:
				message.Drop = message.Outgoing
			case *peerapi.Update:
				if message.Outgoing {
					body.Wish, body.Backing, body.Objection = body.View+5, body.View+5, body.View+1
					intruder.Fired()
				}
			}
		}))
		median, longest := a.measure("attacked", 10*time.Second)
		a.expectUnharmed(liar, fired(), usual, median, longest)
	})
}

// The leader starves one member. Asked for records, it says that they are erased, and then draws out the snapshot.
// It casts no vote and no vouch as a follower, so readers need that member.
func TestInVainALiarFeignsErasureTowardsAStarvedMember(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		var erased atomic.Int64
		a.Compromise(liar, fault.Builtin()["object-always"](), fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if !message.Outgoing {
				return
			}
			switch body := message.Body.(type) {
			case *peerapi.AppendRequest:
				message.Drop = message.Peer == (liar+1)%4+1
			case *peerapi.Chunk:
				erased.Add(1)
				intruder.Sleep(electionTimeout / 5)
				body.Entries, body.Proof, body.Erased = nil, nil, true
			case *peerapi.SnapshotPart:
				intruder.Sleep(electionTimeout * 9 / 10)
			case *api.ReadReply:
				body.Vouch = nil
			}
		}))
		median, longest := a.measure("attacked", 20*time.Second)
		t.Logf("%d chunks were called erased", erased.Load())
		if a.report(liar); median > 50*time.Millisecond || longest > time.Second {
			t.Errorf("the median delay was %v, and the longest %v", median, longest)
		}
	})
}
