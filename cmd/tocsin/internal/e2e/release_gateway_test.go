package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
)

// This file has a release's gateway, stopped with work left for every input and output.

// Nobody has enrolled stranger.key, so what syslog hears stays in the spool.
const releaseGateway = `version: 1
state: state
inputs:
  poll:
    - {name: catalogue, file: catalogue.jsonl, every: 1h, channel: inputs, service: maps, type: ServiceChange}
  follow:
    - {name: log, file: log.jsonl, channel: inputs, service: maps, type: ThreatLevelChange}
  syslog:
    - {name: switches, listen: "tcp://127.0.0.1:%d", channel: inputs, principal_key_file: stranger.key}
webhooks:
  - {name: hook, channel: outputs, url_file: hook.url, body: .value}
queues:
  - {name: work, channel: outputs, ack_timeout: 1h}
`

// A releasedGateway is a running one, and the receiver of its webhook.
type releasedGateway struct {
	*devtest.Process
	r   *restoreRig
	url string

	mu    sync.Mutex
	taken []string
}

func startReleasedGateway(r *restoreRig, key, refused string) *releasedGateway {
	g := &releasedGateway{r: r}
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		if string(body) == refused {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		g.taken = append(g.taken, string(body))
	}))
	r.t.Cleanup(receiver.Close)
	r.write("gateway/hook.url", receiver.URL+"\n")
	g.Process = r.Spawn("gateway", "--config", "gateway/gateway.yaml", "--listen", "127.0.0.1:0", "--key", key)
	ready := regexp.MustCompile(`(?m)^ready (\S+)\n`)
	r.awaitOf(g.Process, "the gateway is ready", func() bool { return ready.MatchString(g.Output()) })
	g.url = ready.FindStringSubmatch(g.Output())[1]
	return g
}

func (g *releasedGateway) received() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Sorted(slices.Values(g.taken))
}

type releaseLease struct {
	Lease        string
	Notification client.Delivery
}

func (g *releasedGateway) callQueue(call, body string) []releaseLease {
	t := g.r.t
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, g.url+"/v1/queues/work/"+call, strings.NewReader(body))
	storageCheck(t, err)
	response, err := http.DefaultClient.Do(request)
	storageCheck(t, err)
	defer response.Body.Close()
	var answer struct{ Leases []releaseLease }
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s gave %s (%v)", call, response.Status, err)
	}
	return answer.Leases
}

func (g *releasedGateway) pull() (leases []releaseLease) {
	g.r.awaitOf(g.Process, "the queue has lent two", func() bool {
		leases = append(leases, g.callQueue("pull?wait=1s", "")...)
		return len(leases) >= 2
	})
	return leases
}

func writeGateway(r *restoreRig) {
	// No slot has this port.
	syslogPort := r.Port + 7
	r.write("gateway/gateway.yaml", fmt.Sprintf(releaseGateway, syslogPort))
	r.write("gateway/catalogue.jsonl", `{"id":"a","value":"unchanged"}`+"\n"+`{"id":"b","value":"old"}`+"\n")
	r.write("gateway/log.jsonl", "")
	r.MustRun("keygen", "gateway/stranger.key")
	g := startReleasedGateway(r, r.PublisherKey, "refused")

	const logged = `{"value":0.1}` + "\n" + `{"subtype":"bad row","value":"high"}` + "\n"
	r.write("gateway/log.jsonl", logged)
	sender, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", syslogPort))
	storageCheck(r.t, err)
	defer sender.Close()
	_, err = io.WriteString(sender, "<11>1 2026-01-31T09:30:00Z switch1 link - - - spooled\n")
	storageCheck(r.t, err)
	r.publish("outputs", "first")
	r.publish("outputs", "refused")
	g.callQueue("ack", fmt.Sprintf(`{"leases":[%q]}`, g.pull()[0].Lease))
	r.awaitOf(g.Process, "the gateway has stored all of that", func() bool {
		return strings.Contains(r.read("gateway/state/log.input.json"), fmt.Sprintf(`"offset":%d,`, len(logged))) &&
			strings.Contains(r.read("gateway/state/catalogue.input.json"), `"round":1,`) &&
			r.read("gateway/state/switches.spool") != "" && r.read("gateway/state/hook.failed.jsonl") != ""
	})
	r.stop(g.Process)

	r.publish("outputs", "missed")
	r.MustRun("gateway", "set-aside", "resend", "--state", "gateway/state", "--output", "hook")
	r.write("gateway/gateway.yaml", fmt.Sprintf(releaseGateway, 0))
	r.remove("gateway/hook.url")
}

func checkGateway(r *restoreRig) {
	t := r.t
	setAside := func() string { return r.MustRun("gateway", "set-aside", "--state", "gateway/state", "--json") }
	if listed := setAside(); strings.Count(listed, "\n") != 1 || !strings.Contains(listed, `"value":"refused"`) || !strings.Contains(listed, "400") {
		t.Fatalf("what is set aside is %s", listed)
	}
	mended := r.MustRun("publish", "--file", "gateway/state/log.rejected.jsonl", "--jq", ".row | .value = 1", "--service", "maps", "--type", "ThreatLevelChange", "--dry-run")
	if !strings.Contains(mended, "bad row") {
		t.Fatalf("the rejected rows make %q", mended)
	}

	// Ids are their publisher's own, so under this key a row that is sent again is no duplicate, and shows.
	const key = "gateway/stranger.key"
	r.MustRun("principal", "add", "stranger", "--role", "publisher", "--public-key", strings.TrimSpace(r.MustRun("keygen", "--public", key)), "--key", r.AdminKey)
	r.write("gateway/catalogue.jsonl", strings.Replace(r.read("gateway/catalogue.jsonl"), "old", "changed", 1))
	r.write("gateway/log.jsonl", r.read("gateway/log.jsonl")+`{"value":0.2}`+"\n")
	g := startReleasedGateway(r, key, "")

	published := r.deliveries(r.MustRun("subscribe", "--channel", "inputs", "--publisher", "stranger",
		"--from", "beginning", "--count", "3", "--json"))
	var values []string
	for _, delivery := range published {
		values = append(values, delivery.Value.String())
	}
	if slices.Sort(values); !slices.Equal(values, []string{"0.2", "changed", "spooled"}) {
		t.Errorf("the inputs go on with %q", values)
	}
	r.awaitOf(g.Process, "the webhook has had two", func() bool { return len(g.received()) >= 2 })
	if got := g.received(); !slices.Equal(got, []string{"missed", "refused"}) {
		t.Errorf("the webhook goes on with %q", got)
	}
	r.awaitOf(g.Process, "nothing is set aside", func() bool { return setAside() == "" })
	if lent := g.pull(); lent[0].Notification.Value.String() != "refused" || lent[1].Notification.Value.String() != "missed" {
		t.Errorf("the queue goes on with %+v", lent)
	}
	r.stop(g.Process)
}
