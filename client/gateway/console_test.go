package gateway_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/gateway"
	"github.com/tocsin/tocsin/client/internal/rig"
)

const (
	maps, weather = "https://maps.example/v1", "https://weather.example/metar"
	markup        = `<img src=x onerror="window.hit=1"><b>bold</b></script>&amp;`
	feedTitles    = "#feed .card strong"
	fitsTheScreen = "document.documentElement.scrollWidth <= 390"
)

func TestChromiumConsole(t *testing.T) {
	t.Parallel()
	b := rig.StartBrowser(t)
	s := startSite(t, gateway.Options{})
	s.publish(
		threat(weather, "Vulnerable crypto library", 0.3),
		client.Notification{Service: maps, Type: client.ContractViolation, Subtype: "Response time", Value: client.Text("p99 is 2.4 s, and the contract allows 800 ms")},
		client.Notification{Service: "__proto__", Type: client.ContextChange, Subtype: markup, Value: client.Text(markup), Attributes: map[string]client.Value{markup: client.Text(strings.Repeat("long", 40))}},
	)
	b.Open(s.URL())
	b.AwaitTexts(feedTitles, markup+"|Response time|Vulnerable crypto library")
	b.AwaitTexts("#pulse", "Live")
	s.publish(threat(maps, "DDoS attack", 1))
	b.AwaitTexts(feedTitles, "DDoS attack|"+markup+"|Response time|Vulnerable crypto library")
	b.Screenshot("1-feed")

	t.Log("markup stays text")
	b.Click("#feed .card:nth-child(2) summary")
	b.AwaitTexts("#feed dt:last-of-type", markup)
	b.Await(`[window.hit, document.querySelectorAll("main img, main b").length]`, ",0")
	b.Await(fitsTheScreen, "true")
	b.Screenshot("2-markup")

	t.Log("a service and then a type narrow the feed, and a subscription is remembered")
	b.Click(fmt.Sprintf("#services [title=%q]", maps))
	b.AwaitTexts(feedTitles, "DDoS attack|Response time")
	b.Click(`#types [title="Threat level"]`)
	b.AwaitTexts(feedTitles, "DDoS attack")
	b.Click("#follow")
	b.Screenshot("3-narrowed")
	b.Click(`#subscriptions [title="My subscriptions"]`)
	b.Do(chromedp.Reload())
	b.AwaitTexts("#feed-title", "My subscriptions")
	b.AwaitTexts("#pulse", "Live")
	s.publish(threat(weather, "Outage", 0.8), threat(maps, "DDoS attack", 0))
	b.AwaitTexts("#feed .badge", "Clear|Threat 1")

	b.Click(`nav [href="#threats"]`)
	b.AwaitTexts("#threats .card strong", "Outage|Vulnerable crypto library|DDoS attack")
	b.AwaitTexts("#threat-count", "2")
	b.Screenshot("4-threats")

	reportByKeyboard(t, b, s)

	t.Log("history pages backwards")
	var many []client.Notification
	for i := range 60 {
		many = append(many, threat("probe", fmt.Sprint("probe ", i), 0))
	}
	s.publish(many...)
	b.Click(`nav [href="#history"]`)
	b.AwaitTexts("#history-note", "50 shown, newest first.")
	b.Eval(`document.getElementById("older").focus()`)
	b.Type("\r")
	b.AwaitTexts("#history-note, #older", "67 shown, newest first.")
	b.Eval(`document.querySelector("#history-form [name=where]").focus()`)
	b.Type("e.subtype == 'Outage'\r")
	b.AwaitTexts("#history .card strong", "Outage")
	b.Screenshot("6-history")

	s.cluster.Refresh(2)
	b.Click(`nav [href="#cluster"]`)
	b.AwaitTexts("#slots .badge", "Healthy|Healthy|Healthy|Healthy")
	b.Await(`Number(document.querySelectorAll("#facts dd")[2].textContent) >= 1 && / old/.test(document.getElementById("slots").textContent)`, "true")
	b.Screenshot("7-cluster")

	t.Log("the banner shows without a quorum, and without the gateway; nothing is missed meanwhile")
	b.Click(`nav [href="#feed"]`)
	s.cluster.StopRefresher()
	s.cluster.Crash(1)
	s.cluster.Crash(2)
	b.AwaitTexts("#stale strong, #pulse", "Stale|The feed is stale. You may be missing alerts.")
	b.Screenshot("8-stale")
	s.cluster.Restart(1)
	s.cluster.Restart(2)
	b.AwaitTexts("#stale strong, #pulse", "Live")
	check(t, s.Close())
	b.AwaitTexts("#pulse", "Stale")
	s.publish(threat(maps, "DDoS attack", 0.6))
	s.start(gateway.Options{Listen: strings.TrimPrefix(s.URL(), "http://")})
	b.AwaitTexts("#pulse, #feed .badge", "Live|Threat 0.6|Clear|Threat 1")

	b.Do(chromedp.EmulateViewport(1280, 800))
	b.PreferDark()
	b.Screenshot("9-desktop")
	b.Await(`performance.getEntriesByType("resource").every((entry) => entry.name.startsWith(location.origin))`, "true")
}

