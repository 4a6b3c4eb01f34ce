package exposure

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/tocsin/tocsin/internal/testkit"
)

func TestASeedRepeatsOnAnyNumberOfProcessors(t *testing.T) {
	setup := setupOf(t, "order=random jitter=0.5 reach=host detect=0.5 reinfect=0.3 attack-every=2h runs=30")
	on := func(processors int) Result {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(processors))
		result, err := Measure(t.Context(), setup, nil)
		testkit.Check(t, err)
		return result
	}
	first := on(1)
	if !reflect.DeepEqual(first, on(8)) {
		t.Error("the same seed gave another result")
	}
	if setup.Seed++; first.Breached == on(2).Breached {
		t.Error("another seed gave the same result")
	}
}

func TestIntervalsCoverTheTruth(t *testing.T) {
	// An exploit of the one image takes all four brokers at once,
	// so windows within a run are far from independent.
	setup := setupOf(t, "reach=image exploit-life=0 order=random interval=4h attack-every=2d horizon=4d runs=15000")
	truth, err := Measure(t.Context(), setup, nil)
	testkit.Check(t, err)
	estimates := func(r Result) map[string]Estimate {
		return map[string]Estimate{
			"mean window": r.Window.Mean, "median window": r.Window.Median, "p95 window": r.Window.P95,
			"share breached": r.Breached, "risk": r.Risk, "median first breach": r.FirstBreach.Median,
		}
	}
	const trials = 300
	covered := map[string]int{}
	for setup.Runs, setup.Seed = 40, 100; setup.Seed < 100+trials; setup.Seed++ {
		result, err := Measure(t.Context(), setup, nil)
		testkit.Check(t, err)
		for name, e := range estimates(result) {
			if want := estimates(truth)[name].Value; e.Low <= want && want <= e.High {
				covered[name]++
			}
		}
	}
	t.Log(covered)
	for name := range estimates(truth) {
		if covered[name] < trials*91/100 {
			t.Errorf("%s: %d of %d intervals held the truth", name, covered[name], trials)
		}
	}
}

func TestRareSharesAreCovered(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, chance := range []float64{0.01, 0.03, 0.1, 0.2, 0.5} {
		covered := 0
		for range 2000 {
			shares := make([]float64, 100)
			for i := range shares {
				if random.Float64() < chance {
					shares[i] = random.ExpFloat64() / 1000
				}
			}
			if e := rareShare(shares); e.Low <= chance/1000 && chance/1000 <= e.High {
				covered++
			}
		}
		t.Log(chance, covered)
		if covered < 1870 {
			t.Errorf("with breaches in %v of runs, %d of 2000 intervals held the truth", chance, covered)
		}
	}
}

func TestCopiesWithinARunAddNoConfidence(t *testing.T) {
	median := func(copies int) Estimate {
		windows := newPool()
		for run := range 50 {
			var h histogram
			for range copies {
				h.add(time.Duration(run+1)*time.Minute, day)
			}
			windows.add(h)
		}
		return windows.curve().quantile(0.5, day)
	}
	if once, often := median(1), median(20); often.Low > once.Low || often.High < once.High {
		t.Errorf("%+v narrowed to %+v", once, often)
	}
}

func TestProportionAtItsEnds(t *testing.T) {
	want := math.Pow(tail, 1.0/100)
	if none, all := proportion(0, 100, tail), proportion(100, 100, tail); math.Abs(none.High-(1-want))+math.Abs(all.Low-want) > 1e-9 {
		t.Errorf("%+v and %+v", none, all)
	}
}

func TestAnySetUpKeepsTheAgeLimitAndGivesOrderedIntervals(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		settings := "horizon=6h runs=3"
		for _, choices := range []string{
			"policy=none,delete-first,tocsin", "order=oldest,random", "brokers=1,3,4,7", "interval=0,10s,5m,1d", "jitter=0,0.5,1",
			"max-age=0,9m,1h", "attack-every=1m,1h,10y", "break-in=0,5m", "reach=server,image,host", "images=1,2,5",
			"reinfect=0,1", "reinfect-after=0,1m", "detect=0,0.5,1", "detect-after=0,1m",
			"spares=1,2,4", "aim=random,watch", "spare-reach=peers,public,none", "pivot=off,1m",
		} {
			name, values, _ := strings.Cut(choices, "=")
			settings += " " + name + "=" + rapid.SampledFrom(strings.Split(values, ",")).Draw(rt, name)
		}
		r := measured(t, settings)
		if r.AgeLimit > 0 && r.Oldest > r.AgeLimit {
			rt.Fatalf("a broker reached %v s, over %v s", r.Oldest, r.AgeLimit)
		}
		estimates := []Estimate{r.Breached, r.Compromised, r.Risk, r.Reduced, r.FirstBreach.Mean, r.FirstBreach.Median, r.Boots, r.ServerHours}
		if r.Window != nil {
			estimates = append(estimates, r.Window.Mean, r.Window.Median, r.Window.P99)
		}
		for i, e := range estimates {
			if ordered := 0 <= e.Low && e.Low <= e.Value && e.Value <= e.High; !ordered {
				rt.Fatalf("estimate %d is %+v", i, e)
			}
		}
	})
}

func TestCancellationStopsALongStudy(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := Study{Setups: []Setup{setupOf(t, "horizon=1y runs=10000")}}.Run(ctx, func(int) { cancel() })
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}

func FuzzSet(f *testing.F) {
	for _, text := range []string{"1h30m", "7 %", "Random", "NaN", "-1", "999999y"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, p := range Parameters() {
			var first, second Setup
			if first.Set(p.Name, text) != nil {
				continue
			}
			if err := second.Set(p.Name, first.Get(p.Name)); err != nil || first != second {
				t.Fatalf("%s=%q reads back as %q: %v", p.Name, text, first.Get(p.Name), err)
			}
		}
	})
}
