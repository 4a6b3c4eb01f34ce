package exposure

import (
	"math"
	"testing"
	"time"
)

func TestSparesLetTheIntervalBeShorterThanABoot(t *testing.T) {
	// A broker serves for four intervals, and rare attacks fall evenly within them.
	const base = "interval=15s attack-every=10m horizon=6h boot-max=59s "
	r := measured(t, base+"spares=4")
	near(t, "mean window", r.Window.Mean.Value, 30)
	near(t, "boots", r.Boots.Value, 86400/15)
	near(t, "server hours", r.ServerHours.Value, 24*(4+54.65/15))
	if r.MostServers != 8 {
		t.Errorf("there were %d servers at most", r.MostServers)
	}
	near(t, "boots with two spares", measured(t, base+"spares=2").Boots.Value, 2*86400/54.65)
	near(t, "boots when deleting first", measured(t, base+"spares=4 policy=delete-first").Boots.Value, 86400/54.5)
}

func TestHandoversAreOneAtATime(t *testing.T) {
	r := measured(t, "interval=1s spares=4 boot-min=1s boot-max=1s handover=1m runs=2")
	near(t, "boots", r.Boots.Value, 1440)
}

func TestAWatcherGetsAWholeLife(t *testing.T) {
	const base = "aim=watch attack-every=8h horizon=160h "
	near(t, "mean window", measured(t, base+"break-in=2m break-in-time=fixed").Window.Mean.Value, 1200-120)
	near(t, "share of attacks that succeed in the last minute", float64(measured(t, base+"break-in=19m break-in-time=fixed runs=400").Window.Count)/8000, 1)
	// In random order a newcomer has four turns to live on average, and the others half an interval less.
	near(t, "mean window in random order", measured(t, base+"order=random max-age=100d runs=400").Window.Mean.Value, 1200)
	if r := measured(t, base+"policy=none runs=5"); r.Window == nil {
		t.Error("the watcher waits for a newcomer that never comes")
	}
}

func TestWhatReachesASpare(t *testing.T) {
	// Each slot has a spare for half of the time.
	const base = "interval=30s spares=4 boot-min=1m boot-max=1m handover=0 horizon=12h attack-every=20m "
	share := func(settings string) float64 {
		r := measured(t, base+settings)
		return float64(r.SparesTaken) / float64(r.Window.Count)
	}
	if got := share("spare-reach=public"); math.Abs(got-1.0/3) > 0.02 {
		t.Errorf("of compromises, %.3f began on a spare that the public reaches", got)
	}
	// Somebody is inside for about a twentieth of the time.
	if got := share("spare-reach=peers"); got < 0.015 || got > 0.04 {
		t.Errorf("of compromises, %.3f began on a spare that peers reach", got)
	}
	if got := share("spare-reach=none pivot=1s reach=host"); got != 0 {
		t.Errorf("of compromises, %.3f began on a spare that nobody reaches", got)
	}
	// An intruder who takes every spare is never thrown out, and its windows include the boot.
	r := measured(t, base+"spare-reach=peers pivot=1ms runs=10")
	near(t, "mean window", r.Window.Mean.Value, 180)
	if r.Breached.Value < 0.9 {
		t.Errorf("the cluster is breached for only %.3f of the time", r.Breached.Value)
	}
}

func TestASetupWithoutTheLaterParametersHasTheirDefaults(t *testing.T) {
	setup := setupOf(t, "policy=delete-first brokers=3")
	setup.Spares, setup.Aim, setup.SpareReach = 0, "", ""
	if err := setup.Validate(); err != nil || !setup.Published() || setup.Get("aim") != "random" || setup.Get("spare-reach") != "peers" {
		t.Errorf("%+v: %v", setup, err)
	}
}

func TestObservedWindows(t *testing.T) {
	w := Observed([]time.Duration{time.Second, 2 * time.Second, 3 * time.Second})
	near(t, "mean", w.Mean.Value, 2)
	near(t, "upper limit", w.Mean.High, 2+4.303/math.Sqrt(3))
	near(t, "median", w.Median.Value, 2)
	if one := Observed([]time.Duration{time.Second}); !math.IsInf(one.Mean.High, 1) || Observed(nil) != nil {
		t.Errorf("one window gives %+v", one.Mean)
	}
}
