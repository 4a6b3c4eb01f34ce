package openstack

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/refresh/openstack/internal/hypervisor"
	"github.com/tocsin/tocsin/signing"
)

// stateDir is where the refresher's server mounts its volume.
const stateDir = "/var/lib/tocsin"

// A lab is one cluster on a real control plane.
type lab struct {
	*operator
	t *testing.T
	// module is a copy of the folder terraform, and root is the one in it where Terraform runs.
	module, root string
	// refreshers counts their servers, and boots is how long the script deploy may wait for servers.
	refreshers    int
	boots         time.Duration
	member, admin *session
	host          *hypervisor.Hypervisor
	// ssh is the folder of that program, and clouds the refreshers' clouds.yaml.
	ssh     string
	clouds  []byte
	brokers []broker
	traffic *load
	start   time.Time
}

// TestLab follows docs/openstack.md on a real control plane. .ci/openstack sets it up.
func TestLab(t *testing.T) {
	module := os.Getenv("TOCSIN_LAB_MODULE")
	if module == "" {
		t.Skip("needs the lab: run .ci/openstack")
	}
	binary := buildTocsin(t)
	writeVariables(t, module, binary)
	l := &lab{t: t, module: module, root: module, refreshers: 2, boots: patience, member: labSession(t, "lab"), admin: labSession(t, "lab-admin"), start: time.Now()}

	l.terraform("apply", "-auto-approve")
	l.passed("apply")
	checkContract(t, driverFrom(t, l.terraform("output", "-raw", "refresher_config")))
	l.passed("the driver keeps its contract")

	l.startCluster(binary)
	l.sendFirstAlert()
	l.passed("four brokers serve beside a standby, and an alert is verified")
	l.refuseMistakes()

	l.traffic = l.startLoad(t, 20)
	l.replaceEveryBroker()
	l.awaitImages("image-a", "image-b")
	l.wantEmptyPlan()
	l.upgrade()
	l.awaitImages("image-b")
	l.traffic.finish(t)
	l.wantEmptyPlan()

	for _, guest := range l.host.Guests() {
		checkRendered(t, guest, binary)
	}
	l.passed("the user data of " + strconv.Itoa(len(l.host.Guests())) + " servers is valid")

	l.restore()
	l.tearDown()
}

func (l *lab) tearDown() {
	l.mustDeploy("teardown", "--yes")
	l.terraform("destroy", "-auto-approve")
	wantEmptyProject(l.t, l.member, l.admin)
	l.passed("nothing is left")
}

func (l *lab) passed(step string) {
	l.t.Helper()
	l.t.Logf("[%.0fs] %s", time.Since(l.start).Seconds(), step)
}

func (l *lab) terraform(command string, arguments ...string) string {
	l.t.Helper()
	return mustRun(l.t, "terraform", append([]string{"-chdir=" + l.root, command, "-no-color"}, arguments...)...)
}

func (l *lab) tocsin(arguments ...string) string {
	l.t.Helper()
	return mustRun(l.t, l.binary, append(arguments, "--cluster", l.file("cluster.json"))...)
}

func (l *lab) refresh(wish string) {
	l.t.Helper()
	l.tocsin("refresh", wish, "--key", l.file("admin.key"))
}

// deploy runs the module's script on the operator's folder.
func (l *lab) deploy(verb string, arguments ...string) error {
	command := exec.CommandContext(l.t.Context(), filepath.Join(l.module, "deploy"), append([]string{verb, l.dir, "debian"}, arguments...)...)
	command.Dir = l.root
	command.Env = append(os.Environ(), "PATH="+l.ssh+":"+filepath.Dir(l.binary)+":"+os.Getenv("PATH"), fmt.Sprint("TOCSIN_DEPLOY_SECONDS=", int(l.boots.Seconds())))
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("deploy %s: %w\n%s", verb, err, output)
	}
	return nil
}

func (l *lab) mustDeploy(verb string, arguments ...string) {
	l.t.Helper()
	must(l.t, l.deploy(verb, arguments...))
}

// newest returns the latest guest of that name.
func (l *lab) newest(name string) *hypervisor.Guest {
	for _, guest := range slices.Backward(l.host.Guests()) {
		if guest.Name == name {
			return guest
		}
	}
	l.t.Fatalf("%s has not booted", name)
	return nil
}

func (l *lab) startCluster(binary string) {
	l.operator = &operator{binary: binary, dir: l.t.TempDir()}
	// The image holds no program, so each guest must fetch it.
	l.host = hypervisor.Start(l.t, hypervisor.Options{
		Binary: os.DevNull, PublicAddresses: strings.Split(l.terraform("output", "-raw", "slots"), ","), Servers: labServers(l.member, l.admin), Interval: time.Second,
	})
	l.ssh, l.clouds = l.host.SSH(), applicationCredential(l.t, l.member)
	must(l.t, os.WriteFile(l.file("clouds.yaml"), l.clouds, 0o600))
	l.mustDeploy("start")
	l.findCluster()
	l.tocsin("verify", l.file("first-receipt.jsonl"))
	if status := l.tocsin("status"); !strings.Contains(status, "Standby:") {
		l.t.Fatalf("there is no standby:\n%s", status)
	}
}

func (l *lab) findCluster() {
	var err error
	l.cluster, err = signing.LoadCluster(l.file("cluster.json"))
	must(l.t, err)
	l.brokers = l.awaitBrokers(l.t)
}

