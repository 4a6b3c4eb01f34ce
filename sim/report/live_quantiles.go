package report

import (
	"strconv"
	"time"

	"github.com/tocsin/tocsin/sim/internal/quantiles"
)

// Quantiles describe Count times, each by the least of them that so large a share does not exceed.
type Quantiles struct {
	Count                     int
	Median, P95, P99, Longest time.Duration
}

func quantilesOf(times []time.Duration) Quantiles { return Quantiles(quantiles.Of(times)) }

type timing struct {
	name string
	Quantiles
}

// timings leave out an intruder to whom the thing timed never happened. The counts show how many those were.
func (r Run) timings() []timing {
	var detection, eviction, windows []time.Duration
	for _, c := range r.Compromises {
		if c.Detected != nil {
			detection = append(detection, *c.Detected-c.Began)
		}
		if c.Evicted != nil {
			windows = append(windows, *c.Evicted-c.Began)
		}
		if c.Detected != nil && c.Evicted != nil {
			// A client may name a liar that has just been evicted.
			eviction = append(eviction, max(0, *c.Evicted-*c.Detected))
		}
	}
	return []timing{{"detection", quantilesOf(detection)}, {"eviction", quantilesOf(eviction)}, {"exposure", quantilesOf(windows)}, {"delay", r.Delivery}}
}

type quantilesJSON struct {
	Count   int     `json:"count"`
	Median  float64 `json:"p50_ms"`
	P95     float64 `json:"p95_ms"`
	P99     float64 `json:"p99_ms"`
	Longest float64 `json:"max_ms"`
}

func (q Quantiles) line() *quantilesJSON {
	if q.Count == 0 {
		return nil
	}
	return &quantilesJSON{q.Count, fine(q.Median), fine(q.P95), fine(q.P99), fine(q.Longest)}
}

func (r *record) addQuantiles(name string, q Quantiles) {
	r.add(name+"_count", strconv.Itoa(q.Count))
	add := func(suffix string, span time.Duration) {
		if q.Count == 0 {
			r.add(name+suffix, "")
		} else {
			r.add(name+suffix, strconv.FormatFloat(fine(span), 'f', -1, 64))
		}
	}
	add("_p50_ms", q.Median)
	add("_p95_ms", q.P95)
	add("_p99_ms", q.P99)
	add("_max_ms", q.Longest)
}
