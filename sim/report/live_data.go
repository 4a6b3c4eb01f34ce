package report

import (
	"fmt"
	"strconv"
	"time"
)

// A stamp says where results came from.
type stamp struct {
	Format  int    `json:"format"`
	Mode    string `json:"mode"`
	Version string `json:"version"`
}

type runJSON struct {
	Scenario         string           `json:"scenario"`
	Seed             uint64           `json:"seed"`
	Parameters       []Parameter      `json:"parameters"`
	Passed           bool             `json:"passed"`
	Acknowledged     int              `json:"acknowledged"`
	Delivered        int              `json:"delivered"`
	Violations       int              `json:"violations"`
	ExpectViolations bool             `json:"expect_violations"`
	LongestGap       int64            `json:"longest_gap_ms"`
	Breached         int64            `json:"over_f_ms"`
	Compromises      []compromiseJSON `json:"compromises"`
}

type compromiseJSON struct {
	Slot     int    `json:"slot"`
	Began    int64  `json:"compromised_ms"`
	Detected *int64 `json:"detected_ms"`
	Evicted  *int64 `json:"evicted_ms"`
	Deleted  *int64 `json:"deleted_ms"`
}

func liveData(version string, runs []Run) (records [][]string, object any) {
	records = [][]string{{
		"format", "mode", "version", "seed", "scenario", "parameters", "passed", "acknowledged", "delivered",
		"violations", "expect_violations", "longest_gap_ms", "over_f_ms", "compromises",
	}}
	scenarios := []runJSON{}
	for _, r := range runs {
		scenario := runJSON{
			r.Scenario, r.Seed, append([]Parameter{}, r.Parameters...), r.Passed, r.Acknowledged, r.Delivered, len(r.Violations),
			r.ExpectViolations, r.LongestGap.Milliseconds(), r.TimeBreached().Milliseconds(), []compromiseJSON{},
		}
		for _, c := range r.Compromises {
			scenario.Compromises = append(scenario.Compromises,
				compromiseJSON{c.Slot, c.Began.Milliseconds(), milliseconds(c.Detected), milliseconds(c.Evicted), milliseconds(c.Deleted)})
		}
		scenarios = append(scenarios, scenario)
		record := []string{strconv.Itoa(formatVersion), "live", version, fmt.Sprint(r.Seed), r.Scenario, joinParameters(r.Parameters)}
		for _, field := range []any{r.Passed, r.Acknowledged, r.Delivered, len(r.Violations), r.ExpectViolations, scenario.LongestGap, scenario.Breached, len(r.Compromises)} {
			record = append(record, fmt.Sprint(field))
		}
		records = append(records, record)
	}
	return records, struct {
		stamp
		Scenarios []runJSON `json:"scenarios"`
	}{stamp{formatVersion, "live", version}, scenarios}
}

func milliseconds(d *time.Duration) *int64 {
	if d == nil {
		return nil
	}
	return new(d.Milliseconds())
}
