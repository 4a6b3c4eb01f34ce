package openstack

import (
	"bufio"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/tocsin/tocsin/internal/wait"
)

// The addresses outside the router. The first is also the operator's.
const (
	servicesAddress = "192.0.2.1"
	clientAddress   = "192.0.2.2"
	strangerAddress = "192.0.2.3"
	downloadPort    = "8080"
)

// The time between requests leaves emulated guests room for something else. It is part of every delivery gap.
const (
	brisk  = 200 * time.Millisecond
	gentle = time.Second
)

// guests is a lab whose servers really run. All that it knows is in its folder and the cloud, so each step can be run alone.
type guests struct {
	*lab
	work string
	// downloads counts the requests for the program, of which the next refusals get an error.
	downloads, refusals atomic.Int64
}

// TestGuests follows docs/openstack.md on a cloud with real guests and real packets. .ci/guests sets it up.
func TestGuests(t *testing.T) {
	work := os.Getenv("TOCSIN_GUESTS")
	if work == "" {
		t.Skip("needs the lab: run .ci/guests")
	}
	g := &guests{work: work, lab: &lab{
		operator: &operator{binary: filepath.Join(work, "bin/tocsin"), dir: filepath.Join(work, "keys")},
		module:   filepath.Join(work, "module"), root: filepath.Join(work, "module/example"), ssh: filepath.Join(work, "bin"),
		refreshers: 1, boots: time.Hour, member: labSession(t, "lab"), admin: labSession(t, "lab-admin"), start: time.Now(),
	}}
	g.serveProgram(t)
	for _, step := range []struct {
		name string
		take func()
	}{
		{"apply", g.apply},
		{"start", g.startCluster},
		{"ports", g.scanPorts},
		{"replace", g.underLoad(g.replaceEveryGuest)},
		{"move", g.timeMoves},
		{"reboot", g.underLoad(g.reboot)},
		{"quarantine", g.underLoad(g.quarantine)},
		{"upgrade", g.underLoad(g.upgrade)},
		{"mistake", g.destroyByMistake},
		{"teardown", g.tearDown},
	} {
		if !t.Run(step.name, func(t *testing.T) { g.t = t; step.take() }) {
			return
		}
	}
}

func (g *guests) serveProgram(t *testing.T) {
	listener, err := net.Listen("tcp", net.JoinHostPort(servicesAddress, downloadPort))
	must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.downloads.Add(1)
		// Curl tries again by itself after some errors, but not after this one.
		if g.refusals.Add(-1) >= 0 {
			http.NotFound(w, r)
			return
		}
		http.ServeFile(w, r, g.binary)
	})}}
	server.Start()
	t.Cleanup(server.Close)
}

func (g *guests) write(path, text string) { must(g.t, os.WriteFile(path, []byte(text), 0o700)) }

func (g *guests) read(path string) string {
	text, err := os.ReadFile(path)
	must(g.t, err)
	return string(text)
}

func (g *guests) apply() {
	g.write(filepath.Join(g.root, "guests_override.tf"), g.read("testdata/guests_override.tf"))
	g.write(filepath.Join(g.root, "terraform.tfvars"), g.read("testdata/guests.tfvars")+fmt.Sprintf(
		"ssh_public_key_file = %q\nbinary = { url = \"http://downloads.test:%s/tocsin\", sha256 = \"%x\" }\n",
		filepath.Join(g.work, "identity.pub"), downloadPort, sha256.Sum256([]byte(g.read(g.binary)))))
	g.terraform("init", "-input=false")
	g.terraform("apply", "-auto-approve")
	g.passed("apply")
}

