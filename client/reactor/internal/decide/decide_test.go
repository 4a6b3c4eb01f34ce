package decide_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/reactor/internal/decide"
	"github.com/tocsin/tocsin/client/reactor/internal/rules"
)

const (
	settle = 10 * time.Second
	plans  = `version: 1
service: report
settle: 10s
tasks: [weather, map]
plans:
  - {name: A, bind: {weather: w, map: a}}
  - {name: B, like: A, bind: {map: b}}
  - {name: C, bind: {weather: v, map: b}}
rules:
`
	flood   = "  - {name: flood, type: ThreatLevelChange, when: value >= 0.5, "
	hook    = "{webhook: 'http://127.0.0.1/'}"
	moving  = flood + "do: recompose}\n"
	calling = flood + "do: [recompose, " + hook + "], cleared: " + hook + "}\n"
)

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

// A bench drives a core as a live reactor does.
type bench struct {
	*decide.Core
	t      failer
	now    time.Time
	offset uint64
	jobs   []decide.Job
}

func parse(t failer, text string) *rules.File {
	t.Helper()
	file, err := rules.Parse("rules.yaml", []byte(plans+text))
	if err != nil {
		t.Fatalf("%v", err)
	}
	return file
}

func start(t failer, text string) *bench {
	b := &bench{Core: decide.New(parse(t, text), decide.State{}), t: t, now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	b.wait(0).want("started A")
	return b
}

func (b *bench) restart(text string) *bench {
	var state decide.State
	stored, err := json.Marshal(b.State)
	if err == nil {
		err = json.Unmarshal(stored, &state)
	}
	if err != nil {
		b.t.Fatalf("%v", err)
	}
	b.Core = decide.New(parse(b.t, text), state)
	return b.wait(0)
}

func (b *bench) wait(span time.Duration) *bench {
	b.now = b.now.Add(span)
	b.Advance(b.now)
	b.Decide()
	b.jobs = append(b.jobs, b.Drain()...)
	return b
}

func (b *bench) delivery(component, subtype string, level float64) client.Delivery {
	b.offset++
	return client.Delivery{Offset: b.offset, Time: b.now, Publisher: "probe", Notification: client.Notification{
		Service: component, Type: client.ThreatLevelChange, Subtype: subtype, Value: client.Number(level),
	}}
}

func (b *bench) observe(d client.Delivery) *bench {
	b.Observe(d)
	return b.wait(0)
}

func (b *bench) level(component string, level float64) *bench {
	return b.observe(b.delivery(component, "DDoS", level))
}

func (b *bench) progress(run, task string, finished bool) *bench {
	if err := b.Progress(run, task, finished); err != nil {
		b.t.Fatalf("%v", err)
	}
	return b.wait(0)
}

// want compares the jobs since it was last called.
func (b *bench) want(want string) {
	b.t.Helper()
	var got []string
	for _, job := range b.jobs {
		if event := job.Event; event.Cause == decide.Changed {
			got = append(got, fmt.Sprint(job.Action.Notify.Attributes["change"], " ", job.Action.Notify.Value))
		} else {
			got = append(got, event.Cause+" "+event.Alert.Service)
		}
	}
	if b.jobs = nil; strings.Join(got, ", ") != want {
		b.t.Fatalf("got %q, want %q", got, want)
	}
}

func TestMoveStopAndReturn(t *testing.T) {
	b := start(t, calling)
	b.level("a", 0.4).level("elsewhere", 1).want("")
	b.level("a", 0.5).want("raised a, recomposed B")
	b.level("v", 1).want("")
	b.level("b", 1).want("raised b, stopped stopped")
	if plan, _ := b.Current(); len(plan.Tasks) != 0 || plan.Reason != "DDoS (1) on b, and no other plan is safe" {
		t.Fatalf("%+v", plan)
	}
	b.level("b", 0).wait(settle - 1).want("")
	b.wait(1).want("cleared b, resumed B")
	b.level("a", 0).wait(settle).want("cleared a, recomposed A")
}

func TestFlappingMovesTheServiceOnce(t *testing.T) {
	b := start(t, moving)
	for range 20 {
		b.level("a", 1).wait(time.Second).level("a", 0).wait(settle - time.Second)
	}
	b.want("recomposed B")
	b.level("a", 0).wait(time.Second).want("recomposed A")
}

func TestAPlanThatIsSettlingBeatsStopping(t *testing.T) {
	start(t, moving).level("a", 1).level("a", 0).level("b", 1).wait(settle).want("recomposed B, recomposed A")
}

func TestStopTriesNoOtherPlanAndIgnoresOtherComponents(t *testing.T) {
	b := start(t, flood+"task: map, do: stop}\n")
	b.level("w", 1).level("b", 1).level("b", 0).wait(settle).want("")
	b.level("a", 1).level("a", 0).want("stopped stopped")
	b.wait(settle).want("resumed A")
}

func TestARuleWaitsForItsComponentToComeIntoUse(t *testing.T) {
	b := start(t, flood+"subtype: DDoS, do: recompose}\n  - {name: log, type: ThreatLevelChange, subtype: scan, do: "+hook+"}\n")
	b.observe(b.delivery("b", "scan", 0.1)).want("")
	b.level("a", 1).want("recomposed B, raised b")
	b.observe(b.delivery("b", "scan", 0.1)).want("raised b")
}

func TestPhases(t *testing.T) {
	// Each step is the first at which the rule applies, for an alert that arrives just after the run's start.
	for phase, step := range map[string]int{"during: weather": 1, "after: weather": 2, "during: map": 3, "after: map": 4, "before: weather": 0, "before: map": 0} {
		b := start(t, flood+phase+", do: recompose}\n").progress("1", "", false).level("a", 1)
		for i := range 5 {
			if i > 0 {
				b.progress("1", []string{"weather", "map"}[(i-1)/2], i%2 == 0)
			}
			b.want(map[bool]string{true: "recomposed B"}[i == step])
		}
		b.progress("1", "", true).wait(settle).want("")
	}
	b := start(t, flood+"before: map, do: recompose}\n")
	b.progress("1", "map", false).level("a", 1).want("")
	b.progress("2", "weather", false).want("recomposed B")

	b = start(t, flood+"before: map, do: recompose}\n")
	b.progress("abandoned", "map", false).level("a", 1).wait(decide.RunTimeout - 1).want("")
	b.wait(1).want("recomposed B")
}

func TestAlertsAreClearedOneByOne(t *testing.T) {
	b := start(t, flood+"per: cve, do: recompose}\n")
	flaw := func(subtype, id string, level float64) *bench {
		d := b.delivery("a", subtype, level)
		d.Attributes = map[string]client.Value{"cve": client.Text(id)}
		return b.observe(d).wait(settle)
	}
	flaw("crypto", "1", 1).want("recomposed B")
	flaw("crypto", "2", 1)
	flaw("crypto", "1", 0)
	flaw("DDoS", "2", 0).want("")
	flaw("crypto", "2", 0).want("recomposed A")
}

func TestAnAlertExpiresUnlessItIsRepeated(t *testing.T) {
	b := start(t, "  - {name: any, type: ThreatLevelChange, expire: 1m, do: recompose}\n")
	b.level("a", 0).wait(59*time.Second).level("a", 0).wait(59 * time.Second).want("recomposed B")
	b.wait(time.Second).want("recomposed A")
}

func TestWhatMustNotClearAnAlert(t *testing.T) {
	b := start(t, moving+"publishers: [probe]\n")
	replayed := b.delivery("a", "DDoS", 0)
	b.level("a", 1).want("recomposed B")
	stranger, own, word := b.delivery("a", "DDoS", 0), b.delivery("a", "DDoS", 0), b.delivery("a", "DDoS", 0)
	stranger.Publisher, own.Attributes, word.Value = "stranger", map[string]client.Value{"reactor": client.Text("report")}, client.Text("unknown")
	b.observe(replayed).observe(stranger).observe(own).observe(word).wait(settle).want("")
}

func TestHistoryCountsOnlyWhereItStillStands(t *testing.T) {
	b := &bench{Core: decide.New(parse(t, calling), decide.State{}), t: t, now: time.Unix(1, 0)}
	b.Recall(b.delivery("w", "DDoS", 1))
	b.Recall(b.delivery("a", "DDoS", 1))
	b.Recall(b.delivery("w", "DDoS", 0))
	b.wait(0).want("raised a, started B")
}

func TestChangedRulesKeepWhatStands(t *testing.T) {
	b := start(t, calling)
	b.level("a", 0.6).want("raised a, recomposed B")
	b.restart(calling).want("")
	b.restart(strings.Replace(moving, "flood", "renamed", 1)).want("")
	b.restart(strings.Replace(moving, "0.5", "0.7", 1)).want("recomposed A")
}

func TestLimits(t *testing.T) {
	b := start(t, moving)
	for i := range decide.MaxAlerts + 3 {
		b.observe(b.delivery("a", fmt.Sprint(i), 1))
	}
	if b.want("recomposed B"); len(b.Alerts) != decide.MaxAlerts || b.Forgotten != 3 || b.Alerts[0].Raised.Subtype != "3" {
		t.Fatal(len(b.Alerts), b.Forgotten)
	}
	for i := range decide.MaxRuns + 1 {
		if err := b.Progress(fmt.Sprint(i), "map", false); (err != nil) != (i == decide.MaxRuns) {
			t.Fatal(i, err)
		}
	}
}
