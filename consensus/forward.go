package consensus

import (
	"context"
	"time"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/backlog"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// forward offers the pool to the leader. Each round starts from the oldest request,
// and lasts until the leader changes or a request has waited too long.
func (o *ordering) forward() {
	// Until the view is entered, the state may hold requests that have been taken back.
	for o.await(o.entered) {
		round, cancel := context.WithCancel(o.ctx)
		o.r.mu.Lock()
		leader := o.leader
		o.stopOffering = cancel
		o.r.mu.Unlock()
		if leader == 0 {
			<-round.Done()
		} else if o.offer(round, leader) != nil {
			wait.Sleep(round, o.timeout/8)
		}
		cancel()
	}
}

func (o *ordering) offer(ctx context.Context, leader int) error {
	send := func(request *signing.Request) error {
		o.enqueue(request, o.slot)
		return nil
	}
	if leader != o.slot {
		stream, err := o.peers[leader].Forward(ctx, grpc.WaitForReady(true))
		if err != nil {
			return err
		}
		send = func(request *signing.Request) error {
			return stream.Send(&peerapi.Forwarded{RosterHash: o.roster.Hash[:], View: o.start.View, Request: request.Wire})
		}
	}
	var seen uint64
	for first := true; first || o.r.submitted.wait(ctx); first = false {
		var requests []*signing.Request
		requests, seen = o.r.pool.After(seen)
		for _, request := range requests {
			if o.r.standing(request) != backlog.Never {
				if err := send(request); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (o *ordering) enqueue(request *signing.Request, from int) {
	o.queue.Add(request, o.r.lineOf(request), from, time.Now())
	o.toPropose.raise()
}
