package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/backup"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node"
	"github.com/tocsin/tocsin/signing"
)

// releases holds a folder of files from each release, which every later version must open.
// Nothing here may depend on the date: the old credentials will expire, so only what outlasts them is run.
const releases = "../../testdata/releases"

var releaseToWrite = flag.String("write-release", "", "write the files of this version into a new folder of "+releases)

const releasePolicy = `version: 1
channels:
  pub:
    open: true
    publish:
      - allow: "'publisher' in user.roles"
  private:
    publish:
      - allow: "'publisher' in user.roles"
    read:
      - subscribe: "'publisher' in user.roles"
`

// releaseCopy copies a file or folder, and makes the copy private, which git does not remember.
func releaseCopy(t *testing.T, from, to string) {
	storageCheck(t, filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		copied := to + strings.TrimPrefix(path, from)
		content, err := os.ReadFile(path)
		return errors.Join(err, os.MkdirAll(filepath.Dir(copied), 0o700), os.WriteFile(copied, content, 0o600))
	}))
}

func TestWriteRelease(t *testing.T) {
	if *releaseToWrite == "" {
		t.Skip("it runs only under -write-release")
	}
	target, dir := filepath.Join(releases, *releaseToWrite), t.TempDir()
	if _, err := os.Stat(target); err == nil {
		t.Fatalf("%s exists, and a release's files never change", target)
	}
	cluster := devtest.Start(t, devtest.Options{})
	c, patiently := cluster.Client(cluster.PublisherKey), "--timeout="+devtest.Patience.String()
	storageCheck(t, os.WriteFile(filepath.Join(dir, "policy.yaml"), []byte(releasePolicy), 0o600))
	cluster.MustRun("policy", "apply", filepath.Join(dir, "policy.yaml"), "--key", cluster.AdminKey)
	cluster.MustRun("publish", "--service", "once", "--type", "ServiceChange", "--value", "1", "--id", "once", patiently)
	durable, err := c.Subscribe(t.Context(), client.Query{Channel: "private", Name: "pager"})
	storageCheck(t, err)
	storageCheck(t, durable.Close())

	// All of the above ends up in a checkpoint, and behind the floor.
	cluster.MustRun("settings", "retention", "--age", "off", "--size", "64KiB", "--key", cluster.AdminKey)
	storagePublish(t, c, "erased", 5, 17<<10)
	cluster.Eventually("retention has erased records", func() bool {
		_, err := storageRead(t, c, client.AtOffset(2))
		return errors.Is(err, client.ErrGap)
	})
	cluster.MustRun("settings", "retention", "--size", "off", "--key", cluster.AdminKey)
	cluster.Refresh(1)
	storagePublish(t, c, "in a segment", 1, 17<<10)
	// A restart moves what is in Pebble's log to a table.
	cluster.KillAll()
	cluster.Restart()
	for _, value := range []string{"0.5", "café ☕", `{"nested": [1, true]}`} {
		cluster.MustRun("publish", "--service", "https://maps.example/v1", "--type", "ContextChange", "--subtype", "kept", "--value", value,
			"--attr", "threat_id=CVE-2014-0160", "--receipts", filepath.Join(dir, "receipts.jsonl"), patiently)
	}
	deliveries := cluster.MustRun("subscribe", "--from", "beginning", "--to", "now", "--json", patiently)
	storageCheck(t, os.WriteFile(filepath.Join(dir, "deliveries.jsonl"), []byte(deliveries), 0o600))
	cluster.MustRun("backup", "--key", cluster.AdminKey, filepath.Join(dir, "ledger.backup"))
	cluster.Healthy()
	cluster.Dev().End(syscall.SIGINT)

	for _, name := range []string{"root.json", "refresher.json", "cluster.json", "admin.key", "publisher.key", "journal/journal.json"} {
		releaseCopy(t, filepath.Join(cluster.Dir, name), filepath.Join(dir, name))
	}
	for _, name := range []string{"broker.json", "data"} {
		releaseCopy(t, filepath.Join(cluster.Broker(1).Dir, name), filepath.Join(dir, "broker", name))
	}
	releaseCopy(t, dir, target)
}

