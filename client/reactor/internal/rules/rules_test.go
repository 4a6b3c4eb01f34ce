package rules

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/testkit"
)

const sample = `version: 1
service: report
tasks: [weather, map]
plans:
  - name: first
    bind: {weather: w, map: 'm"1'}
  - name: second
    like: first
    bind: {map: m2}
rules:
  - name: flood
    task: map
    type: ThreatLevelChange
    when: value >= 0.5
    do:
      - recompose
      - command: [sh, -c, "true"]
`

func TestTheSubscriptionFollowsFromThePlans(t *testing.T) {
	file, err := Parse("r.yaml", []byte(sample))
	testkit.Check(t, err)
	if got := file.Query().Where; got != `e.type in ["ThreatLevelChange"] && e.service in ["m2","m\"1"]` {
		t.Error(got)
	}
	if got := file.Plans[1].Bind; !reflect.DeepEqual(got, map[string]string{"weather": "w", "map": "m2"}) {
		t.Error(got)
	}
	for i := range 100 {
		file.Plans = append(file.Plans, Plan{Bind: map[string]string{"map": fmt.Sprintf("%060d", i)}})
	}
	if got := file.Query().Where; got != `e.type in ["ThreatLevelChange"]` {
		t.Error(got)
	}
}

func TestAFileSavedOnWindowsReadsTheSame(t *testing.T) {
	want, _ := Parse("r.yaml", []byte(sample))
	if got, err := Parse("r.yaml", []byte("\ufeff---\r\n"+strings.ReplaceAll(sample, "\n", " \r\n"))); !reflect.DeepEqual(got, want) {
		t.Fatal(got, err)
	}
}

func TestEachMistakeIsNamedOnceWithItsPlace(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{"version: 1", "version: 2", `1:10: the file must say "version: 1"`},
		{"service:", "servcie:", `2:1: a rules file has no key "servcie"`},
		{"service: report", "service: report\nservice: other", `3:1: "service" is given twice: see line 2`},
		{"service: report", "service: report\nsettle: 30", "3:9: write a span of time"},
		{"tasks: [weather, map]", "bpmn: absent.bpmn", "3:7: open absent.bpmn"},
		{"tasks: [weather, map]\n", "", "1:1: give either tasks or bpmn"},
		{"{weather: w, ", "{", `6:11: the plan "first" binds nothing to the task "weather"`},
		{"{map: m2}", "{mpa: m2}", `9:12: there is no task "mpa"`},
		{"{map: m2}", "{map: 'm2 '}", "9:17: a name takes"},
		{"like: first", "like: third", `8:11: there is no plan "third"`},
		{"name: second", "name: stopped", "7:11: a plan needs a name of its own"},
		{"task: map", "task: map\n    during: tea", `13:13: there is no task "tea"`},
		{"task: map", "before: map\n    after: map", "13:12: a rule takes only one of"},
		{"task: map", "task: map\n    subtype:", "13:13: a value is missing"},
		{"ThreatLevelChange", "threat_level_change", "13:11: the type is spelt ThreatLevelChange"},
		{">= 0.5", ">= 0,5", "14:11: >= compares with one number"},
		{">= 0.5", "= 0,5", `14:11: "0,5" is neither`},
		{">= 0.5", "=> 0.5", "14:11: write a condition"},
		{">= 0.5", "> 50", "14:11: this never holds"},
		{"    when: value >= 0.5\n", "", "11:5: nothing would ever clear"},
		{"- recompose", "- recompse", `16:9: there is no action "recompse"`},
		{"- recompose", "- recompose\n      - stop", "16:7: give either recompose"},
		{"- recompose", "- webhook: http://pager.invalid/", "16:18: the url must start with https://"},
		{"- recompose", "- notify: {type: TrustLevelChange, value: 7}", "16:49: the value of a TrustLevelChange"},
		{`[sh, -c, "true"]`, "sh -c true", "17:18: no shell splits a command"},
		{`[sh, -c, "true"]`, "[./absent]", "17:19: exec: "},
		{`[sh, -c, "true"]`, "[sh]\n        attempts: 0", "18:19: attempts is a whole number"},
		{"    task: map", "\ttask: map", "12:1: not valid YAML: this is a tab"},
		{"    task: map", "    task:\u00a0map", "12:10: not valid YAML: this is a no-break space"},
		{"version: 1", "```yaml\nversion: 1", "1:1: not valid YAML: delete the lines with ```"},
		{"    task: map", "    task: []", "12:11: expected from 1 to 256 entries"},
		{"rules:", "---\nrules:", "10:1: a second YAML document"},
	} {
		_, err := Parse("r.yaml", []byte(strings.Replace(sample, c.old, c.new, 1)))
		if err == nil || !strings.HasPrefix(err.Error(), "r.yaml:") || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q: got %v, want %s", c.new, err, c.want)
		}
	}
}

