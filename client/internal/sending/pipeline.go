package sending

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
	"github.com/tocsin/tocsin/client/internal/brokers"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

const (
	// maxShares keeps a pipeline's requests in flight below the number at which a broker stops reading.
	maxShares = 64
	// A message ends with the request that reaches either of these.
	messageRequests = 256
	messageBytes    = 256 << 10
)

// A pipeline is one Pipeline stream. Publishers share it, so that their requests and receipts share messages.
// Its own goroutines do the I/O, so that no broker can block a sender.
type pipeline struct {
	hub    *Hub
	slot   int
	cancel context.CancelFunc
	// filled says that a share is ready.
	filled chan struct{}

	mu     sync.Mutex
	shares []*share
	// ready holds the shares that have requests to send, in turn.
	ready []*share
	// awaited lets one reply through for each copy of a request that was offered.
	awaited map[signing.Hash]awaited
	ended   bool
}

type awaited struct {
	share  *share
	copies int
}

// openShare gives a sender a share of a pipeline to a slot.
func (c *Hub) openShare(slot int, events *mailbox) *share {
	c.pipelinesMu.Lock()
	defer c.pipelinesMu.Unlock()
	p := &share{slot: slot, events: events}
	for _, open := range c.pipelines {
		if open.slot == slot && open.join(p) {
			return p
		}
	}
	ctx, cancel := context.WithCancel(c.Context())
	opened := &pipeline{hub: c, slot: slot, cancel: cancel, filled: make(chan struct{}, 1), awaited: map[signing.Hash]awaited{}}
	opened.join(p)
	// Once the client is closed, the sender ends without being told.
	if c.Spawn(func() { opened.run(ctx) }) {
		c.pipelines = append(c.pipelines, opened)
	}
	return p
}

func (d *pipeline) join(p *share) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended || len(d.shares) == maxShares {
		return false
	}
	p.pipeline, d.shares = d, append(d.shares, p)
	return true
}

// leave drops what a share has not sent. The last to leave closes the stream.
func (d *pipeline) leave(p *share) {
	d.mu.Lock()
	defer d.mu.Unlock()
	isIt := func(other *share) bool { return other == p }
	d.shares, d.ready = slices.DeleteFunc(d.shares, isIt), slices.DeleteFunc(d.ready, isIt)
	maps.DeleteFunc(d.awaited, func(_ signing.Hash, a awaited) bool { return a.share == p })
	if len(d.shares) == 0 {
		d.ended = true
		d.cancel()
	}
}

// end closes the stream, and tells all its shares why.
func (d *pipeline) end(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cancel()
	for _, p := range d.shares {
		p.events.put(shareEvent{share: p, err: cause})
	}
	d.ended, d.shares, d.ready, d.awaited = true, nil, nil, nil
}

func (d *pipeline) run(ctx context.Context) {
	d.end(d.carry(ctx))
	c := d.hub
	c.pipelinesMu.Lock()
	defer c.pipelinesMu.Unlock()
	c.pipelines = slices.DeleteFunc(c.pipelines, func(other *pipeline) bool { return other == d })
}

func (d *pipeline) carry(ctx context.Context) error {
	broker, err := d.hub.Connection(d.slot)
	if err != nil {
		return err
	}
	stream, err := broker.Pipeline(ctx)
	if err != nil {
		return err
	}
	if err := d.hub.Admit(d.slot, stream); err != nil {
		return err
	}
	d.hub.Spawn(func() { d.send(ctx, stream) })
	return d.receive(stream)
}

func (d *pipeline) send(ctx context.Context, stream api.Broker_PipelineClient) {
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
		if roster, _ := d.hub.Trust.Current(); roster != admittedBy {
			if admittedBy = roster; !brokers.IsMember(roster, d.slot, remote) {
				d.end(brokers.ErrNotMember)
				return
			}
		}
		if requests := d.take(); len(requests) > 0 && stream.Send(&api.Requests{Requests: requests}) != nil {
			return // Recv reports why.
		}
	}
}

// take returns the requests of the next message. A share with more goes to the back, so a long backlog holds no other up.
func (d *pipeline) take() (requests []*api.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for size := 0; len(d.ready) > 0; {
		if len(requests) == messageRequests || size >= messageBytes {
			wait.Signal(d.filled)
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

func (d *pipeline) receive(stream api.Broker_PipelineClient) error {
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
					if roster, err = d.hub.Trust.Learn(receipt.Roster); err != nil {
						return err
					}
				}
				certificate = cmp.Or(receipt.Certificate, certificate)
				receipt.Certificate = certificate
			}
			if p := d.claim(signing.Hash(reply.RequestHash)); p != nil {
				p.events.put(shareEvent{share: p, reply: reply, roster: roster})
			}
		}
	}
}

// claim returns the share that awaits a reply to a request, or nil.
func (d *pipeline) claim(hash signing.Hash) *share {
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
	a.share.unanswered--
	return a.share
}
