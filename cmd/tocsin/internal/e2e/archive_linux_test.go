package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
)

// archiveGauge returns the lowest value of a consensus metric among the brokers.
func archiveGauge(t testing.TB, cluster *devtest.Cluster, name string) float64 {
	var values []float64
	for slot := 1; slot <= 4; slot++ {
		values = append(values, storedMetric(t, cluster.Broker(slot), "tocsin_consensus_"+name))
	}
	return slices.Min(values)
}

// archiveFill publishes until the brokers have left some of it to the archive.
func archiveFill(t *testing.T, cluster *devtest.Cluster, name string) []*client.Receipt {
	before := archiveGauge(t, cluster, "certified_records")
	receipts := storagePublish(t, cluster.Client(cluster.PublisherKey), name, 20, 8<<10)
	cluster.Eventually("the brokers drop what is archived", func() bool { return archiveGauge(t, cluster, "held_from") > before+5 })
	return receipts
}

// archiveRestore loses every broker, and goes on from the archive alone.
func archiveRestore(t *testing.T, cluster *devtest.Cluster, archive ...string) {
	size := archiveGauge(t, cluster, "certified_records")
	cluster.KillRefresher()
	cluster.Restart()
	cluster.Eventually("there is a recent save point", func() bool {
		saves := regexp.MustCompile(`msg=saved records=(\d+)`).FindAllStringSubmatch(cluster.Dev().Output(), -1)
		return slices.ContainsFunc(saves, func(save []string) bool { saved, _ := strconv.ParseFloat(save[1], 64); return saved >= size })
	})
	cluster.KillAll()
	cluster.MustRun("backup", "--from-dir", filepath.Join(cluster.Servers()[0].Dir, "data"), filepath.Join(t.TempDir(), "survivor"))
	cluster.MustRun(append([]string{"audit"}, archive...)...)
	old := cluster.Dir + ".old"
	storageCheck(t, os.Rename(cluster.Dir, old))
	var slots []string
	for i := range 4 {
		slots = append(slots, fmt.Sprintf("127.0.0.1:%d", cluster.Port+i))
	}
	cluster.MustRun(append([]string{"restore", "--root", filepath.Join(old, "root.json"), "--dir", cluster.Dir, "--slots", strings.Join(slots, ",")}, archive...)...)
	cluster.AdminKey, cluster.PublisherKey = filepath.Join(old, "admin.key"), filepath.Join(old, "publisher.key")
}

func TestAClusterIsRestoredFromItsArchiveAndNeedsItNoMore(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(t.TempDir(), "archive")
	cluster := devtest.Start(t, devtest.Options{Flags: []string{"--archive", folder, "--archive-tail", "64KiB"}})
	receipts := archiveFill(t, cluster, "old")
	archiveRestore(t, cluster, "--archive", folder)
	storageCheck(t, os.RemoveAll(folder))

	dev := cluster.Spawn("dev", "--dir", cluster.Dir, "--refresh", "off")
	cluster.Eventually("the restored cluster is ready", func() bool { return strings.Contains(dev.Output(), "ready:") })
	if strings.Contains(dev.Output(), "TOCSIN_KEY") {
		t.Errorf("dev names a key that the restored folder lacks:\n%s", dev.Output())
	}
	cluster.Refresh(1)
	if held := archiveGauge(t, cluster, "held_from") + storedMetric(t, cluster.Broker(1), "tocsin_consensus_held_from"); held != 0 {
		t.Fatalf("a broker holds only the records from %v", held)
	}
	storageExpect(t, cluster.Client(""), client.Beginning(), receipts)
}

const weedIdentities = `{"identities": [
	{"name": "owner", "credentials": [{"accessKey": "owner", "secretKey": "owner-secret"}], "actions": ["Admin", "Read", "List", "Write"]},
	{"name": "writer", "credentials": [{"accessKey": "writer", "secretKey": "writer-secret"}], "actions": ["Read", "List", "Write"]},
	{"name": "reader", "credentials": [{"accessKey": "reader", "secretKey": "reader-secret"}], "actions": ["Read", "List"]}]}`

// startWeed returns SeaweedFS on loopback, and the URL of an empty bucket in it.
func startWeed(t *testing.T) (*os.Process, string) {
	program := os.Getenv("TOCSIN_WEED")
	if program == "" {
		t.Skip(".ci/archive runs this, with SeaweedFS")
	}
	dir, port := t.TempDir(), devtest.Ports(t)
	storageCheck(t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(weedIdentities), 0o600))
	args := []string{
		"server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=32",
		"-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock",
	}
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, fmt.Sprintf("-%s.port=%d", part, port+2*i), fmt.Sprintf("-%s.port.grpc=%d", part, port+2*i+1))
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	storageCheck(t, err)
	weed := exec.CommandContext(t.Context(), program, args...)
	weed.Dir, weed.Stderr, weed.SysProcAttr = dir, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	storageCheck(t, weed.Start())
	t.Cleanup(func() {
		_ = weed.Wait()
		log.Close()
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("SeaweedFS:\n%s", text[max(0, len(text)-4000):])
		}
	})
	host := fmt.Sprint("127.0.0.1:", port)
	owner, err := minio.New(host, &minio.Options{Creds: credentials.NewStaticV4("owner", "owner-secret", ""), Region: "us-east-1", MaxRetries: 1})
	storageCheck(t, err)
	storageAwait(t, "SeaweedFS has made the bucket", func() bool { return owner.MakeBucket(t.Context(), "history", minio.MakeBucketOptions{}) == nil })
	return weed.Process, "http://" + host + "/history/some/prefix"
}

