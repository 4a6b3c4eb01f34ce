package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/archiving"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/backup"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/node"
	"github.com/tocsin/tocsin/refresh/local"
	"github.com/tocsin/tocsin/signing"
)

// This file has a release's ledger in all its forms: a backup, a broker's folder, an archive, receipts and cursors.

const releasePolicy = `version: 1
channels:
  pub: &open
    open: true
    publish:
      - allow: "'publisher' in user.roles"
  inputs: *open
  outputs: *open
  threats: *open
  private:
    publish:
      - allow: "'publisher' in user.roles"
    read:
      - subscribe: "'publisher' in user.roles"
        replay: "'publisher' in user.roles"
`

// releaseArchive is stored by brokers, which need an absolute path. This one leads into any copy of the release's folder.
const releaseArchive = "/proc/self/cwd/archive"

// writeOldHistory leaves slot 1 with a ledger that it copied as a newcomer, and then kept through a handover and a restart.
func writeOldHistory(r *restoreRig) {
	t, c := r.t, r.Client(r.PublisherKey)
	r.write("policy.yaml", releasePolicy)
	r.MustRun("policy", "apply", "policy.yaml", "--key", r.AdminKey)
	r.publish("pub", "1", "--id", "once")

	// All of the above ends up in a checkpoint, and behind the floor.
	r.MustRun("settings", "retention", "--age", "off", "--size", "64KiB", "--key", r.AdminKey)
	storagePublish(t, c, "erased", 5, 17<<10)
	r.Eventually("retention has erased records", func() bool {
		_, err := storageRead(t, c, client.AtOffset(2))
		return errors.Is(err, client.ErrGap)
	})
	r.MustRun("settings", "retention", "--size", "off", "--key", r.AdminKey)
	r.Refresh(1)
	storagePublish(t, c, "in a segment", 1, 17<<10)
	r.Refresh(2)
	// A restart moves what is in Pebble's log to a table.
	r.KillAll()
	r.Restart()
}

// writeLedger comes last, so that the ledger covers every cursor that others have stored. It ends the cluster.
func writeLedger(r *restoreRig) {
	t := r.t
	metric := func(name string) float64 { return storedMetric(t, r.Broker(1), "tocsin_consensus_"+name) }
	leader := r.Healthy().Leader
	r.KillRefresher()
	views := metric("views_total")
	r.Signal(leader, syscall.SIGSTOP)
	storagePublish(t, r.Client(r.PublisherKey), "under another leader", 1, 17<<10)
	r.Signal(leader, syscall.SIGCONT)
	r.Eventually("slot 1 follows another leader", func() bool { return metric("views_total") > views })

	for _, value := range []string{"0.5", "café ☕", `{"nested": [1, true]}`} {
		r.MustRun("publish", "--service", "https://maps.example/v1", "--type", "ContextChange", "--subtype", "kept", "--value", value,
			"--attr", "threat_id=CVE-2014-0160", "--attr", "cwes=CWE-125,CWE-130", "--kind", "cwes=list", "--receipts", "receipts.jsonl")
	}
	r.write("deliveries.jsonl", r.MustRun("subscribe", "--from", "beginning", "--to", "now", "--json"))
	var whole backup.Summary
	storageCheck(t, json.Unmarshal([]byte(r.MustRun("backup", "--key", r.AdminKey, "--json", "ledger.backup")), &whole))

	dev := r.Spawn("dev", "--dir", r.Dir, "--refresh", "off", "--verbose", "--archive", releaseArchive, "--archive-tail", "64KiB")
	r.awaitOf(dev, "slot 1 has left records to an archive that has them all", func() bool {
		saves := regexp.MustCompile(`msg=saved records=(\d+)`).FindAllStringSubmatch(dev.Output(), -1)
		return slices.ContainsFunc(saves, func(save []string) bool {
			saved, _ := strconv.ParseUint(save[1], 10, 64)
			return saved >= whole.Records
		}) &&
			metric("held_from") > metric("floor")
	})
	r.Healthy()
	r.stop(dev)

	for _, name := range []string{"root.json", "refresher.json", "cluster.json", "admin.key", "publisher.key", "journal/journal.json", "journal/archive.json"} {
		releaseCopy(t, filepath.Join(r.Dir, name), r.path(name))
	}
	for _, name := range []string{"broker.json", "server.json", "data"} {
		releaseCopy(t, filepath.Join(r.Broker(1).Dir, name), r.path("broker/"+name))
	}
}

func (r *restoreRig) releasedCluster() *signing.Cluster {
	cluster, err := signing.LoadCluster(r.path("cluster.json"))
	storageCheck(r.t, err)
	return cluster
}

func checkSignedFiles(r *restoreRig) {
	_, err := r.releasedCluster().LoadCredentials(r.path("refresher.json"))
	storageCheck(r.t, err)
	r.MustRun("verify", "--cluster", "cluster.json", "receipts.jsonl")
	r.MustRun("audit", "--cluster", "cluster.json", "ledger.backup")
}

// checkBrokerFolder reads every record in the broker's folder, then starts the broker on it, cut off from everyone.
func checkBrokerFolder(r *restoreRig) {
	t, cluster := r.t, r.releasedCluster()
	r.MustRun("backup", "--cluster", "cluster.json", "--from-dir", "broker/data", "folder.backup")
	held, err := backup.Verify(cluster, r.path("folder.backup"))
	storageCheck(t, err)
	online, err := backup.Verify(cluster, r.path("ledger.backup"))
	if err != nil || held.FirstRecord == 0 || held.FirstRecord != online.FirstRecord || held.Records < online.Records {
		t.Fatalf("the folder holds %+v, and the backup %+v (%v)", held, online, err)
	}
	view := startReleasedBroker(r)
	if view.Floor != held.FirstRecord || view.Certified != held.Records {
		t.Fatalf("the broker serves the records from %d to %d of %+v", view.Floor, view.Certified, held)
	}
}

