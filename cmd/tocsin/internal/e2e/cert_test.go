package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

const certExample = "../../../../docs/examples/cert"

// A certStage is a copy of the example. Its clusters run in the test, where a broker can lie, and all else is a process.
type certStage struct {
	feedFolder
	bin string
}

func (s certStage) command(program string, args ...string) *exec.Cmd {
	if program == "tocsin" {
		program = filepath.Join(s.bin, program)
	}
	command := exec.CommandContext(s.t.Context(), program, args...)
	command.Dir, command.Env = s.dir, append(os.Environ(), "PATH="+s.bin+":"+os.Getenv("PATH"))
	return command
}

func (s certStage) run(program string, args ...string) string {
	s.t.Helper()
	command, remarks := s.command(program, args...), new(strings.Builder)
	command.Stderr = remarks
	output, err := command.Output()
	if err != nil {
		s.t.Fatalf("%s %q: %v\n%s", program, args, err, remarks)
	}
	return string(output)
}

// start appends a program's output to a log, and returns what kills it.
func (s certStage) start(log, program string, args ...string) (kill func()) {
	s.t.Helper()
	file, err := os.OpenFile(s.path(log), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	storageCheck(s.t, err)
	defer file.Close()
	command := s.command(program, args...)
	command.Stdout, command.Stderr = file, file
	storageCheck(s.t, command.Start())
	kill = func() { _, _ = command.Process.Signal(syscall.SIGKILL), command.Wait() }
	s.t.Cleanup(func() {
		if kill(); s.t.Failed() {
			s.t.Logf("---- %s\n%s", log, s.read(log))
		}
	})
	return kill
}

func (s certStage) append(name, text string) { s.write(name, s.read(name)+text) }

func (s certStage) await(want string, look func() string) {
	s.t.Helper()
	testkit.Await(s.t, testkit.Poll{Every: 200 * time.Millisecond, Patience: devtest.Patience}, want, look)
}

func (s certStage) organisation(name string) *testbed.Cluster {
	cluster := testbed.Start(s.t, testbed.Options{})
	storageCheck(s.t, os.Mkdir(s.path(name), 0o700))
	storageCheck(s.t, cluster.File.Save(s.path(name+"/cluster.json")))
	storageCheck(s.t, cluster.AdminKey.Save(s.path(name+"/admin.key")))
	s.run("/bin/sh", "enrol.sh", name)
	return cluster
}

// received lists the titles that a stand-in got. A repeat names the same offset, and is counted once.
func (s certStage) received(receiver string) string {
	var titles []string
	for _, line := range slices.Compact(slices.Sorted(strings.Lines(s.read("standins.log")))) {
		if rest, found := strings.CutPrefix(line, receiver+`: "`); found {
			title, _, _ := strings.Cut(rest, " on ")
			titles = append(titles, title)
		}
	}
	return sortedTitles(titles)
}

func sortedTitles(titles []string) string {
	return strings.Join(slices.Sorted(slices.Values(titles)), "; ")
}

func TestTheCERTExampleWithAlertmanager(t *testing.T) {
	alertmanager := testkit.Program(t, "prometheus-alertmanager")
	t.Parallel()
	s := certStage{feedFolder{t, t.TempDir()}, t.TempDir()}
	storageCheck(t, os.CopyFS(s.dir, os.DirFS(certExample)))
	storageCheck(t, os.Symlink(devtest.Binary(t), filepath.Join(s.bin, "tocsin")))
	storageCheck(t, exec.Command("go", "build", "-o", s.path("standins"), certExample).Run())
	north, south := s.organisation("north"), s.organisation("south")
	north.StopRefresher()
	north.Compromise(2, fault.Tamper())

	s.start("standins.log", s.path("standins"), "-web", "127.0.0.1:0", "-mail", "127.0.0.1:0")
	s.await("true", func() string { return fmt.Sprint(strings.HasSuffix(s.read("standins.log"), "\n")) })
	standins, gatewayAddress, alarms := strings.Fields(s.read("standins.log")), testkit.FreeAddress(t), testkit.FreeAddress(t)
	ports := strings.NewReplacer("127.0.0.1:8490", standins[1], "127.0.0.1:8491", standins[2], "127.0.0.1:8470", gatewayAddress)
	for _, name := range []string{"gateway.yaml", "alertmanager.yaml"} {
		s.write(name, ports.Replace(s.read(name)))
	}
	startGateway := func() func() {
		return s.start("gateway.log", "tocsin", "gateway", "--cluster", "north/cluster.json", "--key", "north/gateway.key", "--config", "gateway.yaml", "--listen", gatewayAddress)
	}
	kill := startGateway()
	s.start("alertmanager.log", alertmanager, "--config.file", "alertmanager.yaml", "--storage.path", "data", "--web.listen-address", alarms, "--cluster.listen-address", "")
	alarm := func(name, tlp string, lasts time.Duration) {
		body := fmt.Sprintf(`[{"labels":{"alertname":%q,"instance":"host","tlp":%q},"endsAt":%q}]`, name, tlp, time.Now().Add(lasts).Format(time.RFC3339Nano))
		s.await("200 OK", func() string {
			response, err := http.Post("http://"+alarms+"/api/v2/alerts", "application/json", strings.NewReader(body))
			if err != nil {
				return err.Error()
			}
			response.Body.Close()
			return response.Status
		})
	}
	readSouth := func() string {
		return s.run("tocsin", "subscribe", "--cluster", "south/cluster.json", "--key", "south/responders.key", "--channel", "partners",
			"--from", "beginning", "--to", "now", "--json", "--timeout", devtest.Patience.String())
	}
	green, amber, red := []string{"CVE-2099-0001", "CVE-2099-0002", "PhishingWave"}, []string{"Login probe"}, []string{"InsiderAccess"}
	expect := func() {
		t.Helper()
		s.await(sortedTitles(slices.Concat(green, amber, red)), func() string { return s.received("mail") })
		s.await(sortedTitles(slices.Concat(green, amber)), func() string { return s.received("chat") })
		s.await(sortedTitles(green), func() string {
			var titles []string
			for line := range strings.Lines(readSouth()) {
				var d client.Delivery
				if storageCheck(t, d.UnmarshalJSON([]byte(line))); d.Value == client.Number(0) {
					d.Subtype = "Cleared: " + d.Subtype
				}
				titles = append(titles, d.Subtype)
			}
			return sortedTitles(titles)
		})
	}
	alarm("InsiderAccess", "red", time.Hour)
	alarm("PhishingWave", "green", time.Hour)
	expect()

	// While the gateway is down the log rotates, the catalogue grows and an alarm ends. It is killed again in the midst of catching up.
	kill()
	probe, _, _ := strings.Cut(s.read("eve.json"), "\n")
	s.append("eve.json", strings.Replace(probe, "Login probe", "Before rotation", 1)+"\n")
	storageCheck(t, os.Rename(s.path("eve.json"), s.path("eve.json.1")))
	s.write("eve.json", strings.Replace(probe, "Login probe", "After rotation", 1)+"\n")
	var entries string
	for i := range 30 {
		green = append(green, fmt.Sprint("CVE-2099-", 1000+i))
		entries += fmt.Sprintf(`{"cveID":%q,"product":"Router"},`, green[len(green)-1])
	}
	s.write("kev.json", strings.Replace(s.read("kev.json"), `"vulnerabilities": [`, `"vulnerabilities": [`+entries, 1))
	alarm("PhishingWave", "green", 0)
	kill = startGateway()
	s.await("true", func() string { return fmt.Sprint(strings.Contains(s.read("standins.log"), "CVE-2099-1000")) })
	kill()
	kill = startGateway()
	green, amber = append(green, "Cleared: PhishingWave"), append(amber, "Before rotation", "After rotation")
	expect()

	// Each output picks the broker to fetch from at random, so go on until one has picked the liar.
	for i := 0; !strings.Contains(s.read("gateway.log"), "a broker lied"); i++ {
		if kill(); i == 50 {
			t.Fatal("the broker never lied")
		}
		amber = append(amber, fmt.Sprint("Probe ", i))
		s.append("eve.json", strings.Replace(probe, "Login probe", amber[len(amber)-1], 1)+"\n")
		kill = startGateway()
		expect()
	}

	// The alarm fires again. Outputs keep their order, so once that has arrived nothing earlier is still to come.
	alarm("PhishingWave", "green", time.Hour)
	green = append(green, "PhishingWave")
	expect()

	s.write("received.jsonl", readSouth())
	if got := s.run("tocsin", "verify", "--cluster", "north/cluster.json", "received.jsonl"); got != fmt.Sprintf("%d receipts verified: %[1]d accepted\n", len(green)) {
		t.Error(got)
	}
	s.write("forged.jsonl", strings.ReplaceAll(s.read("received.jsonl"), `"tlp":"green"`, `"tlp":"clear"`))
	if s.command("tocsin", "verify", "--cluster", "north/cluster.json", "forged.jsonl").Run() == nil {
		t.Error("a changed marking passes")
	}
	for cluster, counts := range map[*testbed.Cluster]func(client.Usage) bool{
		north: func(u client.Usage) bool { return u.Subscriber == "export" },
		south: func(u client.Usage) bool { return u.Publisher == "partner" && u.Subscriber == "" },
	} {
		admin := cluster.Client(cluster.AdminKey)
		s.await(fmt.Sprint(len(green)), func() string {
			rows, err := admin.Usage(t.Context(), time.Time{}, time.Time{})
			if i := slices.IndexFunc(rows, counts); i >= 0 {
				return fmt.Sprint(rows[i].Notifications)
			}
			return fmt.Sprint(rows, err)
		})
	}
}
