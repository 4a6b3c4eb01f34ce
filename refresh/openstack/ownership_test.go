package openstack

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/tocsin/tocsin/refresh/openstack/internal/fakestack"
)

func (f *fixture) snapshot() (text string) {
	f.stack.With(func(s *fakestack.State) {
		encoded, err := json.Marshal([]any{s.Servers, s.Ports, s.FloatingIPs})
		must(f.t, err)
		text = string(encoded)
	})
	return text
}

func TestAnotherClustersBrokerIsLeftAlone(t *testing.T) {
	f := newFixture(t).serving()
	f.stack.With(func(s *fakestack.State) { s.IgnoreFilters = true })
	before := f.snapshot()

	// The same project, addresses and instance name: only the cluster's id differs.
	other := mustCloud(t, f.config, 2, quickPace)
	wantList(t, other)
	must(t, other.Quarantine(t.Context(), "old"))
	must(t, other.Delete(t.Context(), "old"))
	wantError(t, replace(t.Context(), other, "old", ""), "which is not this cluster's")
	wantError(t, other.Check(t.Context(), []string{"image-a"}, nil), "which is not this cluster's")
	must(t, other.Delete(t.Context(), "old"))

	if after := f.snapshot(); after != before {
		t.Fatalf("the cloud went from\n%s\nto\n%s", before, after)
	}
}

func TestListFollowsPages(t *testing.T) {
	f := newFixture(t, func(c *Config) { c.ServerGroupID = "" })
	var want []string
	for i := range 7 {
		spec := specFor(fmt.Sprint("broker", i), "")
		spec.Broker.Slot = 4
		_, err := f.Boot(t.Context(), spec)
		must(t, err)
		want = append(want, spec.Broker.Instance+" running")
	}
	must(t, f.MoveAddress(t.Context(), 4, "broker6"))
	want[6] += " address"
	wantList(t, f.Cloud, want...)
}

func TestBrokerIsKnownWhenRenamedOrLeftOutOfLists(t *testing.T) {
	f := newFixture(t).serving()
	f.changeServer("old", func(server *fakestack.Server) { server.Name, server.Unlisted = "renamed", true })
	f.stack.With(func(s *fakestack.State) { s.Ports[s.FloatingIPs[0].PortID].Name = "renamed" })
	wantList(t, f.Cloud, "old running address")
}

func TestStatusesOfAServer(t *testing.T) {
	f := newFixture(t).serving()
	for status, want := range map[string]string{
		"MIGRATING": "running", "REBOOT": "booting", "HARD_REBOOT": "booting", "SHUTOFF": "stopped", "ERROR": "stopped", "SOFT_DELETED": "stopped",
	} {
		f.changeServer("old", func(server *fakestack.Server) { server.Status = status })
		wantList(t, f.Cloud, "old "+want+" address")
	}
}

func TestQuarantineCutsThePortAndKeepsTheServer(t *testing.T) {
	f := newFixture(t).serving()
	wantPort := func(enabled bool, groups int) {
		f.stack.With(func(s *fakestack.State) {
			port := s.Ports[s.FloatingIPs[0].PortID]
			if port.Enabled != enabled || len(port.SecurityGroups) != groups || s.Servers[port.DeviceID].Status != "ACTIVE" {
				t.Fatalf("the port is %+v", port)
			}
		})
	}
	wantPort(true, 1)
	must(t, f.Quarantine(t.Context(), "old"))
	wantPort(false, 0)
	wantError(t, f.boot("old"), "quarantined")
}

func TestLockedServerIsReportedAndKeepsItsPort(t *testing.T) {
	f := newFixture(t).serving()
	f.changeServer("old", func(server *fakestack.Server) { server.Locked = true })
	wantError(t, f.Delete(t.Context(), "old"), "is locked (409")
	f.wantOnly("old")
}

func TestDeleteWaitsUntilTheServerIsGone(t *testing.T) {
	f := newFixture(t).serving()
	must(t, replace(t.Context(), f.Cloud, "new", ""))
	f.stack.With(func(s *fakestack.State) { s.StuckDeletes = true })
	wantError(t, f.Delete(f.stopAfter("GET /compute/v2.1/servers/0", 10), "old"), "still ACTIVE after its deletion")
	wantList(t, f.Cloud, "new running address", "old stopped")
	f.stack.With(func(s *fakestack.State) { s.StuckDeletes = false })
	must(t, f.Delete(t.Context(), "old"))
	f.wantOnly("new")
}
