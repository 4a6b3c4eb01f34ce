package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tocsin/tocsin/sim/exposure"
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
			values = appendNew(values, r.Setup.Get(p.Name))
		}
		if len(values) > 1 {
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

// highlights are of the first row that is Tocsin's with a fault to spare, or else of the first.
func (c comparison) highlights() []highlight {
	i := max(0, slices.IndexFunc(c.Results, func(r exposure.Result) bool {
		return r.Setup.Policy == exposure.BootFirst && r.Setup.Faults() > 0
	}))
	r := c.Results[i]
	window := absent
	if r.Window != nil {
		window = seconds.estimate(r.Window.Mean).Text
	}
	subject := c.label(r.Setup, "brokers", "interval")
	return []highlight{
		{Value: intervalText(r.Setup), Label: fmt.Sprintf("between replacements, with %s: %s", plural(r.Setup.Brokers, "broker"), subject)},
		{Value: window, Label: "from a compromise to its eviction, on average"},
		{Value: percent.format(r.Risk.Value), Label: fmt.Sprintf("of runs had more than f = %d compromised within %s", r.Setup.Faults(), duration(r.Setup.Horizon))},
		{Value: percent.format(r.Reduced.Value), Label: "of the time with reduced redundancy"},
	}
}

func intervalText(s exposure.Setup) string {
	if s.Interval == 0 || s.Policy == exposure.NoRefresh {
		return "off"
	}
	return duration(s.Interval)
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
		case name == "order":
			words = append(words, string(s.Order))
		case name == "brokers":
			words = append(words, plural(s.Brokers, "broker"))
		default:
			words = append(words, name+" "+s.Get(name))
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
			label := cell{Text: r.Setup.Get(name)}
			switch {
			case name == "brokers":
				label.Note = fmt.Sprint("f=", r.Setup.Faults())
			case name == "policy" && r.Setup.Published():
				label.Note = "published"
			case name == "order" && r.Setup.Policy == exposure.NoRefresh:
				label.Text = absent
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
		Tables: []table{c.table([]string{"Mean", "Median", "99th percentile", "Longest"}, func(_ int, r exposure.Result) []cell {
			w := r.Window
			if w == nil {
				return cells(absent, absent, absent, absent)
			}
			longest := exposure.Estimate{Value: w.Longest, Censored: w.Censored > 0}
			return []cell{seconds.estimate(w.Mean), seconds.estimate(w.Median), seconds.estimate(w.P99), seconds.estimate(longest)}
		})},
	}
}

func (c comparison) breaches() section {
	return section{
		Heading: "Breaches",
		Text:    "A breach is a time with more than f brokers compromised, when Tocsin's guarantees no longer hold. Risk is the chance of one within the horizon.",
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
		Tables: []table{c.table([]string{"Time reduced", "Broker life", "Oldest", "VM hours a day", "Boots a day"}, func(_ int, r exposure.Result) []cell {
			life := cell{Text: absent}
			if r.Lifetime != nil {
				life = seconds.estimate(*r.Lifetime)
			}
			return []cell{percent.estimate(r.Reduced), life, {Text: seconds.format(r.Oldest)}, plain.estimate(r.ServerHours), plain.estimate(r.Boots)}
		})},
	}
}

func (c comparison) recommendation() section {
	// The interval is the answer here, so it must not also label the rows.
	c.varying = slices.DeleteFunc(slices.Clone(c.varying), func(name string) bool { return name == "interval" })
	probed := func(p exposure.Probe) string {
		if p.Interval == 0 {
			return "no schedule"
		}
		return exposure.Setup{Interval: p.Interval}.Get("interval")
	}
	return section{
		Heading: "Recommendation",
		Text: fmt.Sprintf("The longest round interval shown, with 95%% confidence, to keep the risk of a breach within the horizon at or below %s. "+
			"The other tables are for that interval, or for the shortest if none will do.", percent.format(c.Advice[0].Target)),
		Figures: c.adviceFigures(),
		Tables: []table{c.table([]string{"Interval", "Its risk", "Next longer", "Its risk", "Runs each"}, func(i int, _ exposure.Result) []cell {
			advice := c.Advice[i]
			figures := []cell{{Text: "none will do", Tone: bad}, {Text: absent}, {Text: absent}, {Text: absent}, {Text: fmt.Sprint(advice.Runs)}}
			if advice.Best != nil {
				figures[0], figures[1] = cell{Text: probed(*advice.Best), Tone: good}, percent.estimate(advice.Best.Risk)
			}
			if next := slices.IndexFunc(advice.Probes, func(p exposure.Probe) bool { return !p.Meets }); next >= 0 {
				figures[2], figures[3] = cell{Text: probed(advice.Probes[next])}, percent.estimate(advice.Probes[next].Risk)
			}
			return figures
		})},
	}
}
