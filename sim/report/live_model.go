package report

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tocsin/tocsin/internal/display"
	"github.com/tocsin/tocsin/sim/exposure"
)

// A modelCheck sets the windows of live runs that differ only in their seeds beside the model's.
type modelCheck struct {
	first           Run
	runs            int
	live, predicted *exposure.Window
}

// checkOf returns nil if there is nothing to compare. It takes the prediction of the first run.
func checkOf(runs ...Run) *modelCheck {
	if runs[0].Predicted == nil || runs[0].Predicted.Window == nil {
		return nil
	}
	var windows []time.Duration
	var unevicted uint64
	for _, r := range runs {
		for _, c := range r.Compromises {
			windows = append(windows, r.stay(c).To-c.Began)
			if c.Evicted == nil {
				unevicted++
			}
		}
	}
	live := exposure.Observed(windows)
	if live == nil {
		return nil
	}
	if live.Censored = unevicted; unevicted > 0 {
		for _, e := range []*exposure.Estimate{&live.Mean, &live.Median} {
			e.Censored, e.High = true, math.Inf(1)
		}
	}
	return &modelCheck{runs[0], len(runs), live, runs[0].Predicted.Window}
}

func modelChecks(runs []Run) (checks []*modelCheck) {
	var keys []string
	groups := map[string][]Run{}
	for _, r := range runs {
		if r.Predicted != nil {
			setup := r.Predicted.Setup
			key := fmt.Sprint(r.Scenario, r.Parameters, setup.AttackEvery, setup.Horizon)
			keys, groups[key] = appendNew(keys, key), append(groups[key], r)
		}
	}
	for _, key := range keys {
		if check := checkOf(groups[key]...); check != nil {
			checks = append(checks, check)
		}
	}
	return checks
}

// agrees reports whether the intervals of the two means overlap. It is nil if either has no upper limit, and so would overlap anything longer.
func (c *modelCheck) agrees() *bool {
	live, predicted := c.live.Mean, c.predicted.Mean
	if math.IsInf(live.High, 1) || math.IsInf(predicted.High, 1) {
		return nil
	}
	return new(live.Low <= predicted.High && predicted.Low <= live.High)
}

func (c *modelCheck) verdict() cell {
	switch agrees := c.agrees(); {
	case agrees == nil:
		return cell{Text: "cannot tell"}
	case *agrees:
		return cell{Text: "agree", Tone: good}
	}
	return cell{Text: "differ", Tone: bad}
}

type modelCheckJSON struct {
	Parameters map[string]string `json:"parameters"`
	Live       exposure.Estimate `json:"live_mean_seconds"`
	Predicted  exposure.Estimate `json:"mean_seconds"`
	Agrees     *bool             `json:"agrees"`
}

func (c *modelCheck) line() *modelCheckJSON {
	if c == nil {
		return nil
	}
	return &modelCheckJSON{parametersOf(c.first.Predicted.Setup), c.live.Mean, c.predicted.Mean, c.agrees()}
}

func againstModel(checks []*modelCheck) section {
	t := table{Labels: 3, Header: []string{"Scenario", "Interval", "Means", "Windows", "Live mean", "Model mean", "Live median", "Model median"}}
	var figures []figure
	live, predicted := line{label: "live", color: crimson}, line{label: "model", color: blue, dashed: true}
	for i, c := range checks {
		t.Rows = append(t.Rows, row{Cells: []cell{
			{Text: c.first.Scenario}, {Text: duration(c.first.Interval)}, c.verdict(), {Text: fmt.Sprint(c.live.Count), Note: display.Count(c.runs, "run")},
			seconds.estimate(c.live.Mean), seconds.estimate(c.predicted.Mean), seconds.estimate(c.live.Median), seconds.estimate(c.predicted.Median),
		}})
		if i < mostTimelines {
			figures = append(figures, c.figure(fmt.Sprint("live-and-model-", i+1), live, predicted))
		}
	}
	if len(checks) > 1 && !slices.ContainsFunc(checks, func(c *modelCheck) bool { return c.first.Scenario != checks[0].first.Scenario }) {
		for _, c := range checks {
			live.samples = append(live.samples, sampleOf(c.first.Interval.Seconds(), c.live.Mean))
			predicted.samples = append(predicted.samples, sampleOf(c.first.Interval.Seconds(), c.predicted.Mean))
		}
		times := axis{measure: seconds, isTime: true}
		sweep := chart{name: "live-and-model-sweep", title: "Mean exposure window", subtitle: "by interval; " + bars, xLabel: "interval", x: times, y: times}
		figures = append(figures, joinedPoints(sweep, []line{predicted, live})...)
	}
	if len(figures)%2 == 1 {
		figures[len(figures)-1].Wide = true
	}
	return section{
		Heading: "Live runs and the model", Figures: figures, Tables: []table{t},
		Text: "The model is given the scenario's schedule, boot times and intruders, and the mean time that booted servers took to join. " +
			"Runs that differ only in their seeds are pooled. Ranges are 95% confidence intervals, and two means agree if theirs overlap.",
	}
}

func (c *modelCheck) figure(name string, live, predicted line) figure {
	live.samples, predicted.samples = samplesOf(c.live.Curve), samplesOf(c.predicted.Curve)
	return chart{
		name: name, title: "Share of intruders still in place", xLabel: "time since the compromise", steps: true,
		subtitle: fmt.Sprintf("%s, interval %s; %s", printable(c.first.Scenario), duration(c.first.Interval), bands),
		x:        axis{measure: seconds, isTime: true}.fitting([]float64{0, c.live.Longest, c.predicted.Longest}), y: axis{measure: percent, max: 1},
		lines: []line{predicted, live},
	}.figure()
}

func samplesOf(curve exposure.Curve) (samples []sample) {
	for _, point := range curve {
		samples = append(samples, sample{x: point.Seconds, y: point.Share, low: point.Low, high: point.High})
	}
	return samples
}
