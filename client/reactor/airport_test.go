package reactor_test

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/gateway"
	"github.com/tocsin/tocsin/client/internal/rig"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

const (
	exampleDir   = "../../docs/examples/airport"
	ddos, crypto = "DDoS attack", "Vulnerable crypto library"
	// The liar is the only broker that is never refreshed.
	liar = 1
)

func TestAirport(t *testing.T) { tellAirportStories(t, false) }

func TestAirportInChromiumAndMosquitto(t *testing.T) { tellAirportStories(t, true) }

func tellAirportStories(t *testing.T, watched bool) {
	t.Parallel()
	for name, troubled := range map[string]bool{"calm": false, "while one broker lies and others are refreshed": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := startAirport(t, watched, troubled)
			a.floodStory()
			a.cryptoStory()
			const want = "first-map second-map stopped first-map second-map first-map"
			if got := a.published(a.base + "/report"); got != want {
				t.Errorf("announced %s", got)
			}
			// A reader picks its source at random, and none need have picked the liar so far.
			await(t, true, func() bool { return !troubled || a.published(a.base+"/report") == want && a.lied() })
		})
	}
}

func (a *airport) floodStory() {
	a.withNoFailedReport(func() {
		a.alert("first-map", ddos, 1, "")
		a.awaitReport("drawn by the second provider")
		a.outage("PUT", "first-map")
	})
	a.alert("second-map", ddos, 1, "")
	a.awaitReport("the service is stopped: DDoS attack (1) on " + a.base + "/second-map, and no other plan is safe")
	a.seen(a.base+"/report", client.ServiceChange, "Plan", `"stopped"`)
	a.outage("DELETE", "first-map")
	a.alert("first-map", ddos, 0, "")
	a.awaitReport("drawn by the first provider")
	a.alert("second-map", ddos, 0, "")
	a.awaitAlerts("")
}

func (a *airport) cryptoStory() {
	tickets := func() string { _, text := call("GET", a.base+"/tickets", ""); return text }
	a.withNoFailedReport(func() {
		a.alert("first-map", crypto, 1, "CVE-2014-0160")
		a.awaitReport("drawn by the second provider")
		await(a.t, `["patch CVE-2014-0160 at `+a.base+`/first-map"]`, tickets)
		a.alert("first-map", crypto, 0, "CVE-2014-0160")
		a.awaitReport("drawn by the first provider")
		await(a.t, "[]", tickets)
	})
}

// An airport is the example's own program and files, with a gateway for the alerts.
type airport struct {
	*site
	base, gateway string
	lied          func() bool
	refreshes     int
	// browser and mosquitto are nil unless people are watching.
	browser   *rig.Browser
	mosquitto *rig.Mosquitto
}

func startAirport(t *testing.T, watched, troubled bool) *airport {
	a, options := new(airport), gateway.Options{Listen: "127.0.0.1:0"}
	if watched {
		a.browser, a.mosquitto = rig.StartBrowser(t), rig.StartMosquitto(t)
		options.MQTT = []gateway.MQTT{{
			Name: "phones", URL: a.mosquitto.URL, TLS: a.mosquitto.Certificate.Client, Username: rig.MQTTUser, Password: rig.MQTTPassword, Retain: true,
		}}
	}
	a.site = newSite(t, testbed.Start(t, testbed.Options{}))
	if troubled {
		a.lied = a.cluster.Compromise(liar, fault.Tamper())
	}
	a.base = a.startService()
	for _, name := range []string{"airport.bpmn", "rules.yaml"} {
		text, err := os.ReadFile(filepath.Join(exampleDir, name))
		check(t, err)
		if check(t, os.WriteFile(a.path(name), text, 0o600)); name == "rules.yaml" {
			a.start(strings.NewReplacer("http://127.0.0.1:8480", a.base, "settle: 3s", "settle: 500ms").Replace(string(text)))
		}
	}
	front, err := gateway.Start(t.Context(), a.cluster.Client(a.cluster.PublisherKey), options)
	check(t, err)
	t.Cleanup(func() { front.Close() })
	if a.gateway = front.URL(); watched {
		a.browser.Open(a.gateway)
	}
	a.awaitReport("drawn by the first provider")
	return a
}

