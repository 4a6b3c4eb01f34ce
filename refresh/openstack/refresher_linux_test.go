package openstack

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/refresh/openstack/internal/fakestack"
	"github.com/tocsin/tocsin/refresh/openstack/internal/hypervisor"
	"github.com/tocsin/tocsin/refresh/schedule"
)

// A deployment is the real refresher on the fake cloud, with real brokers under load.
type deployment struct {
	*fixture
	*operator
	host    *hypervisor.Hypervisor
	traffic *load
	journal string
	// brokers holds each slot's instance.
	brokers []string

	refresher *refresh.Refresher
	// kill stops the refresher where it is, and running ends when it has.
	kill    context.CancelFunc
	running sync.WaitGroup
}

// One cluster serves every story, so one subscriber sees them all.
func TestRefresherOnTheFakeCloud(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	for _, story := range []struct {
		name string
		tell func(*deployment, *testing.T)
	}{
		{"connections go silent", (*deployment).connectionsGoSilent},
		{"the cloud fails in every way", (*deployment).cloudFails},
		{"replies are lost and tokens expire", (*deployment).repliesAreLost},
		{"the refresher is killed", (*deployment).refresherIsKilled},
	} {
		if !t.Run(story.name, func(t *testing.T) { story.tell(d, t) }) {
			return
		}
	}
	d.traffic.finish(t)
}

func deploy(t *testing.T) *deployment {
	f, binary := newFixture(t), buildTocsin(t)
	d := &deployment{fixture: f, operator: newOperator(t, binary, strings.Join(clusterAt(f.config, 1).Slots, ",")), journal: t.TempDir()}
	d.host = hypervisor.Start(t, hypervisor.Options{Binary: binary, PublicAddresses: d.cluster.Slots, Servers: d.builtServers, Interval: 10 * time.Millisecond})
	d.restart(0)
	t.Cleanup(d.running.Wait)
	for _, broker := range d.awaitBrokers(t) {
		d.brokers = append(d.brokers, broker.Instance)
	}
	d.traffic = d.startLoad(t, 5)
	d.traffic.awaitFlow(t)
	return d
}

func (d *deployment) builtServers(context.Context) (built []hypervisor.Server, _ error) {
	d.stack.With(func(s *fakestack.State) {
		for _, port := range s.Ports {
			server := s.Servers[port.DeviceID]
			if server == nil || server.Status != statusActive {
				continue
			}
			guest := hypervisor.Server{ID: server.ID, Name: server.Name, UserData: server.UserData, Address: port.FixedIPs[0]["ip_address"].(string), Cut: !port.Enabled}
			for _, address := range s.FloatingIPs {
				if address.PortID == port.ID {
					guest.FloatingIP = address.Address
				}
			}
			built = append(built, guest)
		}
	})
	return built, nil
}

