package report

import (
	"fmt"
	"slices"

	"github.com/tocsin/tocsin/sim/exposure"
	"github.com/tocsin/tocsin/sim/internal/zero"
)

const noneWillDo = "none will do"

// misses reports whether row i was asked for an interval that meets a target, and has none.
func (c comparison) misses(i int) bool { return i < len(c.Advice) && c.Advice[i].Best == nil }

func (c comparison) recommendation() section {
	// The interval is the answer here, so it must not also label the rows.
	c.varying = slices.DeleteFunc(slices.Clone(c.varying), func(name string) bool { return name == "interval" })
	target, missed := percent.format(c.Advice[0].Target), 0
	for i := range c.Advice {
		if c.misses(i) {
			missed++
		}
	}
	s := section{
		Heading: "Recommendation", Figures: c.adviceFigures(),
		Text: fmt.Sprintf("The longest round interval that is shown, with 95%% confidence, to keep the risk at or below %s. ", target),
	}
	switch {
	case missed == len(c.Advice):
		s.Heading, s.Verdict = "No interval meets the target", cell{Text: "no recommendation", Tone: bad}
		s.Text = fmt.Sprintf("Even with brokers replaced back to back, the risk could not be shown to be at or below %s. ", target)
	case missed > 0:
		s.Verdict = cell{Text: fmt.Sprintf("%s for %d of %d", noneWillDo, missed, len(c.Advice)), Tone: bad}
	}
	s.Text += riskDefined + " An interval fails if the top of its range is above the target, so more --runs may pass one that is close."
	if missed > 0 {
		s.Text += " Where none will do, the other tables are for the shortest interval, which is not advice."
	}
	s.Tables = []table{c.table([]string{"Recommended", "Its risk", "Shortest that fails", "Risk of the one that fails", "Runs each"}, func(i int, _ exposure.Result) []cell {
		advice := c.Advice[i]
		figures := []cell{{Text: noneWillDo, Tone: bad}, {Text: absent}, {Text: absent}, {Text: absent}, {Text: fmt.Sprint(advice.Runs)}}
		if advice.Best != nil {
			figures[0], figures[1] = cell{Text: probed(*advice.Best), Tone: good}, percent.estimate(advice.Best.Risk)
		}
		if next := slices.IndexFunc(advice.Probes, func(p exposure.Probe) bool { return !p.Meets }); next >= 0 {
			figures[2], figures[3] = cell{Text: probed(advice.Probes[next])}, percent.estimate(advice.Probes[next].Risk)
		}
		return figures
	})}
	return s
}

func probed(p exposure.Probe) string {
	if p.Interval == 0 {
		return "no schedule"
	}
	return exposure.Setup{Interval: p.Interval}.Get("interval")
}

func (c comparison) adviceFigures() []figure {
	var lines []line
	for i, advice := range c.Advice {
		l := c.styled(i, advice.Setup)
		for _, probe := range advice.Probes {
			l.samples = append(l.samples, sampleOf(probe.Interval.Seconds(), probe.Risk))
		}
		lines = append(lines, l)
	}
	return joinedPoints(chart{
		name: "recommendation", title: "Chance of a breach within the horizon", subtitle: "at the intervals tried; bars hold for the whole search with 95% confidence", xLabel: "interval",
		x: axis{measure: seconds, isTime: true, zeroMeans: zero.Means("interval")}, y: axis{measure: percent}, target: c.Advice[0].Target,
	}, lines)
}
