package history

import (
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
