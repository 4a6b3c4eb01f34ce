package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tocsin/tocsin/internal/display"
	"github.com/tocsin/tocsin/refresh/schedule"
	"github.com/tocsin/tocsin/sim/exposure"
	"github.com/tocsin/tocsin/sim/internal/zero"
)

const (
	bands = "bands are 95% confidence intervals"
	bars  = "bars are 95% confidence intervals"
)

// A panel is the results that share one plot of curves.
type panel struct {
	name, subject string
	results       []exposure.Result
}

// panels keeps each cluster size apart, with no more curves in a plot than there are colours.
func (c comparison) panels() []panel {
	var sizes []int
	for _, r := range c.Results {
		if !slices.Contains(sizes, r.Setup.Brokers) {
			sizes = append(sizes, r.Setup.Brokers)
		}
	}
	var panels []panel
	for _, size := range sizes {
		results := slices.DeleteFunc(slices.Clone(c.Results), func(r exposure.Result) bool { return r.Setup.Brokers != size })
		for i, chunk := range slices.Collect(slices.Chunk(results, len(palette))) {
			subject := fmt.Sprintf("%s, of which %d may be faulty", display.Count(size, "broker"), chunk[0].Setup.Faults())
			if !slices.Contains(c.varying, "interval") {
				subject += "; interval " + shown(chunk[0].Setup, "interval")
			}
			panels = append(panels, panel{fmt.Sprintf("n%d%s", size, partSuffix(i)), subject, chunk})
		}
	}
	return panels
}

func partSuffix(i int) string {
	if i == 0 {
		return ""
	}
	return fmt.Sprint("-", i+1)
}

// styled gives a policy the same look in every plot, if policy and order are all that tell its lines apart.
func (c comparison) styled(i int, s exposure.Setup, except ...string) line {
	l := line{label: c.label(s, except...), color: palette[i%len(palette)], dashed: s.Order == schedule.Random}
	if slices.ContainsFunc(c.varying, func(name string) bool { return name != "policy" && name != "order" && !slices.Contains(except, name) }) {
		return l
	}
	switch s.Policy {
	case exposure.NoRefresh:
		l.color = crimson
	case exposure.DeleteFirst:
		l.color = amber
	case exposure.BootFirst:
		l.color = blue
	}
	return l
}

func (c comparison) windowFigures() []figure {
	figures := c.sweep("window", "Mean exposure window", axis{measure: seconds, isTime: true}, func(r exposure.Result) *exposure.Estimate {
		if r.Window == nil {
			return nil
		}
		return &r.Window.Mean
	})
	for _, p := range c.panels() {
		ch := chart{
			name: "window-" + p.name, title: "Share of intruders still in place", subtitle: p.subject + "; " + bands,
			xLabel: "time since the compromise", y: axis{measure: percent, max: 1}, steps: true,
		}
		// A curve that never falls would squeeze the others against the axis, so it sets the range only if alone.
		var ends, censoredEnds []float64
		for i, r := range p.results {
			if r.Window == nil {
				continue
			}
			l := c.styled(i, r.Setup, "brokers")
			l.samples = samplesOf(r.Window.Curve)
			ch.lines = append(ch.lines, l)
			if r.Window.Censored == 0 {
				ends = append(ends, r.Window.Longest)
			} else {
				censoredEnds = append(censoredEnds, r.Window.Longest)
			}
		}
		if len(ch.lines) == 0 {
			continue
		}
		if len(ends) == 0 {
			ends = censoredEnds
		}
		ch.x = axis{measure: seconds, isTime: true}.fitting(ends)
		ch.x.min /= 30
		for i, l := range ch.lines {
			if beyond := slices.IndexFunc(l.samples, func(s sample) bool { return s.x > ch.x.max }); beyond > 0 {
				last := l.samples[beyond-1]
				last.x = ch.x.max
				ch.lines[i].samples = append(l.samples[:beyond], last)
			}
		}
		figures = append(figures, ch.figure())
	}
	return figures
}

