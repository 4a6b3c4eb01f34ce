package backlog

import (
	"context"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

func request(key, sequence byte, size int) *signing.Request {
	return &signing.Request{
		Wire: &api.Request{Items: make([]byte, size)}, Body: &api.RequestBody{Sequence: uint64(sequence)},
		Key: signing.PublicKey{key}, Hash: signing.Hash{key, sequence},
	}
}

// streams has one stream for each key.
type streams map[signing.PublicKey]uint64

func (s streams) judge(r *signing.Request) Standing {
	switch {
	case r.Body.Sequence <= s[r.Key]:
		return Never
	case r.Body.Sequence == s[r.Key]+1:
		return Next
	}
	return Later
}

func (s streams) take(r *signing.Request) { s[r.Key] = r.Body.Sequence }

func TestTheQueueYieldsEachRequestOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all []*signing.Request
		for i := range byte(24) {
			all = append(all, request(i%3, 1+i/3%4, 10))
		}
		queue, state, taken := new(Queue), streams{}, 0
		limits := Limits{Bytes: rapid.IntRange(1, 50).Draw(t, "bytes"), Requests: rapid.IntRange(1, 5).Draw(t, "requests")}
		take := func() int {
			block := queue.Take(limits, state.judge, state.take)
			if len(block) > max(1, min(limits.Requests, limits.Bytes/10)) {
				t.Fatalf("a block has %d requests", len(block))
			}
			taken += len(block)
			return len(block)
		}
		for _, r := range rapid.Permutation(all).Draw(t, "arrival") {
			if queue.Add(r, Line(r.Key), 1, time.Unix(1, 0)); rapid.Bool().Draw(t, "take") {
				take()
			}
		}
		for take() > 0 {
			continue
		}
		if taken != 12 || len(queue.lines)+len(queue.turns)+len(queue.inLine)+len(queue.parked)+queue.bytesFrom[1] != 0 {
			t.Fatalf("%d of 12 were taken, and this is left: %+v", taken, queue)
		}
	})
}

func TestAFloodDelaysOnlyItsOwnKey(t *testing.T) {
	queue, state := new(Queue), streams{}
	for sequence := range byte(200) {
		queue.Add(request(1, sequence+1, 10), Line{1}, 1, time.Unix(1, 0))
	}
	queue.Add(request(2, 1, 10), Line{2}, 1, time.Unix(1, 0))
	if block := queue.Take(Limits{Bytes: 100, Requests: 2}, state.judge, state.take); block[1].Key != (signing.PublicKey{2}) {
		t.Fatal("the quiet key was not served in the first round")
	}
}

func TestOneKeyCannotFillThePool(t *testing.T) {
	pool, large := NewPool(func() {}), request(1, 1, 1<<20)
	ctx, cancel := context.WithCancel(t.Context())
	for pool.Add(ctx, large, Line{1}, time.Time{}) {
		if pool.bytes > maxBytesPerLine {
			t.Fatal("one key has passed its share")
		}
	}
	if !pool.Add(t.Context(), request(2, 1, 1<<20), Line{2}, time.Time{}) {
		t.Fatal("another key found no room")
	}
	if cancel(); !pool.Add(t.Context(), large, Line{1}, time.Time{}) {
		t.Fatal("abandoned requests kept their room")
	}
}

func TestARequestStaysUntilItsRecordIsCertified(t *testing.T) {
	pool, state, start := NewPool(func() {}), streams{}, time.Unix(1, 0)
	size := func() uint64 { return 5 }
	first := request(1, 1, 10)
	pool.Add(t.Context(), first, Line{1}, time.Time{})
	pool.Review(start, state.judge, size, 4)
	if waited, _ := pool.Review(start.Add(time.Second), state.judge, size, 4); waited != time.Second {
		t.Fatalf("it has waited %v", waited)
	}
	state.take(first)
	for certified, want := range []int{1, 0} {
		pool.Review(start, state.judge, size, uint64(4+certified))
		if left, _ := pool.After(0); len(left) != want {
			t.Fatalf("%d are left with %d certified", len(left), 4+certified)
		}
	}
}

