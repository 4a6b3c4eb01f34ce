package serve

import (
	"context"
	"runtime"
	"slices"
	"sync"

	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// A checkQueue holds one connection's requests until their signatures are checked. Until then nobody
// knows who sent them, so a connection gets at most half of the processors, however many calls it makes.
// Whoever gets a seat checks the calls that have waited longest together, which is also cheaper.
type checkQueue struct {
	seats chan struct{}

	mu      sync.Mutex
	waiting []*pendingCheck
}

type pendingCheck struct {
	requests   []*signing.Request
	generation uint64
	// verdicts is set before done is closed.
	verdicts []error
	done     chan struct{}
}

// A checker gives the result of [signing.VerifyRequests].
type checker func(requests []*signing.Request, generation uint64) []error

func newCheckQueue() *checkQueue {
	return &checkQueue{seats: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2))}
}

// check returns a verdict for each request, or an error if the call has ended first.
func (q *checkQueue) check(ctx context.Context, requests []*signing.Request, generation uint64, verify checker) ([]error, error) {
	own := &pendingCheck{requests: requests, generation: generation, done: make(chan struct{})}
	q.mu.Lock()
	q.waiting = append(q.waiting, own)
	q.mu.Unlock()
	for seats := q.seats; !wait.Closed(own.done); {
		select {
		case <-own.done:
		case <-ctx.Done():
			q.withdraw(own)
			return nil, context.Cause(ctx)
		case seats <- struct{}{}:
			if group := q.takeGroup(); len(group) > 0 {
				checkTogether(group, verify)
			} else {
				// Another seat has taken this call's requests.
				seats = nil
			}
			<-q.seats
		}
	}
	return own.verdicts, nil
}

func (q *checkQueue) withdraw(check *pendingCheck) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.waiting, check); i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
}

// takeGroup takes the oldest calls, until they make a full group or have as many bytes as one of small requests could.
func (q *checkQueue) takeGroup() []*pendingCheck {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken, count, size := 0, 0, 0
	for ; taken < len(q.waiting) && count < fullGroup && size < fullGroup*largestShared && q.waiting[taken].generation == q.waiting[0].generation; taken++ {
		for _, request := range q.waiting[taken].requests {
			count, size = count+1, size+request.Size()
		}
	}
	group := slices.Clone(q.waiting[:taken])
	q.waiting = slices.Delete(q.waiting, 0, taken)
	return group
}

func checkTogether(group []*pendingCheck, verify checker) {
	var requests []*signing.Request
	for _, check := range group {
		requests = append(requests, check.requests...)
	}
	verdicts := verify(requests, group[0].generation)
	for _, check := range group {
		check.verdicts, verdicts = verdicts[:len(check.requests)], verdicts[len(check.requests):]
		close(check.done)
	}
}
