package openstack

import (
	"context"
	"errors"
	"fmt"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/tocsin/tocsin/refresh/cloud"
)

// MoveAddress implements [cloud.Cloud]. It takes a floating IP from nothing but a broker of this cluster.
func (c *Cloud) MoveAddress(ctx context.Context, slot int, name string) error {
	if slot < 1 || slot > len(c.config.FloatingIPs) {
		return fmt.Errorf("there is no slot %d", slot)
	}
	s, all, err := c.survey(ctx)
	if err != nil {
		return err
	}
	// Neutron would accept a port that is unbound or disabled.
	in := all.get(name)
	if state := in.stateOf(in.main()); state != cloud.Running {
		return fmt.Errorf("slot %d's address stays where it is, because %s is %s", slot, name, state)
	}
	if in.slot != slot {
		return fmt.Errorf("%s was booted for slot %d, not %d", name, in.slot, slot)
	}
	addresses, err := s.floatingIPs(ctx)
	if err != nil {
		return err
	}
	address, err := c.slotAddress(slot, addresses, all)
	if err != nil {
		return err
	}
	port := in.portOf(in.main())
	if address.PortID == port.ID {
		return nil
	}
	// No If-Match: it fences nobody, and would refuse the repeat of a move whose reply was lost.
	err = floatingips.Update(ctx, s.network, address.ID, floatingips.UpdateOpts{PortID: &port.ID}).Err
	return failed("move floating IP "+address.FloatingIP, err)
}

// floatingIPs returns the project's floating IPs by address. Nova's idea of them lags, so it asks Neutron.
func (s *session) floatingIPs(ctx context.Context) (map[string]floatingips.FloatingIP, error) {
	list, err := collect(ctx, floatingips.List(s.network, floatingips.ListOpts{ProjectID: s.project}), floatingips.ExtractFloatingIPs)
	addresses := map[string]floatingips.FloatingIP{}
	for _, address := range list {
		addresses[address.FloatingIP] = address
	}
	return addresses, failed("list floating IPs", err)
}

// slotAddress returns a slot's floating IP, if the cluster may move it.
func (c *Cloud) slotAddress(slot int, addresses map[string]floatingips.FloatingIP, all inventory) (floatingips.FloatingIP, error) {
	text := c.config.FloatingIPs[slot-1]
	address, found := addresses[text]
	if !found {
		return address, fmt.Errorf("the project has no floating IP %s, which is slot %d's address", text, slot)
	}
	if address.PortID != "" && all.holder(address.PortID) == nil {
		return address, fmt.Errorf("floating IP %s of slot %d leads to port %s, which is not this cluster's", text, slot, address.PortID)
	}
	return address, nil
}

// Quarantine implements [cloud.Cloud]. It disables the instance's port and takes away its security groups.
func (c *Cloud) Quarantine(ctx context.Context, name string) error {
	s, all, err := c.survey(ctx)
	if err != nil {
		return err
	}
	var faults []error
	for _, port := range all.get(name).ports {
		faults = append(faults, ignoreNotFound(s.disablePort(ctx, port.ID)))
	}
	return errors.Join(faults...)
}

func (s *session) disablePort(ctx context.Context, id string) error {
	return failed("disable a port", ports.Update(ctx, s.network, id, ports.UpdateOpts{AdminStateUp: new(false), SecurityGroups: &[]string{}}).Err)
}

func (c *Cloud) createPort(ctx context.Context, s *session, name string, slot int) (*ports.Port, error) {
	port, err := ports.Create(ctx, s.network, ports.CreateOpts{
		Name:        portName(name, slot),
		Description: c.mark,
		NetworkID:   c.config.NetworkID,
		FixedIPs:    []ports.IP{{SubnetID: c.config.SubnetID}},
		// A server's own security groups do not apply to a port that it is given.
		SecurityGroups: &c.config.SecurityGroupIDs,
	}).Extract()
	if err != nil {
		return nil, failed("create a port", err)
	}
	if len(port.FixedIPs) == 0 {
		return nil, fmt.Errorf("port %s was given no address", port.ID)
	}
	return port, nil
}

func (s *session) deletePort(ctx context.Context, id string) error {
	return ignoreNotFound(failed("delete a port", ports.Delete(ctx, s.network, id).Err))
}
