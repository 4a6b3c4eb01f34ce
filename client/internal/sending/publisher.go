package sending

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// The window: what a publisher holds, sent or not, before Send blocks.
const (
	maxWindowBytes    = 8 << 20
	maxWindowRequests = 1024
)

// A Publisher is one ordered stream of requests. Callers fill its batches, and its sender takes them.
type Publisher struct {
	hub      *Hub
	key      *signing.PrivateKey
	maxBatch int
	cancel   context.CancelFunc
	// wake tells the sender that a batch or an event may be ready. stopped is closed when it has ended.
	wake, stopped chan struct{}

	mu sync.Mutex
	// queued holds the batches that the sender has not taken. Only the last can grow.
	queued []*Batch
	// unfinished holds every batch from the oldest without a result on.
	unfinished []*Batch
	bytes      int
	// wanted is the count at which the sender will take a batch that is not full.
	wanted int
	// nextSize guesses the size of the next batch.
	nextSize int
	scratch  []byte
	// packs is set if each Send is another caller's.
	packs bool
	// room, if anyone waits for it, is closed when the window shrinks.
	room chan struct{}
	err  error
}

// NewPublisher takes nil and 0 for the defaults.
func (c *Hub) NewPublisher(key *signing.PrivateKey, maxBatch int) (*Publisher, error) {
	p := &Publisher{
		hub: c, key: cmp.Or(key, c.Key), maxBatch: min(cmp.Or(maxBatch, signing.MaxItems), signing.MaxItems),
		wake: make(chan struct{}, 1), stopped: make(chan struct{}), wanted: 1,
	}
	if p.key == nil {
		return nil, failure.NeedsKey()
	}
	if p.maxBatch < 0 {
		return nil, failure.New(failure.ErrInvalid, "MaxBatch cannot be negative")
	}
	var ctx context.Context
	ctx, p.cancel = context.WithCancel(c.Context())
	if !c.Spawn(func() { newSender(p).run(ctx) }) {
		return nil, failure.ErrClosed
	}
	return p, nil
}

// Send queues the notification that encode appends, and returns its batch and its index there.
func (p *Publisher) Send(ctx context.Context, channel string, encode func([]byte) ([]byte, error)) (b *Batch, index int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.awaitRoom(ctx); err != nil {
		return nil, 0, err
	}
	if p.scratch, err = encode(p.scratch[:0]); err != nil {
		return nil, 0, err
	}
	if len(p.queued) > 0 {
		b = p.queued[len(p.queued)-1]
	}
	if b == nil || b.full || b.Channel != channel || !b.Fits(p.scratch, p.maxBatch) {
		b = &Batch{Channel: channel, packed: p.packs, items: make([]byte, 0, max(p.nextSize, itemSize(p.scratch))), done: make(chan struct{})}
		p.push(b)
	}
	b.Add(p.scratch)
	p.bytes += itemSize(p.scratch)
	if b.full = b.Count == p.maxBatch; b.full || b.Count == p.wanted {
		wait.Signal(p.wake)
	}
	return b, b.Count - 1, nil
}

// Flush waits until every batch so far has a result.
func (p *Publisher) Flush(ctx context.Context) error {
	p.mu.Lock()
	waiting := slices.Clone(p.unfinished)
	p.mu.Unlock()
	for _, b := range waiting {
		select {
		case <-b.done:
		case <-ctx.Done():
			return failure.WithContext(ctx, failure.New(failure.ErrUnknown, "some notifications have no verdict yet"))
		}
	}
	return p.Err()
}

// Close gives up on whatever has no result yet.
func (p *Publisher) Close() {
	p.cancel()
	<-p.stopped
}

// Err says why the publisher has stopped, if it has.
func (p *Publisher) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

func (p *Publisher) enqueue(ctx context.Context, b *Batch) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.awaitRoom(ctx); err != nil {
		return err
	}
	p.push(b)
	p.bytes += len(b.items)
	return nil
}

func (p *Publisher) push(b *Batch) {
	if len(p.queued) > 0 {
		p.queued[len(p.queued)-1].full = true
	}
	p.queued, p.unfinished = append(p.queued, b), append(p.unfinished, b)
	wait.Signal(p.wake)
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
func (p *Publisher) take(wanted int) *Batch {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wanted = wanted
	if len(p.queued) == 0 || (!p.queued[0].full && p.queued[0].Count < wanted) {
		return nil
	}
	b := p.queued[0]
	p.queued[0], p.queued = nil, p.queued[1:]
	// Without the margin, half of all batches would outgrow their room just before their end, and be copied.
	p.nextSize = min(len(b.items)*9/8, signing.MaxItemsBytes)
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
		case b.Finished():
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
