package openstack

import (
	"context"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/portsbinding"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/tocsin/tocsin/sim/testbed"
)

// timeMoves measures how long a client is held up when a floating IP moves. Emulated brokers pause for seconds by
// themselves, so these ones run in this process, behind a port of the module's network with two addresses for each slot.
//
// It is harsher than a refresh, in which the old broker stops leading and closes its connections first. Here the old
// address vanishes without a word, and only then is Neutron asked. One slot is the leader's, and one the subscriber's source.
func (g *guests) timeMoves() {
	t, bed := g.t, testbed.Start(g.t, testbed.Options{})
	port, ip, listen := g.plugIn(2 * len(bed.File.Slots))
	public, err := collect(t.Context(), networks.List(g.member.network, networks.ListOpts{Name: "public"}), networks.ExtractNetworks)
	must(t, err)
	outside := *bed.File
	outside.Slots = nil
	var addresses []*floatingips.FloatingIP
	for i, inner := range bed.File.Slots {
		go forward(listen(port.FixedIPs[2*i].IPAddress), inner)
		go forward(listen(port.FixedIPs[2*i+1].IPAddress), inner)
		address, err := floatingips.Create(t.Context(), g.member.network,
			floatingips.CreateOpts{FloatingNetworkID: public[0].ID, PortID: port.ID, FixedIP: port.FixedIPs[2*i].IPAddress}).Extract()
		must(t, err)
		defer func() { must(t, floatingips.Delete(t.Context(), g.member.network, address.ID).Err) }()
		addresses, outside.Slots = append(addresses, address), append(outside.Slots, address.FloatingIP+":7400")
	}
	arrive := func(slot string) {
		await(t, "Neutron to carry it out", func() (bool, any) {
			err := dialFrom(servicesAddress, slot)
			return err == nil, err
		})
	}
	for _, slot := range outside.Slots {
		arrive(slot)
	}

	traffic := (&operator{dir: filepath.Dir(bed.PublisherKeyPath), cluster: &outside}).startLoad(t, 20)
	traffic.awaitFlow(t)
	time.Sleep(silence)
	g.passed("with nothing amiss, the longest delivery gap was " + traffic.awaitFlow(t).String())
	for i, address := range addresses {
		leader := bed.Leader()
		ip("address", "delete", port.FixedIPs[2*i].IPAddress+"/32", "dev", "inner")
		must(t, floatingips.Update(t.Context(), g.member.network, address.ID, floatingips.UpdateOpts{PortID: &port.ID, FixedIP: port.FixedIPs[2*i+1].IPAddress}).Err)
		arrive(outside.Slots[i])
		time.Sleep(silence)
		g.passed(fmt.Sprintf("slot %d's address moved while slot %d led, and the longest delivery gap was %v", i+1, leader, traffic.awaitFlow(t)))
	}
	traffic.finish(t)
}

// plugIn joins a new network namespace to a new port with so many addresses, as a hypervisor would a guest.
// It returns functions that run the program ip there, and that open the public port there.
func (g *guests) plugIn(addresses int) (port *ports.Port, ip func(...string), listen func(address string) net.Listener) {
	t, config := g.t, membersConfig(g.t, g.terraform("output", "-raw", "refresher_config"))
	port, err := ports.Create(t.Context(), g.member.network, ports.CreateOpts{
		NetworkID: config.NetworkID, SecurityGroups: &config.SecurityGroupIDs, FixedIPs: slices.Repeat([]ports.IP{{SubnetID: config.SubnetID}}, addresses),
	}).Extract()
	must(t, err)
	t.Cleanup(func() { must(t, g.member.deletePort(context.WithoutCancel(t.Context()), port.ID)) })
	must(t, ports.Update(t.Context(), g.admin.network, port.ID, portsbinding.UpdateOptsExt{UpdateOptsBuilder: ports.UpdateOpts{}, HostID: new("host1")}).Err)

	// The namespace is that of one thread, which ends with its goroutine.
	jobs, results := make(chan func() error), make(chan error)
	t.Cleanup(func() { close(jobs) })
	go func() {
		runtime.LockOSThread()
		for job := range jobs {
			results <- job()
		}
	}()
	there := func(job func() error) {
		jobs <- job
		must(t, <-results)
	}
	ip = func(arguments ...string) { there(exec.Command("ip", arguments...).Run) }
	listen = func(address string) (listener net.Listener) {
		ip("address", "add", address+"/32", "dev", "inner")
		there(func() (err error) {
			listener, err = net.Listen("tcp", address+":7400")
			return err
		})
		t.Cleanup(func() { listener.Close() })
		return listener
	}
	tap := "tap" + port.ID[:11]
	there(func() error { return syscall.Unshare(syscall.CLONE_NEWNET) })
	ip("link", "add", "inner", "address", port.MACAddress, "up", "type", "veth", "peer", "name", tap, "netns", "1")
	t.Cleanup(func() { ip("link", "delete", "inner") })
	mustRun(t, "ip", "link", "set", tap, "up")
	ip("link", "set", "lo", "up")
	ip("route", "add", "default", "via", "10.74.0.1", "dev", "inner", "onlink")
	return port, ip, listen
}

func forward(listener net.Listener, target string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", target)
		if err != nil {
			client.Close()
			continue
		}
		for _, pair := range [][2]net.Conn{{client, server}, {server, client}} {
			go func() {
				_, _ = io.Copy(pair[0], pair[1]) // However it ends, the other side is closed.
				pair[0].Close()
			}()
		}
	}
}