func TestConditions(t *testing.T) {
	values := []client.Value{client.Number(0.4), client.Number(0.5), client.Text("0.9"), client.Text("not sent"), client.JSON("true"), client.Text("NaN")}
	for text, want := range map[string]string{
		"value<0.5": "ynn???", "value <= .5": "yyn???", "value = 0.50": "nyn???", "value == 5e-1": "nyn???", "value > 0.5": "nny???", "value >= 0.5": "nyy???",
		`value = "not sent"`: "nnnynn", "value = true": "nnnnyn",
	} {
		condition, err := ParseCondition(text)
		got := ""
		for _, value := range values {
			holds, known := condition.Holds(value)
			got += map[[2]bool]string{{true, true}: "y", {false, true}: "n", {false, false}: "?"}[[2]bool{holds, known}]
		}
		if got != want || err != nil {
			t.Errorf("%s: %s, not %s: %v", text, got, want, err)
		}
	}
}

const process = `<?xml version="1.0" encoding="ISO-8859-1"?>
<definitions xmlns="` + bpmnNamespace + `" xmlns:x="urn:other"><process>
<serviceTask x:id="wrong" id="Activity_1" name="M` + "\xe9t\xe9o" + `"/><userTask id="ask"/><x:serviceTask id="foreign"/>
<subProcess><serviceTask id="Activity_2" name="Draw&#10;the map"/></subProcess>
</process></definitions>`

func TestServiceTasksAnswerToTheirIDsAndLabels(t *testing.T) {
	dir := t.TempDir()
	load := func(bpmn string) (*File, error) {
		testkit.Check(t, os.WriteFile(filepath.Join(dir, "p.bpmn"), []byte(bpmn), 0o600))
		return Parse(filepath.Join(dir, "r.yaml"), []byte(strings.NewReplacer(
			"tasks: [weather, map]", "bpmn: p.bpmn", "weather:", "Météo:", "map:", "Draw the map:", "task: map", "task: Activity_2").Replace(sample)))
	}
	file, err := load(process)
	if err != nil || !reflect.DeepEqual(file.Plans[1].Bind, map[string]string{"Activity_1": "w", "Activity_2": "m2"}) {
		t.Fatal(file, err)
	}
	for _, c := range []struct{ old, new, want string }{
		{"Activity_2", "Activity_1", "p.bpmn:4:13: a serviceTask needs an id"}, {"</subProcess>", "", "p.bpmn:5:1: XML syntax error"},
		{"20100524", "1", "p.bpmn:2:1: this is not BPMN 2.0"}, {"serviceTask", "task", "there is no serviceTask"},
		{"M\xe9t\xe9o", "Draw the map", "several tasks are labelled"},
	} {
		if _, err := load(strings.ReplaceAll(process, c.old, c.new)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %s", c.new, err, c.want)
		}
	}
}

func TestAliasesCannotMakeAFileEndless(t *testing.T) {
	wide := func(first, rest string, count int) string {
		return "[" + first + strings.Repeat(", "+rest, count-1) + "]"
	}
	action := "&a {command: " + wide("/bin/sh", "x", maxArguments) + "}"
	rules := wide("&r {name: n, type: T, do: "+wide(action, "*a", maxActions)+"}", "*r", maxRules)
	if _, err := Parse("r.yaml", []byte(sample[:strings.Index(sample, "rules:")]+"rules: "+rules)); err == nil || !strings.Contains(err.Error(), "aliases") {
		t.Fatal(err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add(strings.Replace(sample, "- recompose", "- notify: &n {type: T, value: 1}\n    cleared:\n      - notify: *n", 1))
	placed, dir := regexp.MustCompile(`^r\.yaml:\d+:\d+: `), f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "bpmn") || strings.Contains(text, "secret_file") {
			t.Skip("it would open a file of the fuzzer's choosing")
		}
		file, err := Parse(filepath.Join(dir, "r.yaml"), []byte(text))
		if err != nil {
			if !placed.MatchString(strings.TrimPrefix(err.Error(), dir+"/")) {
				t.Fatalf("the mistake has no place: %v", err)
			}
			return
		}
		for _, plan := range file.Plans {
			if len(plan.Bind) != len(file.Tasks) {
				t.Fatalf("%+v does not bind %+v", plan, file.Tasks)
			}
		}
		if len(file.Plans) == 0 || len(file.Rules) == 0 || len(file.Query().Where) > maxWhereBytes {
			t.Fatalf("%+v", file)
		}
	})
}

func FuzzServiceTasks(f *testing.F) {
	f.Add([]byte(process))
	f.Fuzz(func(t *testing.T, text []byte) {
		tasks, err := serviceTasks(text)
		ids := map[string]bool{}
		for _, task := range tasks {
			ids[task.ID] = true
		}
		if (err == nil) != (len(tasks) > 0) || len(ids) != len(tasks) || ids[""] {
			t.Fatal(tasks, err)
		}
	})
}
