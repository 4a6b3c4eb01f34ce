package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
	"github.com/tocsin/tocsin/node"
)

func TestBroker(t *testing.T) {
	t.Parallel()
	cluster := devtest.Start(t, devtest.Options{})
	brokerPublish(cluster, "maps", "1")
	brokerPublish(cluster, "mail", "2")
	brokerPublish(cluster, "maps", "3")
	brokerCheckLatest(t, cluster)
	brokerCheckSubscriptions(t, cluster)
	brokerCheckMetrics(t, cluster)
	brokerCheckJSONCannotSteerATerminal(t, cluster)
	if runtime.GOOS == "linux" {
		brokerCheckGossipChild(t, cluster)
	}
}

func brokerPublish(cluster *devtest.Cluster, service, value string) {
	cluster.MustRun("publish", "--service", service, "--type", "ContextChange", "--value", value)
}

func brokerValues(output string) (values string) {
	for _, match := range regexp.MustCompile(`value=(\d)`).FindAllStringSubmatch(output, -1) {
		values += match[1]
	}
	return values
}

func brokerCheckLatest(t *testing.T, cluster *devtest.Cluster) {
	for flags, want := range map[string]string{"": "23", "--service maps": "3", "--to 2": "12", "--service nothing": ""} {
		if output := cluster.MustRun(append([]string{"latest"}, strings.Fields(flags)...)...); brokerValues(output) != want {
			t.Errorf("latest %s prints:\n%s", flags, output)
		}
	}
}

func brokerCheckSubscriptions(t *testing.T, cluster *devtest.Cluster) {
	const name = "pager \"one\"  \u202e"
	read := func() string {
		return brokerValues(cluster.MustRun("subscribe", "--name", name, "--service", "maps", "--from", "beginning", "--count", "1"))
	}
	first := read()
	var listed client.Durable
	if err := json.Unmarshal([]byte(cluster.MustRun("subscriptions", "--json")), &listed); err != nil || listed.Name != name || listed.Lag != 2 || listed.Service != "maps" {
		t.Errorf("%+v, %v", listed, err)
	}
	if table := cluster.MustRun("subscriptions", "list", "--key", cluster.AdminKey); !strings.Contains(table, "service=maps") || strings.Contains(table, "\u202e") {
		t.Error(table)
	}
	if result := cluster.Run("subscriptions", "delete", name, "--key", cluster.AdminKey); result.Code != 1 || !strings.Contains(result.Stderr, "unknown_subscription") {
		t.Errorf("another's delete gives %+v", result)
	}
	second := read()
	cluster.MustRun("subscriptions", "delete", name)
	if third := read(); first+second+third != "131" {
		t.Errorf("it read %s, then %s, and after a delete %s", first, second, third)
	}
}

func brokerCheckMetrics(t *testing.T, cluster *devtest.Cluster) {
	cluster.Run("publish", "--channel", "elsewhere", "--service", "s", "--type", "ContextChange", "--value", "1")
	wanted := []string{`tocsin_broker_requests_total{verdict="not_permitted"} 1`, "tocsin_broker_durable_subscriptions 1", "tocsin_consensus_certified_records ", "process_cpu_seconds_total "}
	cluster.Eventually(fmt.Sprint("the metrics hold ", wanted), func() bool {
		config, err := node.LoadBrokerConfig(filepath.Join(cluster.Broker(1).Dir, "broker.json"))
		storageCheck(t, err)
		response, err := http.Get("http://" + config.MetricsListen + "/metrics")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		page, _ := io.ReadAll(response.Body)
		return !slices.ContainsFunc(wanted, func(line string) bool { return !strings.Contains(string(page), "\n"+line) })
	})
}

func brokerCheckJSONCannotSteerATerminal(t *testing.T, cluster *devtest.Cluster) {
	const name, escaped = "a\u009b\u202eb", `a\u009b\u202eb`
	for _, args := range [][]string{
		{"publish", "--service", name, "--type", "ContextChange", "--value", "1"},
		{"subscribe", "--name", "d", "--service", name, "--from", "beginning", "--count", "1"},
		{"subscriptions"},
	} {
		if output := cluster.MustRun(append(args, "--json")...); !strings.Contains(output, escaped) || strings.ContainsAny(output, "\u009b\u202e") {
			t.Errorf("%s printed %q", args[0], output)
		}
	}
}

// brokerStat returns the fields of a process's stat file from its state on, or nil if it has gone.
func brokerStat(pid int) []string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:])); len(fields) > 12 && fields[0] != "Z" {
		return fields
	}
	return nil
}

// brokerChild returns the pid of a broker's gossip process, or 0.
func brokerChild(parent int) int {
	processes, _ := os.ReadDir("/proc")
	for _, process := range processes {
		pid, _ := strconv.Atoi(process.Name())
		if stat := brokerStat(pid); stat != nil && stat[1] == strconv.Itoa(parent) {
			if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.HasSuffix(string(line), "\x00gossip\x00") {
				return pid
			}
		}
	}
	return 0
}

func brokerCheckGossipChild(t *testing.T, cluster *devtest.Cluster) {
	cluster.KillRefresher()
	broker, child := cluster.Broker(1), 0
	cluster.Eventually("the broker has a gossip process", func() bool { child = brokerChild(broker.PID); return child != 0 })
	if environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", child)); err != nil || string(environment) != "GOMAXPROCS=1\x00GOMEMLIMIT=64MiB\x00" {
		t.Errorf("the child was given more than its two settings: %v", err)
	}
	open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", child))
	for _, descriptor := range open {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, cluster.Dir) {
			t.Errorf("the child has %s open", target)
		}
	}

	// Without slot 2, nothing is certified unless slot 1 is well.
	cluster.KillBroker(2)
	storageCheck(t, syscall.Kill(child, syscall.SIGKILL))
	if _, err := cluster.Client(cluster.PublisherKey).Publish(t.Context(), client.Notification{Service: "maps", Type: client.ContextChange, Value: client.Number(4)}); err != nil {
		t.Fatal(err)
	}
	killed := child
	cluster.Eventually("the same broker has another", func() bool { child = brokerChild(broker.PID); return child != 0 && child != killed })
	cluster.KillBroker(1)
	cluster.Eventually("the child has ended with its broker", func() bool { return brokerStat(child) == nil })
}
