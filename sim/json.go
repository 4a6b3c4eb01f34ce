package sim

import (
	"encoding/json"
	"io"
	"slices"
	"time"

	"github.com/tocsin/tocsin/sim/report"
)

type resultJSON struct {
	Format           int                `json:"format"`
	Mode             string             `json:"mode"`
	Version          string             `json:"version"`
	Scenario         string             `json:"scenario"`
	Seed             uint64             `json:"seed"`
	Parameters       []report.Parameter `json:"parameters"`
	Passed           bool               `json:"passed"`
	Failure          string             `json:"failure,omitempty"`
	Acknowledged     int                `json:"acknowledged"`
	Delivered        int                `json:"delivered"`
	Violations       int                `json:"violations"`
	ExpectViolations bool               `json:"expect_violations"`
	Duration         int64              `json:"duration_ms"`
	LongestGap       int64              `json:"longest_gap_ms"`
	OverF            int64              `json:"over_f_ms"`
	Compromises      []compromiseJSON   `json:"compromises"`
}

type compromiseJSON struct {
	Slot        int    `json:"slot"`
	Instance    string `json:"instance"`
	Behaviour   string `json:"behaviour"`
	Compromised int64  `json:"compromised_ms"`
	Detected    *int64 `json:"detected_ms"`
	Evicted     *int64 `json:"evicted_ms"`
	Deleted     *int64 `json:"deleted_ms"`
	LongestGap  int64  `json:"longest_gap_ms"`
}

// WriteJSON writes the result as one line, stamped with the program's version.
func (r *Result) WriteJSON(w io.Writer, version string) error {
	line := resultJSON{
		1, "live", version, r.Scenario, r.Seed, r.Parameters, r.Passed, r.Failure, r.Acknowledged, r.Delivered, len(r.Violations), r.ExpectViolations,
		r.Duration.Milliseconds(), r.LongestGap.Milliseconds(), r.TimeBreached().Milliseconds(), []compromiseJSON{},
	}
	for _, c := range r.Compromises {
		line.Compromises = append(line.Compromises, compromiseJSON{
			c.Slot, c.Instance, c.Behaviour, c.Began.Milliseconds(), milliseconds(c.Detected), milliseconds(c.Evicted), milliseconds(c.Deleted),
			r.longestGapDuring(c).Milliseconds(),
		})
	}
	return json.NewEncoder(w).Encode(line)
}

func (r *Result) longestGapDuring(c report.Compromise) (longest time.Duration) {
	// A soak's history has only the last lap's gaps.
	gaps := slices.Clone(r.Gaps)
	for _, gap := range r.history.Gaps() {
		gaps = append(gaps, report.Span(gap))
	}
	for _, gap := range gaps {
		if gap.To > c.Began && (c.Evicted == nil || gap.From < *c.Evicted) {
			longest = max(longest, gap.To-gap.From)
		}
	}
	return longest
}

func milliseconds(d *time.Duration) *int64 {
	if d == nil {
		return nil
	}
	return new(d.Milliseconds())
}
