package report

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tocsin/tocsin/internal/display"
)

// These keep the page of a long random campaign small enough to open.
const (
	mostTimelines  = 100
	mostViolations = 50
	mostEvents     = 500
)

// Live presents runs of the real brokers, made by the given version of the program.
func Live(version string, runs []Run) *Document {
	d := &Document{page: page{
		Mode: "live", Version: version, Seed: seeds(runs), Title: "Real brokers under attack",
		Lead: "The real broker, client and refresher, with faults injected from outside. " +
			"The seed fixes the fault schedule, but timers are real, so no two runs are exactly alike.",
	}}
	summary := table{Labels: 2, Header: []string{"Scenario", "Result", "Seed", "Acknowledged", "Delivered", "Violations", "Longest gap", "Longest exposure", "Time in breach"}}
	var passed, violations int
	var longestGap time.Duration
	gapText, swept := absent, sweptScenarios(runs)
	for _, r := range runs {
		count := cell{Text: strconv.Itoa(len(r.Violations))}
		if r.ExpectViolations {
			count.Note = "control"
		} else {
			violations += len(r.Violations)
			longestGap = max(longestGap, r.LongestGap)
			gapText = duration(longestGap)
		}
		if r.Passed {
			passed++
		}
		summary.Rows = append(summary.Rows, row{Cells: slices.Concat(
			[]cell{r.title(swept), r.verdict()}, cells(fmt.Sprint(r.Seed), strconv.Itoa(r.Acknowledged), strconv.Itoa(r.Delivered)),
			[]cell{count}, cells(duration(r.LongestGap), r.longestExposure(), duration(r.timeBreached())))})
	}
	d.page.Highlights = []highlight{
		{fmt.Sprintf("%d of %d", passed, len(runs)), "scenarios did as they expect", toneOf(passed == len(runs))},
		{strconv.Itoa(violations), "violations of a guarantee, outside the controls", toneOf(violations == 0)},
		{gapText, "longest that the first subscriber was kept waiting, outside the controls", ""},
	}
	d.page.Sections = []section{{
		Heading: "Scenarios", Tables: []table{summary},
		Text: "A violation is a broken guarantee. A control breaks the assumptions on purpose, and passes only if the checker finds violations. " +
			"Deliveries and gaps are those of the first subscriber, which takes every notification; the other subscribers are checked but not timed. " +
			"A gap is its wait for something that has been sent. Exposure is the time from a broker's compromise to its eviction. " + breachDefined,
	}}
	if checks := modelChecks(runs); len(checks) > 0 {
		d.page.Sections = append(d.page.Sections, againstModel(checks))
	}
	if curve, ok := liveExposure(runs); ok {
		d.page.Sections = append(d.page.Sections, section{Heading: "Exposure window", Figures: []figure{curve}, Detail: true})
	}
	d.page.Sections = append(d.page.Sections, details(runs)...)
	d.records, d.json = liveData(version, runs)
	return d
}

func seeds(runs []Run) string {
	distinct := map[uint64]bool{}
	for _, r := range runs {
		distinct[r.Seed] = true
	}
	if len(distinct) == 1 {
		return fmt.Sprint(runs[0].Seed)
	}
	return "by scenario"
}

func toneOf(well bool) tone {
	if well {
		return good
	}
	return bad
}

func sweptScenarios(runs []Run) map[string]bool {
	swept, intervals := map[string]bool{}, map[string]time.Duration{}
	for _, r := range runs {
		if interval, seen := intervals[r.Scenario]; seen && interval != r.Interval {
			swept[r.Scenario] = true
		}
		intervals[r.Scenario] = r.Interval
	}
	return swept
}

// title names the interval too, if that is what tells the run from another of its scenario.
func (r Run) title(swept map[string]bool) cell {
	if !swept[r.Scenario] {
		return cell{Text: r.Scenario}
	}
	if r.Interval == 0 {
		return cell{Text: r.Scenario, Note: "no schedule"}
	}
	return cell{Text: r.Scenario, Note: "every " + duration(r.Interval)}
}

func (r Run) verdict() cell {
	if r.Passed {
		return cell{Text: "pass", Tone: good}
	}
	return cell{Text: "FAIL", Tone: bad}
}

// stay lasts until the intruder was evicted, or else to the end of the run.
func (r Run) stay(c Compromise) Span {
	if c.Evicted != nil {
		return Span{c.Began, *c.Evicted}
	}
	return Span{c.Began, r.Duration}
}

func (r Run) exposure(c Compromise) string {
	stay := r.stay(c)
	if c.Evicted == nil {
		return "> " + duration(stay.To-stay.From)
	}
	return duration(stay.To - stay.From)
}

func (r Run) longestExposure() string {
	if len(r.Compromises) == 0 {
		return absent
	}
	return r.exposure(slices.MaxFunc(r.Compromises, func(a, b Compromise) int {
		return cmp.Compare(r.stay(a).To-a.Began, r.stay(b).To-b.Began)
	}))
}

// breaches returns the times at which more than f slots were compromised.
func (r Run) breaches() []Span {
	changes := map[time.Duration]bool{}
	for _, c := range r.Compromises {
		changes[c.Began], changes[r.stay(c).To] = true, true
	}
	var spans []Span
	times := slices.Sorted(maps.Keys(changes))
	for i := 1; i < len(times); i++ {
		held := map[int]bool{}
		for _, c := range r.Compromises {
			if c.Began < times[i] && r.stay(c).To > times[i-1] {
				held[c.Slot] = true
			}
		}
		switch last := len(spans) - 1; {
		case len(held) <= r.Faults:
		case last >= 0 && spans[last].To == times[i-1]:
			spans[last].To = times[i]
		default:
			spans = append(spans, Span{times[i-1], times[i]})
		}
	}
	return spans
}

