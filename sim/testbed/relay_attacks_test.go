package testbed

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/sim/fault"
)

// The leader starves one member and hides each alert as the source, while it ends views at every chance and
// tells nobody of its locks. Its vouches say that nothing has happened.
func TestInVainALiarHidesAlertsAcrossChangesOfLeader(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		var hidden atomic.Int64
		builtin := fault.Builtin()
		a.Compromise(liar, builtin["private-certificates"](), builtin["object-always"](), builtin["split-changes"](),
			fault.Func(func(_ fault.Intruder, message *fault.Message) {
				switch body := message.Body.(type) {
				case *api.Outputs:
					hidden.Add(int64(len(body.Outputs)))
					body.Outputs = nil
				case *api.ReadReply:
					body.Replaying = true
				case *peerapi.Update:
					if message.Outgoing {
						body.Lock = nil
					}
				}
			}))
		c := a.Client(a.PublisherKey)
		var passed time.Duration
		for range 16 {
			w := a.watch(liar)
			_, err := c.Publish(t.Context(), alert(1))
			a.check(err)
			for acknowledged := time.Now(); time.Since(acknowledged) < time.Second; time.Sleep(5 * time.Millisecond) {
				if !w.stale.Load() && w.delivered.Load() == 0 {
					passed = max(passed, time.Since(acknowledged))
				}
			}
			if w.delivered.Load() != 1 {
				t.Errorf("%d alerts were delivered", w.delivered.Load())
			}
		}
		views := a.report(liar)
		t.Logf("hidden %d, last fresh without an alert %v after its receipt", hidden.Load(), passed)
		if hidden.Load() == 0 || views < 4 {
			t.Error("the attack did not take place")
		}
		if passed > staleAfter*4/3 {
			t.Errorf("a feed passed for fresh %v after a receipt", passed)
		}
	})
}

// Members pass on locks, certificates and starts. With the liar's padding, their own updates would be too large for each other.
func TestInVainALiarPadsWhatMembersPassOn(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()%4 + 1
		padding := protowire.AppendBytes(protowire.AppendTag(nil, 99, protowire.BytesType), make([]byte, 130<<10))
		var padded atomic.Int64
		a.Compromise(liar, fault.Builtin()["object-always"](), fault.Func(func(_ fault.Intruder, message *fault.Message) {
			update, ok := message.Body.(*peerapi.Update)
			if !ok || !message.Outgoing {
				return
			}
			parts := []proto.Message{update.Started, update.Answer.GetClaim().GetLock(), update.Confirm, update.Accept, update.Certificate, update.Lock}
			if at := slices.IndexFunc(parts, func(part proto.Message) bool { return part.ProtoReflect().IsValid() }); at >= 0 {
				parts[at].ProtoReflect().SetUnknown(padding)
				padded.Add(1)
			}
		}))
		_, longest := a.measureEvery("attacked", 5*time.Second, 100*time.Millisecond)
		if views := a.report(liar); padded.Load() == 0 || views == 0 || longest > time.Second {
			t.Errorf("%d parts padded in %d views, and the longest delay was %v", padded.Load(), views, longest)
		}
	})
}

// One member is sent a false vote, and so stops listening to the liar and passes over its views, while the others do neither.
// The liar wishes for every view, so that the members might go to different ones.
func TestInVainALiarForgesTowardsOneMember(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()%4 + 1
		usual, _ := a.measure("calm", time.Second)
		fired := a.Compromise(liar, fault.Builtin()["object-always"](), abstain(), fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *peerapi.Update:
				if message.Outgoing && message.Peer == liar%4+1 {
					body.Votes = append(body.Votes, &peerapi.Vote{})
					intruder.Fired()
				}
			case *peerapi.AppendRequest:
				message.Drop = message.Outgoing
			}
		}))
		median, longest := a.measureEvery("attacked", 15*time.Second, 50*time.Millisecond)
		a.expectUnharmed(liar, fired(), usual, median, longest)
	})
}

// A deposed leader goes on telling its publisher that it leads, and holds each request.
func TestInVainADeposedLiarKeepsItsPublisher(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		usual, _ := a.measure("calm", time.Second)
		fired := a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *api.Request:
				intruder.Sleep(4 * time.Millisecond)
			case *api.SubmitReply:
				body.Leader = uint32(liar)
				intruder.Fired()
			case *peerapi.Update:
				if message.Outgoing && body.View == 0 && message.Peer != 0 && body.Clock > int64(2*time.Second) {
					body.Objection = 1
				}
			}
		}))
		median, longest := a.measure("attacked", 8*time.Second)
		if views := a.report(liar); !fired() || views == 0 || median > 6*usual+2*time.Millisecond || longest > time.Second {
			t.Errorf("fired %v in %d views, the median went from %v to %v, and the longest was %v", fired(), views, usual, median, longest)
		}
	})
}
