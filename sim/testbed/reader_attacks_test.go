package testbed

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
)

// A narrowStream stands for a reader's link on which outputs take time.
type narrowStream struct {
	grpc.ClientStream
	bytesPerSecond int
}

func (s narrowStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if reply, ok := message.(*api.ReadReply); ok && err == nil {
		select {
		case <-time.After(time.Duration(len(reply.Outputs)) * time.Second / time.Duration(s.bytesPerSecond)):
		case <-s.Context().Done():
			return s.Context().Err()
		}
	}
	return err
}

// Every honest source trails while it sends history over a narrow link, and each swap doubles the next one's limit.
// The liar inherits that, and sends nothing.
func TestInVainAMuteSourceInheritsTheLimitOfAReplay(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const lines, bytesPerSecond = 120, 64 << 10
		a := newArena(t)
		a.StopRefresher()
		liar, writer := a.Leader()%4+1, a.Client(a.PublisherKey)
		for range lines {
			_, err := writer.Publish(t.Context(), client.Notification{Service: "logs", Type: client.ContextChange, Subtype: "bulk", Value: client.Text(strings.Repeat("x", 30<<10))})
			a.check(err)
		}
		replay := func(what string) time.Duration {
			c, err := client.New(a.File, client.Options{Timeout: patience, DialOptions: append(a.DialOptions(),
				grpc.WithChainStreamInterceptor(func(ctx context.Context, description *grpc.StreamDesc, to *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
					stream, err := open(ctx, description, to, method, options...)
					return narrowStream{stream, bytesPerSecond}, err
				}))})
			a.check(err)
			defer c.Close()
			began := time.Now()
			feed, err := c.Subscribe(t.Context(), client.Query{Service: "logs", From: client.Beginning(), Source: liar%4 + 1})
			a.check(err)
			for range lines {
				_, err := feed.Next(t.Context())
				a.check(err)
			}
			t.Logf("%s: %v", what, time.Since(began))
			return time.Since(began)
		}
		usual := replay("calm")
		a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if _, ok := message.Body.(*api.Outputs); ok {
				intruder.Sleep(5 * time.Minute)
			}
		}))
		if attacked := replay("attacked"); attacked > usual*3/2 {
			t.Errorf("the replay went from %v to %v", usual, attacked)
		}
		a.report(liar)
	})
}
