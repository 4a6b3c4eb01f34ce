// Package hosts is a cloud of plain Linux hosts, reached by SSH with pinned keys.
//
// Clients find a slot only at its address. If nothing can move that address, the slot is bound to the host that has
// it, and a successor starts beside the old broker. If something can, the hosts are a pool, and a successor starts on
// an empty one. All state is on the hosts, so a new Cloud adopts the servers of an earlier one.
package hosts

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/tocsin/tocsin/internal/refresh/guest"
	"github.com/tocsin/tocsin/internal/refresh/hook"
	"github.com/tocsin/tocsin/internal/refresh/union"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/signing"
)

const (
	askAgain    = time.Second
	dialTimeout = 5 * time.Second
)

// A Cloud implements [cloud.Cloud].
type Cloud struct {
	config  Config
	cluster *guest.Cluster
	// slots are those that it serves, or nil for all that the cluster will ever have.
	slots []int
	// bound holds the slot of each host, and is empty in a pool.
	bound []int
	parts *union.Union

	mu sync.Mutex
	// booting marks the hosts on which a boot is under way.
	booting map[int]bool
	// next is where the search for an empty host starts, so that one that cannot boot is not chosen every time.
	next int
}

var _ cloud.Cloud = (*Cloud)(nil)

// New returns the cloud for those of the cluster's slots, or for all if slots is nil. It calls no host.
func New(config Config, cluster *signing.Cluster, slots []int) (*Cloud, error) {
	c := &Cloud{config: config, cluster: guest.NewCluster(cluster), slots: slots, booting: map[int]bool{}}
	if slots == nil && len(config.MoveAddress) == 0 && len(config.Addresses) == guest.MostSlots {
		slots = c.served(guest.MostSlots)
	} else if slots == nil {
		slots = c.served(len(cluster.Slots))
	}
	if len(config.MoveAddress) == 0 && len(cluster.Slots) > 0 {
		c.bound = slots
	}
	if i := slices.IndexFunc(c.bound, func(slot int) bool { return slot < 1 || slot > max(len(cluster.Slots), guest.MostSlots) }); i >= 0 {
		return nil, fmt.Errorf("the cluster has no slot %d", c.bound[i])
	}
	if err := c.config.complete(cluster, c.bound); err != nil {
		return nil, fmt.Errorf("hosts: %w", err)
	}
	if len(c.config.Addresses) < len(slots) {
		return nil, fmt.Errorf("hosts: %d slots need at least as many hosts, not %d", len(slots), len(c.config.Addresses))
	}
	parts := make([]union.Part, len(c.config.Addresses))
	for i, address := range c.config.Addresses {
		parts[i] = union.Part{Name: address, Cloud: host{address, &c.config, c.cluster}}
		if len(c.bound) > 0 {
			parts[i].Slots = c.bound[i : i+1]
		}
	}
	c.parts = union.New(parts)
	return c, nil
}

// served returns those of the first slots that are this cloud's.
func (c *Cloud) served(count int) (slots []int) {
	for slot := 1; slot <= count; slot++ {
		if c.slots == nil || slices.Contains(c.slots, slot) {
			slots = append(slots, slot)
		}
	}
	return slots
}

// CheckSpares says why that many replacements may not be under way at once, if they may not.
func (c *Cloud) CheckSpares(spares int) error {
	slots, have := len(c.served(len(c.cluster.Slots()))), len(c.config.Addresses)
	switch needed := slots + min(spares, slots); {
	case spares <= 1:
	case len(c.bound) > 0 && len(c.config.Reimage) > 0:
		// canSpare is no guard against that: each boot would still find the others' brokers listening.
		return fmt.Errorf(`hosts: with "reimage" and no "move_address" a broker is wiped before its successor starts, so "schedule.spares" must be 1, not %d`, spares)
	case len(c.bound) == 0 && have < needed:
		return fmt.Errorf(`hosts: %d slots with "schedule.spares" of %d need %d hosts, and "addresses" has %d`, slots, spares, needed, have)
	}
	return nil
}

// Resize implements [cloud.Resizer]. The new slots' hosts must have been listed from the start, so that none is ever left out of List.
func (c *Cloud) Resize(_ context.Context, addresses []string) error {
	switch needed, have := len(c.served(len(addresses))), len(c.config.Addresses); {
	case len(c.bound) > 0 && have < needed:
		return fmt.Errorf(`hosts: list the hosts of all %d slots in "addresses", in order, and restart the refresher`, needed)
	case len(c.bound) == 0 && have <= needed && needed > len(c.served(len(c.cluster.Slots()))):
		return fmt.Errorf(`hosts: %d slots and a spare need %d hosts, and "addresses" has %d: add to it, and restart the refresher`, needed, needed+1, have)
	}
	c.cluster.Resize(addresses)
	return nil
}

// Boot implements [cloud.Cloud].
func (c *Cloud) Boot(ctx context.Context, spec cloud.Spec) (cloud.Server, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.config.BootTimeout, fmt.Errorf("the boot took longer than %v", c.config.BootTimeout))
	defer cancel()
	chosen, err := c.choose(ctx, spec)
	if err != nil {
		return cloud.Server{}, err
	}
	defer c.release(chosen)
	if len(c.config.Reimage) > 0 && !slices.Contains(c.parts.Holders(spec.Broker.GetInstance()), chosen) {
		if err := c.reimage(ctx, chosen, spec); err != nil {
			return cloud.Server{}, fmt.Errorf("reimaging %s: %w", c.config.Addresses[chosen], err)
		}
	}
	return c.parts.BootOn(ctx, chosen, spec)
}

