package client

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"

	"google.golang.org/grpc/peer"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

const (
	// maxPipes keeps a conduit's requests in flight below the number at which a broker stops reading.
	maxPipes = 64
	// A message ends with the request that reaches either of these.
	messageRequests = 256
	messageBytes    = 256 << 10
)

// A conduit is one Pipeline stream. Publishers share it, so that their requests and receipts share messages.
// Its own goroutines do the I/O, so that no broker can block a sender.
type conduit struct {
	client *Client
	slot   int
	cancel context.CancelFunc
	// filled says that a pipe is ready.
	filled chan struct{}

	mu    sync.Mutex
	pipes []*pipe
	// ready holds the pipes that have requests to send, in turn.
	ready []*pipe
	// awaited lets one reply through for each copy of a request that was offered.
	awaited map[signing.Hash]awaited
	ended   bool
}

type awaited struct {
	pipe   *pipe
	copies int
}

// openPipe gives a sender a share of a conduit to a slot.
func (c *Client) openPipe(slot int, events *mailbox) *pipe {
	c.conduitsMu.Lock()
	defer c.conduitsMu.Unlock()
	p := &pipe{slot: slot, events: events}
	for _, open := range c.conduits {
		if open.slot == slot && open.join(p) {
			return p
		}
	}
	ctx, cancel := context.WithCancel(c.ctx)
	opened := &conduit{client: c, slot: slot, cancel: cancel, filled: make(chan struct{}, 1), awaited: map[signing.Hash]awaited{}}
	opened.join(p)
	// Once the client is closed, the sender ends without being told.
	if c.spawn(func() { opened.run(ctx) }) {
		c.conduits = append(c.conduits, opened)
	}
	return p
}

func (d *conduit) join(p *pipe) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended || len(d.pipes) == maxPipes {
		return false
	}
	p.conduit, d.pipes = d, append(d.pipes, p)
	return true
}

// leave drops what a pipe has not sent. The last to leave closes the stream.
func (d *conduit) leave(p *pipe) {
	d.mu.Lock()
	defer d.mu.Unlock()
	isIt := func(other *pipe) bool { return other == p }
	d.pipes, d.ready = slices.DeleteFunc(d.pipes, isIt), slices.DeleteFunc(d.ready, isIt)
	maps.DeleteFunc(d.awaited, func(_ signing.Hash, a awaited) bool { return a.pipe == p })
	if len(d.pipes) == 0 {
		d.ended = true
		d.cancel()
	}
}

// end closes the stream, and tells all its pipes why.
func (d *conduit) end(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cancel()
	for _, p := range d.pipes {
		p.events.put(pipeEvent{pipe: p, err: cause})
	}
	d.ended, d.pipes, d.ready, d.awaited = true, nil, nil, nil
}

func (d *conduit) run(ctx context.Context) {
	d.end(d.carry(ctx))
	c := d.client
	c.conduitsMu.Lock()
	defer c.conduitsMu.Unlock()
	c.conduits = slices.DeleteFunc(c.conduits, func(other *conduit) bool { return other == d })
}

func (d *conduit) carry(ctx context.Context) error {
	broker, err := d.client.connection(d.slot)
	if err != nil {
		return err
	}
	stream, err := broker.Pipeline(ctx)
	if err != nil {
		return err
	}
	if err := d.client.admit(d.slot, stream); err != nil {
		return err
	}
	d.client.spawn(func() { d.send(ctx, stream) })
	return d.receive(stream)
}

func (d *conduit) send(ctx context.Context, stream api.Broker_PipelineClient) {
	remote, _ := peer.FromContext(stream.Context())
	var admittedBy *signing.Roster
	for {
		select {
		case <-d.filled:
		case <-ctx.Done():
			return
		}
		// The senders that are about to offer something go first. A lone request waits for nothing.
		runtime.Gosched()
		// The stream may outlive the membership of the broker at its other end.
		if roster, _ := d.client.trust.current(); roster != admittedBy {
			if admittedBy = roster; !isMember(roster, d.slot, remote) {
				d.end(errNotMember)
				return
			}
		}
		if requests := d.take(); len(requests) > 0 && stream.Send(&api.Requests{Requests: requests}) != nil {
			return // Recv reports why.
		}
	}
}

// take returns the requests of the next message. A pipe with more goes to the back, so a long backlog holds no other up.
func (d *conduit) take() (requests []*api.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for size := 0; len(d.ready) > 0; {
		if len(requests) == messageRequests || size >= messageBytes {
			signal(d.filled)
			break
		}
		p := d.ready[0]
		requests, size = append(requests, p.outgoing[0].Wire), size+p.outgoing[0].Size()
		p.outgoing[0], p.outgoing, d.ready = nil, p.outgoing[1:], d.ready[1:]
		if len(p.outgoing) > 0 {
			d.ready = append(d.ready, p)
		}
	}
	return requests
}

func (d *conduit) receive(stream api.Broker_PipelineClient) error {
	var roster *signing.Roster
	var certificate *api.Quorum
	for {
		message, err := stream.Recv()
		if err != nil {
			return err
		}
		for _, reply := range message.Replies {
			if len(reply.GetRequestHash()) != len(signing.Hash{}) {
				return errors.New("its reply names no request")
			}
			if receipt := reply.GetReceipt(); receipt != nil {
				if receipt.Roster != nil {
					if roster, err = d.client.trust.learn(receipt.Roster); err != nil {
						return err
					}
				}
				certificate = cmp.Or(receipt.Certificate, certificate)
				receipt.Certificate = certificate
			}
			if p := d.claim(signing.Hash(reply.RequestHash)); p != nil {
				p.events.put(pipeEvent{pipe: p, reply: reply, roster: roster})
			}
		}
	}
}

// claim returns the pipe that awaits a reply to a request, or nil.
func (d *conduit) claim(hash signing.Hash) *pipe {
	d.mu.Lock()
	defer d.mu.Unlock()
	a, found := d.awaited[hash]
	if !found {
		return nil
	}
	if a.copies--; a.copies > 0 {
		d.awaited[hash] = a
	} else {
		delete(d.awaited, hash)
	}
	a.pipe.unanswered--
	return a.pipe
}
