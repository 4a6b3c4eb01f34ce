package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tocsin/tocsin/internal/display"
	"github.com/tocsin/tocsin/sim/exposure"
	"github.com/tocsin/tocsin/sim/internal/zero"
)

const (
	breachDefined = "A breach is a time when intruders hold more than f brokers at once, so that Tocsin's guarantees no longer hold. " +
		"f is the number of faulty brokers that a cluster tolerates: none of 3, 1 of 4, or 2 of 7."
	riskDefined = "Risk is the chance of a breach within the horizon, which is the time that one run covers."
)

// A comparison is the findings of a study, and what tells its rows apart.
type comparison struct {
	exposure.Findings
	// varying names the parameters that are not the same in all rows.
	varying []string
}

// Model presents the findings of a study that was run by the given version of the program.
func Model(version string, findings exposure.Findings) *Document {
	c := comparison{Findings: findings}
	d := &Document{page: page{
		Mode: "model", Version: version, Title: "How long an intruder lasts",
		Lead: "The real refresh planner in virtual time, against a random attacker whose strength is an assumption. " +
			"The same version, parameters and seed give the same figures.",
	}}
	var seeds []string
	for _, r := range c.Results {
		seeds = appendNew(seeds, fmt.Sprint(r.Setup.Seed))
	}
	d.page.Seed = strings.Join(seeds, ",")
	for _, p := range exposure.Parameters() {
		var values []string
		for _, r := range c.Results {
			values = appendNew(values, shown(r.Setup, p.Name))
		}
		// An interval that was searched for is an answer, so every table names it.
		if len(values) > 1 || p.Name == "interval" && len(c.Advice) > 0 {
			c.varying = append(c.varying, p.Name)
		}
		d.page.Parameters = append(d.page.Parameters, Parameter{p.Name, strings.Join(values, ",")})
	}
	if len(c.Advice) > 0 {
		d.page.Parameters = append(d.page.Parameters, Parameter{"target-risk", exact(c.Advice[0].Target)})
		d.page.Sections = append(d.page.Sections, c.recommendation())
	}
	if len(c.Results) > 0 {
		d.page.Highlights = c.highlights()
		d.page.Sections = append(d.page.Sections, c.windows(), c.breaches(), c.costs())
	}
	for _, s := range d.page.Sections {
		// Plots stand in pairs, and an odd one fills its row.
		if len(s.Figures)%2 == 1 {
			s.Figures[len(s.Figures)-1].Wide = true
		}
	}
	d.records, d.json = modelData(version, findings)
	return d
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// shown gives a parameter as the command line takes it, with a word for a zero that is not the smallest value.
func shown(s exposure.Setup, name string) string {
	if number, _, _ := s.Number(name); number == 0 && zero.Means(name) != "" {
		return zero.Means(name)
	}
	return s.Get(name)
}

// headline picks the row for the top of the page: the first that is Tocsin's with a fault to spare,
// and for choice one that has a schedule and meets its target.
func (c comparison) headline() int {
	best, bestRank := 0, 0
	for i, r := range c.Results {
		rank := 0
		for _, merit := range []bool{r.Setup.Policy == exposure.BootFirst, r.Setup.Faults() > 0, !c.misses(i), r.Setup.Interval != 0} {
			if rank *= 2; merit {
				rank++
			}
		}
		if rank > bestRank {
			best, bestRank = i, rank
		}
	}
	return best
}

func (c comparison) highlights() []highlight {
	i := c.headline()
	r := c.Results[i]
	window := absent
	if r.Window != nil {
		window = seconds.estimate(r.Window.Mean).Text
	}
	subject := fmt.Sprintf("with %s: %s", display.Count(r.Setup.Brokers, "broker"), c.label(r.Setup, "brokers", "interval"))
	schedule := highlight{Value: duration(r.Setup.Interval), Label: "between replacements, " + subject}
	risk := highlight{
		Value: percent.format(r.Risk.Value),
		Label: fmt.Sprintf("of runs had a breach within %s: more than %s compromised at once", duration(r.Setup.Horizon), display.Count(r.Setup.Faults(), "broker")),
	}
	switch {
	case c.misses(i):
		schedule = highlight{"None will do", fmt.Sprintf("No interval is shown to keep the risk within %s, %s. The other figures are for the shortest, %s.",
			percent.format(c.Advice[i].Target), subject, duration(r.Setup.Interval)), bad}
		risk.Tone = bad
	case r.Setup.Interval == 0 || r.Setup.Policy == exposure.NoRefresh:
		schedule = highlight{Value: "No schedule", Label: "of replacements, " + subject}
	}
	return []highlight{
		schedule,
		{Value: window, Label: "from a compromise to its eviction, on average"},
		risk,
		{Value: percent.format(r.Reduced.Value), Label: "of the time with a broker missing or being handed over"},
	}
}

// label tells a set-up from the others, but for the parameters that the context shows.
func (c comparison) label(s exposure.Setup, except ...string) string {
	words := []string{string(s.Policy)}
	if s.Policy == exposure.NoRefresh {
		words[0] = "no refresh"
	}
	for _, name := range c.varying {
		switch {
		case name == "policy" || slices.Contains(except, name):
		case name == "order" && s.Policy == exposure.NoRefresh:
		case name == "spares" && s.Policy == exposure.DeleteFirst:
		case name == "order":
			words = append(words, string(s.Order))
		case name == "brokers":
			words = append(words, display.Count(s.Brokers, "broker"))
		default:
			words = append(words, name+" "+shown(s, name))
		}
	}
	return strings.Join(words, ", ")
}

// table starts each row with what tells it from the others.
func (c comparison) table(header []string, figures func(i int, r exposure.Result) []cell) table {
	names := []string{"brokers", "policy"}
	for _, name := range c.varying {
		names = appendNew(names, name)
	}
	t := table{Labels: len(names)}
	for _, name := range names {
		t.Header = append(t.Header, strings.ToUpper(name[:1])+name[1:])
	}
	t.Header = append(t.Header, header...)
	for i, r := range c.Results {
		var labels []cell
		for _, name := range names {
			label := cell{Text: shown(r.Setup, name)}
			switch {
			case name == "brokers":
				label.Note = fmt.Sprint("tolerates ", r.Setup.Faults())
			case name == "policy" && r.Setup.Published():
				label.Note = "published"
			case (name == "order" || name == "interval") && r.Setup.Policy == exposure.NoRefresh,
				name == "spares" && r.Setup.Policy == exposure.DeleteFirst:
				label.Text = absent
			case name == "interval" && c.misses(i):
				label.Note, label.Tone = "misses the target", bad
			}
			labels = append(labels, label)
		}
		t.Rows = append(t.Rows, row{Cells: append(labels, figures(i, r)...), Opens: i > 0 && r.Setup.Brokers != c.Results[i-1].Setup.Brokers})
	}
	return t
}

func (c comparison) windows() section {
	return section{
		Heading: "Exposure window",
		Text: "The time from a broker's compromise to its eviction. Ranges are 95% confidence intervals, left out where too narrow to show. " +
			"A figure after > is a lower bound, because the runs ended first.",
		Figures: c.windowFigures(),
		Tables: []table{c.table([]string{"Mean", "Median", "99th percentile", "Longest", "Began on a spare"}, func(_ int, r exposure.Result) []cell {
			w := r.Window
			if w == nil {
				return cells(absent, absent, absent, absent, absent)
			}
			onSpares := cell{Text: fmt.Sprintf("%d of %d", r.SparesTaken, w.Count)}
			longest := exposure.Estimate{Value: w.Longest, Censored: w.Censored > 0}
			return []cell{seconds.estimate(w.Mean), seconds.estimate(w.Median), seconds.estimate(w.P99), seconds.estimate(longest), onSpares}
		})},
	}
}

func (c comparison) breaches() section {
	text := breachDefined + " " + riskDefined
	if slices.ContainsFunc(c.Results, func(r exposure.Result) bool { return r.Breached.Loose }) {
		text += ` "Rare" means that too few runs had a breach to give a useful interval. The limit beside it is safe but far too high, so compare the figures and not the limits.`
	}
	return section{
		Heading: "Breaches", Text: text,
		Figures: c.breachFigures(),
		Tables: []table{c.table([]string{"Time in breach", "Risk", "Median time to first"}, func(_ int, r exposure.Result) []cell {
			return []cell{percent.estimate(r.Breached), percent.estimate(r.Risk), seconds.estimate(r.FirstBreach.Median)}
		})},
	}
}

func (c comparison) costs() section {
	return section{
		Heading: "Redundancy and cost",
		Text:    "Redundancy is reduced while a broker is missing or being handed over. A broker's life includes its boot.",
		Figures: c.costFigures(),
		Tables: []table{c.table([]string{"Time reduced", "Broker life", "Oldest", "Most servers", "VM hours a day", "Boots a day"}, func(_ int, r exposure.Result) []cell {
			life := cell{Text: absent}
			if r.Lifetime != nil {
				life = seconds.estimate(*r.Lifetime)
			}
			return []cell{percent.estimate(r.Reduced), life, {Text: seconds.format(r.Oldest)}, {Text: fmt.Sprint(r.MostServers)}, plain.estimate(r.ServerHours), plain.estimate(r.Boots)}
		})},
	}
}
