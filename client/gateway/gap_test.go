package gateway_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/gateway"
	"github.com/tocsin/tocsin/sim/testbed"
)

// eraseAll publishes until retention has passed all that came before.
func (s *site) eraseAll() {
	s.t.Helper()
	filler := client.Notification{Service: "filler", Type: client.ContextChange, Value: client.Text(strings.Repeat("x", 64<<10))}
	first, err := s.client.Publish(s.t.Context(), filler)
	for !errors.Is(err, client.ErrGap) {
		check(s.t, err)
		s.publish(filler)
		_, err = s.client.Latest(s.t.Context(), client.Query{Service: "none", From: client.AtOffset(first.Offset)})
	}
}

func TestARetentionGapIsToldToReadersAndPassedByOutputs(t *testing.T) {
	t.Parallel()
	hooked := make(chan string, 1)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var delivery client.Delivery
		if json.NewDecoder(r.Body).Decode(&delivery) == nil {
			select {
			case hooked <- delivery.Subtype:
			case <-r.Context().Done():
			}
		}
	}))
	t.Cleanup(receiver.Close)
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "secret"), []byte(strings.Repeat("AAAA", 8)), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "outputs.yaml"), []byte("version: 1\nwebhooks:\n- {name: pager, service: maps, secret_file: secret, url: '"+receiver.URL+"'}\n"), 0o600))
	options, err := gateway.LoadOutputs(filepath.Join(dir, "outputs.yaml"))
	check(t, err)
	s := startSiteOn(t, testbed.Start(t, testbed.Options{Retention: &api.Retention{Bytes: 256 << 10}}), options)
	// Its canary could move retention on in the middle of a query.
	s.cluster.StopRefresher()
	early := s.stream("service=maps")
	early.close()
	check(t, s.Close())

	s.publish(slices.Repeat([]client.Notification{threat("maps", "erased", 1)}, 2000)...)
	s.eraseAll()
	s.publish(threat("maps", "retained", 1))
	s.start(options)

	for _, query := range []string{"/v1/notifications?from=2", "/v1/notifications?from=" + early.lastID} {
		if got := s.call(http.StatusGone, "GET", query, ""); got.Error != "gap" {
			t.Errorf("%s gives %+v", query, got)
		}
	}
	if got := s.call(http.StatusGone, "GET", "/v1/stream?service=maps", "", "Last-Event-ID", early.lastID); got.Error != "gap" {
		t.Errorf("a stream that resumes gives %+v", got)
	}
	for _, query := range []string{"service=maps", "service=maps&order=newest&limit=1"} {
		if got := s.history(query); len(got) != 1 || got[0].Subtype != "retained" {
			t.Errorf("%s gives %+v", query, got)
		}
	}
	if got := receive(t, hooked); got != "retained" {
		t.Errorf("the webhook got %q", got)
	}
}
