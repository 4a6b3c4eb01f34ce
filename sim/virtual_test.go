package sim

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of TestSchedules")
	seeds     = flag.Uint64("seeds", 1, "how many random schedules, and how many of twins, TestSchedules plays")
	span      = flag.Duration("for", time.Second, "how long the faults of each go on")
	long      = flag.Bool("long", false, "also play the scenarios that wait out long spans, or flood the brokers")
	soakSpan  = flag.Duration("soak", 15*time.Second, "how much virtual time the soak takes")
)

// play runs a scenario in virtual time, which passes only while every goroutine waits.
// So the machine's speed and load change nothing, and waiting is free.
func play(t *testing.T, scenario *Scenario, seed uint64) (result *Result) {
	t.Helper()
	// With no delay at all, every fault would fall between two rounds of votes.
	scenario.Jitter = cmp.Or(scenario.Jitter, time.Millisecond)
	synctest.Test(t, func(t *testing.T) {
		var err error
		if result, err = Run(t.Context(), scenario, Options{Seed: seed, virtualTime: true}); err != nil {
			t.Fatal(err)
		}
		outlastTimers()
	})
	return result
}

// outlastTimers lets goroutines end that wait for a timeout. Any that is left after it has leaked, and fails the test.
func outlastTimers() { time.Sleep(time.Hour) }

func requirePassed(t *testing.T, result *Result) {
	t.Helper()
	t.Logf("%d acknowledged in %v, longest gap %v, delays %+v", result.Acknowledged, result.Duration, result.LongestGap, result.Delays)
	if !result.Passed {
		folder, err := result.Save(filepath.Join(os.TempDir(), "tocsin-sim-failures"))
		t.Errorf("%s\nsaved in %s (%v)", result.Failure, folder, err)
	}
}

// playBeside requires a scenario to pass, in a parallel subtest.
func playBeside(t *testing.T, name string, scenario *Scenario, seed uint64) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		requirePassed(t, play(t, scenario, seed))
	})
}

func isCostly(step Step) bool {
	return step.Do == "abuse" || (step.Do == "wait" || step.Do == "intrude") && step.For > 3*time.Second
}

func TestBuiltinScenarios(t *testing.T) {
	t.Parallel()
	scenarios, err := Builtin()
	testkit.Check(t, err)
	for _, scenario := range scenarios {
		if *long || !slices.ContainsFunc(scenario.Steps, isCostly) {
			playBeside(t, scenario.Name, scenario, *firstSeed)
		}
	}
}

func TestScenariosOfTheFirstReleaseReachTheirEnd(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob("testdata/version1/*.yaml")
	if len(paths) == 0 {
		t.Fatal("there is none")
	}
	for _, path := range paths {
		scenario, err := Load(path)
		testkit.Check(t, err)
		// A leader that censors loses only its office, so this one waits until the schedule deletes it.
		if *long || scenario.Name != "leader-censors" {
			playBeside(t, scenario.Name, scenario, *firstSeed)
		}
	}
}

func TestSchedules(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		for _, scenario := range []*Scenario{Random(seed, *span), Twins(seed, *span)} {
			playBeside(t, fmt.Sprint(scenario.Name, "-", seed), scenario, seed)
		}
	}
}
