package policytest_test

import (
	"strings"
	"testing"

	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/node/internal/policy"
	"github.com/tocsin/tocsin/node/internal/policy/policytest"
)

const rules = `version: 1
channels:
  pub:
    publish: {allow: "'writer' in user.roles"}
    read:
      subscribe: true
      restrict: e.level > 1
      transform: {when: e.level > 2, keep: [level]}
`

const story = `version: 1
defaults: {service: s}
principals: {ann: {roles: writer}, bob: }
tests:
  - name: story
    steps:
      - subscribe: {as: bob}
      - publish: {label: two, as: ann, type: ContextChange, value: {a: [1]}, attributes: {level: 2}}
      - publish: {label: three, as: ann, type: ContextChange, value: x, attributes: {level: 3, secret: y}}
      - {publish: {as: bob, type: ContextChange, value: x}, refused: not_permitted}
      - remove_principal: bob
      - expect: {bob: [two, {event: three, transformed: {type: ContextChange, attributes: {level: 3}}}, {end: not_permitted}]}
`

func run(t *testing.T, tests string) ([]policytest.Result, error) {
	compiled, err := policy.Parse(rules)
	testkit.Check(t, err)
	return policytest.Run(compiled, tests)
}

func TestEachWrongExpectationFails(t *testing.T) {
	if results, err := run(t, story); err != nil || len(results) != 1 || results[0].Failure != nil {
		t.Fatalf("the true story gave %+v, %v", results, err)
	}
	for _, c := range []struct {
		old, changed string
		line         int
		message      string
	}{
		{"[two, ", "[", 12, `got  {event: "two"}`},
		{"[two, ", "[{event: two, replayed: true}, ", 12, "replayed"},
		{"{level: 3}}}", "{level: 3, secret: y}}}", 12, "secret"},
		{"{level: 3}}}", `{level: "3"}}}`, 12, "level"},
		{", transformed: {type: ContextChange, attributes: {level: 3}}", "", 12, "transformed"},
		{", {end: not_permitted}", "", 12, "end"},
		{"{level: 2}", "{height: 2}", 12, "line 7 of the policy failed"},
		{"refused: not_permitted", "refused: too_large", 10, "it was refused: not_permitted"},
		{"{as: bob, type", "{as: ann, type", 10, "it was accepted"},
		{"{as: bob}", "{label: bob}", 7, "takes a key"},
	} {
		results, err := run(t, strings.Replace(story, c.old, c.changed, 1))
		if err != nil || results[0].Line != c.line || !strings.Contains(strings.Join(results[0].Failure, "\n"), c.message) {
			t.Errorf("with %s: %+v, %v", c.changed, results, err)
		}
	}
}

func TestMistakesInTheTestsAreErrors(t *testing.T) {
	for _, c := range [][3]string{
		{"{as: bob, type", "{as: bbo, type", `line 10, column 24: "bbo" is not listed`},
		{"{bob: [", "{rob: [", "no earlier subscription"},
		{"[two, ", "[too, ", "no earlier event"},
		{"remove_principal: bob", "{}", "exactly one of"},
		{"version: 1", "version: 2", "reads version 1"},
		{story[strings.Index(story, "tests:"):], "tests: []", "nothing would be tested"},
	} {
		if _, err := run(t, strings.Replace(story, c[0], c[1], 1)); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("with %s: %v", c[1], err)
		}
	}
}

func FuzzRun(f *testing.F) {
	f.Add(story)
	f.Fuzz(func(t *testing.T, tests string) {
		if results, err := run(t, tests); err == nil && len(results) == 0 {
			t.Fatal("it passed with no tests")
		}
	})
}
