package reactor_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/reactor"
	"github.com/tocsin/tocsin/sim/testbed"
)

// rulesFor gives a story its own service, with the components NAME/a and NAME/b, so that stories can share a cluster.
func rulesFor(name, settle, rest string) string {
	return fmt.Sprintf(`version: 1
service: %s
settle: %s
tasks: [map]
plans: [{name: A, bind: {map: %[1]s/a}}, {name: B, bind: {map: %[1]s/b}}]
rules:
  - name: flood
    type: ThreatLevelChange
    when: value >= 0.5
    %[3]s
`, name, settle, rest)
}

func TestReactor(t *testing.T) {
	t.Parallel()
	cluster := testbed.Start(t, testbed.Options{})
	for name, story := range map[string]func(*testing.T, *site){
		"a restart misses nothing and keeps its keys": restartMissesNothing,
		"alert text reaches commands as data":         alertTextIsData,
		"failing actions are set aside":               failingActionsAreSetAside,
		"a full queue sets the newest aside":          fullQueueSetsTheNewestAside,
		"progress opens a rule's phase":               progressOpensAPhase,
		"changed rules read history again":            changedRulesReadHistoryAgain,
		"a dry run does nothing":                      dryRunDoesNothing,
		"state that is not its own is refused":        foreignStateIsRefused,
		"nothing is done that cannot be stored":       nothingIsDoneUnstored,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			story(t, newSite(t, cluster))
		})
	}
}

func restartMissesNothing(t *testing.T, s *site) {
	hook := newReceiver(t)
	check(t, os.WriteFile(s.path("secret"), []byte(strings.Repeat("AAAA", 8)), 0o600))
	text := rulesFor("restart", "0s", fmt.Sprintf("do: [recompose, &hook {webhook: %q, secret_file: secret, timeout: 1h}]\n    cleared: *hook", hook.url))
	s.start(text)
	s.threat("restart/a", "first", 1)
	first := hook.expect("raised", "first", 0)
	// A copy taken while an action runs is what a crash at that moment leaves.
	crashed, err := os.ReadFile(s.path("state", "state.json"))
	check(t, err)
	check(t, s.Close())
	check(t, os.WriteFile(s.path("state", "state.json"), crashed, 0o600))
	if got := s.planInFile(); got != (plan{Plan: "B", Stale: true}) {
		t.Fatalf("a closed reactor left %+v", got)
	}

	s.threat("restart/b", "brief", 1)
	s.threat("restart/b", "brief", 0)
	s.start(text)
	if again := hook.expect("raised", "first", 200); again.Key != first.Key || again.Plan.Plan != "B" || again.header.Get("Webhook-Signature") == "" {
		t.Fatalf("%+v was repeated as %+v", first, again)
	}
	hook.expect("raised", "brief", 200)
	hook.expect("cleared", "brief", 200)
	s.threat("restart/a", "first", 0)
	hook.expect("cleared", "first", 200)
	if got := s.published("restart"); got != "A B A" {
		t.Fatalf("announced %s", got)
	}
}

func alertTextIsData(t *testing.T, s *site) {
	const text = "$(touch hit); `touch hit` '\"\n\x00 --help"
	s.start(rulesFor("text", "0s", `do: {command: [sh, -c, 'cat > input; env > environment; echo "$@" > arguments', sh, "a b;", $HOME]}`))
	s.threat("text/a", text, 1)
	s.awaitAlerts("standing")
	s.published("text")
	read := func(name string) string { text, _ := os.ReadFile(s.path(name)); return string(text) }
	var got event
	check(t, json.Unmarshal([]byte(read("input")), &got))
	if _, err := os.Stat(s.path("hit")); err == nil || got.Alert.Subtype != text || read("arguments") != "a b; $HOME\n" {
		t.Fatalf("the command got %+v and %q", got.Alert, read("arguments"))
	}
	if variables := read("environment"); strings.Contains(variables, "touch hit") || !strings.Contains(variables, "TOCSIN_IDEMPOTENCY_KEY="+got.Key+"\n") {
		t.Fatal("the environment holds the alert's text, or lacks the key")
	}
}

