package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
	"github.com/tocsin/tocsin/node"
	"github.com/tocsin/tocsin/refresh/cloud"
)

var storedSizes = []struct {
	name  string
	count int
}{{"20k", 20_000}, {"1M", 1_000_000}, {"10M", 10_000_000}}

var storedNote = client.Notification{Service: "stored", Type: client.ContextChange, Value: client.Text(strings.Repeat("v", 256))}

// BenchmarkStored shows what depends on the size of the ledger. Run it on Linux with -benchtime 3x:
// each iteration replaces one broker and restarts another. The largest size needs about 20 GB of disk.
func BenchmarkStored(b *testing.B) {
	for _, size := range storedSizes {
		b.Run(size.name, func(b *testing.B) {
			cluster := devtest.Start(b, devtest.Options{})
			c := cluster.Client(cluster.PublisherKey)
			storedFill(b, c, size.count)
			loaded := storedPeakMiB(b, cluster.Broker(4).PID)
			var copying, pause, restart time.Duration
			var newcomer float64
			rounds := 0
			for ; b.Loop(); rounds++ {
				slot := rounds%4 + 1
				pause += storedRefresh(b, cluster, c, slot)
				copying += storedCopyTime(b, cluster, slot)
				newcomer += storedPeakMiB(b, cluster.Broker(slot).PID)
				restart += storedRestart(b, cluster, slot%4+1)
			}
			n := float64(rounds)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(storageBytes(cluster.Broker(1)))/(1<<20), "disk-MiB")
			b.ReportMetric(loaded, "peak-MiB")
			b.ReportMetric(newcomer/n, "newcomer-peak-MiB")
			b.ReportMetric(restart.Seconds()*1000/n, "restart-ms")
			b.ReportMetric(pause.Seconds()*1000/n, "pause-ms")
			b.ReportMetric(copying.Seconds()/n, "copy-s")
		})
	}
}

func storedFill(b *testing.B, c *client.Client, count int) {
	publisher, err := c.NewPublisher(client.PublisherOptions{})
	storageCheck(b, err)
	defer publisher.Close()
	var last client.Pending
	for range count {
		last, err = publisher.Send(b.Context(), storedNote)
		storageCheck(b, err)
	}
	if result, err := last.Wait(b.Context()); err != nil || result.Offset != uint64(count) {
		b.Fatalf("the last of %d notifications has offset %d (%v)", count, result.Offset, err)
	}
}

// procNumber returns a named number from one of a process's files in /proc.
func procNumber(t testing.TB, pid int, file, name string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	storageCheck(t, err)
	number, err := strconv.ParseFloat(string(regexp.MustCompile(name + `:\s*(\d+)`).FindSubmatch(text)[1]), 64)
	storageCheck(t, err)
	return number
}

func storedPeakMiB(t testing.TB, pid int) float64 {
	return procNumber(t, pid, "status", "VmHWM") / 1024
}

// storedReadMiB returns what a process has read so far, from sockets and files alike.
func storedReadMiB(b *testing.B, pid int) float64 {
	return procNumber(b, pid, "io", "rchar") / (1 << 20)
}

func storedMetric(t testing.TB, broker cloud.Server, series string) float64 {
	t.Helper()
	config, err := node.LoadBrokerConfig(filepath.Join(broker.Dir, "broker.json"))
	storageCheck(t, err)
	return refreshMetrics(t, config.MetricsListen)(series)
}

// storedRefresh returns the longest that a publisher waits while a broker is replaced.
func storedRefresh(b *testing.B, cluster *devtest.Cluster, c *client.Client, slot int) (longest time.Duration) {
	cluster.Healthy()
	storagePublish(b, c, "warm", 1, 256)
	refresh := cluster.Spawn("refresh", strconv.Itoa(slot), "--key", cluster.AdminKey)
	for ; !refresh.Ended(); time.Sleep(5 * time.Millisecond) {
		began := time.Now()
		storagePublish(b, c, "probe", 1, 256)
		longest = max(longest, time.Since(began))
	}
	if refresh.End(os.Interrupt) != 0 {
		b.Fatal(refresh.Output())
	}
	return longest
}

// storedCopyTime reads from the refresher's log how long a slot's broker took from enrolling to catching up.
func storedCopyTime(b *testing.B, cluster *devtest.Cluster, slot int) time.Duration {
	at := func(event string) time.Time {
		line := regexp.MustCompile(`time=(\S+) level=\w+ msg=` + event + ` .*instance=` + cluster.Broker(slot).Instance).FindStringSubmatch(cluster.Dev().Output())
		if line == nil {
			b.Fatalf("the log does not say %s of slot %d", event, slot)
		}
		parsed, err := time.Parse("15:04:05.000", line[1])
		storageCheck(b, err)
		return parsed
	}
	const day = 24 * time.Hour
	return (at("caught_up").Sub(at("enrolled")) + day) % day
}

// storedRestart returns the time from starting a killed broker until it has rebuilt its state and opened its public port.
func storedRestart(b *testing.B, cluster *devtest.Cluster, slot int) time.Duration {
	cluster.Healthy()
	cluster.KillRefresher()
	cluster.KillBroker(slot)
	began := time.Now()
	broker := cluster.StartNode(cluster.Broker(slot).Dir)
	for ; !strings.Contains(broker.Output(), "serving clients"); time.Sleep(2 * time.Millisecond) {
		if broker.Ended() || time.Since(began) > devtest.Patience {
			b.Fatal(broker.Output())
		}
	}
	took := time.Since(began)
	broker.End(os.Interrupt)
	cluster.Restart()
	return took
}
