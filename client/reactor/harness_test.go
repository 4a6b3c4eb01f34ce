package reactor_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/internal/rig"
	"github.com/tocsin/tocsin/client/reactor"
	"github.com/tocsin/tocsin/internal/sidebyside"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/sim/testbed"
)

func TestMain(m *testing.M) { sidebyside.Run(m, 6) }

var check = testkit.Check

// await waits until look returns want.
func await[T comparable](t *testing.T, want T, look func() T) {
	t.Helper()
	testkit.Await(t, testkit.Poll{Every: 25 * time.Millisecond, Patience: rig.Patience}, want, look)
}

// call takes headers as names and values in turn. A call that fails has status 0.
func call(method, url, body string, headers ...string) (status int, text string) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	for i := 0; i < len(headers); i += 2 {
		if request.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			request.Host = headers[i+1]
		}
	}
	response, err := (&http.Client{Timeout: rig.Patience}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return response.StatusCode, strings.TrimSpace(string(answer))
}

// A site is a reactor's folder beside a real cluster.
type site struct {
	*reactor.Reactor
	t       *testing.T
	dir     string
	cluster *testbed.Cluster
	client  *client.Client
}

func newSite(t *testing.T, cluster *testbed.Cluster) *site {
	return &site{t: t, dir: t.TempDir(), cluster: cluster, client: cluster.Client(cluster.PublisherKey)}
}

func (s *site) path(names ...string) string {
	return filepath.Join(append([]string{s.dir}, names...)...)
}

func (s *site) load(text string) *reactor.Rules {
	s.t.Helper()
	check(s.t, os.WriteFile(s.path("rules.yaml"), []byte(text), 0o600))
	rules, err := reactor.Load(s.path("rules.yaml"))
	check(s.t, err)
	return rules
}

func (s *site) tryStart(text string) error {
	running, err := reactor.Start(s.t.Context(), s.client, s.load(text), reactor.Options{StateDir: s.path("state"), Listen: "127.0.0.1:0"})
	if err == nil {
		s.Reactor = running
		s.t.Cleanup(func() { running.Close() })
	}
	return err
}

func (s *site) start(text string) {
	s.t.Helper()
	check(s.t, s.tryStart(text))
}

func (s *site) threat(component, subtype string, level float64) {
	s.t.Helper()
	_, err := s.client.Publish(s.t.Context(), client.Notification{Service: component, Type: client.ThreatLevelChange, Subtype: subtype, Value: client.Number(level)})
	check(s.t, err)
}

type plan struct {
	Plan           string
	Stopped, Stale bool
}

func (s *site) planInFile() (found plan) {
	s.t.Helper()
	text, err := os.ReadFile(s.path("state", "plan.json"))
	check(s.t, err)
	check(s.t, json.Unmarshal(text, &found))
	return found
}

func (s *site) awaitPlan(name string) {
	s.t.Helper()
	await(s.t, plan{Plan: name, Stopped: name == ""}, s.planInFile)
}

type status struct {
	Plan     plan
	Alerts   []struct{ State string }
	Pending  int
	Gap      time.Time
	SetAside int `json:"set_aside"`
	Failures []struct{ Key, Error string }
}

func (s *site) status() (found status) {
	s.t.Helper()
	code, text := call("GET", s.URL()+"/v1/status", "")
	if err := json.Unmarshal([]byte(text), &found); err != nil || code != http.StatusOK {
		s.t.Fatal(code, text)
	}
	return found
}

func (s *site) awaitAlerts(want string) {
	s.t.Helper()
	await(s.t, want, func() string {
		var states []string
		for _, alert := range s.status().Alerts {
			states = append(states, alert.State)
		}
		return strings.Join(states, " ")
	})
}

// published returns the values of a service's notifications, once nothing is pending.
func (s *site) published(service string) string {
	s.t.Helper()
	if s.Reactor != nil {
		await(s.t, 0, func() int { return s.status().Pending })
	}
	subscription, err := s.client.Subscribe(s.t.Context(), client.Query{Service: service, From: client.Beginning(), To: client.Now()})
	check(s.t, err)
	defer subscription.Close()
	var values []string
	for d, err := range subscription.All(s.t.Context()) {
		check(s.t, err)
		values = append(values, d.Value.String())
	}
	return strings.Join(values, " ")
}

type event struct {
	Key, Cause, Action string
	Alert              *client.Delivery
	Plan               plan
}

// A receiver holds each webhook call until the test answers it.
type receiver struct {
	t     *testing.T
	url   string
	calls chan heldCall
}

type heldCall struct {
	event
	header http.Header
	answer chan int
}

func newReceiver(t *testing.T) *receiver {
	r := &receiver{t: t, calls: make(chan heldCall)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		held := heldCall{header: request.Header, answer: make(chan int, 1)}
		if body, _ := io.ReadAll(request.Body); json.Unmarshal(body, &held.event) != nil {
			return
		}
		for calls := r.calls; ; calls = nil {
			select {
			case calls <- held:
			case status := <-held.answer:
				w.WriteHeader(status)
				return
			case <-request.Context().Done():
				return
			}
		}
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

// expect answers with a status, or with 0 never.
func (r *receiver) expect(cause, subtype string, status int) (held heldCall) {
	r.t.Helper()
	select {
	case held = <-r.calls:
	case <-time.After(rig.Patience):
		r.t.Fatalf("no call for %s %s", cause, subtype)
	}
	if held.Cause != cause || held.Alert.Subtype != subtype || held.header.Get("Idempotency-Key") != held.Key {
		r.t.Fatalf("got %s %s with %v, want %s %s", held.Cause, held.Alert.Subtype, held.header, cause, subtype)
	}
	if status != 0 {
		held.answer <- status
	}
	return held
}
