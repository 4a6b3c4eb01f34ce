package client_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

// A seatTaker is a leader that holds every second request, and gives the watching follower as many copies
// of the one after it as that has room for. So the client's own copy is deferred, which must not pause the rest.
type seatTaker struct {
	copies chan *api.Request
	primed atomic.Int64
}

func (s *seatTaker) Intercept(intruder fault.Intruder, message *fault.Message) {
	wire, _ := message.Body.(*api.Request)
	forwarded, fromPeer := message.Body.(*peerapi.Forwarded)
	if fromPeer {
		wire = forwarded.Request
	}
	if wire == nil || message.Outgoing {
		return
	}
	request, err := signing.ParseRequest(proto.CloneOf(wire))
	if err != nil {
		return
	}
	switch even := request.Body.Sequence%2 == 0; {
	case fromPeer && even && s.primed.Add(1) <= 12:
		// This starts the cycle, by letting the next request become overdue too.
		intruder.Sleep(7 * time.Millisecond)
	case fromPeer:
	case even:
		message.Drop = true
	default:
		s.copies <- request.Wire
	}
}

func TestInVainALeaderHasTheWatcherDeferTheClientsCopies(t *testing.T) {
	t.Parallel()
	synctest.Test(t, takeSeats)
}

func takeSeats(t *testing.T) {
	const copies, pause = 16, 5 * time.Millisecond
	cluster := unattended(t, testbed.Options{})
	leader, c := cluster.Leader(), cluster.Client(cluster.PublisherKey)
	watcher := must(newPlainPublisher(t, cluster).brokers[leader%4].Pipeline(t.Context()))(t)
	liar := &seatTaker{copies: make(chan *api.Request, 1<<16)}
	go func() {
		for request := range liar.copies {
			_ = watcher.Send(&api.Requests{Requests: slices.Repeat([]*api.Request{request}, copies)})
		}
	}()
	go func() {
		for err := error(nil); err == nil; _, err = watcher.Recv() {
		}
	}()
	s := must(c.Subscribe(patient(t), client.Query{Service: "maps", Source: leader%4 + 1}))(t)
	p := must(c.NewPublisher(client.PublisherOptions{MaxBatch: 1}))(t)
	number := 0
	delays := func(count int) (took []time.Duration) {
		sent, first := make(chan time.Time, count), number+1
		number += count
		go func() {
			for i := range count {
				sent <- time.Now()
				if _, err := p.Send(t.Context(), numbered("maps", first+i)); err != nil {
					t.Error(err)
				}
				time.Sleep(pause)
			}
		}()
		for i := range count {
			expectNumbers(t, s, "maps", first+i, first+i)
			took = append(took, time.Since(<-sent))
		}
		if err := p.Flush(patient(t)); err != nil {
			t.Error(err)
		}
		return took
	}
	calm := median(delays(60))
	cluster.Compromise(leader, liar)
	attacked := median(delays(200))
	if close(liar.copies); attacked > 50*time.Millisecond {
		t.Errorf("the median delay of delivery went from %v to %v", calm, attacked)
	}
}
