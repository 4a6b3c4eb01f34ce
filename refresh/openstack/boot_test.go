package openstack

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tocsin/tocsin/refresh/openstack/internal/fakestack"
)

func TestFiftyBootsFindNoHost(t *testing.T) {
	f := newFixture(t).serving()
	f.stack.With(func(s *fakestack.State) { s.NoValidHost = 50 })
	for range 50 {
		wantError(t, f.boot("new"), "ERROR: No valid host was found")
		wantList(t, f.Cloud, "new stopped", "old running address")
		f.cleanUp()
	}
	must(t, replace(t.Context(), f.Cloud, "new", "old"))
	f.wantOnly("new")
}

func TestFailedBootSaysWhyAndLeaksNothing(t *testing.T) {
	for want, cause := range map[string]func(*fakestack.State){
		"Quota exceeded for instances (403":            func(s *fakestack.State) { s.InstanceQuota = 1 },
		"Quota exceeded for resources: ['port']. (409": func(s *fakestack.State) { s.PortQuota = 1 },
		"No valid host":                  func(s *fakestack.State) { s.Hosts = 1 },
		"was put on the host of old":     func(s *fakestack.State) { s.IgnoreHints = true },
		`no image "image-a"`:             func(s *fakestack.State) { s.Images, s.IgnoreFilters = s.Images[1:], true },
		`2 images are called "image-a"`:  func(s *fakestack.State) { s.Images[1].Name = "image-a" },
		`image "image-a" is deactivated`: func(s *fakestack.State) { s.Images[0].Status = "deactivated" },
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t).serving()
			f.stack.With(cause)
			wantError(t, f.boot("new"), want)
			f.cleanUp()
		})
	}
}

// stopAfter returns a context that ends once that many calls have started with prefix.
func (f *fixture) stopAfter(prefix string, calls int) context.Context {
	ctx, cancel := context.WithCancel(f.t.Context())
	f.t.Cleanup(cancel)
	f.intercept(func(call string) fakestack.Fault {
		if strings.HasPrefix(call, prefix) {
			if calls--; calls < 0 {
				cancel()
			}
		}
		return fakestack.Fault{}
	})
	return ctx
}

func TestServerStuckInBuild(t *testing.T) {
	f := newFixture(t).serving()
	f.stack.With(func(s *fakestack.State) { s.StuckBuilds = true })
	_, err := f.Boot(f.stopAfter("GET /compute/v2.1/servers/0", 20), specFor("new", "old"))
	wantError(t, err, "still in BUILD")
	wantList(t, f.Cloud, "new booting", "old running address")
	wantError(t, f.MoveAddress(t.Context(), 1, "new"), "new is booting")
	f.cleanUp()
}

func TestBuildOutlastsAnOutageOfTheAPI(t *testing.T) {
	f := newFixture(t).serving()
	f.inject("GET /compute/v2.1/servers/0", 5*maxAttempts, fakestack.Fault{Status: http.StatusBadGateway})
	must(t, f.boot("new"))
}

func TestReplacementAvoidsTheOldHostWithoutAServerGroup(t *testing.T) {
	f := newFixture(t, func(c *Config) { c.ServerGroupID = "" }).serving()
	must(t, f.boot("new"))
}

func TestBrokersFoundedTogetherShareNoHost(t *testing.T) {
	f := newFixture(t)
	f.stack.With(func(s *fakestack.State) { s.RacingBuilds = true })
	hosts := make([]string, 4)
	var boots sync.WaitGroup
	for i := range hosts {
		boots.Go(func() {
			server, err := f.Boot(t.Context(), specFor(fmt.Sprint("broker", i), ""))
			if hosts[i] = server.Host; err != nil {
				t.Error(err)
			}
		})
	}
	boots.Wait()
	if len(slices.Compact(slices.Sorted(slices.Values(hosts)))) != len(hosts) {
		t.Fatalf("four brokers are on %v", hosts)
	}
}

func TestOneHostIsEnoughIfAllowed(t *testing.T) {
	f := newFixture(t, func(c *Config) { c.ServerGroupID, c.AllowSameHost = "", true }).serving()
	f.stack.With(func(s *fakestack.State) { s.Hosts = 1 })
	must(t, replace(t.Context(), f.Cloud, "new", "old"))
	f.wantOnly("new")
}

func TestLostReplyToCreateMakesNoSecondServer(t *testing.T) {
	f := newFixture(t).serving()
	creates := 0
	f.intercept(func(call string) fakestack.Fault {
		if call == createServer {
			creates++
		}
		return fakestack.Fault{LoseReply: call == createServer}
	})
	must(t, replace(t.Context(), f.Cloud, "new", "old"))
	f.wantOnly("new")
	if creates != 1 {
		t.Fatalf("%d servers were asked for", creates)
	}
}

func TestCreateThatArrivesAfterItsRetry(t *testing.T) {
	f := newFixture(t).serving()
	f.inject(createServer, 1, fakestack.Fault{Late: true})
	must(t, replace(t.Context(), f.Cloud, "new", "old"))
	f.wantOnly("new")
}

func TestActiveServerWithoutItsPortIsNotRunning(t *testing.T) {
	f := newFixture(t).serving()
	must(t, f.boot("new"))
	f.stack.With(func(s *fakestack.State) {
		for _, port := range s.Ports {
			if port.Name == "new/1" {
				port.DeviceID = ""
			}
		}
	})
	wantError(t, f.boot("new"), "ACTIVE but does not hold its port")
	wantError(t, f.MoveAddress(t.Context(), 1, "new"), "new is stopped")
	f.cleanUp()
}

func TestBootRefusesABadSpecBeforeAnyCall(t *testing.T) {
	f := newFixture(t)
	f.intercept(func(call string) fakestack.Fault {
		t.Errorf("unwanted call: %s", call)
		return fakestack.Fault{}
	})
	wantError(t, f.boot("a/b"), "not a host name")
	spec := specFor("new", "")
	spec.Broker.Slot = 5
	_, err := f.Boot(t.Context(), spec)
	wantError(t, err, "no slot 5")
	wantError(t, f.MoveAddress(t.Context(), 0, "new"), "no slot 0")
}
