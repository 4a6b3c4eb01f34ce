package main

import "time"

// A schedule shares the measured time equally among rates. The warm-up has the first.
type schedule struct {
	rates          []float64
	from, duration time.Duration
}

// A step is what became of one offered rate.
type step struct {
	Offered   float64   `json:"offered_per_s"`
	Delivered float64   `json:"delivered_per_s"`
	Delay     quantiles `json:"publish_to_delivery_ms"`
}

// sustained is false where the queue only grows, so that the delay depends on the length of the step.
func (s step) sustained() bool { return s.Delivered >= 0.9*s.Offered }

func (s schedule) stepLength() time.Duration { return s.duration / time.Duration(len(s.rates)) }

// after returns when the next message is due.
func (s schedule) after(due time.Duration) time.Duration {
	index := min(int(max(due-s.from, 0)/s.stepLength()), len(s.rates)-1)
	return due + time.Duration(float64(time.Second)/s.rates[index])
}

// steps leaves out the first quarter of each, in which a system adapts. A single rate has none.
func (s schedule) steps(l *ledger) (steps []step) {
	if len(s.rates) < 2 {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, rate := range s.rates {
		to := s.from + time.Duration(i+1)*s.stepLength()
		from := to - s.stepLength()*3/4
		var delays []time.Duration
		var delivered float64
		for id := range l.sent {
			m := l.at(id)
			if from <= m.sent && m.sent < to && m.delivered != 0 {
				delays = append(delays, m.delivered-m.sent)
			}
			// What is left over from a lower step does not count for this one.
			if from <= m.delivered && m.delivered < to && m.sent >= to-s.stepLength() {
				delivered++
			}
		}
		steps = append(steps, step{rate, round(delivered / (to - from).Seconds()), quantilesOf(delays)})
	}
	return steps
}
