package gateway_test

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/gateway"
	"github.com/tocsin/tocsin/client/internal/rig"
	"github.com/tocsin/tocsin/internal/sidebyside"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/sim/testbed"
)

const patience = rig.Patience

func TestMain(m *testing.M) { sidebyside.Run(m, 8) }

// A site is a gateway in front of a real cluster.
type site struct {
	*gateway.Gateway
	t       *testing.T
	cluster *testbed.Cluster
	client  *client.Client
	http    *http.Client
}

func startSite(t *testing.T, options gateway.Options) *site {
	t.Helper()
	return startSiteOn(t, testbed.Start(t, testbed.Options{}), options)
}

func startSiteOn(t *testing.T, cluster *testbed.Cluster, options gateway.Options) *site {
	t.Helper()
	s := &site{t: t, cluster: cluster, client: cluster.Client(cluster.PublisherKey), http: &http.Client{Timeout: patience}}
	s.start(options)
	return s
}

func (s *site) start(options gateway.Options) {
	s.t.Helper()
	if options.Listen == "" {
		options.Listen = "127.0.0.1:0"
	}
	running, err := gateway.Start(s.t.Context(), s.client, options)
	check(s.t, err)
	s.Gateway = running
	s.t.Cleanup(func() { running.Close() })
}

var check = testkit.Check

func (s *site) publish(notifications ...client.Notification) {
	s.t.Helper()
	_, err := s.client.PublishAll(s.t.Context(), notifications)
	check(s.t, err)
}

func threat(service, subtype string, level float64) client.Notification {
	return client.Notification{Service: service, Type: client.ThreatLevelChange, Subtype: subtype, Value: client.Number(level)}
}

// A reply holds the fields of every JSON answer.
type reply struct {
	status  int
	Error   string
	Reason  string
	Message string
	Results []struct {
		Outcome client.Outcome
		Offset  uint64
		Receipt string
	}
	Notifications []client.Delivery
	More          bool
	Next          string
	Leases        []lease
	Expired       []string
	Brokers       []struct{ Healthy bool }
}

// open takes headers as names and values in turn.
func (s *site) open(ctx context.Context, method, path, body string, headers ...string) *http.Response {
	s.t.Helper()
	request, err := http.NewRequestWithContext(ctx, method, s.URL()+path, strings.NewReader(body))
	check(s.t, err)
	for i := 0; i < len(headers); i += 2 {
		if request.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			request.Host = headers[i+1]
		}
	}
	response, err := s.http.Do(request)
	check(s.t, err)
	return response
}

func (s *site) call(want int, method, path, body string, headers ...string) (got reply) {
	s.t.Helper()
	response := s.open(s.t.Context(), method, path, body, headers...)
	defer response.Body.Close()
	if got.status = response.StatusCode; got.status != want {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 400))
		s.t.Fatalf("%s %s %q: status %d, not %d: %s", method, path, headers, got.status, want, text)
	}
	check(s.t, json.NewDecoder(response.Body).Decode(&got))
	return got
}

func (s *site) history(query string) []client.Delivery {
	s.t.Helper()
	return s.call(http.StatusOK, "GET", "/v1/notifications?"+query, "").Notifications
}

// An eventStream reads server-sent events as a browser would.
type eventStream struct {
	t      *testing.T
	lines  *bufio.Scanner
	lastID string
	close  func()
}

// stream returns once the gateway has sent its first id.
func (s *site) stream(query string, headers ...string) *eventStream {
	s.t.Helper()
	response := s.open(s.t.Context(), "GET", "/v1/stream?"+query, "", headers...) //nolint:bodyclose // the stream outlives this call, and Cleanup closes it
	events := &eventStream{t: s.t, lines: bufio.NewScanner(response.Body), close: func() { response.Body.Close() }}
	s.t.Cleanup(events.close)
	if response.StatusCode != http.StatusOK {
		s.t.Fatalf("the stream has status %d", response.StatusCode)
	}
	events.block()
	return events
}

func (e *eventStream) block() (name, data string) {
	e.t.Helper()
	for e.lines.Scan() {
		switch field, value, _ := strings.Cut(e.lines.Text(), ": "); {
		case e.lines.Text() == "":
			return name, data
		case field == "id":
			e.lastID = value
		case field == "event":
			name = value
		case field == "data":
			data = value
		}
	}
	e.t.Fatalf("the stream ended: %v", e.lines.Err())
	return "", ""
}

// await skips notices that are not wanted, since an overloaded machine makes any feed stale at times.
func (e *eventStream) await(name, holding string) string {
	e.t.Helper()
	for {
		got, data := e.block()
		if data != "" && got == name && strings.Contains(data, holding) {
			return data
		} else if data != "" && got != "notice" {
			e.t.Fatalf("got the event %q %s, not %q with %s", got, data, name, holding)
		}
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing arrived")
	}
	return value
}