func TestAnAbandonedRequestIsNotWaiting(t *testing.T) {
	pool := NewPool(func() {})
	ctx, abandon := context.WithCancel(t.Context())
	pool.Add(ctx, request(1, 1, 10), Line{1}, time.Time{})
	before := pool.Waiting()
	abandon()
	if after := pool.Waiting(); !before || after {
		t.Fatalf("waiting was %v before it was abandoned, and %v after", before, after)
	}
}

func TestOnlyStrangersAreTimedAfreshWhileTheirLineIsCrowded(t *testing.T) {
	for line, want := range map[Line]time.Duration{Strangers: time.Second, {1}: 2 * time.Second} {
		pool, size, start := NewPool(func() {}), func() uint64 { return 1 }, time.Unix(1, 0)
		pool.Add(t.Context(), request(1, 1, 10), line, start)
		pool.Review(start, streams{}.judge, size, 1)
		pool.Excuse(line)
		pool.Review(start.Add(time.Second), streams{}.judge, size, 1)
		if waited, _ := pool.Review(start.Add(2*time.Second), streams{}.judge, size, 1); waited != want {
			t.Errorf("the first of line %d has waited %v, not %v", line[0], waited, want)
		}
	}
}

func TestALineCrowdsOnlyIfItHasHadItsPartOfTheBlock(t *testing.T) {
	filled := map[Line]int{{1}: 1, {2}: 1000}
	if got := Crowding(filled, 250); !slices.Equal(got, []Line{{2}}) {
		t.Errorf("beside one large line, %d lines crowd", len(got))
	}
	for key := range byte(100) {
		filled[Line{key + 2}] = 10
	}
	if got := Crowding(filled, 250); len(got) != 100 || slices.Contains(got, Line{1}) {
		t.Errorf("of 100 equal lines and a small one, %d crowd", len(got))
	}
}

func TestRequestsOutOfTurnCostNothingInLaterBlocks(t *testing.T) {
	queue, state, judged := new(Queue), streams{}, 0
	judge := func(r *signing.Request) Standing {
		judged++
		return state.judge(r)
	}
	for sequence := range byte(200) {
		queue.Add(request(1, 201-sequence, 10), Line{1}, 1, time.Unix(1, 0))
	}
	limits := Limits{Bytes: 10_000, Requests: 1000}
	for sequence := range byte(100) {
		queue.Add(request(2, sequence+1, 10), Line{2}, 2, time.Unix(1, 0))
		queue.Take(limits, judge, state.take)
	}
	if judged != 300 {
		t.Errorf("300 requests were judged %d times", judged)
	}
	queue.Add(request(1, 1, 10), Line{1}, 1, time.Unix(1, 0))
	if block := queue.Take(limits, judge, state.take); len(block) != 201 {
		t.Errorf("once the gap was filled, a block had %d requests", len(block))
	}
}

func TestARequestOutOfTurnIsJudgedWhenOfferedAgainAndDroppedWhenOld(t *testing.T) {
	queue, state, limits := new(Queue), streams{}, Limits{Bytes: 100, Requests: 10}
	for key := range byte(2) {
		queue.Add(request(key, 2, 10), Line{key}, 1, time.Unix(1, 0))
	}
	queue.Take(limits, state.judge, state.take)
	state.take(request(1, 1, 10))
	queue.Add(request(1, 2, 10), Line{1}, 1, time.Unix(2, 0))
	if block := queue.Take(limits, state.judge, state.take); len(block) != 1 {
		t.Errorf("after its turn had come, a block had %d requests", len(block))
	}
	limits.Expiry = time.Unix(3, 0)
	if queue.Take(limits, state.judge, state.take); queue.bytesFrom[1]+len(queue.parked)+len(queue.parkings) != 0 {
		t.Errorf("this is left: %+v", queue)
	}
}
