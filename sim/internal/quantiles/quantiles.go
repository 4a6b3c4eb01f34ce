// Package quantiles summarises times, for a run's result and for its report.
package quantiles

import (
	"slices"
	"time"
)

// Summary converts to report.Quantiles, which describes it.
type Summary struct {
	Count                     int
	Median, P95, P99, Longest time.Duration
}

// Of takes times in any order.
func Of(times []time.Duration) Summary {
	if len(times) == 0 {
		return Summary{}
	}
	sorted := slices.Sorted(slices.Values(times))
	at := func(percent int) time.Duration { return sorted[(len(sorted)*percent-1)/100] }
	return Summary{len(sorted), at(50), at(95), at(99), at(100)}
}
