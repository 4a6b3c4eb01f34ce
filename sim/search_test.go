package sim

import (
	"flag"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

var attacks = flag.Int("attacks", 2, "how many attacks TestSearch tries")

func TestEveryAttackIsAScenarioThatCanBeSaved(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		seed, brokers := rapid.Uint64().Draw(t, "seed"), rapid.SampledFrom([]int{4, 7}).Draw(t, "brokers")
		a, again := &attacker{seeded(seed), brokers}, &attacker{seeded(seed), brokers}
		p, same := a.invent(), again.invent()
		for range 20 {
			text, err := a.scenario(p, time.Second).Encode()
			if err == nil {
				_, err = Parse(text)
			}
			if err != nil || !reflect.DeepEqual(p, same) {
				t.Fatalf("%v, or the seed does not fix\n%s", err, text)
			}
			p, same = a.vary(p), again.vary(same)
		}
	})
}

func TestSearch(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var most time.Duration
		worst, err := Search{Seed: *firstSeed, Count: *attacks, Span: 4 * *span, virtualTime: true}.Run(t.Context(), func(attack Attack) {
			most = max(most, attack.Harm)
			t.Logf("harm %v, delays %+v", attack.Harm, attack.Result.Delays)
		})
		if err != nil {
			t.Fatal(err)
		}
		text, _ := worst.Scenario.Encode()
		t.Logf("the worst is\n%s", text)
		if requirePassed(t, worst.Result); worst.Result.Passed && (worst.Harm != most || most <= worst.Result.Delays.Before) {
			t.Errorf("the search returns a harm of %v, and saw %v", worst.Harm, most)
		}
		outlastTimers()
	})
}
