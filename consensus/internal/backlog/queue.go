package backlog

import (
	"sync"
	"time"

	"github.com/tocsin/tocsin/signing"
)

type queued struct {
	*signing.Request
	from  int
	since time.Time
}

// A parking says when a request for a place came.
type parking struct {
	place
	since time.Time
}

// A Queue serves lines in turn, so that one that floods delays only itself.
type Queue struct {
	mu    sync.Mutex
	lines map[Line][]queued
	// turns holds each key of lines once, the next to be served first.
	turns []Line
	// inLine holds the hashes of what is in lines.
	inLine map[signing.Hash]bool
	// Requests that are out of turn are parked until the one before them is taken, or they are offered again.
	// If they stayed in line, each block would take as long as judging them all.
	parked   map[place]queued
	parkings []parking
	// bytesFrom is kept by forwarding slot, so that a liar cannot crowd out honest brokers.
	bytesFrom map[int]int
}

// Has reports whether a request with this hash is in line already.
func (q *Queue) Has(hash signing.Hash) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.inLine[hash]
}

// Add takes a verified request from a slot, unless it is there already or that slot has used up its room.
func (q *Queue) Add(request *signing.Request, key Line, from int, now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.inLine == nil {
		q.lines, q.inLine, q.parked, q.bytesFrom = map[Line][]queued{}, map[signing.Hash]bool{}, map[place]queued{}, map[int]int{}
	}
	if q.inLine[request.Hash] || q.bytesFrom[from]+cost(request) > MaxBytes {
		return
	}
	if len(q.lines[key]) == 0 {
		q.turns = append(q.turns, key)
	}
	q.lines[key] = append(q.lines[key], queued{request, from, now})
	q.inLine[request.Hash] = true
	q.bytesFrom[from] += cost(request)
}

// Clear drops everything.
func (q *Queue) Clear() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lines, q.turns, q.inLine, q.parked, q.parkings, q.bytesFrom = nil, nil, nil, nil, nil, nil
}

// Limits bound one call of [Queue.Take].
type Limits struct {
	// Bytes may be passed by a block of one request.
	Bytes, Requests int
	// Parked requests that came before Expiry are dropped.
	Expiry time.Time
}

// Take removes the requests for one block. It calls taken for each before it judges another.
func (q *Queue) Take(limits Limits, judge func(*signing.Request) Standing, taken func(*signing.Request)) (block []*signing.Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	size := 0
	// tooLarge are the lines whose next request does not fit. They go first in the next block. Ending this one
	// there would let a line of large requests hold every other line to one request a block.
	var tooLarge []Line
	// A turn lasts for half of an equal share. With one request for each turn, large ones that
	// fill a block to the brim would hold a line of small ones to a request or two in each block.
	quantum, served := limits.Bytes/max(len(q.turns), 1)/2, map[Line]int{}
	for len(q.turns) > 0 && len(block) < limits.Requests {
		key := q.turns[0]
		first := q.lines[key][0]
		standing := judge(first.Request)
		if standing == Next && size+first.Size() > limits.Bytes && len(block) > 0 {
			q.turns, tooLarge = q.turns[1:], append(tooLarge, key)
			continue
		}
		if standing == Next {
			size += first.Size()
			block = append(block, first.Request)
			taken(first.Request)
			served[key] += max(first.Size(), limits.Bytes/limits.Requests)
		}
		if q.moveUp(key, standing); len(q.lines[key]) == 0 {
			q.turns = q.turns[1:]
			delete(q.lines, key)
		} else if standing == Next && served[key] >= quantum {
			q.turns, served[key] = append(q.turns[1:], key), 0
		}
	}
	q.turns = append(tooLarge, q.turns...)
	q.expire(limits.Expiry)
	return block
}

// moveUp takes the first request out of a line. One that was parked behind it in its stream gets its place.
func (q *Queue) moveUp(key Line, standing Standing) {
	line := q.lines[key]
	first, at := line[0], placeOf(line[0].Request)
	delete(q.inLine, first.Hash)
	if standing == Later {
		q.dropParked(at)
		q.parked[at], q.parkings = first, append(q.parkings, parking{at, first.since})
	} else {
		q.bytesFrom[first.from] -= cost(first.Request)
	}
	if next, waits := q.parked[at.next()]; waits && standing != Later {
		delete(q.parked, at.next())
		line[0], q.inLine[next.Hash] = next, true
		return
	}
	line[0], q.lines[key] = queued{}, line[1:]
}

func (q *Queue) dropParked(at place) {
	if request, parked := q.parked[at]; parked {
		q.bytesFrom[request.from] -= cost(request.Request)
		delete(q.parked, at)
	}
}

func (q *Queue) expire(before time.Time) {
	for ; len(q.parkings) > 0 && q.parkings[0].since.Before(before); q.parkings = q.parkings[1:] {
		if at := q.parkings[0].place; q.parked[at].since.Before(before) {
			q.dropParked(at)
		}
	}
}
