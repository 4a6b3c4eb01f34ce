package sim

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestSoakKeepsOneStreamAcrossLaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var laps []Lap
		result, err := Soak(t.Context(), *firstSeed, *soakSpan, func(lap Lap) {
			t.Logf("%+v", lap)
			laps = append(laps, lap)
		})
		if err != nil {
			t.Fatal(err)
		}
		requirePassed(t, result)
		if len(laps) < 2 || laps[1].Delivered <= laps[0].Delivered || result.Delivered < result.Acknowledged {
			t.Errorf("%d of %d were delivered, in these laps: %+v", result.Delivered, result.Acknowledged, laps)
		}
		outlastTimers()
	})
}

func TestLeakTellsGrowthFromWarmingUp(t *testing.T) {
	for name, c := range map[string]struct {
		lap   func(i int) Lap
		leaks bool
	}{
		"warming up": {func(i int) Lap { return Lap{HeapBytes: uint64(min(i, 4)), Goroutines: 500} }, false},
		"one spike":  {func(i int) Lap { return Lap{HeapBytes: 40, Goroutines: 500 + 900*(i/11)} }, false},
		"heap":       {func(i int) Lap { return Lap{HeapBytes: uint64(40 + 10*i), Goroutines: 500} }, true},
		"goroutines": {func(i int) Lap { return Lap{HeapBytes: 40, Goroutines: 500 + 100*i} }, true},
	} {
		var laps []Lap
		for i := range 12 {
			laps = append(laps, c.lap(i))
		}
		if err := leak(laps); (err != nil) != c.leaks {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestClockLeavesOutStarvationAndNeverStops(t *testing.T) {
	var c clock
	c.advance(clockTick)
	c.advance(time.Minute)
	if now := c.now(); now <= 2*clockTick || now > 3*clockTick {
		t.Errorf("a prompt tick and a very late one count as %v", now)
	}
}
