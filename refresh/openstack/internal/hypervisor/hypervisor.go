//go:build linux

// Package hypervisor stands in, for tests, for what a cloud's control plane leaves to its hosts:
// it runs each server's program from that server's user data, and makes floating IPs lead to it.
//
// A guest is a process with a folder for its files. It has no operating system, no security
// group and none of its unit's hardening. Every address must be in 127/8.
package hypervisor

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/internal/wait"
)

// A Server is one that the cloud has built and not yet deleted.
type Server struct {
	ID, Name string
	// UserData is in base64, as Nova gives it.
	UserData string
	// Address is its port's, and FloatingIP is empty unless one leads to that port.
	Address, FloatingIP string
	// Cut is true if the port is disabled.
	Cut bool
}

// Options describe one hypervisor.
type Options struct {
	// Binary is the tocsin that every image holds.
	Binary string
	// PublicAddresses are the host:port of each slot.
	PublicAddresses []string
	// Servers asks the cloud, once every Interval.
	Servers  func(context.Context) ([]Server, error)
	Interval time.Duration
}

// A Hypervisor follows one cloud.
type Hypervisor struct {
	t       testing.TB
	options Options
	dir     string
	routes  map[string]*route

	mu     sync.Mutex
	guests map[string]*Guest
	booted []*Guest
}

// Start returns a hypervisor that ends with the test, and shows its guests' last words if the test fails.
func Start(t testing.TB, options Options) *Hypervisor {
	h := &Hypervisor{t: t, options: options, dir: t.TempDir(), routes: map[string]*route{}, guests: map[string]*Guest{}}
	for _, address := range options.PublicAddresses {
		public, err := netip.ParseAddrPort(address)
		if err != nil || !public.Addr().IsLoopback() {
			t.Fatalf("the slot at %s is not on loopback", address)
		}
		r, err := newRoute(public)
		testkit.Check(t, err)
		t.Cleanup(r.close)
		h.routes[public.Addr().String()] = r
	}
	var following sync.WaitGroup
	following.Go(func() { h.follow(t.Context()) })
	t.Cleanup(func() {
		following.Wait()
		for _, guest := range h.booted {
			guest.Stop()
			if t.Failed() {
				t.Logf("the end of the log of %s:\n%s", guest.Name, guest.lastWords())
			}
		}
	})
	return h
}

func (h *Hypervisor) follow(ctx context.Context) {
	for {
		servers, err := h.options.Servers(ctx)
		if err == nil {
			if err := h.apply(servers); err != nil {
				h.t.Errorf("hypervisor: %v", err)
				return
			}
		} else if ctx.Err() == nil {
			h.t.Logf("hypervisor: will ask again: %v", err)
		}
		if !wait.Sleep(ctx, h.options.Interval) {
			return
		}
	}
}

func (h *Hypervisor) apply(servers []Server) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	connected, targets := map[string]bool{}, map[string]target{}
	for _, server := range servers {
		if address, err := netip.ParseAddr(server.Address); err != nil || !address.IsLoopback() {
			return fmt.Errorf("server %s at %q is not on loopback", server.Name, server.Address)
		}
		if !server.Cut {
			connected[server.ID], targets[server.FloatingIP] = true, target{server.ID, server.Address}
		}
	}
	for floatingIP, r := range h.routes {
		r.leadTo(targets[floatingIP])
	}
	// Guests stop first, since a new port may have the address of one just deleted. To
	// everyone else, a guest whose port is cut is as good as stopped.
	for id, guest := range h.guests {
		if !connected[id] {
			guest.Stop()
		}
	}
	for _, server := range servers {
		if connected[server.ID] && h.guests[server.ID] == nil {
			guest, err := boot(server, filepath.Join(h.dir, server.ID), h.options.Binary)
			if err != nil {
				return fmt.Errorf("boot %s: %w", server.Name, err)
			}
			h.guests[server.ID], h.booted = guest, append(h.booted, guest)
		}
	}
	return nil
}

// Guests returns every guest that has ever booted, oldest first.
func (h *Hypervisor) Guests() []*Guest {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.booted)
}

// Silence does to every open connection what a move of its address does, and returns how many there were.
func (h *Hypervisor) Silence() (connections int) {
	for _, r := range h.routes {
		connections += r.silence()
	}
	return connections
}
