package openstack

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/tocsin/tocsin/refresh/openstack/internal/hypervisor"
)

// stateDir is where the refresher's server mounts its volume.
const stateDir = "/var/lib/tocsin"

// A lab is one cluster on a real control plane.
type lab struct {
	*operator
	t             *testing.T
	module        string
	member, admin *session
	host          *hypervisor.Hypervisor
	refresher     *hypervisor.Guest
	brokers       []broker
	traffic       *load
	start         time.Time
}

// TestLab follows docs/openstack.md on a real control plane. .ci/openstack sets it up.
func TestLab(t *testing.T) {
	module := os.Getenv("TOCSIN_LAB_MODULE")
	if module == "" {
		t.Skip("needs the lab: run .ci/openstack")
	}
	binary := buildTocsin(t)
	writeVariables(t, module, binary)
	l := &lab{t: t, module: module, member: labSession(t, "lab"), admin: labSession(t, "lab-admin"), start: time.Now()}

	l.terraform("apply", "-auto-approve")
	l.passed("apply")
	l.operator = newOperator(t, binary, l.terraform("output", "-raw", "slots"))
	checkContract(t, driverFrom(t, l.terraform("output", "-raw", "refresher_config")))
	l.passed("the driver keeps its contract")

	l.startRefresher()
	l.brokers = l.awaitBrokers(t)
	l.sendFirstAlert()
	l.passed("four brokers serve, and an alert is verified")

	l.traffic = l.startLoad(t, 20)
	l.replaceEveryBroker()
	l.wantImages("image-a", "image-b")
	l.wantEmptyPlan()
	l.upgrade(`["image-b"]`)
	l.replaceEveryBroker()
	l.wantImages("image-b")
	l.traffic.finish(t)
	l.wantEmptyPlan()

	for _, guest := range l.host.Guests() {
		checkRendered(t, guest, binary)
	}
	l.passed("the user data of " + strconv.Itoa(len(l.host.Guests())) + " servers is valid")

	l.refresher.Stop()
	l.onRefresher("--teardown", "--yes")
	l.terraform("destroy", "-auto-approve")
	wantEmptyProject(t, l.member, l.admin)
	l.passed("nothing is left")
}

func (l *lab) passed(step string) {
	l.t.Helper()
	l.t.Logf("[%.0fs] %s", time.Since(l.start).Seconds(), step)
}

func (l *lab) terraform(command string, arguments ...string) string {
	l.t.Helper()
	return mustRun(l.t, "terraform", append([]string{"-chdir=" + l.module, command, "-no-color"}, arguments...)...)
}

func (l *lab) tocsin(arguments ...string) string {
	l.t.Helper()
	return mustRun(l.t, l.binary, append(arguments, "--cluster", l.file("cluster.json"))...)
}

func (l *lab) refresh(wish string) {
	l.t.Helper()
	l.tocsin("refresh", wish, "--key", l.file("admin.key"))
}

func (l *lab) onRefresher(flags ...string) {
	l.t.Helper()
	mustRun(l.t, l.refresher.Path(hypervisor.Program), append([]string{"refresher", "--config", l.refresher.Path("/etc/tocsin/refresher.yaml")}, flags...)...)
}

// awaitNewRefresher waits for Terraform's server to boot. Its service has no files yet, and so does not run.
func (l *lab) awaitNewRefresher() {
	await(l.t, "the refresher's server", func() (bool, any) {
		for _, guest := range slices.Backward(l.host.Guests()) {
			if guest.Name == "tocsin-refresher" {
				isNew := guest != l.refresher
				l.refresher = guest
				return isNew, "the old one"
			}
		}
		return false, "none"
	})
}

func (l *lab) startRefresher() {
	// The image holds no program, so each guest must fetch it.
	l.host = hypervisor.Start(l.t, hypervisor.Options{
		Binary: os.DevNull, PublicAddresses: l.cluster.Slots, Servers: labServers(l.member, l.admin), Interval: time.Second,
	})
	l.awaitNewRefresher()
	state := l.refresher.Path(stateDir)
	must(l.t, os.WriteFile(filepath.Join(state, "clouds.yaml"), applicationCredential(l.t, l.member), 0o600))
	for _, name := range []string{"cluster.json", "refresher.json"} {
		must(l.t, os.Link(l.file(name), filepath.Join(state, name)))
	}
	l.onRefresher("--check")
	l.refresher.Start()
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
		old := l.brokers[i]
		l.refresh(strconv.Itoa(i + 1))
		l.brokers = l.awaitBrokers(l.t)
		next := l.brokers[i]
		if next.Instance == old.Instance {
			l.t.Fatalf("%s still serves after its refresh", old.Instance)
		}
		l.passed(next.Instance + " replaced " + old.Instance + "; the longest delivery gap was " + l.traffic.awaitFlow(l.t).String())
	}
	await(l.t, "the last old server to go", func() (bool, any) {
		list, err := collect(l.t.Context(), servers.List(l.member.compute, nil), servers.ExtractServers)
		return err == nil && len(list) == len(l.brokers)+1, len(list)
	})
}

func (l *lab) wantImages(want ...string) {
	var used []string
	for _, broker := range l.brokers {
		used = append(used, broker.Image)
	}
	if !slices.Equal(slices.Compact(slices.Sorted(slices.Values(used))), want) {
		l.t.Fatalf("the brokers run %v, want %v", used, want)
	}
}

func (l *lab) wantEmptyPlan() {
	l.terraform("plan", "-detailed-exitcode")
	l.passed("the plan is empty")
}

// upgrade has Terraform replace the refresher's server. The lab has no Cinder, so moving a folder stands for the volume.
// The refresher then starts by itself to replace the brokers whose image is no longer listed.
func (l *lab) upgrade(images string) {
	old := l.refresher
	l.refresh("pause")
	must(l.t, os.WriteFile(filepath.Join(l.module, "upgrade.auto.tfvars"), []byte("images = "+images+"\n"), 0o600))
	l.terraform("apply", "-auto-approve")
	l.awaitNewRefresher()
	l.traffic.awaitFlow(l.t)
	must(l.t, os.Remove(l.refresher.Path(stateDir)))
	must(l.t, os.Rename(old.Path(stateDir), l.refresher.Path(stateDir)))
	l.refresher.Start()
	l.brokers = l.awaitBrokers(l.t)
	l.refresh("resume")
	l.passed("the refresher's server is replaced")
}