func TestAnArchiveInABucket(t *testing.T) {
	weed, url := startWeed(t)
	withReader := func(name string) []string {
		path := filepath.Join(t.TempDir(), "keys.yaml")
		keys := fmt.Sprintf("writer: {access_key: writer, secret_key: writer-secret}\nreader: {access_key: %s, secret_key: %[1]s-secret}\n", name)
		storageCheck(t, os.WriteFile(path, []byte(keys), 0o600))
		return []string{"--archive", url, "--archive-keys", path}
	}
	archive := withReader("reader")
	cluster := devtest.Prepare(t, devtest.Options{Flags: append([]string{"--archive-tail", "64KiB"}, archive...)})
	for reader, words := range map[string]string{"owner": "key can change the archive", "stranger": "access denied"} {
		result := cluster.Run(append([]string{"dev", "--dir", cluster.Dir, "--port", strconv.Itoa(cluster.Port)}, withReader(reader)...)...)
		if result.Code == 0 || !strings.Contains(result.Stderr, words) {
			t.Fatalf("with the key of %s for the brokers: %s", reader, result.Stderr)
		}
	}
	cluster.Restart()
	receipts := archiveFill(t, cluster, "first")
	for slot := 1; slot <= 4; slot++ {
		cluster.Refresh(slot)
	}

	storageCheck(t, weed.Signal(syscall.SIGSTOP))
	reader := cluster.Client("")
	waited := make(chan error, 1)
	go func() {
		deliveries, err := storageRead(t, reader, client.Beginning())
		if err == nil && len(deliveries) < len(receipts) {
			err = fmt.Errorf("the reader that waited for the store got %d notifications", len(deliveries))
		}
		waited <- err
	}()
	listed := archiveGauge(t, cluster, "certified_records")
	meanwhile := storagePublish(t, cluster.Client(cluster.PublisherKey), "meanwhile", 20, 8<<10)
	cluster.Refresh(1)
	storageExpect(t, reader, client.AtOffset(meanwhile[0].Offset), meanwhile)
	if held := archiveGauge(t, cluster, "held_from"); held > listed {
		t.Fatalf("the brokers have dropped the records up to %v, and the store has at most %v", held, listed)
	}
	storageCheck(t, weed.Signal(syscall.SIGCONT))
	storageCheck(t, <-waited)
	receipts = slices.Concat(receipts, meanwhile, archiveFill(t, cluster, "later"))
	storageExpect(t, reader, client.Beginning(), receipts)
	cluster.MustRun("audit", "--key", cluster.AdminKey)

	archiveRestore(t, cluster, archive...)
	cluster.Restart()
	receipts = append(receipts, archiveFill(t, cluster, "restored")...)
	if cluster.Logged("reason=requested") {
		t.Error("the restored cluster repeats the refreshes of the old one")
	}
	storageExpect(t, cluster.Client(""), client.Beginning(), receipts)
}

// BenchmarkArchived shows what a refresh costs with an archive in a folder. It replaces every broker, and then reads
// everything back. Run it with -benchtime 1x. The largest size needs about 5 GB of disk, and more while the archiver lags.
func BenchmarkArchived(b *testing.B) {
	for _, size := range storedSizes[1:] {
		b.Run(size.name, func(b *testing.B) {
			cluster := devtest.Start(b, devtest.Options{Flags: []string{"--archive", filepath.Join(b.TempDir(), "archive")}})
			c := cluster.Client(cluster.PublisherKey)
			storedFill(b, c, size.count)
			for held := -1.0; held != archiveGauge(b, cluster, "held_from"); time.Sleep(5 * time.Second) {
				held = archiveGauge(b, cluster, "held_from")
			}
			var refreshes, copies []time.Duration
			var read, cpu float64
			for b.Loop() {
				for slot := 1; slot <= 4; slot++ {
					cluster.Healthy()
					began := time.Now()
					cluster.Refresh(slot)
					refreshes, copies = append(refreshes, time.Since(began)), append(copies, storedCopyTime(b, cluster, slot))
					read, cpu = read+storedReadMiB(b, cluster.Broker(slot).PID), cpu+storedMetric(b, cluster.Broker(slot), "process_cpu_seconds_total")
				}
			}
			n := float64(len(refreshes))
			b.Logf("refreshes %v, copies %v", refreshes, copies)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(archiveMean(refreshes), "refresh-s")
			b.ReportMetric(archiveMean(copies), "copy-s")
			b.ReportMetric(read/n, "newcomer-read-MiB")
			b.ReportMetric(cpu/n, "newcomer-cpu-s")
			b.ReportMetric(float64(storageBytes(cluster.Broker(1)))/(1<<20), "disk-MiB")
			b.ReportMetric(archiveReadBack(b, c, size.count).Seconds(), "read-back-s")
			b.ReportMetric(storedPeakMiB(b, cluster.Broker(1).PID), "peak-MiB")
			b.ReportMetric(storedPeakMiB(b, cluster.Dev().PID()), "archiver-peak-MiB")
		})
	}
}

func archiveMean(spans []time.Duration) (seconds float64) {
	for _, span := range spans {
		seconds += span.Seconds() / float64(len(spans))
	}
	return seconds
}

func archiveReadBack(b *testing.B, c *client.Client, count int) time.Duration {
	began := time.Now()
	subscription, err := c.Subscribe(b.Context(), client.Query{From: client.Beginning()})
	storageCheck(b, err)
	defer subscription.Close()
	for offset := uint64(1); offset <= uint64(count); offset++ {
		if d, err := subscription.Next(b.Context()); err != nil || d.Offset != offset || d.Value != storedNote.Value {
			b.Fatalf("offset %d came in place of %d: %v", d.Offset, offset, err)
		}
	}
	return time.Since(began)
}
