package client

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/tocsin/tocsin/signing"
)

// The window: what a publisher holds, sent or not, before Send blocks.
const (
	maxWindowBytes    = 8 << 20
	maxWindowRequests = 1024
)

var errNeedsKey = failure(ErrInvalid, "this needs a key to sign with, and none was given")

// PublisherOptions configure a [Publisher].
type PublisherOptions struct {
	// Key replaces the client's.
	Key *signing.PrivateKey
	// MaxBatch bounds the notifications under one signature. The default, and the most, is [signing.MaxItems].
	MaxBatch int
}

// A Publisher pipelines notifications, which take effect in the order of the calls to Send, once each.
// It never waits to fill a batch: what arrives while earlier requests are under way shares a signature.
//
// After one notification ends as [Unknown] or [Rejected], all later ones fail, so none can overtake it.
// Make a new publisher to go on. A refusal or a conflict does not stop it.
type Publisher struct {
	client   *Client
	key      *signing.PrivateKey
	maxBatch int
	cancel   context.CancelFunc
	// wake tells the sender that a batch or an event may be ready. stopped is closed when it has ended.
	wake, stopped chan struct{}

	mu sync.Mutex
	// queued holds the batches that the sender has not taken. Only the last can grow.
	queued []*batch
	// unfinished holds every batch from the oldest without a result on.
	unfinished []*batch
	bytes      int
	// wanted is the count at which the sender will take a batch that is not full.
	wanted int
	// lastSize guesses the size of the next batch.
	lastSize int
	scratch  []byte
	// room, if anyone waits for it, is closed when the window shrinks.
	room chan struct{}
	err  error
}

// NewPublisher opens an ordered stream of notifications. Publishers share the client's connections.
func (c *Client) NewPublisher(options PublisherOptions) (*Publisher, error) {
	p := &Publisher{
		client: c, key: cmp.Or(options.Key, c.options.Key), maxBatch: min(cmp.Or(options.MaxBatch, signing.MaxItems), signing.MaxItems),
		wake: make(chan struct{}, 1), stopped: make(chan struct{}), wanted: 1,
	}
	if p.key == nil {
		return nil, errNeedsKey
	}
	if p.maxBatch < 0 {
		return nil, failure(ErrInvalid, "MaxBatch cannot be negative")
	}
	var ctx context.Context
	ctx, p.cancel = context.WithCancel(c.ctx)
	if !c.spawn(func() { newSender(p).run(ctx) }) {
		return nil, ErrClosed
	}
	return p, nil
}

// Send queues a notification. It blocks only while the window is full, and ctx bounds only that.
// If it returns an error, the notification was not sent.
func (p *Publisher) Send(ctx context.Context, n Notification) (Pending, error) {
	n, err := n.sealedBy(p.client.options.Seal)
	if err != nil {
		return Pending{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.awaitRoom(ctx); err != nil {
		return Pending{}, err
	}
	if p.scratch, err = n.appendChecked(p.scratch[:0]); err != nil {
		return Pending{}, err
	}
	var b *batch
	if len(p.queued) > 0 {
		b = p.queued[len(p.queued)-1]
	}
	if b == nil || b.full || b.channel != n.channel() || !b.fits(p.scratch, p.maxBatch) {
		b = &batch{channel: n.channel(), items: make([]byte, 0, max(p.lastSize, itemSize(p.scratch))), done: make(chan struct{})}
		p.push(b)
	}
	b.add(p.scratch)
	p.bytes += itemSize(p.scratch)
	if b.full = b.count == p.maxBatch; b.full || b.count == p.wanted {
		signal(p.wake)
	}
	return Pending{b, b.count - 1}, nil
}

// Flush waits until everything sent so far has a result. It returns an error if the publisher
// has failed; refusals and conflicts show only in each notification's own result.
func (p *Publisher) Flush(ctx context.Context) error {
	p.mu.Lock()
	waiting := slices.Clone(p.unfinished)
	p.mu.Unlock()
	for _, b := range waiting {
		select {
		case <-b.done:
		case <-ctx.Done():
			return withContext(ctx, failure(ErrUnknown, "some notifications have no verdict yet"))
		}
	}
	return p.failure()
}

// Close gives up on whatever has no result yet. Call [Publisher.Flush] first to wait for it.
func (p *Publisher) Close() error {
	p.cancel()
	<-p.stopped
	return nil
}

func (p *Publisher) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

func (p *Publisher) enqueue(ctx context.Context, b *batch) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.awaitRoom(ctx); err != nil {
		return err
	}
	p.push(b)
	p.bytes += len(b.items)
	return nil
}

func (p *Publisher) push(b *batch) {
	if len(p.queued) > 0 {
		p.queued[len(p.queued)-1].full = true
	}
	p.queued, p.unfinished = append(p.queued, b), append(p.unfinished, b)
	signal(p.wake)
}

// awaitRoom is called, and returns, with the lock held.
func (p *Publisher) awaitRoom(ctx context.Context) error {
	for p.err == nil && (p.bytes >= maxWindowBytes || len(p.unfinished) >= maxWindowRequests) {
		if p.room == nil {
			p.room = make(chan struct{})
		}
		room := p.room
		p.mu.Unlock()
		select {
		case <-room:
			p.mu.Lock()
		case <-ctx.Done():
			p.mu.Lock()
			return ctx.Err()
		}
	}
	return p.err
}

// take returns the next batch if it is full or holds the wanted count.
func (p *Publisher) take(wanted int) *batch {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wanted = wanted
	if len(p.queued) == 0 || (!p.queued[0].full && p.queued[0].count < wanted) {
		return nil
	}
	b := p.queued[0]
	p.queued[0], p.queued = nil, p.queued[1:]
	p.lastSize = len(b.items)
	return b
}

// release frees the window of the oldest batch, which has its result.
func (p *Publisher) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bytes -= len(p.unfinished[0].items)
	p.unfinished[0], p.unfinished = nil, p.unfinished[1:]
	p.announceRoom()
}

func (p *Publisher) announceRoom() {
	if p.room != nil {
		close(p.room)
		p.room = nil
	}
}

// stop ends every batch that has no result: those that were signed with the given outcome, and the rest as unsent.
func (p *Publisher) stop(outcome Outcome, err, unsent error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = unsent
	for _, b := range p.unfinished {
		switch {
		case b.finished():
		case b.request != nil:
			b.fail(outcome, err)
			p.err = err
		default:
			b.fail(Unsent, unsent)
		}
	}
	p.queued, p.unfinished = nil, nil
	p.announceRoom()
}
