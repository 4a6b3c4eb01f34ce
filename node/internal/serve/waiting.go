package serve

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

// maxWait is how long a request is kept for. It may be one whose forerunner never comes.
const maxWait = 30 * time.Second

// A turn is a place in a stream. One record takes it, whichever requests claim it.
type turn struct {
	key      signing.PublicKey
	stream   signing.StreamID
	sequence uint64
}

func turnOf(request *signing.Request) turn {
	return turn{request.Key, request.Stream, request.Body.Sequence}
}

// A waitingRequest has been admitted and has no certified record yet.
type waitingRequest struct {
	*signing.Request
	principal  string
	since      time.Time
	admittedAs state.Progress
	// ctx ends when the request stops waiting, and with it the replica's offers.
	ctx      context.Context
	cancel   context.CancelFunc
	outboxes []*outbox
	// searching is set while the archive is being searched for its record.
	searching atomic.Bool
	// withdraw ends its latest offer.
	withdraw atomic.Pointer[context.CancelFunc]

	// The lock of the accounts guards these.
	inLine   *list.Element
	released bool
}

type waitingRequests struct {
	mu     sync.Mutex
	byTurn map[turn][]*waitingRequest
}

func (w *waitingRequests) init() { w.byTurn = map[turn][]*waitingRequest{} }

// join adds a call to a request that waits already, and reports whether there is one.
//
// Any number may join, since each is charged to its own connection. With a limit for the request,
// a leader could take up the places, and so keep from a publisher the receipt of every other broker.
func (w *waitingRequests) join(request *signing.Request, out *outbox) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, waiting := range w.byTurn[turnOf(request)] {
		if waiting.Hash != request.Hash {
			continue
		}
		if len(waiting.outboxes) == cap(waiting.outboxes) {
			// Calls that have ended are charged to nobody.
			live := slices.DeleteFunc(waiting.outboxes, func(o *outbox) bool { return wait.Closed(o.ended) })
			waiting.outboxes = slices.Grow(live, len(live))
		}
		waiting.outboxes = append(waiting.outboxes, out)
		return true
	}
	return false
}

func (w *waitingRequests) add(waiting *waitingRequest) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.byTurn[turnOf(waiting.Request)] = append(w.byTurn[turnOf(waiting.Request)], waiting)
}

// whole returns the waiting copy of a record's request, which still has its items, and whether there is one.
func (w *waitingRequests) whole(request *signing.Request) (*signing.Request, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, waiting := range w.byTurn[turnOf(request)] {
		if waiting.Hash == request.Hash {
			return waiting.Request, true
		}
	}
	return request, false
}

// remove takes out one request that claims a turn or, given nil, all.
func (w *waitingRequests) remove(t turn, only *waitingRequest) []*waitingRequest {
	w.mu.Lock()
	defer w.mu.Unlock()
	claims := w.byTurn[t]
	i := slices.Index(claims, only)
	switch {
	case only != nil && i < 0:
		return nil
	case only != nil && len(claims) > 1:
		w.byTurn[t] = slices.Delete(claims, i, i+1)
		return []*waitingRequest{only}
	}
	delete(w.byTurn, t)
	return claims
}

// list keeps the order of each stream.
func (w *waitingRequests) list() []*waitingRequest {
	var all []*waitingRequest
	w.mu.Lock()
	for _, claims := range w.byTurn {
		all = append(all, claims...)
	}
	w.mu.Unlock()
	slices.SortFunc(all, func(a, b *waitingRequest) int { return cmp.Compare(a.Body.Sequence, b.Body.Sequence) })
	return all
}

func (w *waitingRequests) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.byTurn)
}

func (s *Service) enqueue(request *signing.Request, principal string, progress state.Progress, out *outbox) *api.Deferral {
	if s.waiting.join(request, out) {
		return nil
	}
	now := s.Now()
	waiting := &waitingRequest{Request: request, principal: principal, since: now, admittedAs: progress, outboxes: []*outbox{out}}
	if deferred := s.accounts.admit(s.Machine.State(), waiting); deferred != nil {
		return deferred
	}
	waiting.ctx, waiting.cancel = context.WithCancel(context.Background())
	s.waiting.add(waiting)
	for _, displaced := range s.accounts.lineUp(waiting) {
		s.finish(displaced, answer{deferral: deferral(DeferBusy, busyRetry, "this broker's queue is full, and this principal has the most in it")})
	}
	if waiting.ctx.Err() != nil {
		return nil
	}
	// The state is read again: the review after a rollback misses a request that was not yet waiting.
	if s.Machine.State().Progress(request, now) != state.Recorded {
		s.offer(waiting)
	} else if _, _, final := s.judge(request); final != nil {
		// Its record was certified just before it began to wait.
		s.finish(waiting, *final)
	}
	return nil
}

// offer replaces any earlier offer of the request, which would take up the replica's pool a second time.
func (s *Service) offer(waiting *waitingRequest) {
	ctx, withdraw := context.WithCancel(waiting.ctx)
	if earlier := waiting.withdraw.Swap(&withdraw); earlier != nil {
		(*earlier)()
	}
	if err := s.Replica.Submit(ctx, waiting.Request); errors.Is(err, consensus.ErrBusy) {
		s.finish(waiting, answer{deferral: deferral(DeferBusy, busyRetry, "%v", err)})
	} else if err != nil {
		s.finish(waiting, answer{deferral: deferral(DeferUnavailable, unavailableRetry, "%v", err)})
	}
}

func (s *Service) finish(waiting *waitingRequest, a answer) {
	s.answerAll(s.waiting.remove(turnOf(waiting.Request), waiting), a)
}

// answerWaiting gives a certified record to all who claimed its turn.
func (s *Service) answerWaiting(request *signing.Request, record uint64) {
	claims := s.waiting.remove(turnOf(request), nil)
	if len(claims) > 0 {
		s.metrics.latency.Observe(s.Now().Sub(claims[0].since).Seconds())
	}
	s.answerAll(claims, answer{record: record})
}

func (s *Service) answerAll(removed []*waitingRequest, a answer) {
	for _, waiting := range removed {
		a.request = waiting.Hash
		for _, out := range waiting.outboxes {
			out.put(a)
		}
		waiting.cancel()
		s.accounts.release(waiting)
	}
}

// reviewWaiting answers the requests that no new record will, among those that have waited for patience. After a rollback it offers
// the rest again: the replica stopped offering those that had a record in the lost history.
func (s *Service) reviewWaiting(patience time.Duration, rolledBack bool) {
	now := s.Now()
	for _, waiting := range s.waiting.list() {
		if now.Sub(waiting.since).Abs() < patience {
			continue
		}
		if _, progress, final := s.judge(waiting.Request); final != nil {
			s.finish(waiting, *final)
		} else if now.Sub(waiting.since) > maxWait {
			s.finish(waiting, answer{deferral: deferral(DeferNotOrdered, 0, "the request got no certified record within %v", maxWait)})
		} else if progress == state.Ahead && waiting.admittedAs != state.Ahead {
			// A leader could otherwise fill the room that is kept for requests in turn, by forking.
			s.finish(waiting, answer{deferral: deferral(DeferBusy, busyRetry, "the record before this request has been taken back")})
		} else if rolledBack {
			s.offer(waiting)
		} else if patience > 0 && mayBeArchived(s.Replica.View(), progress) && !waiting.searching.Swap(true) {
			go s.searchArchive(waiting)
		}
	}
}

func (s *Service) abandonWaiting() {
	for _, waiting := range s.waiting.list() {
		s.finish(waiting, answer{deferral: deferral(DeferUnavailable, 0, "this broker is stopping")})
	}
}