func failingActionsAreSetAside(t *testing.T, s *site) {
	hook := newReceiver(t)
	s.start(rulesFor("failing", "0s", fmt.Sprintf(`do:
      - {webhook: %q, attempts: 2, timeout: 1h}
      - {command: [sh, -c, 'grep -q poison || exit 0; echo no pager >&2; exit 3'], attempts: 1}
      - notify: {service: failing/pager, type: ContextChange, value: paged}
  - {name: slow, type: ThreatLevelChange, subtype: poison, do: {command: [sh, -c, 'sleep 600; true'], attempts: 1, timeout: 50ms}}
  - {name: denied, type: ThreatLevelChange, subtype: poison, do: {notify: {channel: ward, type: ContextChange, value: x}, attempts: 1}}`, hook.url)))
	s.threat("failing/a", "poison", 1)
	s.threat("failing/a", "next", 1)
	held := hook.expect("raised", "poison", 0)
	t.Log("while the webhook hangs, every other action ends")
	await(t, [2]int{3, 2}, func() [2]int { found := s.status(); return [2]int{found.SetAside, found.Pending} })
	held.answer <- 500
	if again := hook.expect("raised", "poison", 500); again.Key != held.Key {
		t.Fatal("the key changed between attempts")
	}
	hook.expect("raised", "next", 204)
	if got := s.published("failing/pager"); got != "paged paged" {
		t.Fatalf("notified %q", got)
	}
	file, err := os.ReadFile(s.path("state", "set-aside.jsonl"))
	check(t, err)
	for _, cause := range []string{"answered 500", "exit status 3: no pager", "longer than 50ms", "refused"} {
		if !strings.Contains(string(file), cause) || !strings.Contains(fmt.Sprint(s.status().Failures), cause) || strings.Count(string(file), `"poison"`) != 4 {
			t.Errorf("%q is not in %s", cause, file)
		}
	}
}

func progressOpensAPhase(t *testing.T, s *site) {
	s.start(rulesFor("phase", "0s", "during: map\n    do: recompose"))
	s.threat("phase/a", "DDoS", 1)
	s.awaitAlerts("waiting")
	const started = `{"run":"7","task":"map","event":"started"}`
	for _, headers := range [][]string{{"Origin", "http://other.invalid"}, {"Sec-Fetch-Site", "same-site"}, {"Host", "rebound.invalid"}} {
		for path, method := range map[string]string{"progress": "POST", "plan": "GET", "status": "GET"} {
			if code, _ := call(method, s.URL()+"/v1/"+path, started, headers...); code != http.StatusForbidden {
				t.Errorf("%s with %q: %d", path, headers, code)
			}
		}
	}
	for _, body := range []string{"", `{"task":"mpa","event":"started"}`, `{"task":"map"}`, `{"taks":"map","event":"started"}`, started + started} {
		if code, _ := call("POST", s.URL()+"/v1/progress", body); code != http.StatusBadRequest {
			t.Errorf("%s: %d", body, code)
		}
	}
	if _, text := call("GET", s.URL()+"/v1/plan", ""); !strings.Contains(text, `"tasks":{"map":"phase/a"}`) {
		t.Fatal(text)
	}
	if _, text := call("POST", s.URL()+"/v1/progress", started); !strings.Contains(text, `"tasks":{"map":"phase/b"}`) {
		t.Fatal(text)
	}
}

func changedRulesReadHistoryAgain(t *testing.T, s *site) {
	s.threat("changed/a", "over", 1)
	s.threat("changed/a", "over", 0)
	s.threat("changed/a", "faint", 0.3)
	text := rulesFor("changed", "0s", "do: [recompose, notify: {type: ContextChange, service: changed/log, value: ran}]")
	s.start(text)
	if got := s.published("changed/log"); got != "" || s.planInFile().Plan != "A" {
		t.Fatalf("an alert that was over before the first start gave %q", got)
	}
	check(t, s.Close())
	s.start(strings.Replace(text, "0.5", "0.2", 1))
	if got := s.published("changed/log"); got != "ran" || s.planInFile().Plan != "B" {
		t.Fatalf("a lower threshold gave %q and %+v", got, s.planInFile())
	}
}

