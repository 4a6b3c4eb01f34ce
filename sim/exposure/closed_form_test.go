package exposure

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
)

func setupOf(t testing.TB, settings string) Setup {
	t.Helper()
	setup := Default()
	for pair := range strings.FieldsSeq("horizon=2d runs=100 break-in=0 spare-reach=none " + settings) {
		name, text, _ := strings.Cut(pair, "=")
		testkit.Check(t, setup.Set(name, text))
	}
	return setup
}

func measured(t *testing.T, settings string) Result {
	t.Helper()
	result, err := Measure(t.Context(), setupOf(t, settings), nil)
	testkit.Check(t, err)
	return result
}

// near allows 3% for chance and for the clean start, which the steady-state formulas leave out.
func near(t *testing.T, name string, got, want float64) {
	t.Helper()
	if !(math.Abs(got-want) <= 0.03*want) {
		t.Errorf("%s is %.5g, want %.5g", name, got, want)
	}
}

func TestOldestFirstAgainstPoissonAttacks(t *testing.T) {
	// A broker serves for life, and falls at an exponential time if that comes first.
	const life, rate = 1200.0, 1.0 / 2400
	r := measured(t, "attack-every=10m")
	falls := 1 - math.Exp(-rate*life)
	near(t, "mean window", r.Window.Mean.Value, life/falls-1/rate)
	near(t, "median window", r.Window.Median.Value, life+math.Log(1-falls/2)/rate)
	near(t, "lifetime", r.Lifetime.Value, life+55)
	near(t, "server hours", r.ServerHours.Value, 24*(4+55.15/300))
	near(t, "reduced redundancy", r.Reduced.Value, 0.15/300)

	// At any moment the four ages are one interval apart, and the brokers are held independently.
	var some, several float64
	for phase := 0.5; phase < 300; phase++ {
		none, odds := 1.0, 0.0
		for k := range 4 {
			clean := math.Exp(-rate * (phase + 300*float64(k)))
			none, odds = none*clean, odds+(1-clean)/clean
		}
		some, several = some+(1-none)/300, several+(1-none-none*odds)/300
	}
	near(t, "share compromised", r.Compromised.Value, some)
	near(t, "share breached", r.Breached.Value, several)
}

func TestRandomOrderForgetsAge(t *testing.T) {
	// Each turn takes a given broker with chance 1/4, so its life is geometric.
	const rate, turn = 1.0 / 2400, 300.0
	r := measured(t, "order=random max-age=100d attack-every=10m runs=200")
	q := math.Exp(-rate * turn)
	falls := 1 - q/4/(1-0.75*q)
	near(t, "mean window", r.Window.Mean.Value, 4*turn/falls-1/rate)
}

func TestThePublishedSetUp(t *testing.T) {
	r := measured(t, "policy=delete-first brokers=3")
	if !r.Setup.Published() || r.Oldest != 900 {
		t.Errorf("published %v, oldest %v", r.Setup.Published(), r.Oldest)
	}
	near(t, "lifetime", r.Lifetime.Value, 900)
	near(t, "reduced redundancy", r.Reduced.Value, 55.0/300)
	near(t, "boots", r.Boots.Value, 288)
	near(t, "server hours", r.ServerHours.Value, 72)
}

func TestBreakInTimes(t *testing.T) {
	if r := measured(t, "attack-every=1m break-in=22m break-in-time=fixed runs=5"); r.Window != nil {
		t.Errorf("no broker serves long enough to fall: %+v", r.Window)
	}
	// Attacks are rare enough not to meet, and come at an even point of a life of four hours.
	const rare, attacks = "interval=1h attack-every=2d horizon=400d break-in=2h ", 200 * 100
	fixed := measured(t, rare+"break-in-time=fixed").Window
	near(t, "share of fixed attacks that succeed", float64(fixed.Count)/attacks, 0.5)
	near(t, "their mean window", fixed.Mean.Value, 3600)
	near(t, "share of random attacks that succeed", float64(measured(t, rare).Window.Count)/attacks, 1-(1-math.Exp(-2))/2)
}

