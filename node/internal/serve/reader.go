package serve

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/feed"
	"github.com/tocsin/tocsin/node/internal/policy"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

const (
	// replyBytes is how much is linked between two vouches, and so about what a stalled reader holds.
	replyBytes = 256 << 10
	// slice is how long a reader works before it has to queue for a worker again.
	slice = 2 * time.Millisecond
	// maxSilence is how long a working reader sits on outputs that do not fill a reply.
	maxSilence = 50 * time.Millisecond
)

// A reader serves one Read call, and is the [feed.Host] of its feed. It pulls from
// the ledger at its client's pace, so a slow client holds up nothing but this goroutine.
type reader struct {
	*Service
	ctx    context.Context
	stream api.Broker_ReadServer
	client *connection

	// The listening goroutine feeds these. asked has room for one, and deaf is closed when it ends.
	greetings   chan *api.ReadRequest
	challenge   atomic.Pointer[challenge]
	asked, deaf chan struct{}

	// greetingBytes is its part of the connection's.
	greetingBytes int64

	// session is nil once it has been erased.
	sessionMu sync.Mutex
	session   *signing.Session

	state  *state.State
	waiter waiter
	leave  func()
	// limits are zero for a reader with a key.
	limits policy.Limits

	writer   feed.Writer
	position uint64
	unsent   int
	echoed   *challenge
	sentAt   time.Time
	// awaited is the size of the ledger when the feed had last dealt with all of it. It is idle from then until it woke.
	awaited     uint64
	woke        time.Time
	idle, ended bool
	// replaying is set if it had not covered what echoed requires.
	replaying bool

	// filtered is set if it runs the client's own expression, and heavy if it has used up a slice since it last woke.
	filtered, heavy bool
	// working is set while it holds a worker of the lane.
	working    bool
	lane       lane
	sliceStart time.Time
}

func newReader(ctx context.Context, s *Service, stream api.Broker_ReadServer) *reader {
	return &reader{
		Service: s, ctx: ctx, stream: stream, client: connectionOf(ctx), greetings: make(chan *api.ReadRequest, 2),
		echoed: new(challenge), woke: time.Now(), asked: make(chan struct{}, 1), deaf: make(chan struct{}), waiter: waiter{signal: make(chan struct{}, 1)},
	}
}

func (r *reader) close() {
	r.rest()
	r.endGreeting()
	r.readers.resume(&r.waiter)
	r.eraseSession()
	if r.leave != nil {
		r.leave()
	}
}

func (r *reader) eraseSession() {
	r.sessionMu.Lock()
	defer r.sessionMu.Unlock()
	if r.session != nil {
		r.session.Erase()
		r.session = nil
	}
}

// Deliver implements [feed.Host].
func (r *reader) Deliver(output *feed.Output) error {
	r.writer.Add(output)
	r.unsent++
	if output.End != nil {
		r.metrics.ends.WithLabelValues(output.End.Reason).Inc()
	}
	weight := r.writer.Weight()
	if weight >= replyBytes || r.limits.Rate > 0 && r.unsent >= r.limits.Rate || r.limits.Bandwidth > 0 && weight >= r.limits.Bandwidth {
		return r.interrupt(true)
	}
	return nil
}

// Reach implements [feed.Host].
func (r *reader) Reach(record uint64) error {
	r.position = max(r.position, record)
	now := time.Now()
	if now.Sub(r.sliceStart) < slice {
		return nil
	}
	r.heavy = true
	return r.interrupt(r.challenge.Load() != r.echoed || now.Sub(r.sentAt) > maxSilence)
}

// interrupt gives up the worker, since sending can block, and queues for one again.
func (r *reader) interrupt(send bool) error {
	r.rest()
	r.heavy = r.heavy || time.Since(r.sliceStart) >= slice
	if send {
		if err := r.flush(r.writer.Weight() >= replyBytes); err != nil {
			return err
		}
	}
	return r.work(r.heavy || r.filtered)
}

// work waits for a worker and starts a slice.
func (r *reader) work(slow bool) error {
	if r.ctx.Err() != nil {
		return context.Cause(r.ctx)
	}
	if r.lane = quickLane; slow {
		r.lane = slowLane
	}
	err := r.takeWorker(r.ctx, r.client, r.lane)
	r.working, r.sliceStart = err == nil, time.Now()
	return err
}

func (r *reader) rest() {
	if r.working {
		r.working = false
		r.leaveWorker(r.client, r.lane)
	}
}

// Await implements [feed.Host].
func (r *reader) Await(size uint64, interest feed.Interest) (feed.Horizon, uint64, error) {
	r.rest()
	changed := r.Replica.View().Changed
	r.awaited, r.idle = size, true
	if err := r.flush(false); err != nil {
		return feed.Horizon{}, 0, err
	}
	if r.challenge.Load() == r.echoed {
		changed = nil
	} else {
		// Any record may be the one that a nonce waits for.
		interest.Everything = true
	}
	if r.readers.park(&r.waiter, r.state, size, interest, claim{r.writer.Chain, r.position}) {
		select {
		case <-changed:
		case <-r.waiter.signal:
		case <-r.asked:
		case <-r.ctx.Done():
		}
	}
	source, horizon, quiet := r.readers.resume(&r.waiter)
	r.idle, r.woke = false, time.Now()
	switch {
	case r.ctx.Err() != nil:
		return horizon, 0, context.Cause(r.ctx)
	case source.State != r.state:
		return horizon, 0, feed.ErrReattach
	case quiet == horizon.Size:
		// There is nothing to read, so a nonce need not wait behind slow work.
		return horizon, quiet, r.work(false)
	}
	wasHeavy := r.heavy
	r.heavy = false
	return horizon, quiet, r.work(wasHeavy || r.filtered)
}

// flush vouches, if there are new outputs or a new nonce, and then waits out any rate limit.
func (r *reader) flush(more bool) error {
	count, weight := r.unsent, r.writer.Weight()
	if err := r.vouch(more); err != nil || count == 0 || r.limits.Rate == 0 && r.limits.Bandwidth == 0 {
		return err
	}
	now := r.Now()
	r.client.mu.Lock()
	r.client.allowance.spend(now, r.limits, count, weight)
	debt := r.client.allowance.debt(now, r.limits, load{})
	r.client.mu.Unlock()
	paid := time.NewTimer(debt)
	defer paid.Stop()
	for {
		select {
		case <-paid.C:
			return nil
		case <-r.ctx.Done():
			return context.Cause(r.ctx)
		case <-r.asked:
			if err := r.vouch(false); err != nil {
				return err
			}
		}
	}
}

func (r *reader) vouch(more bool) error {
	echo, replaying := r.echo()
	if r.unsent == 0 && echo == r.echoed {
		return nil
	}
	reply := &api.ReadReply{Outputs: r.writer.Take(more), Replaying: replaying}
	r.sessionMu.Lock()
	if r.session != nil {
		reply.Vouch = r.session.Vouch(r.writer.Chain, r.position, echo.nonce)
	}
	r.sessionMu.Unlock()
	if reply.Vouch == nil {
		return errEpochEnded
	}
	r.metrics.vouched.Add(float64(r.unsent))
	r.metrics.sentBytes.Add(float64(len(reply.Outputs)))
	r.unsent, r.echoed, r.replaying, r.sentAt = 0, echo, replaying, time.Now()
	return r.stream.Send(reply)
}
