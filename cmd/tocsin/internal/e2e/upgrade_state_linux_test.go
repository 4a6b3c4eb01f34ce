package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
)

// This file has the state folders that the released gateway and reactor leave, with work done, due and set aside.

func TestUpgradeOfGatewayAndReactorState(t *testing.T) {
	r := startReleased(t)
	files := &restoreRig{Cluster: r.Cluster, t: t, safe: t.TempDir()}
	r.WorkDir = files.safe
	var gatewayGoesOn, reactorGoesOn func()
	r.as(r.released, func() { gatewayGoesOn, reactorGoesOn = leaveGatewayState(files), leaveReactorState(files) })

	files.stop(r.Dev())
	r.install(r.Program)
	r.startDev()
	r.awaitSemantics2()
	gatewayGoesOn()
	reactorGoesOn()
}

const upgradeOutputs = `version: 1
webhooks:
  - {name: hook, url: %q, secret_file: hook.secret, service: maps}
`

// leaveGatewayState stops a gateway in the middle of a delivery. It returns the check of the next one.
func leaveGatewayState(r *restoreRig) (goesOn func()) {
	type call struct{ value, id string }
	var mended atomic.Bool
	before, after := make(chan call, 1000), make(chan call, 1000)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var delivery struct{ Value string }
		_ = json.NewDecoder(request.Body).Decode(&delivery)
		heard := call{delivery.Value, request.Header.Get("Webhook-Id")}
		if mended.Load() {
			after <- heard
			return
		}
		before <- heard
		switch heard.value {
		case "refused":
			w.WriteHeader(http.StatusBadRequest)
		case "under way":
			_, _ = io.Copy(io.Discard, request.Body)
			<-request.Context().Done()
		}
	}))
	r.t.Cleanup(func() { receiver.CloseClientConnections(); receiver.Close() })
	r.write("outputs.yaml", fmt.Sprintf(upgradeOutputs, receiver.URL))
	r.write("hook.secret", strings.Repeat("A", 32)+"\n")
	var gateway *devtest.Process
	start := func() {
		gateway = r.Spawn("gateway", "--outputs", "outputs.yaml", "--listen", "127.0.0.1:0")
		r.awaitOf(gateway, "the gateway is ready", func() bool { return strings.Contains(gateway.Output(), "ready http") })
	}
	expect := func(calls chan call, value string) string {
		r.t.Helper()
		r.awaitOf(gateway, "the webhook is sent "+value, func() bool { return len(calls) > 0 })
		next := <-calls
		if next.value != value {
			r.t.Fatalf("the webhook is sent %q, not %q", next.value, value)
		}
		return next.id
	}

	start()
	for _, value := range []string{"first", "refused", "second", "under way"} {
		r.publish("pub", value)
	}
	ids := map[string]string{}
	for _, value := range []string{"first", "refused", "refused", "refused", "second", "under way"} {
		ids[value] = expect(before, value)
	}
	r.stop(gateway)
	r.publish("pub", "missed")

	return func() {
		expectAgain := func(value string) {
			if id := expect(after, value); id == "" || id != ids[value] {
				r.t.Errorf("%q had the id %q, and is sent again as %q", value, ids[value], id)
			}
		}
		mended.Store(true)
		start()
		r.publish("pub", "today")
		expectAgain("under way")
		expect(after, "missed")
		expect(after, "today")
		if listed := r.MustRun("gateway", "set-aside", "--json"); strings.Count(listed, "\n") != 1 || !strings.Contains(listed, `"value":"refused"`) {
			r.t.Fatalf("what is set aside is %q", listed)
		}
		r.MustRun("gateway", "set-aside", "resend", "--output", "hook")
		expectAgain("refused")
		r.awaitOf(gateway, "nothing is set aside", func() bool { return r.MustRun("gateway", "set-aside", "--json") == "" })
		if r.stop(gateway); len(after) > 0 {
			r.t.Errorf("the webhook is also sent %v", <-after)
		}
	}
}

// The first command fails for b until the file "open" exists. The rule acts only while a run is at its task.
const upgradeRules = `version: 1
service: report
settle: 1h
tasks: [map]
plans: [{name: A, bind: {map: a}}, {name: B, bind: {map: b}}, {name: C, bind: {map: c}}, {name: D, bind: {map: d}}]
rules:
  - name: flood
    type: ThreatLevelChange
    when: value > 0
    during: map
    do:
      - recompose
      - command: [sh, -c, 'test -e open -o $TOCSIN_COMPONENT != b && exec cat >> done; test -e tried || cat > tried; exit 1']
        attempts: 1000
      - command: ["false"]
        attempts: 1
`

