package consensus_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/signing"
)

// A sentAppend is the last call with entries that a leader made to one follower.
type sentAppend struct {
	connection *grpc.ClientConn
	request    *peerapi.AppendRequest
}

type byIntruder struct{}

// noteAppend lets a test use a leader's connections, and keep its own Raft off them.
func (b *broker) noteAppend(ctx context.Context, method string, request, reply any, connection *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if typed, ok := request.(*peerapi.AppendRequest); ok && ctx.Value(byIntruder{}) == nil {
		if b.muted.Load() && len(typed.Entries) > 0 {
			return errors.New("muted")
		}
		if target := connection.Target(); len(typed.Entries) > 0 {
			b.appends.Store(target[strings.LastIndex(target, "/")+1:], sentAppend{connection, typed})
		}
	}
	return invoke(ctx, method, request, reply, connection, options...)
}

// The leader sends all followers one log, with one small request in each 32 entries, so each always has a backlog and charges
// no lateness. One follower starts 70 blocks late, so no three witnesses meet and nothing is certified.
func TestInVainALeaderStallsBehindAnUncertifiedBacklog(t *testing.T) {
	const blocks, syncTime, stagger = 700, 2 * time.Millisecond, 140 * time.Millisecond
	virtually(t, shape{timeout: devTimeout, bulky: true}, func(t *testing.T, c *testCluster) {
		c.withLatency()
		liar, followers := c.underWay()
		followers[0].publish(5, 10)
		c.agree(c.members...)
		calm := followers[0].medianDelay(5)
		time.Sleep(devTimeout)
		liar.muted.Store(true)
		c.dropping(func(_ *broker, message any) bool {
			if _, ok := message.(*peerapi.AppendRequest); ok {
				time.Sleep(time.Millisecond)
			}
			return inFirstView[*peerapi.Forwarded](message)
		})
		own := c.otherClient()
		var log [][]byte
		for range blocks {
			log = append(log, must(ledger.EncodeBlock(time.Now(), []*signing.Request{own.request(10)}))(t))
			log = append(log, make([][]byte, 31)...)
		}
		ctx, stop := context.WithCancel(context.WithValue(t.Context(), byIntruder{}, true))
		var senders sync.WaitGroup
		for i, b := range followers {
			b.toil.Store(int64(syncTime))
			noted, ok := liar.appends.Load(b.name)
			if !ok {
				t.Fatal("the leader has not called", b.name)
			}
			last := noted.(sentAppend)
			senders.Go(func() {
				if i == 2 {
					time.Sleep(stagger)
				}
				term, end := last.request.Term, last.request.PreviousIndex+uint64(len(last.request.Entries))
				for at := 0; at < len(log); at += 64 {
					request := &peerapi.AppendRequest{RosterHash: c.roster.Hash[:], Term: term, PreviousTerm: term, PreviousIndex: end + uint64(at)}
					for _, block := range log[at : at+64] {
						request.Entries = append(request.Entries, &peerapi.LogEntry{Term: term, Block: block})
					}
					if reply, _ := peerapi.NewPeerClient(last.connection).Append(ctx, request); !reply.GetSuccess() {
						return
					}
				}
			})
		}
		request, began := c.request("pub", 10), time.Now()
		for _, b := range followers {
			_ = b.Submit(t.Context(), request)
		}
		followers[0].awaitRecord(request)
		took := time.Since(began)
		stop()
		senders.Wait()
		if took > time.Second {
			t.Errorf("a request that every honest member held took %v in place of %v", took, calm)
		}
	})
}