func (l *lab) refuseMistakes() {
	must(l.t, os.WriteFile(l.file("clouds.yaml"), []byte("clouds: {}\n"), 0o600))
	wantError(l.t, l.deploy("start"), "keeps the files that it had")
	must(l.t, os.WriteFile(l.file("clouds.yaml"), l.clouds, 0o600))
	state := l.newest("tocsin-refresher").Path(stateDir)
	if kept, err := os.ReadFile(filepath.Join(state, "clouds.yaml")); err != nil || !bytes.Equal(kept, l.clouds) {
		l.t.Fatalf("a file that failed the check is in force: %v", err)
	}
	if files := strings.Fields(mustRun(l.t, "ls", state)); !slices.Equal(files, []string{"clouds.yaml", "cluster.json", "flags", "journal", "refresher.json"}) {
		l.t.Fatalf("the refresher's server holds %v", files)
	}
	wantError(l.t, l.deploy("upgrade", "-destroy"), "this would release")
	l.passed("bad credentials, and a plan that releases a slot's address, are refused")
}

func (l *lab) sendFirstAlert() {
	const service = "https://maps.example/v1"
	receipts := filepath.Join(l.t.TempDir(), "receipts.jsonl")
	l.tocsin("publish", "--key", l.file("publisher.key"), "--service", service, "--type", "ThreatLevelChange", "--value", "1", "--receipts", receipts)
	if delivered := l.tocsin("subscribe", "--from", "beginning", "--to", "now"); !strings.Contains(delivered, service) {
		l.t.Fatalf("the alert is not among what was delivered:\n%s", delivered)
	}
	l.tocsin("verify", receipts)
}

func (l *lab) replaceEveryBroker() {
	for i := range l.brokers {
		l.passed(l.replace(i+1) + "; the longest delivery gap was " + l.traffic.awaitFlow(l.t).String())
	}
	l.awaitNoOldServer()
}

// replace says what it has done.
func (l *lab) replace(slot int) string {
	old := l.brokers[slot-1]
	l.refresh(strconv.Itoa(slot))
	l.brokers = l.awaitBrokers(l.t)
	next := l.brokers[slot-1]
	if next.Instance == old.Instance {
		l.t.Fatalf("%s still serves after its refresh", old.Instance)
	}
	return next.Instance + " replaced " + old.Instance
}

func (l *lab) awaitNoOldServer() {
	await(l.t, "the last old server to go", func() (bool, any) {
		list, err := collect(l.t.Context(), servers.List(l.member.compute, nil), servers.ExtractServers)
		return err == nil && len(list) == len(l.brokers)+l.refreshers, len(list)
	})
}

func (l *lab) awaitImages(want ...string) {
	await(l.t, fmt.Sprint("brokers on ", want), func() (bool, any) {
		var used []string
		for _, broker := range l.awaitBrokers(l.t) {
			used = append(used, broker.Image)
		}
		return slices.Equal(slices.Compact(slices.Sorted(slices.Values(used))), want), used
	})
}

func (l *lab) wantEmptyPlan() {
	l.terraform("plan", "-detailed-exitcode")
	l.passed("the plan is empty")
}

// upgrade drops an image and adds three addresses. The lab has no Cinder, so each new server starts without a journal.
func (l *lab) upgrade() {
	first, standby, four := l.newest("tocsin-refresher"), l.newest("tocsin-standby"), l.terraform("output", "-raw", "slots")
	must(l.t, os.WriteFile(filepath.Join(l.module, "upgrade.auto.tfvars"), []byte("images = [\"image-b\"]\nbrokers = 7\n"), 0o600))
	var watching sync.WaitGroup
	upgrading, upgraded := context.WithCancel(l.t.Context())
	defer watching.Wait()
	defer upgraded()
	watching.Go(func() {
		for wait.Sleep(upgrading, 100*time.Millisecond) {
			if !slices.ContainsFunc(l.host.Guests(), func(guest *hypervisor.Guest) bool {
				return (guest.Name == first.Name || guest.Name == standby.Name) && guest.Running()
			}) {
				l.t.Error("neither refresher runs")
				return
			}
		}
	})
	l.mustDeploy("upgrade", "-auto-approve")
	if first == l.newest(first.Name) || standby == l.newest(standby.Name) {
		l.t.Fatal("a refresher's server was not replaced")
	}
	if seven := l.terraform("output", "-raw", "slots"); !strings.HasPrefix(seven, four+",") || strings.Count(seven, ",") != 6 {
		l.t.Fatalf("the slots went from %s to %s", four, seven)
	}
	l.passed("both refreshers' servers are replaced; the longest delivery gap was " + l.traffic.awaitFlow(l.t).String())
}

func (l *lab) restore() {
	backup, restored := filepath.Join(l.t.TempDir(), "ledger.backup"), l.t.TempDir()
	l.tocsin("backup", "--key", l.file("admin.key"), backup)
	l.mustDeploy("teardown", "--yes")
	wantError(l.t, l.deploy("start"), "of the cluster that was torn down")
	mustRun(l.t, l.binary, "restore", backup, "--root", l.file("root.json"), "--dir", restored, "--slots", strings.Join(l.cluster.Slots, ","))
	l.dir = restored
	must(l.t, os.WriteFile(l.file("clouds.yaml"), l.clouds, 0o600))
	l.mustDeploy("start")
	if delivered := l.tocsin("subscribe", "--service", "tocsin-deploy", "--from", "beginning", "--to", "now"); !strings.Contains(delivered, "started") {
		l.t.Fatalf("the first alert is not restored:\n%s", delivered)
	}
	l.passed("a backup is restored")
}
