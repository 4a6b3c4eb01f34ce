package serve

import (
	"runtime"
	"slices"
	"sync"

	"github.com/tocsin/tocsin/signing"
)

const (
	// largestShared keeps the hashing of a large batch from holding up the requests beside it.
	largestShared = 8 << 10
	// fullGroup is where checking more signatures at once gains little.
	fullGroup = 256
)

// A verifier checks the signatures of requests that arrive together in one go, which takes about half the work.
type verifier struct {
	mu   sync.Mutex
	open *verification
}

type verification struct {
	generation uint64
	requests   []*signing.Request
	// verdicts is set before done is closed.
	verdicts []error
	done     chan struct{}
}

// verify gives the result of [signing.VerifyRequests], for one request or more.
func (v *verifier) verify(requests []*signing.Request, cluster signing.ClusterID, generation uint64) []error {
	if len(requests) >= fullGroup || slices.ContainsFunc(requests, func(r *signing.Request) bool { return r.Size() > largestShared }) {
		return signing.VerifyRequests(requests, cluster, generation)
	}
	group, place := v.join(requests, generation)
	if place == 0 {
		// Whoever is ready to run joins now. A lone request waits for nothing.
		runtime.Gosched()
		v.seal(group)
		group.verdicts = signing.VerifyRequests(group.requests, cluster, generation)
		close(group.done)
	}
	<-group.done
	return group.verdicts[place : place+len(requests)]
}

func (v *verifier) join(requests []*signing.Request, generation uint64) (group *verification, place int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.open == nil || v.open.generation != generation || len(v.open.requests) >= fullGroup {
		v.open = &verification{generation: generation, done: make(chan struct{})}
	}
	v.open.requests = append(v.open.requests, requests...)
	return v.open, len(v.open.requests) - len(requests)
}

func (v *verifier) seal(group *verification) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.open == group {
		v.open = nil
	}
}