func (c comparison) breachFigures() []figure {
	figures := slices.Concat(
		c.sweep("risk", "Chance of a breach within the horizon", axis{measure: percent, max: 1}, func(r exposure.Result) *exposure.Estimate { return &r.Risk }),
		c.sweep("breached", "Share of time in breach", axis{measure: percent}, func(r exposure.Result) *exposure.Estimate { return &r.Breached }))
	for _, p := range c.panels() {
		ch := chart{
			name: "breach-" + p.name, title: "Chance that a breach has happened", subtitle: p.subject + "; " + bands,
			xLabel: "time since a clean start", x: axis{measure: seconds, isTime: true}, y: axis{measure: percent, max: 1}, steps: true,
		}
		for i, r := range p.results {
			l := c.styled(i, r.Setup, "brokers")
			for _, point := range r.FirstBreach.Curve {
				l.samples = append(l.samples, sample{x: point.Seconds, y: 1 - point.Share, low: 1 - point.High, high: 1 - point.Low})
			}
			ch.lines, ch.x.max = append(ch.lines, l), max(ch.x.max, r.Setup.Horizon.Seconds())
		}
		figures = append(figures, ch.figure())
	}
	return figures
}

func (c comparison) costFigures() []figure {
	return slices.Concat(
		c.sweep("reduced", "Share of time with reduced redundancy", axis{measure: percent}, func(r exposure.Result) *exposure.Estimate { return &r.Reduced }),
		c.sweep("cost", "VM hours a day", axis{measure: plain}, func(r exposure.Result) *exposure.Estimate { return &r.ServerHours }))
}

// swept returns the numeric parameter with the most values, or "" if only the size of the cluster varies.
func (c comparison) swept() string {
	best, most := "", 1
	for _, name := range c.varying {
		values := map[float64]bool{}
		for _, r := range c.Results {
			if number, _, ok := r.Setup.Number(name); ok {
				values[number] = true
			}
		}
		advised := name == "interval" && len(c.Advice) > 0
		if len(values) > most && name != "brokers" && !advised {
			best, most = name, len(values)
		}
	}
	return best
}

// sweep plots one output against the swept parameter. The output may be nil for a row.
func (c comparison) sweep(name, title string, y axis, output func(exposure.Result) *exposure.Estimate) []figure {
	swept := c.swept()
	if swept == "" {
		return nil
	}
	except := []string{swept}
	if len(c.Advice) > 0 {
		except = append(except, "interval")
	}
	x := axis{measure: plain}
	var lines []line
	for _, r := range c.Results {
		e := output(r)
		if e == nil {
			continue
		}
		l := c.styled(len(lines), r.Setup, except...)
		i := slices.IndexFunc(lines, func(other line) bool { return other.label == l.label })
		if i < 0 {
			i, lines = len(lines), append(lines, l)
		}
		number, isTime, _ := r.Setup.Number(swept)
		if isTime {
			x = axis{measure: seconds, isTime: true, zeroMeans: zero.Means(swept)}
		}
		lines[i].samples = append(lines[i].samples, sampleOf(number, *e))
	}
	return joinedPoints(chart{name: "sweep-" + name, title: title, subtitle: "by " + swept + "; " + bars, xLabel: swept, x: x, y: y}, lines)
}

func sampleOf(x float64, e exposure.Estimate) sample {
	return sample{x: x, y: e.Value, low: e.Low, high: e.High, loose: e.Loose, atLeast: e.Censored}
}

// joinedPoints makes as many copies of a chart as the lines need colours, and fits the axes that have no range.
func joinedPoints(template chart, lines []line) []figure {
	var figures []figure
	for chunk := range slices.Chunk(lines, len(palette)) {
		ch := template
		ch.name, ch.lines = ch.name+partSuffix(len(figures)), chunk
		for _, l := range chunk {
			slices.SortFunc(l.samples, func(a, b sample) int { return cmp.Compare(a.x, b.x) })
		}
		figures = append(figures, ch.fitted().figure())
	}
	return figures
}