func dryRunDoesNothing(t *testing.T, s *site) {
	s.threat("dry/a", "DDoS", 1)
	s.threat("dry/b", "DDoS", 1)
	s.threat("dry/a", "DDoS", 0)
	rules := s.load(rulesFor("dry", "0s", "after: map\n    do: [recompose, command: [touch, hit]]"))
	var got []string
	for event, err := range reactor.DryRun(t.Context(), s.cluster.Client(nil), rules, client.Position{}, client.Position{}) {
		check(t, err)
		_, line, _ := strings.Cut(event.String(), "  ")
		got = append(got, strings.Join(strings.Fields(line)[:2], " "))
	}
	if want := []string{"plan A:", "flood raised", "plan B:", "flood raised", "stopped: DDoS", "plan A:"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if files, _ := os.ReadDir(s.dir); len(files) != 1 || s.published("dry") != "" {
		t.Errorf("it left %v", files)
	}
}

func foreignStateIsRefused(t *testing.T, s *site) {
	text := rulesFor("own", "0s", "do: recompose")
	s.start(text)
	if err := s.tryStart(text); err == nil || !strings.Contains(err.Error(), "another process") {
		t.Errorf("a second reactor: %v", err)
	}
	check(t, s.Close())
	good, err := os.ReadFile(s.path("state", "state.json"))
	check(t, err)
	for want, bad := range map[string]string{
		"damaged":         string(good[:len(good)/2]),
		"of version 3":    strings.Replace(string(good), `"version":1`, `"version":3`, 1),
		"another service": strings.Replace(string(good), `"service":"own"`, `"service":"other"`, 1),
		"another cluster": strings.Replace(string(good), s.cluster.File.ID.String(), strings.Repeat("0", 32), 1),
	} {
		check(t, os.WriteFile(s.path("state", "state.json"), []byte(bad), 0o600))
		if err := s.tryStart(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func nothingIsDoneUnstored(t *testing.T, s *site) {
	text := rulesFor("full", "0s", "do: recompose")
	s.start(text)
	s.published("full")
	await(t, nil, func() error { return os.Mkdir(s.path("state", "state.json.new"), 0o700) })
	s.threat("full/a", "DDoS", 1)
	await(t, 1, func() int { return len(s.Failed()) })
	if code, _ := call("GET", s.URL()+"/v1/plan", ""); code != http.StatusServiceUnavailable || s.planInFile().Plan != "A" {
		t.Fatalf("status %d, and the file holds %+v", code, s.planInFile())
	}
	check(t, s.Close())
	if !s.planInFile().Stale {
		t.Error("the plan that it left is not marked stale")
	}
	check(t, os.Remove(s.path("state", "state.json.new")))
	s.start(text)
	if got := s.published("full"); got != "A B" {
		t.Fatalf("announced %s", got)
	}
}

func TestSilenceNeverSendsTheServiceBack(t *testing.T) {
	t.Parallel()
	s := newSite(t, testbed.Start(t, testbed.Options{}))
	s.cluster.StopRefresher()
	text := rulesFor("quiet", "1h", "do: recompose")
	s.start(text)
	s.threat("quiet/a", "DDoS", 1)
	s.awaitPlan("B")
	s.threat("quiet/a", "DDoS", 0)
	s.awaitAlerts("settling")
	s.cluster.Crash(1)
	s.cluster.Crash(2)
	await(t, plan{Plan: "B", Stale: true}, s.planInFile)
	before := reactor.Clock(s.Reactor)
	// Each tick finds out anew that the feed is stale, which shows that it has passed.
	for range 3 {
		reactor.ForgetStaleness(s.Reactor)
		await(t, true, func() bool { return s.status().Plan.Stale })
	}
	if after := reactor.Clock(s.Reactor); !after.Equal(before) {
		t.Errorf("%v counted towards settling without a quorum", after.Sub(before))
	}

	t.Log("without a cluster it resumes with its stored plan, and cannot start without one")
	check(t, s.Close())
	impatient, err := client.New(s.cluster.File, client.Options{Key: s.cluster.PublisherKey, Timeout: 2 * time.Second})
	check(t, err)
	t.Cleanup(func() { impatient.Close() })
	patient := s.client
	s.client = impatient
	if fresh := (&site{t: t, dir: t.TempDir(), client: impatient}); fresh.tryStart(text) == nil {
		t.Error("it chose a plan without hearing from the cluster")
	}
	if s.start(text); s.status().Plan != (plan{Plan: "B", Stale: true}) {
		t.Fatalf("%+v", s.status())
	}
	s.cluster.Restart(1)
	s.cluster.Restart(2)
	s.client = patient
	s.threat("quiet/b", "DDoS", 1)
	s.awaitPlan("A")
}