// startReleasedBroker returns what a broker makes of the folder.
func startReleasedBroker(r *restoreRig) *consensus.View {
	config, err := node.LoadBrokerConfig(r.path("broker/broker.json"))
	storageCheck(r.t, err)
	broker, err := node.Start(node.Config{Broker: config, Dir: r.path("broker/data"), Seams: node.Seams{
		Listen: func(string) (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") },
		Consensus: consensus.Seams{DialOptions: []grpc.DialOption{
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return nil, net.ErrClosed }),
		}},
	}})
	storageCheck(r.t, err)
	defer broker.Close()
	view := broker.View()
	if wait.Closed(view.EpochEnded) {
		r.t.Fatalf("the broker has not taken up its epoch (%v)", view.Fault)
	}
	return view
}

// checkChangesOfLeaderAndRoster also keeps a writer from making a folder that is too plain to test anything.
func checkChangesOfLeaderAndRoster(r *restoreRig) {
	r.MustRun("backup", "--cluster", "cluster.json", "--from-dir", "broker/data", "folder.backup")
	file, err := os.Open(r.path("folder.backup"))
	storageCheck(r.t, err)
	defer file.Close()
	ledger, err := consensus.OpenArchive(r.releasedCluster(), file)
	storageCheck(r.t, err)
	last, err := ledger.Entry(ledger.Ledger.Size - 1)
	storageCheck(r.t, err)
	view := startReleasedBroker(r)
	if view.Roster.Semantics < 2 || len(ledger.EpochStarts) < 2 || last.Record.View == 0 || view.Held <= view.Floor {
		r.t.Fatalf("the broker follows semantics %d, has seen %d rosters, is in view %d, and holds the records from %d of those from %d",
			view.Roster.Semantics, len(ledger.EpochStarts), last.Record.View, view.Held, view.Floor)
	}
}

// checkNotesOfDev reads what `tocsin dev` finds its archive and its brokers by.
func checkNotesOfDev(r *restoreRig) {
	archive, err := archiving.InUse(r.path("journal"))
	if err != nil || archive == nil || archive.Location != releaseArchive || archive.Tail != "64KiB" {
		r.t.Fatalf("the archive in use is %+v (%v)", archive, err)
	}
	config, err := node.LoadBrokerConfig(r.path("broker/broker.json"))
	storageCheck(r.t, err)
	releaseCopy(r.t, r.path("broker"), r.path("brokers/"+config.Instance))
	processes, err := local.New(local.Config{Dir: r.path("brokers"), Port: r.Port})
	storageCheck(r.t, err)
	servers, err := processes.List(r.t.Context())
	if err != nil || len(servers) != 1 || servers[0].Slot != 1 || servers[0].PeerAddress != config.PeerListen {
		r.t.Fatalf("the local cloud lists %+v (%v)", servers, err)
	}
}

func restoreFromBackup(r *restoreRig) { checkRestored(r, "ledger.backup") }

func restoreFromArchive(r *restoreRig) {
	if volumes, _ := filepath.Glob(r.path("archive/*/*/*.volume")); len(volumes) < 2 {
		r.t.Fatalf("the archive's volumes are %q", volumes)
	}
	r.MustRun("audit", "--cluster", "cluster.json", "--archive", "archive")
	r.MustRun("backup", "--cluster", "cluster.json", "--archive", "archive", "archive.backup")
	read := checkRestored(r, "archive.backup")
	if cwes, _ := read[len(read)-1].Attributes["cwes"].List(); !slices.Equal(cwes, []string{"CWE-125", "CWE-130"}) {
		r.t.Fatalf("the list is read as %q", cwes)
	}
}

// checkRestored runs today's brokers on the old ledger and state, with the old keys and cursors. It returns what it has read.
func checkRestored(r *restoreRig, backup string) []client.Delivery {
	t := r.t
	r.found(backup, 4)
	then := r.deliveries(r.read("deliveries.jsonl"))
	now, err := storageRead(t, r.Client(""), client.AtCursor(then[0].Cursor))
	if err != nil || len(now) < 3 || !slices.EqualFunc(now, then[1:], func(a, b client.Delivery) bool {
		return a.Offset == b.Offset && a.Time.Equal(b.Time) && a.Publisher == b.Publisher && a.Service == b.Service && a.Subtype == b.Subtype &&
			a.Value == b.Value && maps.Equal(a.Attributes, b.Attributes)
	}) {
		t.Fatalf("the %d notifications after the first cursor are not the %d of the release (%v)", len(now), len(then)-1, err)
	}
	settings, err := r.Client(r.AdminKey).Settings(t.Context())
	storageCheck(t, err)
	if settings.Policy != r.read("policy.yaml") {
		t.Fatalf("the policy is %q", settings.Policy)
	}
	if next := storagePublish(t, r.Client(r.PublisherKey), "today", 1, 10)[0]; next.Offset != then[len(then)-1].Offset+1 {
		t.Fatalf("the next offset is %d", next.Offset)
	}
	return now
}

// deliveries reads what `subscribe --json` prints.
func (r *restoreRig) deliveries(lines string) (all []client.Delivery) {
	for line := range strings.Lines(lines) {
		var delivery client.Delivery
		storageCheck(r.t, json.Unmarshal([]byte(line), &delivery))
		all = append(all, delivery)
	}
	return all
}
