package explore

import (
	"context"
	"errors"
	"flag"
	"reflect"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
)

func describe(f Failure) string {
	return strings.Join(append([]string{f.Property + ": " + f.Detail, f.Setting}, f.Trace...), "\n")
}

var schedules = flag.Int("schedules", 1000, "how many schedules to explore")

// The planted bugs are looked for with this test, so it stops at the first violation.
func TestTheRulesKeepTheirPromises(t *testing.T) {
	// The heap is tiny and nearly all garbage.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	summary, err := Run(t.Context(), 1, *schedules, func(sofar Summary) {
		for _, failure := range sofar.Failures {
			if alone, _ := Run(t.Context(), failure.Seed, 1, nil); len(failure.Trace) == 0 || !reflect.DeepEqual(alone.Failures, []Failure{failure}) {
				t.Fatalf("seed %d does not replay with a trace", failure.Seed)
			}
			t.Fatalf("seed %d: within %d schedules, %s", failure.Seed, sofar.Schedules, describe(failure))
		}
	})
	if err != nil || summary.Schedules != *schedules {
		t.Fatalf("%d schedules ran: %v", summary.Schedules, err)
	}
	for _, name := range stateNames {
		if summary.Reached[name] == 0 {
			t.Errorf("no schedule reached %s", name)
		}
	}
}

func TestASeedReplaysOnAnyNumberOfProcessors(t *testing.T) {
	digest := func(seed uint64, processors int) string {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(processors))
		summary, _ := Run(t.Context(), seed, batchSize+10, nil)
		return summary.Digest
	}
	if first := digest(7, 1); first != digest(7, 4) || first == digest(8, 4) {
		t.Fatal("the digest does not follow from the seed")
	}
}

func TestAScheduleReplaysAloneAndWhileTraced(t *testing.T) {
	for i, inRun := range runBatch(3, 100) {
		if alone := play(3+uint64(i)*seedStride, true); alone.digest != inRun.digest {
			t.Fatalf("schedule %d went another way", i)
		}
	}
}

func TestACancelledRunSaysHowFarItGot(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	summary, err := Run(ctx, 1, 1<<30, func(Summary) { cancel() })
	if !errors.Is(err, context.Canceled) || summary.Schedules != batchSize {
		t.Fatalf("%d schedules ran: %v", summary.Schedules, err)
	}
}
