package gateway_test

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/gateway"
	"github.com/tocsin/tocsin/internal/testkit"
)

// A folder holds a gateway's file, what that names, and its state.
type folder struct {
	t   *testing.T
	dir string
}

func newFolder(t *testing.T) folder { return folder{t, t.TempDir()} }

func (f folder) path(name string) string { return filepath.Join(f.dir, name) }

// write replaces a file whole, so that a poll never sees half of it.
func (f folder) write(name, text string) {
	f.t.Helper()
	check(f.t, os.WriteFile(f.path("draft"), []byte(text), 0o600))
	check(f.t, os.Rename(f.path("draft"), f.path(name)))
}

func (f folder) read(name string) string {
	text, _ := os.ReadFile(f.path(name))
	return string(text)
}

func (f folder) options(settings string) gateway.Options {
	f.t.Helper()
	f.write("gateway.yaml", "version: 1\n"+settings)
	options, err := gateway.LoadOutputs(f.path("gateway.yaml"))
	check(f.t, err)
	options.Logger = slog.New(slog.NewTextHandler(f.t.Output(), nil))
	return options
}

func (f folder) setAside() (entries []gateway.SetAside) {
	f.t.Helper()
	check(f.t, gateway.EachSetAside(f.path("gateway-state"), func(entry gateway.SetAside) error {
		entries = append(entries, entry)
		return nil
	}))
	return entries
}

func await[T comparable](t *testing.T, want T, look func() T) {
	t.Helper()
	testkit.Await(t, testkit.Poll{Every: 50 * time.Millisecond, Patience: patience}, want, look)
}

// metric takes its name without the prefix, and that of an input or output.
func (s *site) metric(metric, name string) string {
	s.t.Helper()
	response := s.open(s.t.Context(), "GET", "/metrics", "")
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(s.t, err)
	match := regexp.MustCompile(`(?m)^tocsin_gateway_` + metric + `\{[^}]*="` + name + `"\} (.*)$`).FindSubmatch(text)
	if match == nil {
		s.t.Fatalf("there is no %s of %s", metric, name)
	}
	return string(match[1])
}

func (s *site) awaitMetric(metric, name, want string) {
	s.t.Helper()
	await(s.t, want, func() string { return s.metric(metric, name) })
}

// told lists the subtypes and values of the ledger.
func (s *site) told(query string) string {
	var words []string
	for _, d := range s.history("limit=1000&" + query) {
		words = append(words, d.Subtype+"="+d.Value.String())
	}
	return strings.Join(words, " ")
}

func (s *site) awaitTold(query, want string) {
	s.t.Helper()
	await(s.t, want, func() string { return s.told(query) })
}

type received struct {
	header http.Header
	body   string
}

// hook takes each request that answer gives a 2xx for.
func hook(t *testing.T, answer func(body string) int) (url string, taken <-chan received) {
	requests := make(chan received, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		status := answer(string(body))
		if w.WriteHeader(status); status == http.StatusOK {
			requests <- received{r.Header, string(body)}
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, requests
}

func takeAll(string) int { return http.StatusOK }

func decoded[T any](t *testing.T, text string) (value T) {
	t.Helper()
	check(t, json.Unmarshal([]byte(text), &value))
	return value
}

func large(subtype string, size int) client.Notification {
	return client.Notification{Service: "maps", Type: client.ContextChange, Subtype: subtype, Value: client.Text(strings.Repeat("x", size))}
}
