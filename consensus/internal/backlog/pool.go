// Package backlog holds requests that wait to be ordered: in a [Pool] at the broker
// that took them, and in a [Queue] at the leader. It has no clock or network of its own.
package backlog

import (
	"context"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/tocsin/tocsin/signing"
)

// A Standing has the values of consensus.Standing.
type Standing int

// The standings.
const (
	Next Standing = iota
	Later
	Never
)

const (
	// MaxBytes bounds a pool, and so what an honest broker can have in the leader's queue.
	MaxBytes = 64 << 20
	// maxBytesPerLine keeps one line from taking the whole pool. It must cover the extra room that a broker
	// gives a request that is in turn, or those that wait for that request could keep it out.
	maxBytesPerLine = MaxBytes / 2
	// overhead charges for the parsed request, so that small ones are bounded too.
	overhead = 1 << 10
)

func cost(request *signing.Request) int { return request.Size() + overhead }

type waiter struct {
	number  uint64
	ctx     context.Context
	request *signing.Request
	line    Line
	came    time.Time
	// owed is how long the leader's ledger was when it came. It is sorted once this broker's is as long.
	owed uint64
	// inTurn is set if it could be ordered when it came. moved is set once a later waiter has taken over its request.
	inTurn, moved bool
	// doneAt is the size of the ledger when the request was first seen to need no ordering, or 0.
	doneAt uint64
	// nextSince is when it was first seen to be its key's oldest request that could be ordered.
	nextSince time.Time
}

// A Pool keeps requests in the order in which they were submitted.
type Pool struct {
	onAdded func()

	mu      sync.Mutex
	waiters []*waiter
	// added counts the requests. Oldest has seen some, of those sorted some, and need not look again at those that it has passed.
	added, seen, sorted, passed uint64
	// expected holds the place after each waiter that is in turn, and parked the others by their own.
	expected map[place]bool
	parked   map[place]*waiter
	bytes    int
	byLine   map[Line]int
	// excused holds, for some lines of byLine, the number of the last request that Oldest is to pass over.
	excused map[Line]uint64
	// resumed holds, for some lines of excused, when the excuse ended.
	resumed map[Line]time.Time
	// strangersCrowd is set if they have been excused since the last review.
	strangersCrowd bool
}

// NewPool returns a pool that calls onAdded, which must not block, whenever there is more to offer.
func NewPool(onAdded func()) *Pool {
	return &Pool{
		onAdded: onAdded, byLine: map[Line]int{}, excused: map[Line]uint64{}, resumed: map[Line]time.Time{},
		expected: map[place]bool{}, parked: map[place]*waiter{},
	}
}

// Add reports false if there is no room.
func (p *Pool) Add(ctx context.Context, request *signing.Request, line Line, now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.fits(request, line) {
		p.drop(func(w *waiter) bool { return w.ctx.Err() != nil })
		if !p.fits(request, line) {
			return false
		}
	}
	p.added++
	p.waiters = append(p.waiters, &waiter{number: p.added, ctx: ctx, request: request, line: line, came: now})
	p.bytes += cost(request)
	p.byLine[line] += cost(request)
	p.onAdded()
	return true
}

func (p *Pool) fits(request *signing.Request, line Line) bool {
	return p.bytes+cost(request) <= MaxBytes && p.byLine[line]+cost(request) <= maxBytesPerLine
}

func (p *Pool) drop(done func(*waiter) bool) {
	p.waiters = slices.DeleteFunc(p.waiters, func(w *waiter) bool {
		if w.moved || !done(w) {
			return w.moved
		}
		if at := placeOf(w.request); w.inTurn {
			delete(p.expected, at.next())
		} else if p.parked[at] == w {
			delete(p.parked, at)
		}
		p.bytes -= cost(w.request)
		if p.byLine[w.line] -= cost(w.request); p.byLine[w.line] == 0 {
			delete(p.byLine, w.line)
			delete(p.excused, w.line)
			delete(p.resumed, w.line)
		}
		return true
	})
}

// Waiting reports whether any request is live.
func (p *Pool) Waiting() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.waiters, func(w *waiter) bool { return w.ctx.Err() == nil })
}

// After returns the requests that were added after the first `seen`, and how many have been added in all.
// That includes any whose caller has just left, since the next of its stream is timed as if the leader had it.
func (p *Pool) After(seen uint64) (requests []*signing.Request, added uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.after(seen) {
		if !w.moved {
			requests = append(requests, w.request)
		}
	}
	return requests, p.added
}

func (p *Pool) after(number uint64) []*waiter {
	return p.waiters[sort.Search(len(p.waiters), func(i int) bool { return p.waiters[i].number > number }):]
}

// HasUnpassed reports whether [Pool.Oldest] has anything to look at.
func (p *Pool) HasUnpassed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.passed < p.added || len(p.resumed) > 0
}

// Excuse has [Pool.Oldest] pass over the requests of a line that have come so far.
// Strangers also wait behind requests that this broker has never seen, so [Pool.Review] times them afresh.
func (p *Pool) Excuse(line Line) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byLine[line] > 0 {
		p.excused[line] = p.added
		delete(p.resumed, line)
	}
	p.strangersCrowd = p.strangersCrowd || line == Strangers
}

// EndExcuse has [Pool.Oldest] time the excused requests of a line from now. Their wait so far must not count,
// since an honest leader too sends a small block when the line's next request does not fit in it.
func (p *Pool) EndExcuse(line Line, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.excused[line] > 0 && p.resumed[line].IsZero() {
		p.resumed[line] = now
	}
}

// review returns a request's standing, and whether it needs nothing more.
func (w *waiter) review(judge func(*signing.Request) Standing, size func() uint64, certified uint64) (standing Standing, done bool) {
	if w.moved || w.ctx.Err() != nil {
		return Never, true
	}
	if standing = judge(w.request); standing != Never {
		w.doneAt = 0
	} else if w.doneAt == 0 {
		w.doneAt = size()
	}
	return standing, w.doneAt > 0 && w.doneAt <= certified
}

// Review drops what is finished, and returns the longest time for which a key's first request has been next in line, if any is.
//
// A request that has a record stays until that record is certified, because a change of view or epoch may
// take it back. size returns the extent of the state that judge has seen.
func (p *Pool) Review(now time.Time, judge func(*signing.Request) Standing, size func() uint64, certified uint64) (longest time.Duration, waits bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	timed := map[Line]bool{}
	p.drop(func(w *waiter) bool {
		standing, done := w.review(judge, size, certified)
		// A key's later requests wait behind its own, which is no fault of the leader's.
		if standing == Next && !timed[w.line] {
			// Each stranger is timed, or a leader could hold one behind any number of its own.
			timed[w.line] = w.line != Strangers
			if w.nextSince.IsZero() || w.line == Strangers && p.strangersCrowd {
				w.nextSince = now
			}
			longest = max(longest, now.Sub(w.nextSince))
		}
		return done
	})
	p.strangersCrowd = false
	return longest, len(timed) > 0
}

// Restart forgets what has been seen of the state, which may have been taken back. When each request came is kept.
func (p *Pool) Restart() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen, p.sorted, p.passed = 0, 0, 0
	clear(p.expected)
	clear(p.parked)
	// This drops those that have moved, which must not be sorted again.
	p.drop(func(*waiter) bool { return false })
	for _, w := range p.waiters {
		w.doneAt, w.nextSince, w.inTurn = 0, time.Time{}, false
	}
}
