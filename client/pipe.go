package client

import (
	"cmp"
	"context"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

// A pipe is one Pipeline stream. Its own goroutines do the I/O, so that no broker can block the sender.
type pipe struct {
	slot     int
	outgoing chan *api.Request
	close    context.CancelFunc
}

// A pipeEvent is a reply, or the error that ended the pipe.
type pipeEvent struct {
	pipe  *pipe
	reply *api.SubmitReply
	// roster is the verified roster of the latest receipt that had one.
	roster *signing.Roster
	err    error
}

func (s *sender) openPipe(ctx context.Context, slot int) *pipe {
	p := &pipe{slot: slot, outgoing: make(chan *api.Request, maxInFlight)}
	ctx, p.close = context.WithCancel(ctx)
	tell := func(event pipeEvent) {
		select {
		case s.events <- event:
		case <-ctx.Done():
		}
	}
	s.piping.Go(func() { tell(pipeEvent{pipe: p, err: s.carry(ctx, p, tell)}) })
	return p
}

func (p *pipe) offer(request *api.Request) bool {
	select {
	case p.outgoing <- request:
		return true
	default:
		return false
	}
}

func (s *sender) carry(ctx context.Context, p *pipe, tell func(pipeEvent)) error {
	broker, err := s.client.connection(p.slot)
	if err != nil {
		return err
	}
	stream, err := broker.Pipeline(ctx)
	if err != nil {
		return err
	}
	if err := s.client.admit(p.slot, stream); err != nil {
		return err
	}
	s.piping.Go(func() {
		for {
			select {
			case request := <-p.outgoing:
				if stream.Send(request) != nil {
					return // Recv reports why.
				}
			case <-ctx.Done():
				return
			}
		}
	})
	var roster *signing.Roster
	var certificate *api.Quorum
	for {
		reply, err := stream.Recv()
		if signed := reply.GetReceipt().GetRoster(); signed != nil {
			roster, err = s.client.trust.learn(signed)
		}
		if err != nil {
			return err
		}
		if receipt := reply.GetReceipt(); receipt != nil {
			certificate = cmp.Or(receipt.Certificate, certificate)
			receipt.Certificate = certificate
		}
		tell(pipeEvent{pipe: p, reply: reply, roster: roster})
	}
}
