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

// narrowClient returns a client without a key, whose link carries so many bytes of outputs a second.
func (a *arena) narrowClient(bytesPerSecond int) *client.Client {
	narrow := func(ctx context.Context, description *grpc.StreamDesc, to *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, description, to, method, options...)
		return narrowStream{stream, bytesPerSecond}, err
	}
	c, err := client.New(a.File, client.Options{Timeout: 5 * time.Minute, DialOptions: append(a.DialOptions(), grpc.WithChainStreamInterceptor(narrow))})
	a.check(err)
	return c
}

// publishLines publishes so many notifications of 30 KiB.
func (a *arena) publishLines(count int) {
	writer := a.Client(a.PublisherKey)
	for range count {
		_, err := writer.Publish(a.t.Context(), client.Notification{Service: "logs", Type: client.ContextChange, Subtype: "bulk", Value: client.Text(strings.Repeat("x", 30<<10))})
		a.check(err)
	}
}

// replayLines returns how long it takes to read them over a narrow link.
func (a *arena) replayLines(count, source, bytesPerSecond int) time.Duration {
	c, began := a.narrowClient(bytesPerSecond), time.Now()
	defer c.Close()
	ctx, cancel := context.WithTimeout(a.t.Context(), 10*time.Minute)
	defer cancel()
	feed, err := c.Subscribe(ctx, client.Query{Service: "logs", From: client.Beginning(), Source: source})
	a.check(err)
	for range count {
		_, err := feed.Next(ctx)
		a.check(err)
	}
	return time.Since(began)
}

// Every honest source trails while it sends history over a narrow link, and each swap doubles the next one's limit.
// The liar inherits that, and sends nothing.
func TestInVainAMuteSourceInheritsTheLimitOfAReplay(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const lines, bytesPerSecond = 120, 64 << 10
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()%4 + 1
		a.publishLines(lines)
		usual := a.replayLines(lines, liar%4+1, bytesPerSecond)
		a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if _, ok := message.Body.(*api.Outputs); ok {
				intruder.Sleep(5 * time.Minute)
			}
		}))
		if attacked := a.replayLines(lines, liar%4+1, bytesPerSecond); attacked > usual*3/2 {
			t.Errorf("the replay went from %v to %v", usual, attacked)
		}
		a.report(liar)
	})
}