func (g *guests) startCluster() {
	must(g.t, os.MkdirAll(g.dir, 0o700))
	g.write(g.file("clouds.yaml"), string(applicationCredential(g.t, g.member)))
	g.mustDeploy("start")
	g.findCluster()
	g.sendFirstAlert()
	g.passed("four brokers serve, and an alert is verified")

	refresher := g.server("tocsin-refresher")
	console, err := servers.ShowConsoleOutput(g.t.Context(), g.member.compute, refresher.ID, servers.ShowConsoleOutputOpts{}).Extract()
	must(g.t, err)
	known := strings.Fields(g.read(filepath.Join(g.work, "known_hosts")))
	if key := known[len(known)-1]; !strings.Contains(console, key) {
		g.t.Errorf("the host key %s is not on the console:\n%s", key, console)
	}
	for unit, server := range map[string]*servers.Server{"tocsin-refresher": refresher, "tocsin-node": g.server(g.brokers[0].Instance)} {
		status := g.inside(server, `cat /proc/$(systemctl show --property MainPID --value `+unit+`)/status`)
		for _, want := range []string{"Name:\ttocsin\n", "CapBnd:\t0000000000000000\n", "NoNewPrivs:\t1\n", "Seccomp:\t2\n"} {
			if !strings.Contains(status, want) || strings.Contains(status, "Uid:\t0\t") {
				g.t.Errorf("%s runs as root, or without %q:\n%s", unit, want, status)
			}
		}
	}
	g.wantEmptyPlan()
}

// underLoad wants nothing to be lost, repeated or reordered during a step.
func (g *guests) underLoad(step func()) func() {
	return func() {
		g.findCluster()
		g.traffic = g.startLoad(g.t, 4)
		g.traffic.ticks.Reset(gentle)
		g.traffic.awaitFlow(g.t)
		step()
		g.traffic.finish(g.t)
	}
}

func (g *guests) driver() *Cloud {
	driver, err := newCloud(membersConfig(g.t, g.terraform("output", "-raw", "refresher_config")), g.cluster, labPace())
	must(g.t, err)
	return driver
}

func (g *guests) server(name string) *servers.Server {
	list, err := collect(g.t.Context(), servers.List(g.member.compute, servers.ListOpts{Name: "^" + name + "$"}), servers.ExtractServers)
	if err != nil || len(list) != 1 {
		g.t.Fatalf("%d servers are called %s: %v", len(list), name, err)
	}
	return &list[0]
}

// inside runs a script as root through the guest's agent, which needs no network.
func (g *guests) inside(server *servers.Server, script string) string {
	g.t.Helper()
	var reply struct {
		Return struct {
			PID, ExitCode int
			Exited        bool
			Output        []byte `json:"out-data"`
			Errors        []byte `json:"err-data"`
		}
	}
	ask := func(verb string, arguments map[string]any) {
		request, err := json.Marshal(map[string]any{"execute": verb, "arguments": arguments})
		must(g.t, err)
		must(g.t, json.Unmarshal([]byte(mustRun(g.t, "virsh", "--quiet", "qemu-agent-command", "--block", server.ID, string(request))), &reply))
	}
	ask("guest-exec", map[string]any{"path": "/bin/bash", "arg": []string{"-c", script}, "capture-output": true})
	await(g.t, "a script in "+server.Name, func() (bool, any) {
		time.Sleep(time.Second)
		ask("guest-exec-status", map[string]any{"pid": reply.Return.PID})
		return reply.Return.Exited, script
	})
	if reply.Return.ExitCode != 0 {
		g.t.Fatalf("in %s: %s: %s", server.Name, script, reply.Return.Errors)
	}
	return string(reply.Return.Output)
}

// followGaps reads the refresher's log over SSH. At each such event, it takes the load's longest delivery gap and sends it.
func (g *guests) followGaps(event string) <-chan time.Duration {
	refresher := strings.Fields(g.terraform("output", "-raw", "refreshers"))
	command := exec.CommandContext(g.t.Context(), filepath.Join(g.ssh, "ssh"), "-o", "HostKeyAlias=tocsin-"+refresher[2], "debian@"+refresher[1],
		"journalctl --follow --lines 1 --output cat --unit tocsin-refresher")
	log, err := command.StdoutPipe()
	must(g.t, err)
	must(g.t, command.Start())
	ctx, lines, gaps, traffic := g.t.Context(), bufio.NewScanner(log), make(chan time.Duration, 100), g.traffic
	if !lines.Scan() {
		g.t.Fatal("the refresher's log cannot be read")
	}
	go func() {
		for lines.Scan() {
			var line struct{ Msg string }
			if json.Unmarshal(lines.Bytes(), &line) != nil || line.Msg != event {
				continue
			}
			// A gap that is open at the event belongs to the time before it.
			for sent := traffic.sent.Load(); traffic.delivered.Load() < sent && ctx.Err() == nil; {
				time.Sleep(10 * time.Millisecond)
			}
			gaps <- time.Duration(traffic.longestGap.Swap(0)).Round(time.Millisecond)
		}
		_ = command.Wait() // It is killed when the step ends.
	}()
	return gaps
}

