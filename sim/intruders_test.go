package sim

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/sim/exposure"
	"github.com/tocsin/tocsin/sim/internal/history"
	"github.com/tocsin/tocsin/sim/report"
)

var (
	modelledFiles  = flag.String("scenarios", "", "the files, separated by commas, that TestAgainstTheModel plays in place of its own scenario")
	modelledReport = flag.String("report", "", "where it writes an HTML report")
)

func intruded(t *testing.T, settings string) *Result {
	t.Helper()
	scenario, err := Parse([]byte("version: 2\nname: intruded\nrate: 2\n" + settings))
	testkit.Check(t, err)
	result := play(t, scenario, 1)
	requirePassed(t, result)
	return result
}

// The boots are longer than the interval, so they set the pace, and a model or a cloud that ignored them would be far off.
const slowBoots = `refresh: 100ms
boot: {min: 450ms, max: 550ms}
steps:
  - {do: intrude, with: silent, every: 100ms, for: 10s}
  - {do: await, until: evicted}`

func TestAgainstTheModel(t *testing.T) {
	t.Parallel()
	var runs []report.Run
	if *modelledFiles == "" {
		result := intruded(t, slowBoots)
		if slices.ContainsFunc(result.history.Echoes, func(e history.Echo) bool { return e.Faulty > 0 }) {
			t.Error("the checker takes brokers that behave for faulty, and would find a quorum of them")
		}
		runs = append(runs, result.Run)
	}
	for path := range strings.FieldsFuncSeq(*modelledFiles, func(r rune) bool { return r == ',' }) {
		scenario, err := Load(path)
		testkit.Check(t, err)
		result := play(t, scenario, *firstSeed)
		requirePassed(t, result)
		runs = append(runs, result.Run)
	}
	if *modelledReport != "" {
		var page bytes.Buffer
		testkit.Check(t, errors.Join(report.Live("test", runs).WriteHTML(&page), os.WriteFile(*modelledReport, page.Bytes(), 0o600)))
	}
	for _, run := range runs {
		var windows []time.Duration
		for _, c := range run.Compromises {
			if c.Evicted != nil {
				windows = append(windows, *c.Evicted-c.Began)
			}
		}
		if run.Predicted == nil || len(windows) < max(12, len(run.Compromises)) {
			t.Fatalf("%s: the model must cover it, and it must evict all of at least 12 intruders, not %d of %d", run.Scenario, len(windows), len(run.Compromises))
		}
		live, predicted := exposure.Observed(windows).Mean, run.Predicted.Window.Mean
		t.Logf("%s, %d windows: live %+v, model %+v", run.Scenario, len(windows), live, predicted)
		if live.Low > predicted.High || predicted.Low > live.High {
			t.Error("they disagree")
		}
	}
}

func TestIntrudersThatActStayWithinF(t *testing.T) {
	t.Parallel()
	result := intruded(t, "steps:\n  - {do: intrude, with: withhold, every: 10ms, for: 300ms}")
	if len(result.Compromises) != 1 || result.Predicted != nil {
		t.Errorf("compromised %+v, and predicted %+v", result.Compromises, result.Predicted)
	}
}