func TestNoRefreshIsCensoredNotCutShort(t *testing.T) {
	// Each broker has fallen by time x with chance p(x); a breach needs two of four.
	safe := func(days float64) float64 {
		clean := math.Exp(-days / 4)
		return clean * clean * clean * (clean + 4*(1-clean))
	}
	r := measured(t, "policy=none attack-every=1d runs=6000")
	near(t, "risk", r.Risk.Value, 1-safe(2))
	near(t, "survival at the median", safe(r.FirstBreach.Median.Value/86400), 0.5)
	if m := r.FirstBreach.Mean; !m.Censored || !math.IsInf(m.High, 1) || r.FirstBreach.Censored == 0 {
		t.Errorf("runs without a breach must censor the mean: %+v", m)
	}
	if w := r.Window; w.Censored != w.Count || !w.Median.Censored || w.Mean.Value != 2*86400 {
		t.Errorf("no intruder ever leaves: %+v", w)
	}
	long := measured(t, "policy=none attack-every=1d horizon=100d runs=6000").FirstBreach.Mean
	near(t, "mean time to a breach", long.Value, 86400*(1+4.0/3))
}

func TestDetection(t *testing.T) {
	r := measured(t, "policy=none detect=1 detect-after=3m horizon=100d")
	near(t, "mean window", r.Window.Mean.Value, 180+55.15)
	w := measured(t, "policy=none detect=60% horizon=30d runs=2000").Window
	near(t, "share never evicted", float64(w.Censored)/float64(w.Count), 0.4)
}

func TestReinfection(t *testing.T) {
	// Each fresh break-in brings a geometric number of returns, here one on average, each a life less the delay.
	r := measured(t, "reinfect=0.5 reinfect-after=2m interval=1h attack-every=8d horizon=600d")
	near(t, "mean window", r.Window.Mean.Value, (2*3600+4*3600-120)/2)
}

func TestSharedExploits(t *testing.T) {
	const base = "attack-every=2d interval=6h boot-min=1s boot-max=1s runs=3000 "
	anyAttack := 1 - math.Exp(-1)
	near(t, "risk with one image", measured(t, base+"reach=image").Risk.Value, anyAttack)
	near(t, "risk with one host", measured(t, base+"reach=host hosts=1").Risk.Value, anyAttack)
	alone := measured(t, base).Risk.Value
	if diverse := measured(t, base+"reach=image images=5 exploit-life=0").Risk.Value; diverse != alone {
		t.Errorf("five images leave no two brokers alike, yet the risk is %v, not %v", diverse, alone)
	}
	// While an exploit lives it retakes every newcomer, so the cluster is breached if an attack came that recently.
	r := measured(t, "reach=image attack-every=20d exploit-life=10d interval=2h horizon=1000d")
	near(t, "share breached", r.Breached.Value, 1-math.Exp(-0.5))
}

func TestRecommendationIsSafeAndNearlyLongest(t *testing.T) {
	// One broker, attacked once a day by someone who needs an hour: only lives longer than that can be lost.
	setup := setupOf(t, "brokers=1 attack-every=1d break-in=1h break-in-time=fixed boot-min=1s boot-max=1s horizon=1d")
	risk := func(interval time.Duration) float64 {
		lives := math.Floor(24 / interval.Hours())
		open := lives*max(0, interval.Hours()-1) + max(0, 24-lives*interval.Hours()-1)
		return 1 - math.Exp(-open/24)
	}
	advice, err := Recommend(t.Context(), setup, 0.35, nil)
	if err != nil || advice.Best == nil || risk(advice.Best.Interval) > 0.35 || advice.Best.Interval < time.Hour {
		t.Fatalf("%+v, %v", advice, err)
	}
	setup.Runs = 4000
	if advice, _ = Recommend(t.Context(), setup, 0.35, nil); advice.Best.Interval != 90*time.Minute {
		t.Errorf("got %v; the risk is %.3f at 90m and %.3f at 2h", advice.Best.Interval, risk(90*time.Minute), risk(2*time.Hour))
	}
	if advice, _ = Recommend(t.Context(), setup, 0.9, nil); advice.Best.Interval != 0 {
		t.Errorf("no schedule is needed for so lax a target, got %v", advice.Best.Interval)
	}
	if advice, _ = Recommend(t.Context(), setupOf(t, "reach=image attack-every=1h"), 0.1, nil); advice.Best != nil {
		t.Errorf("no interval helps against a shared image, got %v", advice.Best.Interval)
	}
}
