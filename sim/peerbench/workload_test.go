package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFilterIsHeldToWhatItShouldPass(t *testing.T) {
	l := newLedger(workloads["alerts"], func(err error) { t.Error(err) })
	for range 26 { // 7, 15 and 23 are wanted
		l.slots <- struct{}{}
		l.Acked(l.next(l.now()))
	}
	altered := alertOf(23)
	altered.Notes += "!"
	for _, a := range []alert{alertOf(7), alertOf(8), alertOf(15), altered} {
		l.DeliveredAlert(a)
	}
	// Only the first 16 are known to have passed the subscriber.
	r := summarise(l, 1, 1+1000*time.Second)
	if r.Lost != 1 || r.Corrupt != 2 || r.Rate != 0.016 || l.pending() != 1 {
		t.Errorf("%d pending, %+v", l.pending(), r)
	}
}

// A narrowSystem holds its publisher up for a millisecond with each message.
type narrowSystem struct {
	system
	*ledger
}

func (s narrowSystem) Publish(id uint64, body []byte) error {
	time.Sleep(time.Millisecond)
	s.Acked(id)
	s.Delivered(body)
	return nil
}

func TestTimeSpentWaitingToPublishCountsAsDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := workload{window: 1, rates: []float64{500, 2000}}
		l := newLedger(w, func(err error) { t.Error(err) })
		plan := schedule{w.rates, time.Second, 2 * time.Second}
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		if err := publish(ctx, narrowSystem{ledger: l}, w, plan, l); err != nil {
			t.Fatal(err)
		}
		steps := plan.steps(l)
		if easy := steps[0]; easy != (step{500, 500, quantiles{1, 1}}) || !easy.sustained() {
			t.Errorf("below its capacity: %+v", easy)
		}
		if hard := steps[1]; hard.Delivered != 1000 || hard.Delay.P50 < 250 || hard.sustained() {
			t.Errorf("above its capacity: %+v", hard)
		}
	})
}

func TestCurvesAreOfMediansAndEndWhereASystemFallsBehind(t *testing.T) {
	all, path := outcomes{}, filepath.Join(t.TempDir(), "curves.svg")
	if all.plotCurves(path) == nil {
		t.Error("nothing was measured, and yet it was plotted")
	}
	for _, delay := range []float64{9, 1, 2} {
		var r result
		for _, offered := range workloads["load"].rates {
			r.Steps = append(r.Steps, step{offered, min(offered, 10000), quantiles{delay, 10 * delay}})
		}
		all["load: Tocsin"] = append(all["load: Tocsin"], r)
	}
	var tables strings.Builder
	if all.printTables(&tables); !strings.Contains(tables.String(), "| 8000 | 2 | 20 |\n| 16000 | not sustained |") {
		t.Errorf("the tables are\n%s", &tables)
	}
	if err := all.plotCurves(path); err != nil {
		t.Fatal(err)
	}
	if svg, _ := os.ReadFile(path); !strings.Contains(string(svg), "Tocsin, 99th percentile") {
		t.Errorf("the plot is\n%s", svg)
	}
}
