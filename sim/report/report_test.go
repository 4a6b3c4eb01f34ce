package report

import (
	"encoding/csv"
	"encoding/xml"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/sim/exposure"
)

const ms = time.Millisecond

func collusion() Run {
	return Run{
		Scenario: "collusion", Description: "Two of four brokers lie together.", Seed: 42, Parameters: []Parameter{{"brokers", "4"}},
		Duration: 12000 * ms, Faults: 1, Acknowledged: 900, Delivered: 900, Passed: true, LongestGap: 900 * ms,
		ExpectViolations: true, Violations: []string{"agreement: offset 7 differs"},
		Instances: []Instance{
			{1, "s1-a", 0, 5000 * ms}, {1, "s1-b", 5000 * ms, 12000 * ms}, {2, "s2-a", 0, 12000 * ms},
			{3, "s3-a", 0, 9000 * ms}, {3, "s3-b", 9000 * ms, 12000 * ms}, {4, "s4-a", 0, 12000 * ms},
		},
		Compromises: []Compromise{
			{1, "s1-a", "fork", 2000 * ms, new(3500 * ms), new(5000 * ms), new(5600 * ms), 0},
			{1, "s1-a", "tamper", 3000 * ms, nil, new(5000 * ms), nil, 0},
			{Slot: 2, Instance: "s2-a", Behaviour: "silent", Began: 4000 * ms},
		},
		Outages: []Outage{{4, "s4-a", Down, Span{7000 * ms, 10000 * ms}}, {0, "", Slowed, Span{1000 * ms, 4000 * ms}}},
		Gaps:    []Span{{2100 * ms, 3000 * ms}, {9000 * ms, 9020 * ms}}, Events: []Event{{7000 * ms, 4, "crash"}},
	}
}

func written(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var text strings.Builder
	testkit.Check(t, write(&text))
	return text.String()
}

// plots returns the SVG files by name, each of which must be well formed.
func plots(t *testing.T, d *Document) map[string]string {
	t.Helper()
	dir, files := t.TempDir(), map[string]string{}
	testkit.Check(t, d.SaveSVG(dir))
	paths, _ := filepath.Glob(filepath.Join(dir, "*"))
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err == nil {
			err = xml.Unmarshal(content, new(struct{}))
		}
		if err != nil || strings.Contains(string(content), "NaN") || strings.Contains(string(content), "Inf") {
			t.Fatalf("%s is malformed: %v", path, err)
		}
		files[filepath.Base(path)] = string(content)
	}
	return files
}

func modelled(t *testing.T, target float64, values map[string][]string) *Document {
	t.Helper()
	return Model("v9.9", modelFindings(t, target, values))
}

func modelFindings(t *testing.T, target float64, values map[string][]string) exposure.Findings {
	t.Helper()
	base := exposure.Default()
	base.Seed, base.Runs, base.Horizon, base.AttackEvery = 42, 5, 6*time.Hour, time.Hour
	setups, err := exposure.Sweep(base, values)
	testkit.Check(t, err)
	findings, err := exposure.Study{Setups: setups, Target: target}.Run(t.Context(), nil)
	testkit.Check(t, err)
	return findings
}

func TestEveryFormSaysWhereItCameFrom(t *testing.T) {
	for _, c := range []struct {
		mode, plot string
		document   *Document
	}{
		{"live", "timeline-1-collusion.svg", Live("v9.9", []Run{collusion()})},
		{"live", "timeline-1-.svg", Live("v9.9", []Run{{Seed: 42, Parameters: []Parameter{{"brokers", "4"}}}})},
		{"model", "window-n4.svg", modelled(t, 0, map[string][]string{"policy": {"none", "tocsin"}})},
		{"model", "sweep-risk.svg", modelled(t, 0, map[string][]string{"attack-every": {"1m", "10y"}, "interval": {"0", "1m", "1h"}})},
		{"model", "breach-n4.svg", modelled(t, 0, map[string][]string{"attack-every": {"10y"}})},
		{"model", "recommendation.svg", modelled(t, 0.5, map[string][]string{"detect": {"0", "1"}})},
	} {
		d := c.document
		for form, text := range map[string]string{
			"text": written(t, d.WriteText), "JSON": written(t, d.WriteJSON), "CSV": written(t, d.WriteCSV),
			"HTML": written(t, d.WriteHTML), c.plot: plots(t, d)[c.plot],
		} {
			for _, want := range []string{c.mode, "v9.9", "42", "brokers"} {
				if !strings.Contains(text, want) {
					t.Errorf("the %s of a %s result lacks %q", form, c.mode, want)
				}
			}
		}
	}
}

func TestScenarioTextStaysText(t *testing.T) {
	const text = "\t=1+1 ../</svg><script>x</script>\x1b[2J"
	r := collusion()
	r.Scenario, r.Description, r.Failure, r.Violations, r.Parameters = text, text, text, []string{text}, []Parameter{{text, text}}
	r.Instances[5].Name, r.Compromises[2].Behaviour, r.Events[0].Text = "<script>", text, text
	d := Live("v1", []Run{r})
	if page := written(t, d.WriteHTML); strings.Contains(page, "<script") || strings.Contains(page, "ZgotmplZ") || strings.Contains(page, `href="http`) {
		t.Error("the page holds a script, a broken link or an outside one")
	}
	if strings.Contains(written(t, d.WriteText), "\x1b") {
		t.Error("an escape reached the terminal")
	}
	if files := plots(t, d); len(files) != 2 {
		t.Errorf("%d plots are in the folder", len(files))
	}
	records, err := csv.NewReader(strings.NewReader(written(t, d.WriteCSV))).ReadAll()
	testkit.Check(t, err)
	if name := records[1][slices.Index(records[0], "scenario")]; name[0] != '\'' {
		t.Errorf("a spreadsheet would run %q", name)
	}
}

func TestABreachCountsSlotsNotBehaviours(t *testing.T) {
	if got := collusion().breaches(); !slices.Equal(got, []Span{{4000 * ms, 5000 * ms}}) {
		t.Errorf("got %v", got)
	}
}

func TestKaplanMeier(t *testing.T) {
	got := kaplanMeier([]float64{3, 1}, []float64{2, 9})
	if last := got[len(got)-1]; got[1].y != 0.75 || last.x != 9 || math.Abs(last.y-0.375) > 1e-12 {
		t.Errorf("got %v", got)
	}
}

func TestCSVLeavesACensoredValueEmpty(t *testing.T) {
	records := modelled(t, 0, map[string][]string{"policy": {"none"}}).records
	at := slices.Index(records[0], "window_median_seconds")
	if got := records[1][at : at+3]; !slices.Equal(got, []string{"", "21600", ""}) {
		t.Errorf("got %q", got)
	}
}