func TestEveryReleasesFilesStillOpen(t *testing.T) {
	t.Parallel()
	found, _ := filepath.Glob(filepath.Join(releases, "*", "cluster.json"))
	if len(found) == 0 {
		t.Fatalf("%s holds no release", releases)
	}
	for _, file := range found {
		t.Run(filepath.Base(filepath.Dir(file)), func(t *testing.T) {
			r := &restoreRig{Cluster: devtest.Prepare(t, devtest.Options{}), t: t, safe: t.TempDir()}
			releaseCopy(t, filepath.Dir(file), r.safe)
			r.AdminKey, r.PublisherKey = r.path("admin.key"), r.path("publisher.key")
			cluster, err := signing.LoadCluster(r.path("cluster.json"))
			storageCheck(t, err)
			_, err = cluster.LoadCredentials(r.path("refresher.json"))
			storageCheck(t, err)
			r.MustRun("verify", "--cluster", r.path("cluster.json"), r.path("receipts.jsonl"))
			r.MustRun("audit", "--cluster", r.path("cluster.json"), r.path("ledger.backup"))
			releaseBroker(r, cluster)
			releaseRestored(r)
		})
	}
}

// releaseBroker reads every record in the broker's folder, then starts the broker on it, cut off from everyone.
func releaseBroker(r *restoreRig, cluster *signing.Cluster) {
	t := r.t
	r.MustRun("backup", "--cluster", r.path("cluster.json"), "--from-dir", r.path("broker/data"), r.path("folder.backup"))
	held, err := backup.Verify(cluster, r.path("folder.backup"))
	storageCheck(t, err)
	online, err := backup.Verify(cluster, r.path("ledger.backup"))
	if err != nil || held.FirstRecord == 0 || held.FirstRecord != online.FirstRecord || held.Records < online.Records {
		t.Fatalf("the folder holds %+v, and the backup %+v (%v)", held, online, err)
	}
	config, err := node.LoadBrokerConfig(r.path("broker/broker.json"))
	storageCheck(t, err)
	broker, err := node.Start(node.Config{Broker: config, Dir: r.path("broker/data"), Seams: node.Seams{
		Listen: func(string) (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") },
		Consensus: consensus.Seams{DialOptions: []grpc.DialOption{
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return nil, net.ErrClosed }),
		}},
	}})
	storageCheck(t, err)
	defer broker.Close()
	view := broker.View()
	select {
	case <-view.EpochEnded:
		t.Fatalf("the broker has not taken up its epoch (%v)", view.Fault)
	default:
	}
	if view.Floor != held.FirstRecord || view.Certified != held.Records {
		t.Fatalf("the broker serves the records from %d to %d of %+v", view.Floor, view.Certified, held)
	}
}

// releaseRestored runs today's brokers on the old ledger and state, with the old keys and cursors.
func releaseRestored(r *restoreRig) {
	t := r.t
	r.found("ledger.backup", 4)
	text, err := os.ReadFile(r.path("deliveries.jsonl"))
	storageCheck(t, err)
	var then []client.Delivery
	for line := range strings.Lines(string(text)) {
		then = append(then, client.Delivery{})
		storageCheck(t, json.Unmarshal([]byte(line), &then[len(then)-1]))
	}
	now, err := storageRead(t, r.Client(""), client.AtCursor(then[0].Cursor))
	if err != nil || len(now) < 3 || !slices.EqualFunc(now, then[1:], func(a, b client.Delivery) bool {
		return a.Offset == b.Offset && a.Time.Equal(b.Time) && a.Publisher == b.Publisher && a.Service == b.Service && a.Subtype == b.Subtype &&
			a.Value == b.Value && a.Attributes["threat_id"] == b.Attributes["threat_id"]
	}) {
		t.Fatalf("the %d notifications after the first cursor are not the %d of the release (%v)", len(now), len(then)-1, err)
	}
	settings, err := r.Client(r.AdminKey).Settings(t.Context())
	storageCheck(t, err)
	if policy, _ := os.ReadFile(r.path("policy.yaml")); settings.Policy != string(policy) {
		t.Fatalf("the policy is %q", settings.Policy)
	}
	if next := storagePublish(t, r.Client(r.PublisherKey), "today", 1, 10)[0]; next.Offset != then[len(then)-1].Offset+1 {
		t.Fatalf("the next offset is %d", next.Offset)
	}
}
