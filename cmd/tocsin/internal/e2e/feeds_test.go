package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
)

// A feedFolder holds the files of one test.
type feedFolder struct {
	t   *testing.T
	dir string
}

func (f feedFolder) path(name string) string { return filepath.Join(f.dir, name) }

func (f feedFolder) write(name, text string) string {
	f.t.Helper()
	storageCheck(f.t, os.WriteFile(f.path(name), []byte(text), 0o600))
	return f.path(name)
}

func (f feedFolder) read(name string) string {
	text, _ := os.ReadFile(f.path(name))
	return string(text)
}

// A feedSink keeps the bodies that it takes.
type feedSink struct {
	*httptest.Server
	mu      sync.Mutex
	bodies  []string
	refused string
}

func newFeedSink(t *testing.T) *feedSink {
	s := new(feedSink)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		s.mu.Lock()
		defer s.mu.Unlock()
		if err != nil || string(body) == s.refused {
			w.WriteHeader(http.StatusBadRequest)
		} else {
			s.bodies = append(s.bodies, string(body))
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *feedSink) refuse(body string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refused = body
}

func (s *feedSink) taken() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]string{}, s.bodies...)
}

func (s *feedSink) await(t *testing.T, c *devtest.Cluster, want string) {
	t.Helper()
	last := want[strings.LastIndexByte(want, ' ')+1:]
	c.Eventually(last+" is delivered", func() bool { return strings.HasSuffix(strings.Join(s.taken(), " "), last) })
	if got := strings.Join(s.taken(), " "); got != want {
		t.Fatalf("delivered %q, want %q", got, want)
	}
}

var gatewayReady = regexp.MustCompile(`(?m)^ready (\S+)\n`)

func spawnGateway(t testing.TB, c *devtest.Cluster, flags ...string) (process *devtest.Process, url string) {
	t.Helper()
	process = c.Spawn(append([]string{"gateway", "--listen", "127.0.0.1:0"}, flags...)...)
	c.Eventually("the gateway is ready", func() bool {
		if process.Ended() {
			t.Fatal(process.Output())
		}
		return gatewayReady.MatchString(process.Output())
	})
	return process, gatewayReady.FindStringSubmatch(process.Output())[1]
}

func publishWord(c *devtest.Cluster, word string, flags ...string) string {
	return c.MustRun(append([]string{"publish", "--timeout", devtest.Patience.String(), "--service", "s", "--type", "ContextChange", "--value", word}, flags...)...)
}

func TestAnOutputRepeatsNothingAfterARestore(t *testing.T) {
	r := newRestoreRig(t)
	f, sink := feedFolder{t, t.TempDir()}, newFeedSink(t)
	config := f.write("gateway.yaml", fmt.Sprintf("version: 1\nwebhooks: {name: pager, url: %q, body: .value}", sink.URL))
	gateway, _ := spawnGateway(t, r.Cluster, "--config", config)
	publishWord(r.Cluster, "kept")
	r.MustRun("backup", "--key", r.AdminKey, r.path("monday.backup"))
	publishWord(r.Cluster, "lost")
	sink.await(t, r.Cluster, "kept lost")
	publishWord(r.Cluster, "lost-too")
	sink.await(t, r.Cluster, "kept lost lost-too")
	r.Eventually("the place is saved", func() bool {
		return strings.Contains(f.read("gateway-state/pager.json"), regexp.MustCompile(`"time":("[^"]*")`).FindStringSubmatch(r.MustRun("latest", "--json"))[1])
	})
	gateway.End(syscall.SIGTERM)
	r.restore("monday.backup", 4)
	publishWord(r.Cluster, "after")
	spawnGateway(t, r.Cluster, "--outputs", config)
	sink.await(t, r.Cluster, "kept lost lost-too after")
}