func (g *guests) replaceEveryGuest() {
	// The handover ends with this event. Neutron moves the address a few seconds later.
	handovers := g.followGaps("certified")
	g.refusals.Store(1)
	for slot := 1; slot <= len(g.brokers); slot++ {
		g.quickenAfterBoot()
		done, before := g.replace(slot), time.Duration(0)
		await(g.t, "the handover in the refresher's log", func() (bool, any) { return len(handovers) > 0, nil })
		for len(handovers) > 0 {
			before = max(before, <-handovers)
		}
		g.passed(fmt.Sprintf("%s; the longest delivery gap was %v up to the handover's end, and %v while the address moved and the old server went",
			done, before, g.traffic.awaitFlow(g.t)))
		if slot == 1 {
			g.wantSecondDownload()
		}
	}
	g.awaitNoOldServer()
	g.awaitImages("image-a", "image-b")
}

// quickenAfterBoot keeps the load gentle until the next guest asks for the program.
func (g *guests) quickenAfterBoot() {
	ctx, before, traffic := g.t.Context(), g.downloads.Load(), g.traffic
	traffic.ticks.Reset(gentle)
	go func() {
		for wait.Sleep(ctx, brisk) {
			if g.downloads.Load() > before {
				traffic.ticks.Reset(brisk)
				return
			}
		}
	}()
}

func (g *guests) wantSecondDownload() {
	log, err := g.driver().ReadLog(g.t.Context(), g.brokers[0].Instance)
	must(g.t, err)
	if _, later, failed := strings.Cut(log, "curl: (22)"); !failed || !strings.Contains(later, "serving clients") {
		g.t.Fatalf("the console does not show a failed download and then a broker:\n%s", log)
	}
	g.passed("a guest whose first download failed has come up, and its console says so")
}

// reboot cuts the power. The guest must come back without its user data being run again, and without a download.
func (g *guests) reboot() {
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before, downloads := g.brokers, g.downloads.Load()
	server := g.server(before[1].Instance)
	first := g.inside(server, bootID)
	must(g.t, servers.Reboot(g.t.Context(), g.member.compute, server.ID, servers.RebootOpts{Type: servers.HardReboot}).Err)
	g.awaitSilence(2)
	// A boot may take longer than await's patience.
	for began := time.Now(); !g.readStatus().Brokers[1].Healthy && time.Since(began) < 2*patience; {
		time.Sleep(2 * time.Second)
	}
	g.brokers = g.awaitBrokers(g.t)
	if !slices.Equal(g.brokers, before) || g.inside(server, bootID) == first || g.downloads.Load() != downloads {
		g.t.Fatalf("the brokers went from %v to %v, with %d downloads", before, g.brokers, g.downloads.Load()-downloads)
	}
	g.awaitNoOldServer()
	g.passed(server.Name + " has rebooted and rejoined; the longest delivery gap was " + g.traffic.awaitFlow(g.t).String())
}

type clusterStatus struct {
	Brokers   []struct{ Healthy bool }
	Refresher struct {
		Name         string
		Replacements int
	}
}

func (g *guests) readStatus() (status clusterStatus) {
	text, _ := g.status(g.t, "--json")
	must(g.t, json.Unmarshal([]byte(text), &status))
	return status
}

