package e2e

import (
	"encoding/json"
	"strings"

	"github.com/tocsin/tocsin/client"
)

// This file has a release's reactor, stopped with one action due, one set aside, and an alert that it has not heard.

// The first command notes its key, and fails until the file "open" exists.
const releaseRules = `version: 1
service: report
channel: threats
tasks: [map]
plans: [{name: first, bind: {map: a}}, {name: second, bind: {map: b}}]
rules:
  - name: flood
    type: ThreatLevelChange
    when: value > 0
    do:
      - recompose
      - command: [sh, -c, 'test -e open && exec cat >> done; test -e tried || echo "$TOCSIN_IDEMPOTENCY_KEY" > tried; exit 1']
        attempts: 1000
      - command: ["false"]
        attempts: 1
`

// releaseEvidence is so long that its alert gets a file of its own.
var releaseEvidence = strings.Repeat("e", 3<<10)

func writeReactor(r *restoreRig) {
	r.write("reactor/rules.yaml", releaseRules)
	reactor := r.Spawn("react", "reactor/rules.yaml", "--listen", "127.0.0.1:0")
	r.publish("threats", "1", "--type", "ThreatLevelChange", "--service", "a", "--attr", "evidence="+releaseEvidence)
	r.awaitOf(reactor, "one action has failed and the other is set aside", func() bool {
		return r.read("reactor/tried") != "" && strings.Contains(r.read("reactor/rules.state/state.json"), `"set_aside":1,`)
	})
	r.stop(reactor)
	r.publish("threats", "1", "--type", "ThreatLevelChange", "--service", "b")
}

func checkReactor(r *restoreRig) {
	r.write("reactor/open", "")
	reactor := r.Spawn("react", "reactor/rules.yaml", "--listen", "127.0.0.1:0")
	r.awaitOf(reactor, "both alerts are acted on", func() bool {
		return strings.Count(r.read("reactor/done"), "\n") >= 2 && strings.Count(r.read("reactor/rules.state/set-aside.jsonl"), "\n") >= 2
	})
	r.stop(reactor)
	var due, missed struct {
		Key   string
		Alert client.Delivery
	}
	done := json.NewDecoder(strings.NewReader(r.read("reactor/done")))
	storageCheck(r.t, done.Decode(&due))
	storageCheck(r.t, done.Decode(&missed))
	if due.Key+"\n" != r.read("reactor/tried") || due.Alert.Attributes["evidence"] != client.Text(releaseEvidence) || missed.Alert.Service != "b" {
		r.t.Errorf("the action %q was due, and it did %s", r.read("reactor/tried"), r.read("reactor/done"))
	}
	if plan := r.read("reactor/rules.state/plan.json"); !strings.Contains(plan, `"stopped":true`) {
		r.t.Errorf("with both components under attack, the plan is %s", plan)
	}
}
