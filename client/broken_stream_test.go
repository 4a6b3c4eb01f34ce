package client_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

// steadily returns a function that publishes unbatched at a fixed pace, and gives the delay from when each alert was due until its delivery.
func steadily(t *testing.T, c *client.Client, source int, pause time.Duration) func(count int) []time.Duration {
	s := must(c.Subscribe(patient(t), client.Query{Service: "maps", Source: source}))(t)
	p := must(c.NewPublisher(client.PublisherOptions{MaxBatch: 1}))(t)
	number := 0
	return func(count int) (took []time.Duration) {
		first, began := number+1, time.Now()
		number += count
		due := func(i int) time.Time { return began.Add(time.Duration(i) * pause) }
		go func() {
			for i := range count {
				time.Sleep(time.Until(due(i)))
				if _, err := p.Send(t.Context(), numbered("maps", first+i)); err != nil {
					t.Error(err)
				}
			}
		}()
		for i := range count {
			expectNumbers(t, s, "maps", first+i, first+i)
			took = append(took, time.Since(due(i)))
		}
		if err := p.Flush(patient(t)); err != nil {
			t.Error(err)
		}
		return took
	}
}

// A brokenOff stream stands for a broker that follows each message of receipts with a reply that names no request.
type brokenOff struct {
	grpc.ClientStream
	lying *atomic.Bool
}

func (s brokenOff) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if replies, ok := message.(*api.SubmitReplies); ok && err == nil && s.lying.Load() {
		replies.Replies = append(replies.Replies, new(api.SubmitReply))
	}
	return err
}

// After each receipt the leader breaks the stream, so the client sends only its oldest request, and that to everyone.
// The leader stays within the allowance, and is first with each receipt. There is a millisecond between brokers.
func TestInVainALeaderHoldsAPublisherToOneRequestAtATime(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{})
		leader := cluster.Leader()
		var slow atomic.Bool
		for slot := 1; slot <= 4; slot++ {
			cluster.Compromise(slot, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
				if !message.Outgoing {
					return
				}
				lying := slot == leader && slow.Load()
				switch body := message.Body.(type) {
				case *peerapi.Update:
					if intruder.Sleep(time.Millisecond); lying {
						body.Votes, body.Certificate = slices.DeleteFunc(body.Votes, (*peerapi.Vote).GetCommit), nil
					}
				case *peerapi.AppendRequest:
					if intruder.Sleep(time.Millisecond); lying && len(body.Entries) > 0 {
						if intruder.Sleep(time.Millisecond); message.Peer == (leader+2)%4+1 {
							intruder.Sleep(3 * time.Millisecond)
						}
					}
				}
			}))
		}
		c := connect(t, cluster, client.Options{Key: cluster.PublisherKey, Timeout: patience, DialOptions: []grpc.DialOption{
			grpc.WithChainStreamInterceptor(func(ctx context.Context, description *grpc.StreamDesc, to *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
				stream, err := open(ctx, description, to, method, options...)
				if err == nil && strings.HasSuffix(to.Target(), cluster.File.Slots[leader-1]) {
					stream = brokenOff{stream, &slow}
				}
				return stream, err
			}),
		}})
		delays := steadily(t, c, leader%4+1, 4*time.Millisecond)
		calm := median(delays(50))
		slow.Store(true)
		attacked := delays(300)
		if median(attacked) > 50*time.Millisecond {
			t.Errorf("the median delay of delivery went from %v to %v", calm, median(attacked))
		}
	})
}
