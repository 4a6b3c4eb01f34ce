package openstack

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/openstack/internal/fakestack"
	"github.com/tocsin/tocsin/signing"
)

const (
	createServer = "POST /compute/v2.1/servers"
	createPort   = "POST /network/v2.0/ports"
	listServers  = "GET /compute/v2.1/servers/detail"
	logIn        = "POST /identity/v3/auth/tokens"
)

var quickPace = pace{request: time.Minute, firstWait: 50 * time.Microsecond, longestWait: time.Millisecond, boot: time.Minute, deletion: time.Minute}

// A fixture is a driver on a fake cloud.
type fixture struct {
	*Cloud
	t     *testing.T
	stack *fakestack.Stack
}

func newFixture(t *testing.T, changes ...func(*Config)) *fixture {
	t.Helper()
	stack := fakestack.New(t)
	config := fakeConfig(stack)
	for _, change := range changes {
		change(&config)
	}
	return &fixture{mustCloud(t, config, 1, quickPace), t, stack}
}

func fakeConfig(stack *fakestack.Stack) Config {
	return Config{
		Cloud: fakestack.CloudName, CloudsFile: stack.CloudsFile, Flavor: "small",
		NetworkID: fakestack.NetworkID, SubnetID: fakestack.SubnetID,
		SecurityGroupIDs: []string{fakestack.SecurityGroupID}, ServerGroupID: fakestack.ServerGroupID,
		FloatingIPs: slices.Clone(stack.Addresses), PublicPort: 7400, PeerPort: 7401,
	}
}

func clusterAt(config Config, id byte) *signing.Cluster {
	cluster := &signing.Cluster{ID: signing.ClusterID{id}}
	for _, address := range config.FloatingIPs {
		cluster.Slots = append(cluster.Slots, net.JoinHostPort(address, strconv.Itoa(config.PublicPort)))
	}
	return cluster
}

func mustCloud(t *testing.T, config Config, clusterID byte, pace pace) *Cloud {
	t.Helper()
	c, err := newCloud(config, clusterAt(config, clusterID), pace)
	must(t, err)
	return c
}

func specFor(name, replaces string) cloud.Spec {
	return cloud.Spec{Broker: &peerapi.BrokerConfig{Version: 1, Slot: 1, Instance: name, Token: []byte("one-time")}, Image: "image-a", Replaces: replaces}
}

// replace does to slot 1 what a refresher does.
func replace(ctx context.Context, c *Cloud, name, replaces string) error {
	if _, err := c.Boot(ctx, specFor(name, replaces)); err != nil {
		return err
	}
	if err := c.MoveAddress(ctx, 1, name); err != nil {
		return err
	}
	return c.Delete(ctx, replaces)
}

// serving returns the fixture once the broker "old" holds slot 1's address.
func (f *fixture) serving() *fixture {
	f.t.Helper()
	must(f.t, replace(f.t.Context(), f.Cloud, "old", ""))
	return f
}

func (f *fixture) boot(name string) error {
	_, err := f.Boot(f.t.Context(), specFor(name, "old"))
	return err
}

// inject applies the fault to the next calls that start with prefix, that many times.
func (f *fixture) inject(prefix string, times int, fault fakestack.Fault) {
	f.intercept(func(call string) fakestack.Fault {
		if !strings.HasPrefix(call, prefix) || times == 0 {
			return fakestack.Fault{}
		}
		times--
		return fault
	})
}

func (f *fixture) intercept(decide func(call string) fakestack.Fault) {
	f.stack.With(func(s *fakestack.State) { s.Intercept = decide })
}

func (f *fixture) changeServer(name string, change func(*fakestack.Server)) {
	f.stack.With(func(s *fakestack.State) {
		for _, server := range s.Servers {
			if server.Name == name {
				change(server)
			}
		}
	})
}

// wantOnly looks into the cloud itself: one server exists, on the only port, with slot 1's address.
func (f *fixture) wantOnly(name string) {
	f.t.Helper()
	f.stack.With(func(s *fakestack.State) {
		f.t.Helper()
		if len(s.Servers) != 1 || len(s.Ports) != 1 {
			f.t.Fatalf("the cloud holds %d servers and %d ports, want one of each", len(s.Servers), len(s.Ports))
		}
		port := s.Ports[s.FloatingIPs[0].PortID]
		if port == nil || !port.Enabled || s.Servers[port.DeviceID] == nil {
			f.t.Fatalf("slot 1's address leads to no server: port %+v", port)
		}
		if server := s.Servers[port.DeviceID]; server.Name != name || server.Status != "ACTIVE" {
			f.t.Fatalf("slot 1's address leads to %s, which is %s; want %s", server.Name, server.Status, name)
		}
	})
}

// cleanUp deletes the failed instance "new", as a refresher would, and wants the old broker untouched.
func (f *fixture) cleanUp() {
	f.t.Helper()
	f.intercept(nil)
	must(f.t, f.Delete(f.t.Context(), "new"))
	f.wantOnly("old")
}

// wantList compares List with lines such as "old running address".
func wantList(t *testing.T, c *Cloud, want ...string) {
	t.Helper()
	list, err := c.List(t.Context())
	must(t, err)
	var got []string
	for _, server := range list {
		line := server.Instance + " " + string(server.State)
		if server.HoldsAddress {
			line += " address"
		}
		got = append(got, line)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("List gives %q, want %q", got, want)
	}
}

var must = testkit.Check

var wantError = testkit.WantError