// restart runs a new refresher, with a new driver, on the same journal. A boot deadline of 0 is the default.
func (d *deployment) restart(bootDeadline time.Duration) {
	t := d.t
	if d.kill != nil {
		d.kill()
		d.running.Wait()
	}
	pace := quickPace
	if bootDeadline != 0 {
		pace.boot = bootDeadline
	}
	driver, err := newCloud(d.config, d.cluster, pace)
	must(t, err)
	credentials, err := d.cluster.LoadCredentials(d.file("refresher.json"))
	must(t, err)
	refresher, err := refresh.New(refresh.Config{
		Cluster: d.cluster, Credentials: credentials, Cloud: driver, Dir: d.journal,
		Schedule: schedule.Settings{Images: []string{"image-a", "image-b"}},
		// No broker is to be evicted because the machine is busy.
		Timeouts: refresh.Timeouts{Election: time.Second, Poll: 100 * time.Millisecond, Stall: 30 * time.Second, Dead: patience},
		Logger:   slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	must(t, err)
	ctx, kill := context.WithCancel(t.Context())
	d.stack.With(func(*fakestack.State) { d.refresher, d.kill = refresher, kill }) // a fault may call d.kill
	d.running.Go(func() {
		if err := refresher.Run(ctx); err != nil {
			t.Errorf("refresher: %v", err)
		}
	})
}

// ask has the refresher journal a wish to replace a slot's broker.
func (d *deployment) ask(slot int) {
	refresher := d.refresher
	d.running.Go(func() { _ = refresher.Refresh(d.t.Context(), slot) }) // it fails if that refresher is killed first
}

func (d *deployment) awaitReport(t *testing.T, what string, wanted func(*api.Report) bool) {
	t.Helper()
	await(t, what, func() (bool, any) {
		report := d.refresher.Report()
		return report != nil && wanted(report), report
	})
}

func (d *deployment) replaced(report *api.Report, slot int) bool {
	return len(report.Slots) > 0 && report.Slots[slot-1].Instance != d.brokers[slot-1] && report.Activity == "" && report.Retiring == 0
}

// awaitReplaced wants a new broker in that slot alone, and nothing else in the cloud.
func (d *deployment) awaitReplaced(t *testing.T, slot int) {
	t.Helper()
	d.awaitReport(t, "the replacement", func(report *api.Report) bool { return d.replaced(report, slot) })
	d.brokers[slot-1] = d.refresher.Report().Slots[slot-1].Instance
	await(t, "the address to move and the rest to go", func() (bool, any) {
		err := d.checkServing(0)
		return err == nil, err
	})
	t.Logf("the longest delivery gap was %v", d.traffic.awaitFlow(t))
}

// checkServing wants each slot's address at its broker, and at most that many other servers and ports.
func (d *deployment) checkServing(spare int) error {
	var holders []string
	var servers, ports int
	d.stack.With(func(s *fakestack.State) {
		servers, ports = len(s.Servers), len(s.Ports)
		for _, address := range s.FloatingIPs {
			if port := s.Ports[address.PortID]; port != nil && s.Servers[port.DeviceID] != nil {
				holders = append(holders, s.Servers[port.DeviceID].Name)
			}
		}
	})
	if !slices.Equal(holders, d.brokers) || max(servers, ports) > len(d.brokers)+spare {
		return fmt.Errorf("%d servers and %d ports; the addresses are at %v, want %v", servers, ports, holders, d.brokers)
	}
	return nil
}

func (d *deployment) connectionsGoSilent(t *testing.T) {
	d.traffic.awaitFlow(t)
	silenced := d.host.Silence()
	if silenced < len(d.brokers) {
		t.Fatalf("only %d connections were open", silenced)
	}
	t.Logf("%d connections went silent at once, and the delivery gap was %v", silenced, d.traffic.awaitFlow(t))
}

// cloudFails keeps one refresh from happening, for one reason after another. Restarting the refresher skips its back-off.
func (d *deployment) cloudFails(t *testing.T) {
	wantTold := func(reason string) {
		t.Helper()
		await(t, "status to say "+reason, func() (bool, any) {
			text, _ := d.status(t)
			return strings.Contains(text, reason), text
		})
		d.traffic.awaitFlow(t)
		must(t, d.checkServing(1))
	}
	d.stack.With(func(s *fakestack.State) { s.NoValidHost = 1000 })
	d.ask(1)
	for failures := 0; failures < 5; d.restart(0) {
		before := failures
		d.awaitReport(t, "another failed boot", func(r *api.Report) bool {
			_, err := fmt.Sscanf(r.Overdue, "new brokers keep failing (%d in a row)", &failures)
			return err == nil && failures > before
		})
		must(t, d.checkServing(1))
	}
	wantTold("No valid host was found")

	d.stack.With(func(s *fakestack.State) { s.InstanceQuota = 4 })
	d.restart(0)
	wantTold("Quota exceeded for instances")

	d.inject(createPort, -1, fakestack.Fault{Status: http.StatusServiceUnavailable, Message: "Neutron is down"})
	d.restart(0)
	wantTold("Neutron is down")

	d.stack.With(func(s *fakestack.State) { s.Intercept, s.InstanceQuota, s.StuckBuilds = nil, 10, true })
	d.restart(2 * time.Second)
	wantTold("still in BUILD")

	d.stack.With(func(s *fakestack.State) { s.NoValidHost, s.StuckBuilds = 0, false })
	d.restart(0)
	d.awaitReplaced(t, 1)
}

// changes reports whether a call changes the cloud.
func changes(call string) bool { return !strings.HasPrefix(call, "GET") && call != logIn }

func (d *deployment) repliesAreLost(t *testing.T) {
	seen := map[string]bool{}
	d.stack.With(func(s *fakestack.State) {
		s.Intercept = func(call string) fakestack.Fault {
			first := changes(call) && !seen[call]
			if first {
				seen[call] = true
			}
			return fakestack.Fault{LoseReply: first, ExpireTokens: first}
		}
	})
	d.ask(2)
	d.awaitReplaced(t, 2)
	d.intercept(nil)
	if len(seen) < 5 {
		t.Fatalf("lost the replies to %v, want two creates, a move and two deletes", slices.Collect(maps.Keys(seen)))
	}
}

// refresherIsKilled kills it as each change to the cloud is made. TestKilledAfterAnyCall covers the reads between them.
func (d *deployment) refresherIsKilled(t *testing.T) {
	d.stack.With(func(s *fakestack.State) { s.SoftDelete = true })
	seen := map[string]bool{}
	var killed atomic.Bool
	d.intercept(func(call string) fakestack.Fault {
		if !changes(call) || seen[call] || killed.Load() {
			return fakestack.Fault{}
		}
		seen[call] = true
		d.kill()
		killed.Store(true)
		return fakestack.Fault{LoseReply: true}
	})
	d.ask(3)
	await(t, "the replacement", func() (bool, any) {
		if killed.Load() {
			d.running.Wait()
			killed.Store(false)
			d.restart(0)
		}
		report := d.refresher.Report()
		return report != nil && d.replaced(report, 3), report
	})
	d.intercept(nil)
	d.awaitReplaced(t, 3)
	if len(seen) < 6 {
		t.Fatalf("killed only at %v, want two creates, a move and three deletes", slices.Collect(maps.Keys(seen)))
	}
}