func (c *Cloud) reserve(host int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.booting[host] {
		return false
	}
	c.booting[host], c.next = true, host+1
	return true
}

func (c *Cloud) release(host int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.booting, host)
}

// choose reserves the host for a boot, and has just tried to list it.
func (c *Cloud) choose(ctx context.Context, spec cloud.Spec) (int, error) {
	var own []int
	if slot := int(spec.Broker.GetSlot()); len(c.bound) > 0 {
		if own = []int{slices.Index(c.bound, slot)}; own[0] < 0 {
			return 0, fmt.Errorf("no host has slot %d", slot)
		}
		_, _ = c.parts.Survey(ctx, own[0]) // One that does not answer may still be reimaged.
	} else {
		down := c.parts.SurveyAll(ctx)
		if own = c.parts.Holders(spec.Broker.GetInstance()); len(own) == 0 {
			return c.chooseEmpty(ctx, down)
		}
	}
	if !c.reserve(own[0]) {
		return 0, fmt.Errorf("another boot is under way on %s", c.config.Addresses[own[0]])
	}
	return own[0], nil
}

func (c *Cloud) chooseEmpty(ctx context.Context, down []error) (int, error) {
	c.mu.Lock()
	first := c.next
	c.mu.Unlock()
	for i := range down {
		candidate := (first + i) % len(down)
		if down[candidate] != nil || !c.parts.SeenEmpty(candidate) || !c.reserve(candidate) {
			continue
		}
		// Another boot may have ended there since the listing.
		if servers, err := c.parts.Survey(ctx, candidate); err == nil && len(servers) == 0 {
			return candidate, nil
		}
		c.release(candidate)
	}
	return 0, errors.Join(errors.New("no host is empty, and a replacement needs a spare one"), errors.Join(down...))
}

// reimage returns once the host answers again, with no server on it.
func (c *Cloud) reimage(ctx context.Context, chosen int, spec cloud.Spec) error {
	if len(c.bound) > 0 && spec.Replaces != "" {
		if err := c.canSpare(ctx, c.bound[chosen], spec); err != nil {
			return err
		}
	}
	_, err := hook.Call{Command: c.config.Reimage, Dir: c.config.Dir, Limit: c.config.BootTimeout, Env: []string{
		"TOCSIN_HOST=" + c.config.Addresses[chosen], "TOCSIN_IMAGE=" + spec.Image,
	}}.Run(ctx)
	if err != nil {
		return err
	}
	for {
		servers, err := c.parts.Survey(ctx, chosen)
		if err == nil && len(servers) == 0 {
			return nil
		} else if err == nil {
			return fmt.Errorf("the command succeeded, but %s is still there", servers[0].Instance)
		}
		if !wait.Sleep(ctx, askAgain) {
			return fmt.Errorf("it has not come back: %w", err)
		}
	}
}

// canSpare is the last look before a slot's broker is wiped ahead of its successor. The refresher found the
// cluster healthy when it planned the replacement, but may have been stopped for a long time since.
func (c *Cloud) canSpare(ctx context.Context, slot int, spec cloud.Spec) error {
	addresses := c.cluster.Slots()
	// A cloud is not told when the cluster shrinks, but the newcomer is.
	if file, err := signing.ParseCluster([]byte(spec.Broker.GetClusterFile())); err == nil {
		addresses = file.Slots
	}
	var out []error
	for i, address := range addresses {
		if i+1 == slot {
			continue
		}
		if conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address); err != nil {
			out = append(out, err)
		} else {
			conn.Close()
		}
	}
	if faults := (len(addresses) - 1) / 3; len(out) >= faults {
		return fmt.Errorf("the cluster cannot spare its broker: %w", errors.Join(out...))
	}
	return nil
}

// List implements [cloud.Cloud]. It also starts again each server that it finds stopped.
func (c *Cloud) List(ctx context.Context) ([]cloud.Server, error) { return c.parts.List(ctx) }

// MoveAddress implements [cloud.Cloud].
func (c *Cloud) MoveAddress(ctx context.Context, slot int, instance string) error {
	return c.parts.MoveAddress(ctx, slot, instance)
}

// Quarantine implements [cloud.Cloud] by ending the server's processes for good. The host stays on the network.
func (c *Cloud) Quarantine(ctx context.Context, instance string) error {
	return c.parts.Quarantine(ctx, instance)
}

// ReadLog implements [cloud.LogReader].
func (c *Cloud) ReadLog(ctx context.Context, instance string) (string, error) {
	return c.parts.ReadLog(ctx, instance)
}

// Delete implements [cloud.Cloud].
func (c *Cloud) Delete(ctx context.Context, instance string) error {
	return c.parts.Delete(ctx, instance)
}

// Check implements [cloud.Checker].
func (c *Cloud) Check(ctx context.Context, images, _ []string) error {
	faults := c.parts.SurveyAll(ctx)
	if len(images) == 0 {
		images = []string{""}
	}
	for _, image := range images {
		path := c.config.program(image)
		if program, err := elf.Open(path); err == nil {
			program.Close()
		} else if len(c.cluster.Slots()) > 0 {
			faults = append(faults, fmt.Errorf(`%s is not a program for Linux, so name one in "program": %w`, path, err))
		}
	}
	return errors.Join(faults...)
}