func (g *guests) awaitSilence(slot int) {
	await(g.t, "a broker to fall silent", func() (bool, any) {
		status := g.readStatus()
		return !status.Brokers[slot-1].Healthy, status
	})
}

func (g *guests) quarantine() {
	const slot = 3
	server := g.server(g.brokers[slot-1].Instance)
	// The other brokers send to it all the time, on connections that they have had for long.
	hears := func() bool {
		counts := strings.Fields(g.inside(server, `for _ in 1 2; do sleep 4; cat /sys/class/net/e*/statistics/rx_packets; done`))
		return counts[0] != counts[1]
	}
	driver, heard := g.driver(), hears()
	host, _, _ := net.SplitHostPort(g.cluster.Slots[slot-1])
	established, err := net.Dial("tcp", net.JoinHostPort(host, "7403"))
	must(g.t, err)
	defer established.Close()
	replies := bufio.NewReader(established)
	answers := func() bool {
		must(g.t, established.SetDeadline(time.Now().Add(silence)))
		fmt.Fprint(established, "HEAD / HTTP/1.1\r\nHost: broker\r\n\r\n")
		reply, err := http.ReadResponse(replies, &http.Request{Method: http.MethodHead})
		if err == nil {
			reply.Body.Close()
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			g.t.Fatalf("the connection ended for another reason: %v", err)
		}
		return err == nil
	}
	if !heard || !answers() {
		g.t.Fatal("the broker is cut off already")
	}

	// The broker would close a connection that was left idle during the call.
	called, asked, quarantined := time.Now(), time.Now(), make(chan error, 1)
	go func() { quarantined <- driver.Quarantine(g.t.Context(), server.Name) }()
	await(g.t, "an established connection to be cut", func() (bool, any) {
		asked = time.Now()
		return !answers(), nil
	})
	must(g.t, <-quarantined)
	if hears() {
		g.t.Fatal("packets still reach the guest")
	}
	g.awaitSilence(slot)
	g.passed(fmt.Sprintf("%s still runs, and was cut off within %v; the longest delivery gap was %v",
		server.Name, asked.Sub(called).Round(100*time.Millisecond), g.traffic.awaitFlow(g.t)))
	g.passed(g.replace(slot))
	g.awaitNoOldServer()
}

// upgrade wants a new server to carry on from the journal on the volume.
func (g *guests) upgrade() {
	old, before, override := g.server("tocsin-refresher"), g.readStatus().Refresher, filepath.Join(g.root, "guests_override.tf")
	g.write(override, strings.Replace(g.read(override), `boot = "`, `boot = "1m`, 1))
	g.mustDeploy("upgrade", "-auto-approve")
	g.awaitBrokers(g.t)
	if after := g.readStatus().Refresher; g.server(old.Name).ID == old.ID || after != before || before.Name == "" {
		g.t.Fatalf("the server was not replaced, or the refresher went from %+v to %+v", before, after)
	}
	g.passed("a new refresher has the old one's journal; the longest delivery gap was " + g.traffic.awaitFlow(g.t).String())
	g.wantEmptyPlan()
}

// destroyByMistake skips the teardown. Nothing is to be lost that an apply cannot put back.
func (g *guests) destroyByMistake() {
	g.findCluster()
	before, name := g.brokers, g.readStatus().Refresher.Name
	output, err := exec.CommandContext(g.t.Context(), "terraform", "-chdir="+g.root, "destroy", "-no-color", "-auto-approve").CombinedOutput()
	if err == nil || !strings.Contains(string(output), "Error deleting openstack_networking_secgroup_v2") {
		g.t.Fatalf("it did not stop at the brokers' security group: %v\n%s", err, output)
	}
	g.terraform("apply", "-auto-approve")
	g.mustDeploy("start")
	g.findCluster()
	if now := g.readStatus().Refresher.Name; !slices.Equal(g.brokers, before) || now != name {
		g.t.Fatalf("%v and %s have become %v and %s", before, name, g.brokers, now)
	}
	g.sendFirstAlert()
	g.passed("an apply has put back what a destroy without the teardown removed")
}
