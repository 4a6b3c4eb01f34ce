package command

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/signing"
)

var cluster = &signing.Cluster{ID: signing.ClusterID{0xab}, Slots: []string{"192.0.2.1:7400", "192.0.2.2:7400", "192.0.2.3:7400", "192.0.2.4:7400"}}

const instance = "tocsin-ab000000-s1-a"

// TestMain makes this binary a program that passes its call on to a provider in the test.
func TestMain(m *testing.M) {
	if len(os.Args) != 4 || os.Args[1] != "relay" {
		os.Exit(m.Run())
	}
	reply, err := http.Post(os.Args[2]+"/"+os.Args[3], "application/json", os.Stdin)
	if err != nil {
		panic(err)
	}
	defer reply.Body.Close()
	if _, err := io.Copy(os.Stdout, reply.Body); err != nil || reply.StatusCode != http.StatusOK {
		os.Exit(1)
	}
}

// A provider keeps the contract but for its flaw. Its servers are open ports.
type provider struct {
	flaw      string
	mu        sync.Mutex
	servers   map[string]*server
	listeners map[string]net.Listener
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var asked request
	_ = json.NewDecoder(r.Body).Decode(&asked)
	name, answer := asked.Instance, any(struct{}{})
	switch r.URL.Path {
	case "/boot":
		if p.servers[name] == nil || p.flaw == "boots twice" {
			p.listeners[name], _ = net.Listen("tcp", "127.0.0.1:0")
			p.servers[name] = &server{Instance: name, Slot: asked.Slot, State: cloud.Running, PeerAddress: p.listeners[name].Addr().String()}
		}
		answer = p.servers[name]
	case "/list":
		all := []*server{{Instance: "someone-elses"}}
		for _, s := range p.servers {
			if p.flaw != "lists nothing" {
				all = append(all, s)
			}
		}
		answer = map[string]any{"servers": all}
	case "/move-address":
		for _, s := range p.servers {
			s.HoldsAddress = s.Instance == name || s.HoldsAddress && p.flaw == "two holders"
		}
	case "/quarantine":
		if p.flaw != "forgets quarantine" {
			p.servers[name].State = cloud.Quarantined
		}
		p.listeners[name].Close()
	case "/delete":
		if p.servers[name] != nil {
			p.listeners[name].Close()
		} else if p.flaw == "deletes once" {
			w.WriteHeader(http.StatusNotFound)
		}
		if delete(p.servers, name); p.flaw == "deletes all" {
			clear(p.servers)
		}
	}
	_ = json.NewEncoder(w).Encode(answer)
}

func TestConformNamesTheBrokenRule(t *testing.T) {
	for flaw, want := range map[string]string{
		"":                   "<nil>",
		"boots twice":        `a repeated boot answers with the same server: "peer_address" is`,
		"lists nothing":      "is not listed",
		"two holders":        "move-address takes the address from its last holder",
		"forgets quarantine": `"state" is running, and should be quarantined`,
		"deletes once":       "delete succeeds for an instance that does not exist",
		"deletes all":        "removes that server and no other",
	} {
		p := &provider{flaw: flaw, servers: map[string]*server{}, listeners: map[string]net.Listener{}}
		api := httptest.NewServer(p)
		c, _ := New(Config{Run: []string{os.Args[0], "relay", api.URL}}, cluster)
		err := c.Conform(t.Context(), cloud.Spec{Broker: &peerapi.BrokerConfig{Slot: 1}}, func(string) {})
		api.Close()
		if !strings.Contains(fmt.Sprint(err), want) || len(p.servers) > 0 {
			t.Errorf("%q: %v, with %d servers left", flaw, err, len(p.servers))
		}
	}
}

func script(t *testing.T, text string) *Cloud {
	t.Helper()
	c, err := New(Config{Run: []string{"sh", "-c", text, "driver"}, Dir: t.TempDir()}, cluster)
	testkit.Check(t, err)
	return c
}

func TestConformLeavesALiveClusterAlone(t *testing.T) {
	c := script(t, `echo $1 >>verbs; echo '{"servers":[{"instance":"`+instance+`","state":"stopped"}]}'`)
	err := c.Conform(t.Context(), cloud.Spec{Broker: &peerapi.BrokerConfig{Slot: 1}}, nil)
	if verbs, _ := os.ReadFile(filepath.Join(c.config.Dir, "verbs")); err == nil || string(verbs) != "list\n" {
		t.Errorf("%v, after %q", err, verbs)
	}
}

