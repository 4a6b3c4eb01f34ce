package sim

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/sim/fault"
)

const preamble = "version: 1\nname: mine\nsteps:\n  - {do: heal}\n"

func TestBadScenariosNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                       "empty",
		"name: mine":             "version: 1",
		"version: 1\nname: ../x": `"../x"`,
		"version: 1\nname: mine": "steps: there are 0",
		preamble + "brokers: 5":  "4 or 7, not 5",
		preamble + "rate: 0.5":   "line 5: 0.5 is not a plain whole number",
		preamble + "  - {do: publish, count: 010}":                        "line 5: 010 is not",
		preamble + "brokes: 7":                                            `line 5: there is no setting "brokes" here` + "\na scenario has version, name, description, brokers,",
		preamble + "delay: {slowdown: 0.5}":                               "slowdown: 0.5",
		preamble + "  - {do: meddle, on: 1, messages: append, every: 1s}": `line 5: every: it needs a "for"`,
		preamble + "spares: 5":                                            "spares: 5 is not from 1 to the 4 brokers",
		preamble + "spares: 1.5":                                          "line 5: 1.5 is not a plain whole number",
		preamble + "boot: {min: 2s, max: 1s}":                             "boot: 2s to 1s is not a range",
		preamble + "boot: {min: 6m}":                                      "within 0 to 5m",
		preamble + "  - {do: intrude, with: silent, for: 1s}":             `line 5: intrude needs "every"`,
		preamble + "  - {do: intrude, with: silent, for: 1s, every: 1ns}": "line 5: every: 1ns is less than",
		preamble + "expect: [harmony]":                                    `"harmony" is none of agreement`,
		preamble + "---\n" + preamble:                                     "a second YAML document",
		preamble + "  -\n  - {do: heal}":                                  "line 5: the step is empty",
		preamble + "  - {do: explode}":                                    `line 5: do: "explode" is none of abuse, await`,
		preamble + "  - {do: crash}":                                      `line 5: crash needs "on"`,
		preamble + "  - {do: crash, on: 1, for: 1s}":                      `line 5: crash takes no "for"`,
		preamble + "  - {do: crash, on: 5}":                               `line 5: on: "5" is none of 1, 2, 3, 4, leader`,
		preamble + "  - {do: twin, on: refresher}":                        `line 5: on: "refresher"`,
		preamble + "  - {do: wait, for: 5}":                               "line 5: `5` is not a duration",
		preamble + "  - {do: wait, for: -5s}":                             "line 5: for: -5s",
		preamble + "  - {do: await, until: never}":                        `line 5: until: "never"`,
		preamble + "  - {do: lose, messages: vote}":                       `line 5: messages: "vote"`,
		preamble + "  - {do: partition, sides: [[1, 2]]}":                 "line 5: sides: a partition has two",
		preamble + "  - {do: partition, sides: [[1], [1]]}":               "line 5: sides: 1 is named twice",
		preamble + strings.Repeat("#", maxScenarioBytes):                  "at most",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100q gave %v, not %q", text, err, want)
		}
	}
}

func TestUnknownBehaviourIsRefusedBeforeAnythingStarts(t *testing.T) {
	scenario, err := Parse([]byte(preamble + "  - {do: compromise, on: 1, with: tampre}"))
	testkit.Check(t, err)
	if _, err := Run(t.Context(), scenario, Options{}); err == nil || !strings.Contains(err.Error(), `line 5: with: "tampre"`) {
		t.Fatalf("got %v", err)
	}
}

func TestBuiltinScenariosUseEveryBehaviour(t *testing.T) {
	scenarios, err := Builtin()
	testkit.Check(t, err)
	unused := fault.Builtin()
	for _, scenario := range scenarios {
		if _, err := builtinFiles.Open("scenarios/" + scenario.Name + ".yaml"); err != nil {
			t.Errorf("%s is in a file of another name", scenario.Name)
		}
		if _, err := newRun(scenario, Options{}); err != nil {
			t.Errorf("%s: %v", scenario.Name, err)
		}
		for _, step := range scenario.Steps {
			for _, name := range step.With {
				delete(unused, name)
			}
		}
	}
	if len(unused) > 0 {
		t.Errorf("no scenario uses %v", keys(unused))
	}
}

func TestGeneratedSchedulesAreRepeatableAndWithinTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		seed := rapid.Uint64().Draw(t, "seed")
		for _, generate := range []func(uint64, time.Duration) *Scenario{Random, Twins} {
			scenario := generate(seed, 5*time.Second)
			text, err := scenario.Encode()
			testkit.Check(t, err)
			saved, err := Parse(text)
			if err != nil {
				t.Fatalf("%v in\n%s", err, text)
			}
			faulty := 0
			for i, step := range saved.Steps {
				saved.Steps[i].line = 0
				if slices.Contains([]string{"compromise", "twin"}, step.Do) {
					faulty += len(step.On)
				}
			}
			if !reflect.DeepEqual(saved, generate(seed, 5*time.Second)) || faulty > scenario.faults() {
				t.Fatalf("differs from a second making, or has %d faulty:\n%s", faulty, text)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(preamble + "  - {do: partition, sides: [[1, leader], others]}"))
	f.Fuzz(func(t *testing.T, text []byte) {
		scenario, err := Parse(text)
		if err != nil {
			return
		}
		saved, err := scenario.Encode()
		if err == nil {
			_, err = Parse(saved)
		}
		if err != nil {
			t.Fatalf("an accepted scenario cannot be saved and read again: %v", err)
		}
	})
}
