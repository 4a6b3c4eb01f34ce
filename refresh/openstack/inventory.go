package openstack

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"github.com/tocsin/tocsin/refresh/cloud"
)

// The keys of a server's metadata.
const (
	keyInstance = "tocsin-instance"
	keySlot     = "tocsin-slot"
	keyImage    = "tocsin-image"
)

// The statuses of a Nova server that matter here.
const (
	statusActive      = "ACTIVE"
	statusBuild       = "BUILD"
	statusDeleted     = "DELETED"
	statusError       = "ERROR"
	statusSoftDeleted = "SOFT_DELETED"
)

// An instance is everything that exists under one instance name: one server
// on one port, unless a boot was cut short or a deletion is half done.
type instance struct {
	name    string
	slot    int
	servers []servers.Server
	ports   []ports.Port
}

// An inventory holds the cluster's instances by name.
type inventory map[string]*instance

func (all inventory) add(name, slot string) *instance {
	if all[name] == nil {
		number, _ := strconv.Atoi(slot) // 0 stands for unknown
		all[name] = &instance{name: name, slot: number}
	}
	return all[name]
}

// get returns an instance with no parts if there is none of that name.
func (all inventory) get(name string) *instance { return cmp.Or(all[name], &instance{name: name}) }

func (all inventory) holder(portID string) *instance {
	for _, in := range all {
		if slices.ContainsFunc(in.ports, func(port ports.Port) bool { return port.ID == portID }) {
			return in
		}
	}
	return nil
}

// A port cannot be tagged as it is created, so its description is the mark and its name says the rest.
func portName(instance string, slot int) string { return fmt.Sprintf("%s/%d", instance, slot) }

func (c *Cloud) owns(server *servers.Server) bool {
	return server.Tags != nil && slices.Contains(*server.Tags, c.mark)
}

// inventory checks every mark itself, because OpenStack ignores a filter that it does not know.
func (c *Cloud) inventory(ctx context.Context, s *session) (inventory, error) {
	// Servers first: a port is made before its server and deleted after it, so none seems to lack its port.
	listed, err := collect(ctx, servers.List(s.compute, servers.ListOpts{Tags: c.mark}), servers.ExtractServers)
	if err != nil {
		return nil, failed("list servers", err)
	}
	allPorts, err := collect(ctx, ports.List(s.network, ports.ListOpts{Description: c.mark}), ports.ExtractPorts)
	if err != nil {
		return nil, failed("list ports", err)
	}
	all, byServer := inventory{}, map[string]*instance{}
	addServer := func(server *servers.Server) {
		if c.owns(server) && server.Status != statusDeleted && byServer[server.ID] == nil {
			in := all.add(cmp.Or(server.Metadata[keyInstance], server.Name), server.Metadata[keySlot])
			in.servers, byServer[server.ID] = append(in.servers, *server), in
		}
	}
	for i := range listed {
		addServer(&listed[i])
	}
	for _, port := range allPorts {
		if port.Description != c.mark {
			continue
		}
		if port.DeviceID != "" && byServer[port.DeviceID] == nil {
			// Lists leave out a server that is soft-deleted, or in a cell that is down.
			server, err := servers.Get(ctx, s.compute, port.DeviceID).Extract()
			if err == nil {
				addServer(server)
			} else if err = failed("read a port's server", err); !isNotFound(err) {
				return nil, err
			}
		}
		in := byServer[port.DeviceID]
		if in == nil {
			name, slot, _ := strings.Cut(port.Name, "/")
			in = all.add(cmp.Or(name, port.ID), slot)
		}
		in.ports = append(in.ports, port)
	}
	return all, nil
}

// survey logs in if need be, and takes the inventory.
func (c *Cloud) survey(ctx context.Context) (*session, inventory, error) {
	s, err := c.login.session(ctx)
	if err != nil {
		return nil, nil, err
	}
	all, err := c.inventory(ctx, s)
	return s, all, err
}

func collect[T any](ctx context.Context, pager pagination.Pager, extract func(pagination.Page) ([]T, error)) ([]T, error) {
	var all []T
	err := pager.EachPage(ctx, func(_ context.Context, page pagination.Page) (bool, error) {
		items, err := extract(page)
		all = append(all, items...)
		return true, err
	})
	return all, err
}

// portOf returns the port that is bound to the server, or nil.
func (in *instance) portOf(server *servers.Server) *ports.Port {
	for i := range in.ports {
		if server != nil && in.ports[i].DeviceID == server.ID {
			return &in.ports[i]
		}
	}
	return nil
}

func (in *instance) stateOf(server *servers.Server) cloud.State {
	port := in.portOf(server)
	switch {
	case server == nil || server.TaskState == "deleting":
		return cloud.Stopped
	case port != nil && !port.AdminStateUp:
		return cloud.Quarantined
	case server.Status == statusBuild || server.Status == "REBOOT" || server.Status == "HARD_REBOOT":
		return cloud.Booting
	case port != nil && (server.Status == statusActive || server.Status == "MIGRATING"):
		return cloud.Running
	}
	return cloud.Stopped
}

// main returns the server that has come furthest, or nil.
func (in *instance) main() *servers.Server {
	for _, state := range []cloud.State{cloud.Running, cloud.Quarantined, cloud.Booting, cloud.Stopped} {
		for i := range in.servers {
			if in.stateOf(&in.servers[i]) == state {
				return &in.servers[i]
			}
		}
	}
	return nil
}

func (c *Cloud) describe(in *instance, addresses map[string]floatingips.FloatingIP) cloud.Server {
	server := in.main()
	result := cloud.Server{Instance: in.name, Slot: in.slot, State: in.stateOf(server)}
	if server != nil {
		result.Host, result.Image, result.Zone, result.Created = server.HostID, server.Metadata[keyImage], server.AvailabilityZone, server.Created
	} else if len(in.ports) > 0 {
		result.Created = in.ports[0].CreatedAt
	}
	if port := in.portOf(server); port != nil && len(port.FixedIPs) > 0 {
		result.PeerAddress = hostPort(port, c.config.PeerPort)
		if in.slot >= 1 && in.slot <= len(c.config.FloatingIPs) {
			result.HoldsAddress = addresses[c.config.FloatingIPs[in.slot-1]].PortID == port.ID
		}
	}
	return result
}

func hostPort(port *ports.Port, number int) string {
	return net.JoinHostPort(port.FixedIPs[0].IPAddress, strconv.Itoa(number))
}

// List implements [cloud.Cloud].
func (c *Cloud) List(ctx context.Context) ([]cloud.Server, error) {
	s, all, err := c.survey(ctx)
	if err != nil {
		return nil, err
	}
	addresses, err := s.floatingIPs(ctx)
	if err != nil {
		return nil, err
	}
	var list []cloud.Server
	for _, name := range slices.Sorted(maps.Keys(all)) {
		list = append(list, c.describe(all[name], addresses))
	}
	return list, nil
}
