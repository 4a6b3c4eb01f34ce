package brokers

import (
	"context"
	"errors"
	"time"

	"github.com/tocsin/tocsin/internal/wait"
)

// An inquiry is a survey that goes on until its answers will do. It has no rounds: a round that waited for
// every slot could be drawn out by a liar's silence, and one that did not could be cut short by its refusal.
type inquiry struct {
	*Set
	start    time.Time
	arrivals chan Answer
	// answers holds each slot's latest, and open the slots that owe one.
	answers []Answer
	open    map[int]bool
}

// SurveyUntil asks the slots again and again until enough is satisfied or ctx ends, and returns their latest answers.
func (c *Set) SurveyUntil(ctx context.Context, enough func(*Survey) bool) (last *Survey, ok bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	q := &inquiry{Set: c, start: time.Now(), arrivals: make(chan Answer), open: map[int]bool{}}
	for slot := range c.Slots() {
		q.answers = append(q.answers, Answer{Slot: slot + 1, Err: ErrNoAnswer})
	}
	q.askIdle(ctx, 0)
	last = c.judge(q.answers)
	for {
		select {
		case got := <-q.arrivals:
			q.answers[got.Slot-1] = got
			delete(q.open, got.Slot)
		case <-ctx.Done():
			return last, false
		case <-c.ctx.Done():
			return last, false
		}
		// The cluster file may be from before a restore that changed the number of slots. The first roster tells.
		if c.Slots() != len(q.answers) {
			return c.SurveyUntil(ctx, enough)
		}
		if last = c.judge(q.answers); enough(last) {
			return last, true
		}
		if len(q.open) <= (len(q.answers)-1)/3 {
			pause := RetryDelay(q.start)
			if time.Since(q.start) > 4*pause {
				for slot := range q.open {
					c.Doubt(slot)
				}
			}
			q.askIdle(ctx, pause)
		}
	}
}

// askIdle asks, after a pause, each slot that owes no answer.
func (q *inquiry) askIdle(ctx context.Context, pause time.Duration) {
	// The timeout grows so that a slow network gets its answer in the end.
	timeout := SurveyTimeout + time.Since(q.start)/2
	for slot := 1; slot <= len(q.answers); slot++ {
		if !q.open[slot] {
			q.open[slot] = q.Spawn(func() { q.deliver(ctx, slot, pause, timeout) })
		}
	}
}

func (q *inquiry) deliver(ctx context.Context, slot int, pause, timeout time.Duration) {
	if !wait.Sleep(ctx, pause) {
		return
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	got := q.ask(bounded, slot)
	if errors.Is(bounded.Err(), context.DeadlineExceeded) {
		q.Doubt(slot)
	}
	if ctx.Err() != nil {
		// The broker's last answer says more than this one, which was cut off.
		return
	}
	select {
	case q.arrivals <- got:
	case <-ctx.Done():
	}
}
