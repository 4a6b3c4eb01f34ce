package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
)

// A runbook follows docs/runbook.md with `tocsin refresher`, on the brokers of a development cluster.
type runbook struct {
	*devtest.Cluster
	t         testing.TB
	refresher *devtest.Process
	// spawned are stopped before the teardown, since the brokers that they boot have left the test's process group.
	spawned []*devtest.Process
	// images is the refreshers' setting of that name.
	images string
}

func startRunbook(t testing.TB) *runbook {
	r := &runbook{Cluster: devtest.Start(t, devtest.Options{}), t: t}
	t.Cleanup(func() {
		r.KillRefresher()
		for _, process := range r.spawned {
			process.Kill()
		}
		r.MustRun("refresher", "--teardown", "--yes", "--config", r.configure("refresher.json", "journal"))
		if left := r.Servers(); len(left) > 0 {
			t.Errorf("the teardown left %v", left)
		}
	})
	return r
}

func (r *runbook) path(name string) string { return filepath.Join(r.Dir, name) }

// configure returns the path of a configuration file.
func (r *runbook) configure(credentials, journal string) string {
	path := r.path(credentials + "." + journal + ".yaml")
	storageCheck(r.t, os.WriteFile(path, fmt.Appendf(nil, `version: 1
cluster: cluster.json
credentials: %s
dir: %s
schedule: {interval: off, images: [%s]}
timeouts: {election: 200ms}
cloud:
  local: {dir: brokers, port: %d}
`, credentials, journal, r.images, r.Port+10), 0o600))
	return path
}

func (r *runbook) spawn(credentials, journal string, flags ...string) *devtest.Process {
	process := r.Spawn(append([]string{"refresher", "--log-level", "debug", "--config", r.configure(credentials, journal)}, flags...)...)
	r.spawned = append(r.spawned, process)
	return process
}

// standby runs one, and waits until the status shows it.
func (r *runbook) standby(credentials, journal string) *devtest.Process {
	r.t.Helper()
	process := r.spawn(credentials, journal, "--standby")
	r.Eventually("the standby is shown", func() bool {
		return strings.Contains(process.Output(), "standing_by") && len(r.Status().Refresher.Standbys) == 1
	})
	return process
}

// start runs a refresher, and waits until the cluster is healthy under it.
func (r *runbook) start(credentials, journal string, serial uint64, flags ...string) {
	r.t.Helper()
	last := r.Status().Refresher.Heartbeat
	r.refresher = r.spawn(credentials, journal, flags...)
	r.Eventually("the refresher has taken charge", func() bool {
		if r.refresher.Ended() {
			r.t.Fatal("the refresher ended:", r.refresher.Output())
		}
		status := r.Status()
		return status.Healthy && status.Credentials.Serial == serial && status.Refresher.LastCanary.After(last)
	})
}

func (r *runbook) refused(credentials, journal, words string) {
	r.t.Helper()
	if result := r.Run("refresher", "--config", r.configure(credentials, journal)); result.Code != 1 || !strings.Contains(result.Stderr, words) {
		r.t.Fatalf("expected a refusal with %q, and got %+v", words, result)
	}
}

func (r *runbook) delegate(out string, generation uint64) (serial uint64) {
	r.t.Helper()
	said := r.MustRun("delegate", "--root", r.path("root.json"), "--generation", strconv.FormatUint(generation, 10), "--out", r.path(out))
	_, rest, _ := strings.Cut(said, "serial ")
	_, err := fmt.Sscanf(rest, "%d,", &serial)
	storageCheck(r.t, err)
	return serial
}

// issuer names the signer of the certificate that a stock TLS client is shown at a slot.
func (r *runbook) issuer(slot int) string {
	r.t.Helper()
	roots := x509.NewCertPool()
	text, err := os.ReadFile(r.CAFile)
	storageCheck(r.t, err)
	roots.AppendCertsFromPEM(text)
	connection, err := tls.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", r.Port+slot-1), &tls.Config{RootCAs: roots, NextProtos: []string{"h2"}})
	storageCheck(r.t, err)
	defer connection.Close()
	return connection.ConnectionState().PeerCertificates[0].Issuer.CommonName
}

func TestRunbook(t *testing.T) {
	t.Parallel()
	r := startRunbook(t)
	stream := startLoad(t, r.Cluster, 10)
	generation := r.Healthy().Generation

	t.Log("The refresher is down")
	r.refused("refresher.json", "journal", "another refresher is running")
	r.KillRefresher()
	if result := r.Run("refresher", "--teardown", "--config", r.configure("refresher.json", "journal")); result.Code != 2 || !strings.Contains(result.Stderr, "--yes") {
		t.Fatalf("a teardown with no terminal and no --yes: %+v", result)
	}
	stream.awaitFlow(1)
	r.MustRun("refresher", "--check", "--config", r.configure("refresher.json", "journal"))
	r.start("refresher.json", "journal", 1)

	t.Log("Renew the credentials")
	issuer := r.issuer(1)
	if result := r.Run("delegate", "--root", r.path("root.json"), "--out", r.path("guess.json")); result.Code != 2 || !strings.Contains(result.Stderr, "--generation") {
		t.Errorf("delegate without a generation: %+v", result)
	}
	r.delegate("mistaken.json", generation+1)
	serial := r.delegate("renewed.json", generation)
	if code := r.refresher.End(syscall.SIGTERM); code != 0 {
		t.Errorf("the refresher exits %d on SIGTERM", code)
	}
	r.refused("mistaken.json", "journal", "--generation 1")
	r.start("renewed.json", "journal", serial)
	for slot := 1; slot <= 4; slot++ {
		r.Eventually("the certificate is the new key's", func() bool { return r.issuer(slot) != issuer })
	}

	t.Log("The refresher is down, and its journal is damaged")
	r.refresher.Kill()
	storageCheck(r.t, os.WriteFile(r.path("journal/journal.json"), []byte("{}"), 0o600))
	r.refused("renewed.json", "journal", "the journal is damaged")
	storageCheck(r.t, os.Rename(r.path("journal"), r.path("journal.damaged")))
	r.refused("renewed.json", "journal", "--standby")
	r.start("renewed.json", "journal", serial, "--standby")
	r.Refresh(1)

	t.Log("The refresher's key is stolen")
	stolen := r.refresher
	serial = r.delegate("clean.json", generation)
	r.start("clean.json", "clean-journal", serial)
	r.Eventually("the refresher with the stolen key is locked out", stolen.Ended)
	r.refused("renewed.json", "journal", "no longer obey")
	if said := r.MustRun("refresh", "--all", "--key", r.AdminKey); strings.Count(said, " replaced ") != 4 {
		t.Errorf("refresh --all says: %s", said)
	}

	t.Log("Nothing gets through")
	r.refresher.Kill()
	folders := []string{r.Broker(1).Dir, r.Broker(2).Dir}
	r.KillBroker(1)
	r.KillBroker(2)
	for _, folder := range folders {
		r.StartNode(folder)
	}
	stream.awaitFlow(1)

	t.Log("Brokers are not replaced")
	r.images = "no-such-program"
	r.refresher = r.spawn("clean.json", "clean-journal")
	r.Eventually("the status names the cause", func() bool {
		return strings.Contains(r.Run("status").Stdout, "new brokers keep failing") && strings.Contains(r.Status().Refresher.LastCloudError, r.images)
	})
	r.refresher.Kill()
	r.images = ""
	r.start("clean.json", "clean-journal", serial)
	r.Refresh(3)
	stream.finish()
}