func reportByKeyboard(t *testing.T, b *rig.Browser, s *site) {
	tabTo := func(selector string) {
		t.Helper()
		for presses := 0; b.Eval(fmt.Sprintf("document.activeElement.matches(%q)", selector)) != "true"; presses++ {
			if presses > 40 {
				t.Fatalf("Tab never reaches %s", selector)
			}
			b.Type("\t")
		}
	}
	tabTo(`nav [href="#report"]`)
	b.Type("\r")
	b.Await("document.activeElement.textContent", "Report an alert")
	b.Type("\tgate 7\t\tTailgating\t0.5\tcamera=007\t\r")
	b.AwaitTexts("#report-note", "Published at offset 7, and certified by a quorum.")
	tabTo("#receipts .receipt")
	b.Screenshot("5-report")
	b.Type("\r")
	var receipt client.Receipt
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		text, err := os.ReadFile(filepath.Join(b.Downloads, "receipt-7.jsonl"))
		if len(text) > 0 || time.Now().After(deadline) {
			check(t, err)
			check(t, json.Unmarshal(text, &receipt))
			break
		}
	}
	check(t, receipt.Verify(s.cluster.File))
	if n := receipt.Notification; n.Service != "gate 7" || n.Subtype != "Tailgating" || n.Value != client.Number(0.5) || n.Attributes["camera"] != client.Text("007") {
		t.Fatalf("reported %+v", n)
	}
}

func TestChromiumOtherOriginsAndTokens(t *testing.T) {
	t.Parallel()
	b := rig.StartBrowser(t)
	s := startSite(t, gateway.Options{})
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<title>Another site</title>") }))
	defer other.Close()
	b.Open(other.URL)
	b.Eval(fmt.Sprintf(`fetch(%q, {method: "POST", mode: "no-cors", body: %q}).catch(() => {})`, s.URL()+"/v1/notifications", oneAlert))
	read := b.Eval(fmt.Sprintf(`fetch(%q).then(() => "read", () => "blocked")`, s.URL()+"/v1/notifications"))
	if published := s.history(""); read != "blocked" || len(published) != 0 {
		t.Fatalf("another origin was %s, and published %+v", read, published)
	}

	s.publish(threat(maps, "DDoS attack", 1))
	s.start(gateway.Options{Tokens: tokens(t)})
	b.Open(s.URL())
	b.Await("document.activeElement.name", "token")
	b.Type("wrong\r")
	b.AwaitTexts("#token-note", "That token was not accepted.")
	b.Screenshot("10-token")
	b.Type(readSecret + "\r")
	b.AwaitTexts(feedTitles, "DDoS attack")
}
