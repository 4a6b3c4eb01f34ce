package client_test

import (
	"context"
	"sync"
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

// A queueJumper is a leader that passes a publisher's second request to the followers before they have its first.
// It needs no key but its own, and signs nothing false.
type queueJumper struct {
	slot    int
	brokers []api.BrokerClient
	hold    time.Duration

	mu        sync.Mutex
	held      map[uint64]*api.Request
	forwarded map[uint64]bool
	// next is the first sequence number that it has not let through.
	next uint64
}

func (j *queueJumper) Intercept(_ fault.Intruder, message *fault.Message) {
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
	j.mu.Lock()
	defer j.mu.Unlock()
	sequence := request.Body.Sequence
	if j.next == 0 {
		j.next = sequence
	}
	j.held[sequence], j.forwarded[sequence] = request.Wire, j.forwarded[sequence] || fromPeer
	message.Drop = sequence >= j.next
}

func (j *queueJumper) look(ahead uint64) (request *api.Request, forwarded bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.held[j.next+ahead], j.forwarded[j.next+ahead]
}

func (j *queueJumper) run(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	submit := func(slot int, request *api.Request) {
		calls.Go(func() { _, _ = j.brokers[slot-1].Submit(ctx, request) })
	}
	await := func(ahead uint64, patience time.Duration) (request *api.Request) {
		for began := time.Now(); request == nil && time.Since(began) < patience && ctx.Err() == nil; time.Sleep(time.Millisecond / 2) {
			request, _ = j.look(ahead)
		}
		return request
	}
	for untimed := false; ctx.Err() == nil; {
		head := await(0, time.Hour)
		if head == nil {
			return
		}
		began, wait := time.Now(), time.Millisecond
		if untimed {
			wait = j.hold
		}
		successor := await(1, wait)
		if successor != nil {
			for slot := 1; slot <= len(j.brokers); slot++ {
				if slot != j.slot {
					submit(slot, successor)
				}
			}
			time.Sleep(max(time.Millisecond, wait-time.Since(began)))
		}
		_, followerHasHead := j.look(0)
		untimed = successor != nil && (untimed || !followerHasHead)
		j.mu.Lock()
		j.next++
		j.mu.Unlock()
		submit(j.slot, head)
	}
}

// One ordinary publisher sends 50 small alerts a second, and now and then two in quick succession.
func TestInVainALeaderPutsAStreamOutOfTurn(t *testing.T) {
	t.Parallel()
	for name, maxBatch := range map[string]int{"batched": 0, "unbatched": 1} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { putOutOfTurn(t, maxBatch) }) })
	}
}

func putOutOfTurn(t *testing.T, maxBatch int) {
	cluster := unattended(t, testbed.Options{})
	leader, c := cluster.Leader(), cluster.Client(cluster.PublisherKey)
	liar := &queueJumper{
		slot: leader, brokers: newPlainPublisher(t, cluster).brokers, hold: 500 * time.Millisecond,
		held: map[uint64]*api.Request{}, forwarded: map[uint64]bool{},
	}
	for _, broker := range liar.brokers {
		must(broker.Status(patient(t), &api.StatusRequest{}))(t)
	}
	s := must(c.Subscribe(patient(t), client.Query{Service: "maps"}))(t)
	p := must(c.NewPublisher(client.PublisherOptions{MaxBatch: maxBatch}))(t)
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
				if i%7 == 3 {
					time.Sleep(time.Millisecond / 4)
				} else {
					time.Sleep(20 * time.Millisecond)
				}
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
	calm := delays(30)
	cluster.Compromise(leader, liar)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { liar.run(ctx) })
	attacked := delays(150)
	stop()
	running.Wait()
	if median(attacked) > 50*time.Millisecond {
		t.Errorf("the median delay of delivery went from %v to %v", median(calm), median(attacked))
	}
}
