package consensus_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

// SendMsg lets a test hold up the parts of a snapshot on their way out of a broker.
func (s lossyStream) SendMsg(message any) error {
	if _, ok := message.(*peerapi.SnapshotPart); ok && s.to.drops(message) {
		return nil
	}
	return s.ServerStream.SendMsg(message)
}

// The liar in slot 2 needs no client's key. It starts its view late, keeps a locked block from slot 1, and has slot 4
// spend its lone objection. In the next view it does not vote, and draws out slot 1's fetch of the base over three calls.
// Slot 1 asks a random peer first, so there are several tries.
func TestInVainALiarDrawsOutTheFetchOfABase(t *testing.T) {
	for try := range 4 {
		t.Run(fmt.Sprint(try), func(t *testing.T) {
			virtually(t, shape{timeout: devTimeout, retention: &api.Retention{Bytes: 1 << 20}}, drawOutFetch)
		})
	}
}

func drawOutFetch(t *testing.T, c *testCluster) {
	const almost = devTimeout - 5*time.Millisecond
	c.withLatency()
	c.underWay()
	starved, liar, next, provoked := c.members[0], c.members[1], c.members[2], c.members[3]
	starved.publish(3, 100<<10)
	starved.publish(20, 10)
	c.agree(c.members...)
	tick := time.Now().Truncate(devTimeout / 2).Add(devTimeout)
	time.Sleep(time.Until(tick))
	start := tick.Add(devTimeout*3/2 - 8*time.Millisecond)
	provoke := start.Add(devTimeout)

	c.dropping(func(to *broker, message any) bool {
		switch typed := message.(type) {
		case *peerapi.Update:
			time.Sleep(time.Millisecond)
		case *peerapi.AppendRequest:
			time.Sleep(time.Millisecond)
			if typed.View == 1 && time.Now().After(provoke) {
				typed.Term = 1
				return to != provoked
			}
			return typed.View == 1 && to == starved
		case *peerapi.SnapshotRequest:
			if to == liar {
				time.Sleep(almost)
			}
		case *peerapi.SnapshotPart:
			if to == liar && typed.Opening == nil {
				time.Sleep(2 * devTimeout)
			}
		}
		return false
	})
	c.forge.Store(new(func(to *broker, request any) any {
		if _, ok := request.(*peerapi.FetchRequest); !ok || to != liar {
			return nil
		}
		time.Sleep(almost)
		return &peerapi.Chunk{Erased: true}
	}))
	c.rewrite.Store(new(func(from signing.Hash, _ *broker, update *peerapi.Update) {
		if from != liar.tlsKey {
			return
		}
		update.Objection, update.Backing, update.Wish = 1, 1, min(update.Wish, 2)
		switch update.View {
		case 0:
			if update.Proposal != nil {
				time.Sleep(time.Until(start))
			}
		case 1:
			update.Votes, update.Certificate = slices.DeleteFunc(update.Votes, (*peerapi.Vote).GetCommit), nil
		default:
			update.Votes, update.Lock, update.Certificate = nil, nil, nil
		}
	}))
	// The liar's votes for this request carry its objection.
	starved.submit(1, 10)
	eventually(t, "the first view ends", func() bool { return starved.View().Leader == 0 })

	request := c.otherClient().request(10)
	_, _ = starved.Submit(t.Context(), request), provoked.Submit(t.Context(), request)
	defer time.AfterFunc(time.Until(provoke), func() { _ = liar.Submit(t.Context(), c.otherClient().request(10)) }).Stop()
	took := next.timed(request)
	if took > 4*devTimeout {
		t.Errorf("nothing was certified for %v", took)
	}
}
