package consensus

import (
	"context"
	"time"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/backlog"
	"github.com/tocsin/tocsin/signing"
)

// forward offers the pool to the leader. Each round starts from the oldest request,
// and lasts until the leader changes or a request has waited too long.
func (e *epoch) forward() {
	for e.ctx.Err() == nil {
		round, cancel := context.WithCancel(e.ctx)
		e.r.mu.Lock()
		leader := e.leader
		e.stopOffering = cancel
		e.r.mu.Unlock()
		if leader == 0 {
			<-round.Done()
		} else if e.offer(round, leader) != nil {
			sleep(round, e.timeout/8)
		}
		cancel()
	}
}

func (e *epoch) offer(ctx context.Context, leader int) error {
	send := func(request *signing.Request) error {
		e.enqueue(request, e.slot)
		return nil
	}
	if leader != e.slot {
		stream, err := e.peers[leader].Forward(ctx, grpc.WaitForReady(true))
		if err != nil {
			return err
		}
		send = func(request *signing.Request) error {
			return stream.Send(&peerapi.Forwarded{RosterHash: e.roster.Hash[:], Request: request.Wire})
		}
	}
	var seen uint64
	for first := true; first || e.r.submitted.wait(ctx); first = false {
		var requests []*signing.Request
		requests, seen = e.r.pool.After(seen)
		for _, request := range requests {
			if e.r.standing(request) != backlog.Never {
				if err := send(request); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (e *epoch) enqueue(request *signing.Request, from int) {
	e.queue.Add(request, from, time.Now())
	e.toPropose.raise()
}

// receive takes a request that the member in slot has forwarded. An honest member has verified it.
func (e *epoch) receive(slot int, forwarded *peerapi.Forwarded) error {
	if leader := e.sequencer.Leader(); leader != 0 && leader != e.slot {
		return nil
	}
	request, err := signing.ParseRequest(forwarded.Request)
	if err == nil {
		if e.queue.Has(request.Hash) || e.r.standing(request) == backlog.Never {
			return nil
		}
		err = request.Verify(e.r.config.Cluster.ID, e.roster.Delegation.Generation)
	}
	if err != nil {
		e.complain(grievance{kind: peerapi.Complaint_KIND_GUARD, accused: slot}, "forwarded a request that it should have rejected: "+err.Error())
		return err
	}
	e.enqueue(request, slot)
	return nil
}
