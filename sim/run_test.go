package sim

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/sim/internal/history"
)

func TestRunsThatShowNothingFail(t *testing.T) {
	t.Parallel()
	for tail, want := range map[string]string{
		"  - {do: lose, messages: wedge, from: 1, to: 1}":                          "never took effect",
		"expect: [integrity]":                                                      "did not violate integrity",
		"  - {do: await, until: evicted, for: 1ms}\n  - {do: crash, on: culprits}": "line 6: crash: the step found no broker",
	} {
		t.Run(want, func(t *testing.T) {
			scenario, err := Parse([]byte(preamble + tail))
			testkit.Check(t, err)
			if result := play(t, scenario, 1); result.Passed || !strings.Contains(result.Failure, want) {
				t.Fatalf("passed: %v, with %q", result.Passed, result.Failure)
			}
		})
	}
}

func TestAClusterThatStaysStuckViolatesRecovery(t *testing.T) {
	t.Parallel()
	scenario, err := Parse([]byte(preamble + "  - {do: compromise, on: [1, 2], with: outage}\nrecovery: 3s\nexpect: [recovery]"))
	testkit.Check(t, err)
	requirePassed(t, play(t, scenario, 1))
}

func TestSavedFailureCanBeJudgedAndPlayedAgain(t *testing.T) {
	t.Parallel()
	scenario, err := Parse([]byte(preamble + "  - {do: compromise, on: 2, with: tamper}\n  - {do: trust, on: 2}\n  - {do: await, until: fired}"))
	testkit.Check(t, err)
	result := play(t, scenario, 7)
	if result.Passed {
		t.Fatal("a deceived client went unnoticed")
	}
	folder, err := result.Save(t.TempDir())
	testkit.Check(t, err)
	if saved, err := Load(filepath.Join(folder, "scenario.yaml")); err != nil || len(saved.Steps) != len(scenario.Steps) {
		t.Errorf("the saved scenario is %+v, %v", saved, err)
	}
	text, err := os.ReadFile(filepath.Join(folder, "history.json"))
	var recorded history.History
	if err != nil || json.Unmarshal(text, &recorded) != nil || len(history.Check(&recorded)) != len(result.Violations) {
		t.Errorf("the saved history does not give the %d violations again (%v)", len(result.Violations), err)
	}

	var line strings.Builder
	testkit.Check(t, result.WriteJSON(&line, "v9"))
	for _, want := range []string{`"mode":"live"`, `"version":"v9"`, `"seed":7`, fmt.Sprintf(`"violations":%d`, len(result.Violations)), `"expect_violations":false`, `"evicted_ms":null`, `"delay":{"median_before_ms":`} {
		if !strings.Contains(line.String(), want) {
			t.Errorf("%s lacks %s", &line, want)
		}
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		if err := Demo(t.Context(), &out, time.Second); err != nil || !strings.Contains(out.String(), "Delivery resumed in") || !strings.Contains(out.String(), "Exposure window") {
			t.Fatalf("%v, after:\n%s", err, &out)
		}
		outlastTimers()
	})
}
