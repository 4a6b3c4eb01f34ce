package backlog

import (
	"slices"
	"sync"
	"time"

	"github.com/tocsin/tocsin/signing"
)

type queued struct {
	*signing.Request
	from  int
	since time.Time
}

// A Queue serves lines in turn, so that one that floods delays only itself.
type Queue struct {
	mu    sync.Mutex
	lines map[Line][]queued
	// turns holds each key of lines once, the next to be served first.
	turns []Line
	held  map[signing.Hash]bool
	// bytesFrom is kept by forwarding slot, so that a liar cannot crowd out honest brokers.
	bytesFrom map[int]int
}

// Has reports whether a request with this hash waits already.
func (q *Queue) Has(hash signing.Hash) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.held[hash]
}

// Add takes a verified request from a slot, unless it is there already or that slot has used up its room.
func (q *Queue) Add(request *signing.Request, key Line, from int, now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.held == nil {
		q.lines, q.held, q.bytesFrom = map[Line][]queued{}, map[signing.Hash]bool{}, map[int]int{}
	}
	if q.held[request.Hash] || q.bytesFrom[from]+cost(request) > MaxBytes {
		return
	}
	if len(q.lines[key]) == 0 {
		q.turns = append(q.turns, key)
	}
	line := q.lines[key]
	q.lines[key] = slices.Insert(line, placeInLine(line, request), queued{request, from, now})
	q.held[request.Hash] = true
	q.bytesFrom[from] += cost(request)
}

// placeInLine keeps each stream in order, however its requests arrive. Take passes along a line only
// once, so a stream that came backwards would get one request into each block, and the leader would look slow.
func placeInLine(line []queued, request *signing.Request) int {
	place := len(line)
	for i := len(line) - 1; i >= 0; i-- {
		if line[i].Stream == request.Stream {
			if line[i].Body.Sequence <= request.Body.Sequence {
				break
			}
			place = i
		}
	}
	return place
}

// Clear drops everything.
func (q *Queue) Clear() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lines, q.turns, q.held, q.bytesFrom = nil, nil, nil, nil
}

// Limits bound one call of [Queue.Take].
type Limits struct {
	// Bytes may be passed by a block of one request.
	Bytes, Requests int
	// Requests that came before Expiry and are still not next are dropped.
	Expiry time.Time
}

// Take removes the requests for one block. It calls taken for each before it judges another.
func (q *Queue) Take(limits Limits, judge func(*signing.Request) Standing, taken func(*signing.Request)) (block []*signing.Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	size := 0
	// tooLarge are the lines whose next request does not fit. They go first in the next block. Ending this one
	// there would let a line of large requests hold every other line to one request a block.
	var blocked, tooLarge []Line
	// waiting counts, by key, the requests at the head of its line that were judged Later in this call.
	waiting := map[Line]int{}
	// A turn lasts for half of an equal share. With one request for each turn, large ones that
	// fill a block to the brim would hold a line of small ones to a request or two in each block.
	quantum, served := limits.Bytes/max(len(q.turns), 1)/2, map[Line]int{}
	for len(q.turns) > 0 && len(block) < limits.Requests {
		key := q.turns[0]
		line, at := q.lines[key], waiting[key]
		if at == len(line) {
			if q.turns = q.turns[1:]; at == 0 {
				delete(q.lines, key)
			} else {
				blocked = append(blocked, key)
			}
			continue
		}
		candidate := line[at]
		standing := judge(candidate.Request)
		if standing == Later && candidate.since.After(limits.Expiry) {
			waiting[key]++
			continue
		}
		if standing == Next {
			if size+candidate.Size() > limits.Bytes && len(block) > 0 {
				q.turns, tooLarge = q.turns[1:], append(tooLarge, key)
				continue
			}
			size += candidate.Size()
			block = append(block, candidate.Request)
			taken(candidate.Request)
			if served[key] += max(candidate.Size(), limits.Bytes/limits.Requests); served[key] >= quantum {
				q.turns, served[key] = append(q.turns[1:], key), 0
			}
		}
		q.remove(key, at)
	}
	q.turns = slices.DeleteFunc(slices.Concat(tooLarge, q.turns, blocked), func(key Line) bool {
		if len(q.lines[key]) > 0 {
			return false
		}
		delete(q.lines, key)
		return true
	})
	return block
}

func (q *Queue) remove(key Line, at int) {
	line := q.lines[key]
	delete(q.held, line[at].Hash)
	q.bytesFrom[line[at].from] -= cost(line[at].Request)
	copy(line[1:at+1], line[:at])
	line[0] = queued{}
	q.lines[key] = line[1:]
}