type upgradeReactorStatus struct {
	Plan   struct{ Plan string }
	Alerts []struct {
		Rule, State, Lifts string
		Alert              client.Delivery
	}
	Runs, Pending int
	SetAside      int `json:"set_aside"`
	Failures      []struct{ Key, Time, Rule, Action, Error string }
}

// leaveReactorState stops a reactor with a run in progress, one alert settling and one standing. It returns the check of the next one.
func leaveReactorState(r *restoreRig) (goesOn func()) {
	// No slot has this port.
	address := fmt.Sprint("127.0.0.1:", r.Port+7)
	var reactor *devtest.Process
	start := func() { reactor = r.Spawn("react", "rules.yaml", "--listen", address) }
	ask := func(method, path, body string, answer any) bool {
		request, err := http.NewRequestWithContext(r.t.Context(), method, "http://"+address+path, strings.NewReader(body))
		storageCheck(r.t, err)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		return response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(answer) == nil
	}
	await := func(plan string, pending int) (status upgradeReactorStatus) {
		r.awaitOf(reactor, fmt.Sprintf("the plan is %s, with %d actions pending", plan, pending), func() bool {
			status = upgradeReactorStatus{}
			return ask(http.MethodGet, "/v1/status", "", &status) && status.Plan.Plan == plan && status.Pending == pending
		})
		return status
	}
	threat := func(component, level string) {
		r.publish("pub", level, "--type", "ThreatLevelChange", "--service", component, "--attr", "evidence="+releaseEvidence)
	}

	r.write("rules.yaml", upgradeRules)
	start()
	await("A", 0)
	if !ask(http.MethodPost, "/v1/progress", `{"run":"7","task":"map","event":"started"}`, new(any)) {
		r.t.Fatalf("the reactor takes no progress:\n%s", reactor.Output())
	}
	threat("a", "1")
	await("B", 0)
	threat("a", "0")
	threat("b", "1")
	then := await("C", 1)
	r.awaitOf(reactor, "the command has failed", func() bool { return r.read("tried") != "" })
	r.stop(reactor)
	if len(then.Alerts) != 2 || then.Alerts[0].State != "settling" || then.SetAside != 2 {
		r.t.Fatalf("the release leaves %+v", then)
	}
	setAside := r.read("rules.state/set-aside.jsonl")
	threat("c", "1")

	return func() {
		r.write("open", "")
		start()
		now := await("D", 0)
		r.stop(reactor)
		if now.Runs != 1 || now.SetAside != 3 || len(now.Alerts) != 3 || len(now.Failures) != 3 ||
			!reflect.DeepEqual(now.Alerts[:2], then.Alerts) || !slices.Equal(now.Failures[:2], then.Failures) {
			r.t.Errorf("the status was %+v\nand is %+v", then, now)
		}
		if added, kept := strings.CutPrefix(r.read("rules.state/set-aside.jsonl"), setAside); !kept || strings.Count(added, "\n") != 1 {
			r.t.Errorf("what was set aside is kept: %t, and followed by %s", kept, added)
		}
		type event struct {
			Key   string
			Alert client.Delivery
		}
		var done []event
		for line := range strings.Lines(r.read("tried") + r.read("done")) {
			done = append(done, event{})
			storageCheck(r.t, json.Unmarshal([]byte(line), &done[len(done)-1]))
		}
		tried, done := done[0], done[1:]
		if len(done) != 3 || done[0].Alert.Service != "a" || !reflect.DeepEqual(done[1], tried) || done[2].Alert.Service != "c" {
			r.t.Errorf("the action %s was due, and it did %s", r.read("tried"), r.read("done"))
		}
		var announced []string
		for _, delivery := range r.deliveries(r.MustRun("subscribe", "--service", "report", "--from", "beginning", "--to", "now", "--json")) {
			announced = append(announced, delivery.Value.String())
		}
		if !slices.Equal(announced, []string{"A", "B", "C", "D"}) {
			r.t.Errorf("the plans announced are %q", announced)
		}
	}
}
