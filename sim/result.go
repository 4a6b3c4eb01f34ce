package sim

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/tocsin/tocsin/sim/internal/history"
	"github.com/tocsin/tocsin/sim/internal/quantiles"
	"github.com/tocsin/tocsin/sim/report"
)

const (
	// notableGap is the shortest wait that a timeline shows.
	notableGap  = 100 * time.Millisecond
	maxLogBytes = 16 << 20
)

// A Result is what came of one run.
type Result struct {
	report.Run

	scenario *Scenario
	history  *history.History
	log      *logBuffer
}

func (r *run) result(failure error) *Result {
	record, scenario := r.record, r.scenario
	record.mu.Lock()
	defer record.mu.Unlock()
	h := &record.history
	h.Until = record.now()
	result := &Result{scenario: scenario, history: h, log: r.log, Run: report.Run{
		Scenario: scenario.Name, Description: scenario.Description, Seed: r.seed, Duration: record.now(), Faults: scenario.faults(),
		ExpectViolations: len(scenario.Expect) > 0, Events: record.events,
		Parameters: []report.Parameter{
			{Name: "brokers", Value: fmt.Sprint(scenario.Brokers)}, {Name: "rate", Value: fmt.Sprint(scenario.Rate)},
			{Name: "election", Value: scenario.Election.String()}, {Name: "jitter", Value: spanOrNone(scenario.Jitter)}, {Name: "refresh", Value: spanOrNone(scenario.Refresh)},
		},
	}}
	if scenario.Boot.Max != 0 {
		result.Parameters = append(result.Parameters, report.Parameter{Name: "boot", Value: fmt.Sprint(scenario.Boot.Min, "..", scenario.Boot.Max)})
	}
	if scenario.Spares != 0 {
		result.Parameters = append(result.Parameters, report.Parameter{Name: "spares", Value: fmt.Sprint(scenario.Spares)})
	}
	result.Interval, result.Delivery = scenario.Refresh, report.Quantiles(quantiles.Of(h.DeliveryDelays()))
	record.measure()
	measured := record.measured
	result.Acknowledged, result.Delivered, result.LongestGap, result.Gaps = measured.Acknowledged, measured.Delivered, measured.LongestGap, measured.Gaps
	result.Outages = r.outages.until(result.Duration)
	result.addFinalGap()
	if delays, ok := h.Delays(); ok {
		result.Delays = (*report.Delays)(&delays)
	}
	result.listInstances()
	for _, compromise := range record.compromises {
		result.Compromises = append(result.Compromises, *compromise)
	}
	violations := history.Check(h)
	for _, violation := range violations {
		result.Violations = append(result.Violations, violation.Property+": "+violation.Detail)
	}
	switch unmet := scenario.unmet(violations); {
	case len(violations) > 0 && !result.ExpectViolations:
		result.Failure = result.Violations[0]
	case failure != nil:
		result.Failure = failure.Error()
	case unmet != "":
		result.Failure = "the control did not violate " + unmet
	}
	result.Passed = result.Failure == ""
	return result
}

func spanOrNone(span time.Duration) string {
	if span == 0 {
		return "none"
	}
	return span.String()
}

// measure needs the lock. It adds what the history shows to the run's figures.
func (r *recorder) measure() {
	total, h := &r.measured, &r.history
	for _, publication := range h.Publications {
		if publication.Offset != 0 {
			total.Acknowledged++
		}
	}
	for _, gap := range h.Gaps() {
		total.Delivered++
		total.LongestGap = max(total.LongestGap, gap.To-gap.From)
		if gap.To-gap.From >= notableGap {
			total.Gaps = append(total.Gaps, report.Span(gap))
		}
		for _, c := range r.compromises {
			if gap.To > c.Began && (c.Evicted == nil || gap.From < *c.Evicted) {
				c.LongestGap = max(c.LongestGap, gap.To-gap.From)
			}
		}
	}
}

func (r *Result) listInstances() {
	current := map[int]int{}
	for _, epoch := range r.history.Epochs {
		for i, name := range epoch.Instances {
			if last, ok := current[i]; ok && r.Instances[last].Name == name {
				continue
			} else if ok {
				r.Instances[last].To = epoch.At
			}
			current[i], r.Instances = len(r.Instances), append(r.Instances, report.Instance{Slot: i + 1, Name: name, From: epoch.At, To: r.Duration})
		}
	}
}

// Save writes the scenario, the history, the violations and the log to a new folder below dir, and returns it.
func (r *Result) Save(dir string) (string, error) {
	schedule, err := r.scenario.Encode()
	if err != nil {
		return "", err
	}
	recorded, err := json.Marshal(r.history)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return "", err
	}
	folder, err := os.MkdirTemp(dir, fmt.Sprintf("%s-seed%d-", r.Scenario, r.Seed))
	if err != nil {
		return "", err
	}
	verdict := fmt.Appendln(nil, r.Failure)
	for _, violation := range r.Violations {
		verdict = fmt.Appendln(verdict, violation)
	}
	for name, contents := range map[string][]byte{"scenario.yaml": schedule, "history.json": recorded, "violations.txt": verdict, "log.txt": r.log.bytes()} {
		err = errors.Join(err, os.WriteFile(filepath.Join(folder, name), contents, 0o600))
	}
	return folder, err
}

// A logBuffer keeps the start of a run's log.
type logBuffer struct {
	mu   sync.Mutex
	text []byte
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.text) < maxLogBytes {
		b.text = append(b.text, line...)
	}
	return len(line), nil
}

func (b *logBuffer) reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text = nil
}

func (b *logBuffer) bytes() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return bytes.Clone(b.text)
}
