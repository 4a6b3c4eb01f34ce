package backlog

import (
	"time"

	"github.com/tocsin/tocsin/signing"
)

// A leader is timed on a request only from when it could have ordered it: the request is next in its stream, or follows
// one that is. Any other is parked until then, or a client could make an honest leader look slow by filling the
// gaps of a stream late. It is not parked for good, or a leader could hide requests by passing them on out of order.

// A place is one sequence number of a stream.
type place struct {
	key      signing.PublicKey
	stream   signing.StreamID
	sequence uint64
}

func placeOf(request *signing.Request) place {
	return place{request.Key, request.Stream, request.Body.Sequence}
}

func (p place) next() place { return place{p.key, p.stream, p.sequence + 1} }

// Oldest returns when the oldest request came that is in turn, or has a record that is not certified.
// It passes over each other request once and for all, so it can be asked after every block.
//
// It must be asked soon after each Add, with the size that the leader's ledger is known to have. Going by this broker's
// own ledger would let a leader gain time by keeping it one block behind. The other arguments are those of Review.
func (p *Pool) Oldest(judge func(*signing.Request) Standing, size func() uint64, certified, owed uint64) (since time.Time, waits bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sort(judge, size(), owed)
	due := func(w *waiter) bool {
		standing, done := w.review(judge, size, certified)
		return w.inTurn && !done && standing != Later
	}
	since, waits = p.firstUnexcused(due)
	stillWaits := map[Line]bool{}
	for i := 0; i < len(p.waiters) && len(stillWaits) < len(p.resumed); i++ {
		w := p.waiters[i]
		if !stillWaits[w.line] && !p.resumed[w.line].IsZero() && w.number <= p.excused[w.line] && (w.number > p.sorted || due(w)) {
			stillWaits[w.line] = true
		}
	}
	for line, resumed := range p.resumed {
		if !stillWaits[line] {
			delete(p.resumed, line)
			delete(p.excused, line)
		} else if !waits || resumed.Before(since) {
			since, waits = resumed, true
		}
	}
	return since, waits
}

func (p *Pool) firstUnexcused(due func(*waiter) bool) (time.Time, bool) {
	for _, w := range p.after(p.passed) {
		if w.number > p.sorted {
			return time.Time{}, false
		}
		if due(w) && w.number > p.excused[w.line] {
			return w.came, true
		}
		p.passed = w.number
	}
	p.passed = p.added
	return time.Time{}, false
}

func (p *Pool) sort(judge func(*signing.Request) Standing, size, owed uint64) {
	for _, w := range p.after(p.seen) {
		w.owed = owed
	}
	p.seen = p.added
	for _, w := range p.after(p.sorted) {
		if w.owed > size {
			return
		}
		at := placeOf(w.request)
		if w.inTurn = w.inTurn || p.expected[at] || judge(w.request) != Later; w.inTurn {
			p.expected[at.next()] = true
			p.unpark(at.next(), w.came)
		} else {
			p.parked[at] = w
		}
		p.sorted = w.number
	}
}

// Recorded says that these requests have taken their places.
func (p *Pool) Recorded(requests []*signing.Request, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := 0; i < len(requests) && len(p.parked) > 0; i++ {
		p.unpark(placeOf(requests[i]).next(), now)
	}
}

// unpark adds anew the parked requests from a place on. So they are offered again, in case the leader has given up on them.
func (p *Pool) unpark(at place, now time.Time) {
	for w := p.parked[at]; w != nil; w = p.parked[at] {
		delete(p.parked, at)
		p.added++
		p.waiters = append(p.waiters, &waiter{number: p.added, ctx: w.ctx, request: w.request, line: w.line, came: now, inTurn: true})
		w.moved, at = true, at.next()
		p.onAdded()
	}
}