func TestFeedsOnTheCommandLine(t *testing.T) {
	t.Parallel()
	c := devtest.Start(t, devtest.Options{})
	t.Run("bad rows are set aside, and can be mended", func(t *testing.T) {
		f := feedFolder{t, t.TempDir()}
		flags := []string{"--type", "ThreatLevelChange", "--subtype", "mended"}
		got := c.Run(append([]string{"publish", "--file", f.write("a.csv", "service,value\na,1\nb,high\nc,0\n"), "--set-aside", f.path("bad.jsonl")}, flags...)...)
		if got.Code != 0 || !strings.HasPrefix(got.Stdout, "published 2 rows") || !strings.HasPrefix(got.Stderr, "set aside 1 bad row") {
			t.Fatalf("%+v", got)
		}
		c.MustRun(append([]string{"publish", "--file", f.write("bad.jsonl", strings.ReplaceAll(f.read("bad.jsonl"), "high", "1")), "--jq", ".row"}, flags...)...)
		if latest := c.MustRun("latest", "--subtype", "mended"); strings.Count(latest, "\n") != 3 {
			t.Error(latest)
		}
		if got := c.Run("publish", "--file", f.path("a.csv"), "--set-aside", f.path("a.csv")); got.Code == 0 || strings.Count(f.read("a.csv"), "\n") != 4 {
			t.Errorf("%+v", got)
		}
	})
	t.Run("an input without rows is warned of", func(t *testing.T) {
		f := feedFolder{t, t.TempDir()}
		printed := f.write("kev.jq", c.MustRun("publish", "--show-preset", "kev"))
		for text, want := range map[string]string{"": "is empty", "cveID,product\n": "no rows", `{"vulnerabilities":[]}`: "no rows"} {
			if got := c.Run("publish", "--file", f.write("a", text), "--jq-file", printed); got.Code != 0 || !strings.Contains(got.Stderr, want) {
				t.Errorf("%q: %+v", text, got)
			}
		}
	})
	t.Run("the gateway seals, opens and resends", func(t *testing.T) {
		f, sink := feedFolder{t, t.TempDir()}, newFeedSink(t)
		recipient := strings.TrimSpace(c.MustRun("seal", "keygen", f.path("key")))
		sink.refuse("poison")
		_, sealing := spawnGateway(t, c, "--seal-to", recipient)
		spawnGateway(t, c, "--seal-key", f.path("key"), "--config",
			f.write("gateway.yaml", fmt.Sprintf("version: 1\nwebhooks: {name: pager, service: private, url: %q, body: .value}", sink.URL)))
		response, err := http.Post(sealing+"/v1/notifications", "text/csv", strings.NewReader("service,type,value\nprivate,ContextChange,poison\nprivate,ContextChange,secret\n"))
		storageCheck(t, err)
		response.Body.Close()
		sink.await(t, c, "secret")
		if stored := c.MustRun("latest", "--service", "private"); !strings.Contains(stored, "value=sealed") {
			t.Error(stored)
		}
		list := func() string { return c.MustRun("gateway", "set-aside", "--state", f.path("gateway-state")) }
		if got := list(); !strings.Contains(got, "answered 400") {
			t.Fatal(got)
		}
		sink.refuse("")
		c.MustRun("gateway", "set-aside", "resend", "--state", f.path("gateway-state"))
		sink.await(t, c, "secret poison")
		c.Eventually("the list is empty", func() bool { return !strings.Contains(list(), "pager") })
	})
	t.Run("lists are read, filtered and proved", func(t *testing.T) {
		f := feedFolder{t, t.TempDir()}
		c.MustRun("publish", "--service", "listed", "--type", "ContextChange", "--kind", "tags=list", "--file", f.write("a.csv", "value,tags\none,\"web; 443\"\ntwo,mail\nnone,\n"))
		c.MustRun("publish", "--service", "listed", "--type", "ContextChange", "--file", f.write("a.json", `{"value":"three","tags":[443,"a\"b"]}`))
		read := func(flags ...string) string {
			return c.MustRun(append([]string{"subscribe", "--from", "beginning", "--to", "now"}, flags...)...)
		}
		for _, filter := range []string{"--attr=tags=443", "--where=443 in e.tags", "--where=e.tags.exists(t, t.startsWith('4'))", "--where=size(e.tags) == 2"} {
			if got := read(filter); strings.Count(got, "\n") != 2 || !strings.Contains(got, `value=one  tags=["web","443"]`) || !strings.Contains(got, `tags=["443","a\"b"]`) {
				t.Errorf("%s:\n%s", filter, got)
			}
		}
		read("--service", "listed", "--receipts", f.path("receipts"))
		if got := c.MustRun("verify", f.path("receipts")); got != "4 receipts verified: 4 accepted\n" {
			t.Error(got)
		}
		if got := c.Run("verify", f.write("forged", strings.Replace(f.read("receipts"), `"web"`, `"wab"`, 1))); got.Code == 0 {
			t.Errorf("%+v", got)
		}
	})
	t.Run("a sealed retry is a duplicate, and a list is blinded item by item", func(t *testing.T) {
		f := feedFolder{t, t.TempDir()}
		c.MustRun("seal", "group", "create", f.path("group"), "--blind", "to", "ana="+strings.TrimSpace(c.MustRun("seal", "keygen", f.path("key"))))
		group := []string{"--seal-group", f.path("group"), "--seal-key", f.path("key"), "--service", "retried"}
		for _, step := range [][2]string{{"a", "accepted"}, {"a", "duplicate"}, {"b", "conflict"}} {
			got := c.Run(append([]string{"publish", "--json", "--type", "ContextChange", "--id", "once", "--attr", "to=ana,ben", "--kind", "to=list", "--value", step[0]}, group...)...)
			if !strings.Contains(got.Stdout, `"outcome":"`+step[1]) {
				t.Errorf("%v: %+v", step, got)
			}
		}
		if got := c.MustRun(append([]string{"latest", "--attr", "to=ben"}, group...)...); !strings.Contains(got, `value=a  to=["ana","ben"]  (opened)`) {
			t.Error(got)
		}
		if got := c.MustRun("latest", "--service", "retried"); strings.Count(got, "blind1:") != 2 || strings.Contains(got, `"ben"`) {
			t.Error(got)
		}
	})
	t.Run("only what matches waits for a durable subscription", func(t *testing.T) {
		catchUp := func() {
			c.MustRun("subscribe", "--name", "pager", "--subtype", "wanted", "--from", "beginning", "--to", "now")
		}
		expect := func(want string) {
			if got := c.MustRun("subscriptions", "--json"); !strings.Contains(got, want) || strings.Contains(got, `"lag":0`) {
				t.Errorf("want %s in %s", want, got)
			}
		}
		catchUp()
		publishWord(c, "other")
		expect(`"waiting":0,"waiting_seconds":0,`)
		publishWord(c, "first", "--subtype", "wanted")
		expect(`"waiting":1,`)
		catchUp()
		publishWord(c, "other")
		expect(`"waiting":0,"waiting_seconds":0,`)
	})
	t.Run("the reactor opens", func(t *testing.T) {
		f := feedFolder{t, t.TempDir()}
		recipient := strings.TrimSpace(c.MustRun("seal", "keygen", f.path("key")))
		rules := f.write("rules.yaml", "version: 1\nservice: report\ntasks: [map]\nplans: [{name: first, bind: {map: s}}, {name: second, bind: {map: b}}]\n"+
			"rules: [{name: late, type: ContextChange, when: value == late, do: recompose}]")
		publishWord(c, "late", "--seal-to", recipient)
		c.Spawn("react", rules, "--listen", "127.0.0.1:0", "--seal-key", f.path("key"))
		c.Eventually("a plan is chosen", func() bool { return f.read("rules.state/plan.json") != "" })
		if plan := f.read("rules.state/plan.json"); !strings.Contains(plan, `"plan":"second"`) {
			t.Error(plan)
		}
		c.Eventually("the plan is announced in clear", func() bool { return strings.Contains(c.MustRun("latest", "--service", "report"), "value=second") })
	})
}
