package testbed

import (
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
)

// A spoiltPipeline stands for a broker that follows each message of receipts with a reply that names no request.
type spoiltPipeline struct {
	grpc.ClientStream
	lying *atomic.Bool
}

func (s spoiltPipeline) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if replies, ok := message.(*api.SubmitReplies); ok && err == nil && s.lying.Load() {
		replies.Replies = append(replies.Replies, new(api.SubmitReply))
	}
	return err
}

// unbatched publishes each alert as a request of its own, and returns the median and the longest delay until delivery.
func (a *arena) unbatched(c *client.Client, source int, span, pause time.Duration) (median, longest time.Duration) {
	ctx, cancel := context.WithTimeout(a.t.Context(), span+time.Minute)
	defer cancel()
	feed, err := c.Subscribe(ctx, client.Query{Service: "maps", Source: source})
	a.check(err)
	publisher, err := c.NewPublisher(client.PublisherOptions{MaxBatch: 1})
	a.check(err)
	began, took := time.Now(), make([]time.Duration, span/pause)
	go func() {
		for i := range took {
			time.Sleep(time.Until(began.Add(time.Duration(i) * pause)))
			if _, err := publisher.Send(ctx, alert(i)); err != nil {
				return
			}
		}
	}()
	for i := range took {
		_, err := feed.Next(ctx)
		a.check(err)
		took[i] = time.Since(began) - time.Duration(i)*pause
	}
	slices.Sort(took)
	a.t.Logf("%v: median %v, 90%% %v, longest %v", span, took[len(took)/2], took[len(took)*9/10], took[len(took)-1])
	return took[len(took)/2], took[len(took)-1]
}

// The liar makes the client ask who leads while the members are between views, so the client knows no leader. It keeps its
// commits to itself, so it is first with each receipt. Its receipts name no leader, and it breaks the stream after each.
// One honest member is 20 ms away.
func TestInVainALiarLeavesAPublisherWithoutALeader(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const hold, span, pause = 30 * time.Millisecond, 4 * time.Second, 10 * time.Millisecond
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		distant := (liar+2)%4 + 1
		a.distance(distant, 20*time.Millisecond)
		time.Sleep(time.Second)
		var lying, breaking, released atomic.Bool
		var arrived sync.Map
		a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if !lying.Load() {
				return
			}
			switch body := message.Body.(type) {
			case *peerapi.AppendRequest:
				message.Drop = message.Outgoing && message.Peer == distant
			case *peerapi.Update:
				if message.Outgoing {
					body.Votes, body.Certificate = slices.DeleteFunc(body.Votes, (*peerapi.Vote).GetCommit), nil
					body.Answer, body.Accept, body.Confirm = nil, nil, nil
				}
			case *api.Request:
				arrived.LoadOrStore(sha256.Sum256(body.Body), time.Now())
			case *api.StatusRequest:
				message.Drop = true
			case *api.SubmitReply:
				if at, ok := arrived.Load([32]byte(body.RequestHash)); ok && breaking.Load() {
					intruder.Sleep(time.Until(at.(time.Time).Add(hold)))
				}
				if !released.Swap(true) {
					// Only the liar has this receipt, and it keeps it until the near members have left its view, which their status tells.
					for a.View(liar%4+1).Leader == liar || a.View((liar+1)%4+1).Leader == liar {
						intruder.Sleep(time.Millisecond)
					}
					intruder.Sleep(time.Millisecond)
				}
				body.Leader = 0
			}
		}))
		c, err := client.New(a.File, client.Options{Key: a.PublisherKey, DialOptions: append(a.DialOptions(),
			grpc.WithChainStreamInterceptor(func(ctx context.Context, description *grpc.StreamDesc, to *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
				stream, err := open(ctx, description, to, method, options...)
				if err == nil && strings.HasSuffix(to.Target(), a.File.Slots[liar-1]) {
					stream = spoiltPipeline{stream, &breaking}
				}
				return stream, err
			}))})
		a.check(err)
		defer c.Close()
		time.AfterFunc(200*time.Millisecond, func() { lying.Store(true) })
		time.AfterFunc(900*time.Millisecond, func() { breaking.Store(true) })
		median, longest := a.unbatched(c, liar%4+1, span, pause)
		// Through the distant member an alert takes about 80 ms.
		if a.report(liar); median > 3*80*time.Millisecond || longest > time.Second {
			t.Errorf("the median was %v, and the longest %v", median, longest)
		}
	})
}
