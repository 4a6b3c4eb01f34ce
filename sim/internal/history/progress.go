package history

import (
	"maps"
	"slices"
	"time"
)

// A Gap is a time in which a live reader waited for something that had been sent, and got nothing.
type Gap struct {
	From, To time.Duration
}

// Gaps returns the waits of the first live reader that has no filter.
func (h *History) Gaps() []Gap {
	index := slices.IndexFunc(h.Readers, func(r Reader) bool { return r.Role == Live && r.Service == "" })
	if index < 0 {
		return nil
	}
	sent := map[string]time.Duration{}
	for _, p := range h.Publications {
		sent[p.Name] = p.Sent
	}
	var gaps []Gap
	var previous time.Duration
	for _, d := range h.Readers[index].Deliveries {
		gaps = append(gaps, Gap{max(previous, sent[d.Name]), d.At})
		previous = d.At
	}
	return gaps
}

// Progress returns how many notifications, sent after a time, have been both acknowledged and delivered
// to the first reader, for whichever of the given number of publishers has fewest.
func (h *History) Progress(since time.Duration, publishers int) int {
	var reached uint64
	if len(h.Readers) > 0 {
		reached = h.Readers[0].reached()
	}
	counts := map[string]int{}
	for _, p := range h.Publications {
		if p.Sent >= since && p.Offset != 0 && p.Offset <= reached {
			counts[p.Publisher]++
		}
	}
	if len(counts) < publishers {
		return 0
	}
	return slices.Min(slices.Collect(maps.Values(counts)))
}

// Settled reports whether every publication has a result, and every live reader has got as far as was acknowledged.
func (h *History) Settled() bool {
	for _, p := range h.Publications {
		behind := func(r Reader) bool { return r.Role == Live && r.wants(p.Notification) && r.reached() < p.Offset }
		if p.Offset == 0 && p.Error == "" || slices.ContainsFunc(h.Readers, behind) {
			return false
		}
	}
	return true
}

func (r Reader) reached() uint64 {
	if len(r.Deliveries) == 0 {
		return 0
	}
	return r.Deliveries[len(r.Deliveries)-1].Offset
}
