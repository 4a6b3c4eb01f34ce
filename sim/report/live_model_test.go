package report

import (
	"encoding/csv"
	"strings"
	"testing"
	"time"
)

func TestLiveCSVHasQuantiles(t *testing.T) {
	var delays []time.Duration
	for i := range 200 {
		delays = append(delays, time.Duration(200-i)*ms)
	}
	run := collusion()
	run.Delivery, run.Interval = quantilesOf(delays), time.Second
	records, err := csv.NewReader(strings.NewReader(written(t, Live("v1", []Run{run}).WriteCSV))).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for i, name := range records[0] {
		got[name] = records[1][i]
	}
	for name, want := range map[string]string{
		"interval_ms": "1000", "detection_count": "1", "detection_p50_ms": "1500", "eviction_max_ms": "1500",
		"exposure_count": "2", "exposure_p50_ms": "2000", "exposure_p95_ms": "3000",
		"delay_p50_ms": "100", "delay_p95_ms": "190", "delay_p99_ms": "198", "delay_max_ms": "200", "model_window_mean_seconds": "",
	} {
		if value, ok := got[name]; !ok || value != want {
			t.Errorf("%s is %q, want %q", name, value, want)
		}
	}
}

func TestLiveWindowsAreSetBesideTheModel(t *testing.T) {
	predicted := modelFindings(t, 0, nil).Results[0]
	mean := time.Duration(predicted.Window.Mean.Value * float64(time.Second))
	runOf := func(interval time.Duration, windows ...time.Duration) Run {
		run := Run{Scenario: "random", Duration: 10 * mean, Interval: interval, Parameters: []Parameter{{"refresh", interval.String()}}, Predicted: &predicted}
		for _, window := range windows {
			run.Compromises = append(run.Compromises, Compromise{Slot: 1, Evicted: &window})
		}
		return run
	}
	unfinished := runOf(3*time.Minute, mean, mean)
	unfinished.Compromises[0].Evicted = nil
	d := Live("v1", []Run{runOf(time.Minute, mean-time.Second), runOf(2*time.Minute, 5*mean, 5*mean+time.Second), runOf(time.Minute, mean+time.Second), unfinished})
	rows := d.page.Sections[1].Tables[0].Rows
	if len(rows) != 3 {
		t.Fatalf("there are %d rows for three intervals", len(rows))
	}
	for i, want := range []string{"agree", "differ", "cannot tell"} {
		if got := rows[i].Cells[2].Text; got != want {
			t.Errorf("row %d says %q, want %q", i, got, want)
		}
	}
	files := plots(t, d)
	for _, name := range []string{"live-and-model-1.svg", "live-and-model-sweep.svg"} {
		if !strings.Contains(files[name], ">model<") || !strings.Contains(files[name], ">live<") {
			t.Errorf("%s lacks a line", name)
		}
	}
}
