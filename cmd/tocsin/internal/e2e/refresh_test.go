package e2e

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
	"github.com/tocsin/tocsin/internal/health"
	"github.com/tocsin/tocsin/refresh/cloud"
)

// awaitReplacement waits until nothing is left of an instance.
func awaitReplacement(cluster *devtest.Cluster, instance string) {
	cluster.Eventually(instance+" is deleted", func() bool {
		return !slices.ContainsFunc(cluster.Servers(), func(server cloud.Server) bool { return server.Instance == instance })
	})
}

// It counts the goroutines of this process, so no other test may run beside it.
func TestConsecutiveRefreshes(t *testing.T) {
	cluster := devtest.Start(t, devtest.Options{})
	receipts := filepath.Join(t.TempDir(), "receipts.jsonl")
	cluster.MustRun("publish", "--service", "old", "--type", "ContextChange", "--value", "of epoch 1", "--receipts", receipts)
	founders := cluster.Healthy().Brokers
	// Each newcomer copies all that was sent before, so on a starved machine the benchmark's rate would make this take ever longer.
	stream := startLoad(t, cluster, 20)
	for slot := range len(founders) {
		cluster.Refresh(slot + 1)
	}

	refreshUntilFootprintLevelsOff(t, cluster)
	cluster.Eventually("only members have a folder", func() bool { return len(cluster.Servers()) == len(founders) })
	stream.finish()

	for i, broker := range cluster.Healthy().Brokers {
		if broker.Instance == founders[i].Instance || broker.Dir == founders[i].Dir || broker.Address != founders[i].Address {
			t.Errorf("%+v took the place of %+v", broker, founders[i])
		}
	}
	cluster.MustRun("verify", receipts)
	cluster.MustRun("publish", "--service", "old", "--type", "ContextChange", "--value", "of today")
	history := cluster.MustRun("subscribe", "--service", "old", "--from", "beginning", "--to", "now")
	if !regexp.MustCompile(`^.*of epoch 1.*\n.*of today.*\n$`).MatchString(history) {
		t.Errorf("the history is:\n%s", history)
	}
}

func TestBrokersThatFailAreReplacedOutOfTurn(t *testing.T) {
	t.Parallel()
	cluster := devtest.Start(t, devtest.Options{})
	stream := startLoad(t, cluster, 50)
	for _, fault := range []struct {
		name   string
		signal syscall.Signal
		// after is how many slots after the leader the victim is.
		after int
	}{
		{"frozen leader", syscall.SIGSTOP, 0},
		{"killed leader", syscall.SIGKILL, 0},
		{"killed follower", syscall.SIGKILL, 1},
	} {
		status := cluster.Healthy()
		victim := status.Brokers[(status.Leader-1+fault.after)%len(status.Brokers)]
		gap := stream.gapOf(func() {
			cluster.Signal(victim.Slot, fault.signal)
			awaitReplacement(cluster, victim.Instance)
		})
		t.Logf("%s: a gap of %v", fault.name, gap)
	}
	stream.finish()
}

func TestRefreshCommand(t *testing.T) {
	t.Parallel()
	cluster := devtest.Start(t, devtest.Options{Refresh: "1s"})
	admin := func(args ...string) string {
		t.Helper()
		return cluster.MustRun(append(args, "--key", cluster.AdminKey)...)
	}
	awaitReplacement(cluster, cluster.Servers()[0].Instance)
	if said := admin("refresh", "pause"); !strings.Contains(said, "paused") {
		t.Errorf("pause said %q", said)
	}
	paused := cluster.Healthy()
	if table := cluster.MustRun("status"); !paused.Refresher.Paused || !regexp.MustCompile(`Next refresh: +paused`).MatchString(table) {
		t.Errorf("status does not show the pause:\n%s", table)
	}

	scheduled := regexp.MustCompile(`msg=planned .*reason=(scheduled|max)`)
	turns := len(scheduled.FindAllString(cluster.Dev().Output(), -1))
	oldest := slices.MaxFunc(paused.Brokers, func(a, b health.Broker) int { return int(1000 * (a.AgeSeconds - b.AgeSeconds)) })
	var outcome struct{ Replaced []struct{ Old, New string } }
	storageCheck(t, json.Unmarshal([]byte(admin("refresh", "--json")), &outcome))
	if len(outcome.Replaced) == 0 || outcome.Replaced[0].Old != oldest.Instance || outcome.Replaced[0].New != cluster.Broker(oldest.Slot).Instance {
		t.Errorf("the oldest was %s, and refresh says %+v", oldest.Instance, outcome)
	}
	old := cluster.Broker(2).Instance
	if said := admin("refresh", "2"); !strings.Contains(said, "slot 2: "+cluster.Broker(2).Instance+" replaced "+old) {
		t.Errorf("refresh 2 said %q", said)
	}
	if result := cluster.Run("refresh", "5", "--key", cluster.AdminKey); result.Code != 2 || !strings.Contains(result.Stderr, "from 1 to 4") {
		t.Errorf("refresh 5: %+v", result)
	}
	if result := cluster.Run("refresh", "resume"); result.Code != 1 || !cluster.Status().Refresher.Paused {
		t.Errorf("refresh resume with the publisher's key: %+v", result)
	}
	cluster.Eventually("two intervals have passed", func() bool {
		return cluster.Status().Refresher.Heartbeat.Sub(paused.Refresher.Heartbeat).Seconds() > 2
	})
	if now := len(scheduled.FindAllString(cluster.Dev().Output(), -1)); turns == 0 || now != turns {
		t.Errorf("there were %d scheduled refreshes before the pause, and %d by its end", turns, now)
	}

	admin("refresh", "resume")
	cluster.Eventually("the schedule runs", func() bool { return len(scheduled.FindAllString(cluster.Dev().Output(), -1)) > turns })
}