var nonsense = map[string]string{
	``:                             "one JSON object",
	`Listing... {"servers":[]}`:    "one JSON object",
	`[]`:                           "one JSON object",
	`{}`:                           `needs "servers"`,
	`{"servers":null}`:             `needs "servers"`,
	`{"servers":[`:                 "cannot be read",
	`{"servers":[]} done`:          "more after",
	`{"Server":[]}`:                `unknown field "Server"`,
	`{"servers":[{"slot":1}]}`:     `no "instance"`,
	`{"servers":[{@,"slot":"1"}]}`: `cannot be a JSON string`,

	`{"servers":[{@,"state":"ACTIVE"}]}`:                                      `not "ACTIVE"`,
	`{"servers":[{@,"state":"running","slot":1}]}`:                            `"peer_address"`,
	`{"servers":[{@,"state":"running","slot":1,"peer_address":"0.0.0.0:1"}]}`: `"peer_address"`,
	`{"servers":[{@,"state":"running","peer_address":"192.0.2.1:1"}]}`:        `"slot"`,
	`{"servers":[{@,"state":"stopped"},{@,"state":"stopped"}]}`:               "listed twice",
}

func named(text string) []byte {
	return []byte(strings.ReplaceAll(text, "@", `"instance":"`+instance+`"`))
}

func TestNonsenseIsNeverAnEmptyCloud(t *testing.T) {
	for output, want := range nonsense {
		if _, err := readListing(named(output), cluster.ID); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", output, err)
		}
	}
}

func FuzzListing(f *testing.F) {
	for output := range nonsense {
		f.Add(named(output))
	}
	f.Add(named(`{"servers":[{@,"state":"stopped"},{"instance":"tocsin-ab000000-/../x","state":"stopped"}]}`))
	f.Fuzz(func(t *testing.T, output []byte) {
		servers, _ := readListing(output, cluster.ID)
		for _, s := range servers {
			if !strings.HasPrefix(s.Instance, "tocsin-ab000000-") || strings.ContainsAny(s.Instance, "/ '") {
				t.Errorf("it took %q for its own", s.Instance)
			}
		}
	})
}

func TestSecretsReachOnlyTheProgram(t *testing.T) {
	token := []byte("0123456789abcdef0123456789abcdef")
	spec := cloud.Spec{Broker: &peerapi.BrokerConfig{Slot: 1, Instance: instance, Token: token}}
	for _, text := range []string{
		`echo "$KEY $(grep -o '"token":"[^"]*"')" >&2; exit 1`,
		`echo "{\"$KEY $(grep -o '"token":"[^"]*"' | tr -d '"')\": 1}"`,
	} {
		c := script(t, text)
		c.config.Secrets = map[string]string{"KEY": filepath.Join(c.config.Dir, "key")}
		testkit.Check(t, os.WriteFile(c.config.Secrets["KEY"], []byte("hunter2\r\n"), 0o600))
		_, err := c.Boot(t.Context(), spec)
		if said := fmt.Sprint(err); strings.Count(said, "[secret]") != 2 || strings.Contains(said, "hunter2") ||
			strings.Contains(said, base64.StdEncoding.EncodeToString(token)) {
			t.Error(said)
		}
	}
}

func TestUserDataIsASecret(t *testing.T) {
	spec := cloud.Spec{Broker: &peerapi.BrokerConfig{Slot: 1, Instance: instance}, UserData: "#!/bin/sh\necho \"hunter2\" >key\n"}
	_, err := script(t, "cat >&2; exit 1").Boot(t.Context(), spec)
	if said := fmt.Sprint(err); !strings.Contains(said, `"user_data":"[secret]`) || strings.Contains(said, "hunter2") || strings.Contains(said, "broker_config") {
		t.Error(said)
	}
}

func TestAHungProgramIsEnded(t *testing.T) {
	c := script(t, "sleep 600")
	c.config.Timeout = 10 * time.Millisecond
	testkit.WantError(t, c.Delete(t.Context(), instance), "sh delete: it took longer than 10ms")
}

func TestANewSlotIsBootedWithItsAddress(t *testing.T) {
	c := script(t, "cat >request; exit 1")
	testkit.Check(t, c.Resize(t.Context(), []string{"a:1", "b:2", "c:3", "d:4", "e:5", "f:6", "g:7"}))
	_, err := c.Boot(t.Context(), cloud.Spec{Broker: &peerapi.BrokerConfig{Slot: 7, Instance: instance}})
	if asked, _ := os.ReadFile(filepath.Join(c.config.Dir, "request")); !strings.Contains(string(asked), `"public_address":"g:7"`) {
		t.Errorf("%s (%v)", asked, err)
	}
}
