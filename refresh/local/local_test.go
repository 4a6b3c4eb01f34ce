package local_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/local"
	"github.com/tocsin/tocsin/signing"
)

func must[V any](value V, err error) V { return testkit.Must(value, err) }

// A fixture is a cloud whose brokers only sleep.
type fixture struct {
	*local.Cloud
	t           *testing.T
	config      local.Config
	clusterFile string
}

func newFixture(t *testing.T) *fixture {
	program := filepath.Join(t.TempDir(), "sleeper")
	must(0, os.WriteFile(program, []byte("#!/bin/sh\nexec sleep 600\n"), 0o700))
	cluster := must(must(signing.NewRoot(time.Now())).Cluster([]string{"127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3", "127.0.0.1:4"}))
	f := &fixture{t: t, config: local.Config{Dir: t.TempDir(), Port: 20900, Program: program}, clusterFile: string(must(cluster.Encode()))}
	f.Cloud = must(local.New(f.config))
	t.Cleanup(func() { must(0, f.Stop(context.Background())) })
	return f
}

func (f *fixture) spec(name string) cloud.Spec {
	return cloud.Spec{Broker: &peerapi.BrokerConfig{ClusterFile: f.clusterFile, Slot: 1, Instance: name}}
}

// await returns the server once it is in a state, and if that is running, once it has noted its pid.
func (f *fixture) await(name string, state cloud.State) cloud.Server {
	f.t.Helper()
	for began := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		servers := must(f.List(f.t.Context()))
		i := slices.IndexFunc(servers, func(s cloud.Server) bool { return s.Instance == name })
		if i >= 0 && servers[i].State == state && (state == cloud.Running) == (servers[i].PID != 0) {
			return servers[i]
		}
		if time.Since(began) > time.Minute {
			f.t.Fatalf("%s is not %s: %+v", name, state, servers)
		}
	}
}

func (f *fixture) boot(name string) cloud.Server {
	f.t.Helper()
	must(f.Boot(f.t.Context(), f.spec(name)))
	return f.await(name, cloud.Running)
}

func TestEveryCallMayBeRepeatedByAnotherProcess(t *testing.T) {
	f := newFixture(t)
	old, successor := f.boot("tocsin-a"), f.boot("tocsin-b")
	if old.PeerAddress == successor.PeerAddress || old.Dir == successor.Dir {
		t.Errorf("%+v and %+v have something in common", old, successor)
	}
	must(0, f.MoveAddress(t.Context(), 1, "tocsin-a"))
	f.Cloud = must(local.New(f.config))
	if again := f.boot("tocsin-a"); again.PID != old.PID || !again.HoldsAddress {
		t.Errorf("a second boot made %+v of %+v", again, old)
	}
	for range 2 {
		must(0, f.MoveAddress(t.Context(), 1, "tocsin-b"))
	}
	if f.await("tocsin-a", cloud.Running).HoldsAddress || !f.await("tocsin-b", cloud.Running).HoldsAddress {
		t.Error("the address has not moved")
	}
	must(0, syscall.Kill(old.PID, syscall.SIGSTOP))
	for range 2 {
		must(0, f.Delete(t.Context(), "tocsin-a"))
	}
	if _, err := os.Stat(old.Dir); !os.IsNotExist(err) || len(must(f.List(t.Context()))) != 1 {
		t.Errorf("the deleted broker's folder: %v", err)
	}
}

func TestResumeStartsTheStoppedAndLeavesTheQuarantined(t *testing.T) {
	f := newFixture(t)
	crashed, suspect := f.boot("tocsin-a"), f.boot("tocsin-b")
	must(0, syscall.Kill(crashed.PID, syscall.SIGKILL))
	f.await("tocsin-a", cloud.Stopped)
	must(0, f.Quarantine(t.Context(), "tocsin-b"))
	must(0, f.Resume())
	must(f.Boot(t.Context(), f.spec("tocsin-b")))
	if resumed := f.await("tocsin-a", cloud.Running); resumed.PeerAddress != crashed.PeerAddress || resumed.PID == crashed.PID {
		t.Errorf("%+v was resumed as %+v", crashed, resumed)
	}
	f.await("tocsin-b", cloud.Quarantined)
	if pid := must(os.ReadFile(filepath.Join(suspect.Dir, "pid"))); strings.TrimSpace(string(pid)) != strconv.Itoa(suspect.PID) {
		t.Errorf("the suspect was started again, as process %s", pid)
	}
	for began := time.Now(); syscall.Kill(suspect.PID, 0) == nil; time.Sleep(2 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatal("the suspect still runs")
		}
	}
}

func TestStalePidIsNeverSignalled(t *testing.T) {
	f := newFixture(t)
	gone, bystander := f.boot("tocsin-a"), f.boot("tocsin-b")
	must(0, syscall.Kill(gone.PID, syscall.SIGKILL))
	f.await("tocsin-a", cloud.Stopped)
	must(0, os.WriteFile(filepath.Join(gone.Dir, "pid"), []byte(strconv.Itoa(bystander.PID)+"\n"), 0o600))
	must(0, f.Delete(t.Context(), "tocsin-a"))
	if again := f.boot("tocsin-b"); again.PID != bystander.PID {
		t.Error("the process that had inherited the pid was killed")
	}
}

func TestFailedBootIsListedAndOtherFoldersAreNot(t *testing.T) {
	f := newFixture(t)
	notes := filepath.Join(f.config.Dir, "notes")
	must(0, os.Mkdir(notes, 0o700))
	spec := f.spec("tocsin-a")
	spec.Image = "/no/such/program"
	if _, err := f.Boot(t.Context(), spec); err == nil || !strings.Contains(err.Error(), spec.Image) {
		t.Errorf("booting a missing image: %v", err)
	}
	f.await("tocsin-a", cloud.Stopped)
	for _, name := range []string{"notes", "tocsin-a/../notes", ""} {
		if err := f.Delete(t.Context(), name); err == nil {
			t.Errorf("%q was taken for an instance", name)
		}
	}
	must(0, f.Delete(t.Context(), "tocsin-a"))
	if _, err := os.Stat(notes); err != nil || len(must(f.List(t.Context()))) != 0 {
		t.Errorf("the user's folder: %v; the cloud lists %v", err, must(f.List(t.Context())))
	}
}
