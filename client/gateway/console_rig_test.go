package gateway_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/internal/rig"
	"github.com/tocsin/tocsin/signing"
)

const (
	maps, weather = "https://maps.example/v1", "https://weather.example/metar"
	feedTitles    = "#feed .card strong"
)

// A screen is a tab that shows the console.
type screen struct {
	*rig.Browser
	t *testing.T
}

func startScreen(t *testing.T) screen { return screen{rig.StartBrowser(t), t} }

func (b screen) newTab() screen { return screen{b.NewTab(), b.t} }

// AwaitTexts waits until the visible matches of a CSS selector hold these texts, joined by "|".
func (b screen) AwaitTexts(selector, want string) { b.t.Helper(); b.Await(texts(selector), want) }

func texts(selector string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility()).map((e) => e.textContent).join("|")`, selector)
}

func (b screen) view(name string) { b.t.Helper(); b.tap("#tab-" + name) }

// tap presses a button wherever it is, even below the bar of views.
func (b screen) tap(selector string) {
	b.t.Helper()
	b.Await(fmt.Sprintf("document.querySelector(%q)?.checkVisibility()", selector), "true")
	b.Eval(fmt.Sprintf("document.querySelector(%q).click()", selector))
}

// fill types over what a field holds.
func (b screen) fill(selector, keys string) {
	b.t.Helper()
	b.Await(fmt.Sprintf("document.querySelector(%q)?.checkVisibility()", selector), "true")
	b.Eval(fmt.Sprintf(`((field) => (field.value = "", field.focus()))(document.querySelector(%q))`, selector))
	b.Type(keys)
}

func (b screen) fillReport(service, subtype, value string) {
	b.t.Helper()
	b.fill("[name=service]", service)
	b.fill("[name=subtype]", subtype)
	b.fill("[name=value]", value)
}

// report publishes a threat. On a slow machine the page's time limit may pass first, and then it does as the page says.
func (b screen) report(service, subtype string) {
	b.t.Helper()
	b.fillReport(service, subtype, "1\r")
	b.Await(`((note) => {
		if (note.startsWith("It is not known")) document.getElementById("publish").click();
		return /ublished to #/.test(note) || note;
	})(document.getElementById("report-note").textContent)`, "true")
}

// says waits until some visible match holds the text.
func (b screen) says(selector, text string) {
	b.t.Helper()
	b.Await(fmt.Sprintf(`((all) => all.includes(%q) || all)(%s)`, text, texts(selector)), "true")
}

// look checks that nothing runs off the screen, and takes a picture, on a desktop and on a phone.
func (b screen) look(name string) {
	b.t.Helper()
	b.Do(chromedp.EmulateViewport(1280, 800))
	b.Await("document.documentElement.scrollWidth <= 1280", "true")
	b.Screenshot(name + "-desktop")
	b.Do(chromedp.EmulateViewport(390, 844, chromedp.EmulateMobile))
	b.Await("document.documentElement.scrollWidth <= 390", "true")
	b.Screenshot(name + "-phone")
}

// receipts returns those of a download, which must all verify.
func (b screen) receipts(name string, cluster *signing.Cluster) (receipts []client.Receipt) {
	b.t.Helper()
	path := filepath.Join(b.Downloads, name)
	text, err := os.ReadFile(path)
	for deadline := time.Now().Add(patience); len(text) == 0 && time.Now().Before(deadline); text, err = os.ReadFile(path) {
		time.Sleep(50 * time.Millisecond)
	}
	check(b.t, err)
	check(b.t, os.Remove(path))
	for line := range strings.Lines(string(text)) {
		var receipt client.Receipt
		check(b.t, json.Unmarshal([]byte(line), &receipt))
		check(b.t, receipt.Verify(cluster))
		receipts = append(receipts, receipt)
	}
	return receipts
}

func (s *site) applyPolicy(policy string) {
	s.t.Helper()
	_, err := s.cluster.Client(s.cluster.AdminKey).Administer(s.t.Context(), &api.Command{Action: &api.Command_ApplyPolicy{ApplyPolicy: policy}})
	check(s.t, err)
}

// A wire lies between the browser and a gateway, and can fail as networks do.
type wire struct {
	URL    string
	target atomic.Pointer[url.URL]
	// frozen holds every reply with its connection open. Requests still arrive.
	frozen atomic.Bool
	// cut is a path whose replies are lost.
	cut atomic.Value
}

func startWire(t *testing.T, s *site) *wire {
	w := new(wire)
	w.leadTo(s)
	proxy := &httputil.ReverseProxy{FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(w.target.Load())
		r.Out.Host = r.In.Host
	}}
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) { proxy.ServeHTTP(wireEnd{out, w, r}, r) }))
	t.Cleanup(func() { server.Listener.Close(); server.CloseClientConnections() })
	w.URL = server.URL
	return w
}

func (w *wire) leadTo(s *site) {
	target, err := url.Parse(s.URL())
	check(s.t, err)
	w.target.Store(target)
}

type wireEnd struct {
	http.ResponseWriter
	wire    *wire
	request *http.Request
}

func (e wireEnd) Unwrap() http.ResponseWriter { return e.ResponseWriter }

func (e wireEnd) Write(data []byte) (int, error) {
	for e.wire.frozen.Load() && e.request.Context().Err() == nil {
		time.Sleep(20 * time.Millisecond)
	}
	if e.wire.cut.Load() == e.request.URL.Path {
		_ = http.NewResponseController(e).Flush()
		return 0, io.ErrClosedPipe
	}
	return e.ResponseWriter.Write(data)
}