// timeBreached returns how long more than f members were compromised.
func (r Run) timeBreached() (total time.Duration) {
	for _, span := range r.breaches() {
		total += span.To - span.From
	}
	return total
}

var unfitForFileName = regexp.MustCompile(`[^a-z0-9]+`)

// details has a section for each run, failures first.
func details(runs []Run) []section {
	failed := slices.DeleteFunc(slices.Clone(runs), func(r Run) bool { return r.Passed })
	ordered := append(failed, slices.DeleteFunc(slices.Clone(runs), func(r Run) bool { return !r.Passed })...)
	var sections []section
	for i, r := range ordered[:min(len(ordered), mostTimelines)] {
		name := unfitForFileName.ReplaceAllString(strings.ToLower(r.Scenario), "-")
		sections = append(sections, section{
			Heading: r.Scenario, Text: r.Description, Verdict: r.verdict(), Detail: true, Tables: r.tables(),
			Parameters: append([]Parameter{{"seed", fmt.Sprint(r.Seed)}}, r.Parameters...),
			Figures:    []figure{r.timeline(fmt.Sprintf("timeline-%d-%.60s", i+1, name))},
		})
	}
	if left := len(ordered) - len(sections); left > 0 {
		sections = append(sections, section{Heading: display.Count(left, "more run"), Text: "They appear in the table at the top only.", Detail: true})
	}
	return sections
}

func (r Run) tables() []table {
	var tables []table
	if r.Failure != "" {
		tables = append(tables, table{Header: []string{"Why it failed"}, Labels: 1, Rows: []row{{Cells: []cell{{Text: r.Failure, Tone: bad}}}}})
	}
	compromises := table{Labels: 3, Header: []string{"Slot", "Instance", "Behaviour", "Began", "Detected", "Evicted", "Deleted", "Exposure"}}
	moment := func(at *time.Duration) string {
		if at == nil {
			return absent
		}
		return fmt.Sprintf("%.2f s", at.Seconds())
	}
	for _, c := range r.Compromises {
		compromises.Rows = append(compromises.Rows, row{Cells: cells(strconv.Itoa(c.Slot), c.Instance, c.Behaviour,
			moment(&c.Began), moment(c.Detected), moment(c.Evicted), moment(c.Deleted), r.exposure(c))})
	}
	outages := table{Labels: 2, Header: []string{"Machine", "Was", "From", "To"}}
	if all := r.memberOutages(); len(all) > 0 {
		outages.Folded = listed(len(all), mostEvents, "outage")
		for _, o := range all[:min(len(all), mostEvents)] {
			outages.Rows = append(outages.Rows, row{Cells: cells(cmp.Or(o.Instance, "the refresher"), string(o.Condition), moment(&o.From), moment(&o.To))})
		}
	}
	violations := table{Labels: 1, Header: []string{"Violation"}, Folded: listed(len(r.Violations), mostViolations, "violation")}
	for _, violation := range r.Violations[:min(len(r.Violations), mostViolations)] {
		violations.Rows = append(violations.Rows, row{Cells: cells(violation)})
	}
	events := table{Labels: 3, Header: []string{"Time", "Slot", "Event"}, Folded: listed(len(r.Events), mostEvents, "event")}
	for _, event := range r.Events[:min(len(r.Events), mostEvents)] {
		slot := absent
		if event.Slot != 0 {
			slot = strconv.Itoa(event.Slot)
		}
		events.Rows = append(events.Rows, row{Cells: cells(moment(&event.At), slot, event.Text)})
	}
	return slices.DeleteFunc(append(tables, compromises, outages, violations, events), func(t table) bool { return len(t.Rows) == 0 })
}

func listed(count, most int, noun string) string {
	if count > most {
		return fmt.Sprintf("The first %d of %s", most, display.Count(count, noun))
	}
	return display.Count(count, noun)
}

// liveExposure plots the Kaplan-Meier curve, in which an intruder never evicted counts for as long as its run lasted.
func liveExposure(runs []Run) (figure, bool) {
	var evicted, outlasted []float64
	for _, r := range runs {
		for _, c := range r.Compromises {
			if length := max(0, r.stay(c).To-c.Began).Seconds(); c.Evicted != nil {
				evicted = append(evicted, length)
			} else {
				outlasted = append(outlasted, length)
			}
		}
	}
	if len(evicted)+len(outlasted) == 0 {
		return figure{}, false
	}
	samples := kaplanMeier(evicted, outlasted)
	f := chart{
		name: "exposure-window", title: "Share of intruders still in place", xLabel: "time since the compromise", steps: true,
		subtitle: fmt.Sprintf("%s in all scenarios; %d not evicted before the run ended", display.Count(len(evicted)+len(outlasted), "compromise"), len(outlasted)),
		x:        axis{measure: seconds, isTime: true}.fitting([]float64{0, samples[len(samples)-1].x}), y: axis{measure: percent, max: 1},
		lines: []line{{label: "Kaplan-Meier estimate", color: crimson, samples: samples}},
	}.figure()
	f.Wide, f.height = true, 180
	return f, true
}

func kaplanMeier(ended, censored []float64) []sample {
	slices.Sort(ended)
	slices.Sort(censored)
	share := 1.0
	sampled := func(at float64) sample { return sample{x: at, y: share, low: share, high: share} }
	samples := []sample{sampled(0)}
	for i, at := range ended {
		gone, _ := slices.BinarySearch(censored, at)
		share *= 1 - 1/float64(len(ended)-i+len(censored)-gone)
		samples = append(samples, sampled(at))
	}
	return append(samples, sampled(slices.Max(slices.Concat(ended, censored))))
}