func (a *airport) startService() (base string) {
	if output, err := exec.Command("go", "build", "-o", a.path("airport"), exampleDir).CombinedOutput(); err != nil {
		a.t.Fatalf("%v: %s", err, output)
	}
	service := exec.CommandContext(a.t.Context(), a.path("airport"), "-listen", "127.0.0.1:0", "-plan", a.path("state", "plan.json"))
	output, err := service.StdoutPipe()
	check(a.t, err)
	check(a.t, service.Start())
	a.t.Cleanup(func() { _ = service.Wait() })
	ready, err := bufio.NewReader(output).ReadString('\n')
	check(a.t, err)
	base, _, _ = strings.Cut(strings.TrimPrefix(ready, "ready "), "/report")
	return base
}

// alert publishes through the gateway, during a refresh if there is trouble, and waits for those who watch to see it.
func (a *airport) alert(component, subtype string, level float64, cve string) {
	a.t.Helper()
	service, attributes := a.base+"/"+component, "{}"
	if cve != "" {
		attributes = fmt.Sprintf(`{"threat_id":%q}`, cve)
	}
	var publishing sync.WaitGroup
	publishing.Go(func() {
		body := fmt.Sprintf(`{"service":%q,"type":"ThreatLevelChange","subtype":%q,"value":%v,"attributes":%s}`, service, subtype, level, attributes)
		if status, text := call("POST", a.gateway+"/v1/notifications", body); status != http.StatusOK {
			a.t.Errorf("publishing: %d %s", status, text)
		}
	})
	defer publishing.Wait()
	if a.lied != nil {
		a.cluster.Refresh(liar + 1 + a.refreshes%3)
		a.refreshes++
	}
	a.seen(service, client.ThreatLevelChange, subtype, fmt.Sprint(level))
}

func (a *airport) seen(service, kind, subtype, value string) {
	a.t.Helper()
	if a.browser == nil {
		return
	}
	shown := map[string]string{"1": "Threat 1", "0": "Clear", `"stopped"`: "stopped"}[value]
	a.browser.Await(fmt.Sprintf(`[...document.querySelectorAll("#feed .card")].find((card) =>
		card.querySelector(".link").textContent == %q && card.querySelector("strong").textContent == %q)?.textContent.includes(%q)`, service, subtype, shown), "true")
	topic := gateway.MQTTTopic("tocsin", client.Notification{Service: service, Type: kind, Subtype: subtype})
	await(a.t, true, func() bool {
		got, _ := a.mosquitto.Subscriber(a.t.Context(), "-t", topic, "-C", "1", "-W", "5").Output()
		return strings.Contains(string(got), `"value":`+value+",")
	})
	if shown == "stopped" && a.lied == nil {
		a.browser.Screenshot("airport-phone")
		a.browser.Do(chromedp.EmulateViewport(1000, 640))
		a.browser.Screenshot("airport-desktop")
	}
}

func (a *airport) outage(method, component string) {
	a.t.Helper()
	if status, text := call(method, a.base+"/"+component+"/outage", ""); status != http.StatusOK {
		a.t.Fatal(status, text)
	}
	if status, _ := call("GET", a.base+"/"+component, ""); (status == http.StatusOK) == (method == "PUT") {
		a.t.Fatalf("after %s the stand-in answers %d", method, status)
	}
}

func (a *airport) report() (int, string) { return call("GET", a.base+"/report?airport=DUB", "") }

func (a *airport) awaitReport(holding string) {
	a.t.Helper()
	await(a.t, holding, func() string {
		if _, text := a.report(); !strings.Contains(text, holding) {
			return text
		}
		return holding
	})
}

// withNoFailedReport asks for reports all through a step, and once after it.
func (a *airport) withNoFailedReport(step func()) {
	var asking sync.WaitGroup
	done := make(chan struct{})
	asking.Go(func() {
		for last := false; !last; {
			select {
			case <-done:
				last = true
			case <-time.After(10 * time.Millisecond):
			}
			if status, text := a.report(); status != http.StatusOK {
				a.t.Errorf("a report failed: %d %s", status, text)
				return
			}
		}
	})
	defer asking.Wait()
	defer close(done)
	step()
}
