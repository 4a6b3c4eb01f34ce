package decide_test

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// The model knows only each component's level and when it last fell.
func TestThePlanIsAlwaysSafeAndNeverReturnsEarly(t *testing.T) {
	names, components := []string{"A", "B", "C"}, map[string][]string{"A": {"w", "a"}, "B": {"w", "b"}, "C": {"v", "b"}}
	rapid.Check(t, func(t *rapid.T) {
		b, raised, fell := start(t, moving), map[string]bool{}, map[string]time.Time{}
		safe := func(plan string) bool {
			return plan != "" && !slices.ContainsFunc(components[plan], func(c string) bool { return raised[c] })
		}
		settled := func(plan string) bool {
			return safe(plan) && !slices.ContainsFunc(components[plan], func(c string) bool { return b.now.Sub(fell[c]) < settle })
		}
		before := "A"
		t.Repeat(map[string]func(*rapid.T){
			"alert": func(t *rapid.T) {
				component, level := rapid.SampledFrom([]string{"a", "b", "v", "w"}).Draw(t, "component"), rapid.SampledFrom([]float64{0, 0.4, 0.5, 1}).Draw(t, "level")
				if raised[component] && level < 0.5 {
					fell[component] = b.now
				}
				raised[component] = level >= 0.5
				b.level(component, level)
			},
			"wait":    func(t *rapid.T) { b.wait(time.Duration(rapid.IntRange(1, 12).Draw(t, "seconds")) * time.Second) },
			"restart": func(*rapid.T) { b.restart(moving) },
			"": func(t *rapid.T) {
				plan, _ := b.Current()
				at, best := slices.Index(names, plan.Name), slices.IndexFunc(names, settled)
				switch forced := before != "" && !safe(before); {
				case !plan.Stopped && !safe(plan.Name):
					t.Fatalf("%s is under attack", plan.Name)
				case best >= 0 && (plan.Stopped || at > best):
					t.Fatalf("%+v, though %s has settled", plan, names[best])
				case plan.Stopped && before != "" && slices.ContainsFunc(names, safe):
					t.Fatal("it stopped though a plan was safe")
				case plan.Name != before && !forced && (!settled(plan.Name) || before != "" && at > slices.Index(names, before)):
					t.Fatalf("it went from %q to %q without need", before, plan.Name)
				case (len(b.jobs) == 1) != (plan.Name != before) || len(b.jobs) > 1:
					t.Fatalf("%d announcements of going from %q to %q", len(b.jobs), before, plan.Name)
				}
				before, b.jobs = plan.Name, nil
			},
		})
	})
}

func TestRestartsChangeNoJobAndKeysNeverRepeat(t *testing.T) {
	const text = calling + "  - {name: halt, type: ThreatLevelChange, when: value = 1, during: map, expire: 15s, do: [stop, {notify: {type: T, value: 1}}]}\n"
	rapid.Check(t, func(t *rapid.T) {
		steady, restarted := start(t, text), start(t, text)
		for range rapid.IntRange(1, 40).Draw(t, "steps") {
			kind, component := rapid.IntRange(0, 3).Draw(t, "kind"), rapid.SampledFrom([]string{"a", "b", "w"}).Draw(t, "component")
			amount := rapid.IntRange(0, 2).Draw(t, "amount")
			for _, b := range []*bench{steady, restarted} {
				switch kind {
				case 0:
					b.wait(time.Duration(amount) * 6 * time.Second)
				case 1:
					b.progress(component, []string{"", "map", "map"}[amount], amount != 1)
				default:
					b.level(component, float64(amount)/2)
				}
			}
			restarted.restart(text)
		}
		want, _ := json.Marshal(steady.jobs)
		if got, err := json.Marshal(restarted.jobs); err != nil || string(got) != string(want) {
			t.Fatalf("got %s, want %s: %v", got, want, err)
		}
		keys := map[string]bool{}
		for _, job := range steady.jobs {
			keys[job.Event.Key] = true
		}
		if len(keys) != len(steady.jobs) {
			t.Fatalf("%d keys for %d jobs", len(keys), len(steady.jobs))
		}
	})
}
