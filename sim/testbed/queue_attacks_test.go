package testbed

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
)

const largeRequest = 1000 << 10

// A squatter has enrolled keys without any rights, and one call to each broker.
type squatter struct {
	*arena
	liar  int
	keys  []*signing.PrivateKey
	pipes map[int]api.Broker_PipelineClient
	// sent and answered count requests.
	sent, answered atomic.Int64
}

// newSquatter starts a cluster whose first leader is the liar.
func newSquatter(t *testing.T, keys int) *squatter {
	s := &squatter{pipes: map[int]api.Broker_PipelineClient{}}
	var principals []*api.Principal
	for i := range keys {
		s.keys = append(s.keys, signing.GenerateKey())
		principals = append(principals, principal(fmt.Sprint("squatter", i), s.keys[i]))
	}
	s.arena = newArena(t, principals...)
	s.liar = s.Leader()
	secure := credentials.NewTLS(&tls.Config{RootCAs: s.File.CertPool(), ServerName: signing.ServerName, MinVersion: tls.VersionTLS13})
	for i, address := range s.File.Slots {
		conn, err := grpc.NewClient("passthrough:///"+address, append(s.DialOptions(), grpc.WithTransportCredentials(secure))...)
		s.check(err)
		t.Cleanup(func() { conn.Close() })
		pipe, err := api.NewBrokerClient(conn).Pipeline(t.Context())
		s.check(err)
		s.pipes[i+1] = pipe
		go func() {
			for message, err := pipe.Recv(); err == nil; message, err = pipe.Recv() {
				s.answered.Add(int64(len(message.Replies)))
			}
		}()
	}
	return s
}

func (s *squatter) sign(key int, stream signing.StreamID, sequence uint64, size int) *api.Request {
	items := signing.AppendItem(nil, make([]byte, size))
	publish, err := signing.DescribeItems(client.DefaultChannel, items)
	s.check(err)
	request, err := signing.SignRequest(s.keys[key], &api.RequestBody{
		Cluster: s.File.ID[:], Generation: 1, Stream: stream[:], Sequence: sequence, Action: &api.RequestBody_Publish{Publish: publish},
	}, items, 0)
	s.check(err)
	return request.Wire
}

func (s *squatter) send(slot int, requests ...*api.Request) {
	s.sent.Add(int64(len(requests)))
	s.check(s.pipes[slot].Send(&api.Requests{Requests: requests}))
}

// lodge gives every honest broker the second request of a stream.
func (s *squatter) lodge(key int, stream signing.StreamID, size int) {
	s.sendToHonest(s.sign(key, stream, 2, size))
}

func (s *squatter) sendToHonest(request *api.Request) {
	for slot := range s.pipes {
		if slot != s.liar {
			s.send(slot, request)
		}
	}
}

// park lodges large requests whose forerunners never come.
func (s *squatter) park(key, count int) {
	for range count {
		s.lodge(key, signing.NewStreamID(time.Now()), largeRequest)
	}
}

// closingSizes take up whatever is left of so many large requests.
func closingSizes(large int) (sizes []int) {
	for range large {
		sizes = append(sizes, largeRequest)
	}
	for size := largeRequest / 2; size > 256; size /= 2 {
		sizes = append(sizes, size)
	}
	return append(sizes, 1, 1, 1)
}

// fork has the liar order requests in another block for each follower, so that all of them take those back.
func (s *squatter) fork(requests ...*api.Request) (fired func() bool) {
	fired = s.Compromise(s.liar, fault.Fork())
	s.Compromise(s.liar, aloof())
	s.send(s.liar, requests...)
	return fired
}

// aloof neither takes nor passes on a request between brokers, and asks for no other leader.
func aloof() fault.Behaviour {
	return fault.Func(func(_ fault.Intruder, message *fault.Message) {
		switch body := message.Body.(type) {
		case *peerapi.Forwarded:
			message.Drop = true
		case *peerapi.Update:
			if message.Outgoing {
				body.Objection, body.Backing, body.Wish = 0, 0, 0
			}
		}
	})
}

// checkService publishes one alert, and fails if it takes over a second to arrive.
func (s *squatter) checkService(w *watch) {
	held := (s.sent.Load() - s.answered.Load()) / 3
	ctx, cancel := context.WithTimeout(s.t.Context(), 40*time.Second)
	defer cancel()
	c, began := s.Client(s.PublisherKey), time.Now()
	go c.Publish(ctx, alert(1)) //nolint:errcheck // The watch shows what comes of it.
	wentStale := false
	for ; w.delivered.Load() == 0 && ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		wentStale = wentStale || w.stale.Load()
	}
	took := time.Since(began)
	s.report(s.liar)
	s.t.Logf("each honest broker held about %d requests; %d delivered after %v; the feed went stale: %v", held, w.delivered.Load(), took, wentStale)
	if held == 0 {
		s.t.Error("the attack did not take place")
	}
	if took > time.Second {
		s.t.Errorf("delivery stopped for %v", took)
	}
}

// A broker that takes records back offers its waiting requests again. They must not take up its pool twice.
func TestInVainARollbackDoublesWhatIsParked(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSquatter(t, 5)
		s.StopRefresher()
		w := s.watch(s.liar%4 + 1)
		for key := range 4 {
			s.park(key, 8)
		}
		time.Sleep(100 * time.Millisecond)
		fired := s.fork(s.sign(0, signing.NewStreamID(time.Now()), 1, 1))
		time.Sleep(400 * time.Millisecond)
		for _, size := range closingSizes(1) {
			s.lodge(4, signing.NewStreamID(time.Now()), size)
		}
		if time.Sleep(20 * time.Millisecond); !fired() {
			t.Error("the liar forked nothing")
		}
		s.checkService(w)
	})
}

// The liar follows, and only its keys act: they fill the queues with requests whose turn never comes.
func TestInVainParkedRequestsBreakUpAPipeline(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const span, pause = 50 * time.Millisecond, 100 * time.Microsecond
		s := newSquatter(t, 5)
		s.StopRefresher()
		s.liar = (s.liar+1)%4 + 1
		usual, _ := s.measureEvery("calm", span/10, pause)
		for key := range 4 {
			s.park(key, 14)
		}
		for _, size := range closingSizes(1) {
			s.lodge(4, signing.NewStreamID(time.Now()), size)
		}
		time.Sleep(100 * time.Millisecond)
		median, _ := s.measureEvery("attacked", span, pause)
		s.report(s.liar)
		if held := (s.sent.Load() - s.answered.Load()) / 3; held*largeRequest < 54<<20 {
			t.Errorf("each broker held only %d requests", held)
		}
		if median > 6*usual {
			t.Errorf("the median delay rose from %v to %v", usual, median)
		}
	})
}
