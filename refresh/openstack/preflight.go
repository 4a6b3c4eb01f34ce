package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/availabilityzones"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/limits"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servergroups"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/quotas"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"

	"github.com/tocsin/tocsin/refresh/cloud"
)

// probeName is the instance name of the port that Check makes. If Check is killed, the refresher removes it as a stray.
const probeName = "tocsin-preflight"

// Check returns everything that it finds in the way of running one server for each slot and each spare,
// from those images and in those zones. It makes and deletes one port, and boots nothing.
// It cannot tell whether the cloud has enough hosts, which a member is not shown.
func (c *Cloud) Check(ctx context.Context, images, zones []string) error {
	s, all, err := c.survey(ctx)
	if err != nil {
		return err
	}
	slots := 0
	for _, text := range c.config.FloatingIPs {
		if text != "" {
			slots++
		}
	}
	// A refresh boots before it deletes, and a slot has one spare at most.
	needed := slots + max(min(c.config.Spares, slots), 1)
	for _, in := range all {
		if state := in.stateOf(in.main()); state == cloud.Running || state == cloud.Booting {
			needed--
		}
	}
	flavor, flavorErr := s.findFlavor(ctx, c.config.Flavor)
	networkErr := c.checkNetwork(ctx, s)
	portQuotaErr := s.checkPortQuota(ctx, needed)
	var portErr error
	if networkErr == nil && portQuotaErr == nil {
		portErr = c.checkPortPermission(ctx, s)
	}
	return errors.Join(
		flavorErr, s.checkImages(ctx, images, flavor), s.checkZones(ctx, zones),
		networkErr, c.checkAddresses(ctx, s, all),
		c.checkComputeQuota(ctx, s, needed, flavor), portQuotaErr,
		portErr, s.checkBootPermission(ctx),
	)
}

func (s *session) checkImages(ctx context.Context, references []string, flavor *flavors.Flavor) error {
	if len(references) == 0 {
		references = []string{""}
	}
	var faults []error
	for _, reference := range references {
		image, err := s.findImage(ctx, reference)
		if err == nil && flavor != nil && (flavor.RAM < image.MinRAMMegabytes || (flavor.Disk > 0 && flavor.Disk < image.MinDiskGigabytes)) {
			err = fmt.Errorf("image %q needs %d MiB of memory and %d GiB of disk, and the flavor has %d and %d",
				reference, image.MinRAMMegabytes, image.MinDiskGigabytes, flavor.RAM, flavor.Disk)
		}
		faults = append(faults, err)
	}
	if flavor != nil && flavor.Disk == 0 {
		faults = append(faults, fmt.Errorf("flavor %q has no root disk, and brokers do not boot from volumes", flavor.Name))
	}
	return errors.Join(faults...)
}

func (s *session) checkZones(ctx context.Context, zones []string) error {
	if len(zones) == 0 {
		return nil
	}
	page, err := availabilityzones.List(s.compute).AllPages(ctx)
	if err != nil {
		return failed("list availability zones", err)
	}
	known, err := availabilityzones.ExtractAvailabilityZones(page)
	if err != nil {
		return failed("list availability zones", err)
	}
	var faults []error
	for _, name := range zones {
		if !slices.ContainsFunc(known, func(zone availabilityzones.AvailabilityZone) bool {
			return zone.ZoneName == name && zone.ZoneState.Available
		}) {
			faults = append(faults, fmt.Errorf("availability zone %q is not available", name))
		}
	}
	return errors.Join(faults...)
}

func (c *Cloud) checkNetwork(ctx context.Context, s *session) error {
	subnet, err := subnets.Get(ctx, s.network, c.config.SubnetID).Extract()
	if err == nil && (subnet.NetworkID != c.config.NetworkID || subnet.IPVersion != 4) {
		err = fmt.Errorf("it is not an IPv4 subnet of network %s", c.config.NetworkID)
	}
	faults := []error{failed("subnet "+c.config.SubnetID, err)}
	for _, id := range c.config.SecurityGroupIDs {
		faults = append(faults, failed("security group "+id, groups.Get(ctx, s.network, id).Err))
	}
	return errors.Join(faults...)
}

func (c *Cloud) checkAddresses(ctx context.Context, s *session, all inventory) error {
	addresses, err := s.floatingIPs(ctx)
	if err != nil {
		return err
	}
	var faults []error
	for i, text := range c.config.FloatingIPs {
		if text == "" {
			continue
		}
		_, err := c.slotAddress(i+1, addresses, all)
		faults = append(faults, err)
	}
	return errors.Join(faults...)
}

func (c *Cloud) checkComputeQuota(ctx context.Context, s *session, needed int, flavor *flavors.Flavor) error {
	reply, err := limits.Get(ctx, s.compute, nil).Extract()
	if err != nil {
		return failed("read the compute quota", err)
	}
	quota, size := reply.Absolute, cmp.Or(flavor, &flavors.Flavor{})
	faults := []error{
		shortfall("instances", needed, quota.TotalInstancesUsed, quota.MaxTotalInstances),
		shortfall("cores", needed*size.VCPUs, quota.TotalCoresUsed, quota.MaxTotalCores),
		shortfall("MiB of memory", needed*size.RAM, quota.TotalRAMUsed, quota.MaxTotalRAMSize),
	}
	if id := c.config.ServerGroupID; id != "" {
		group, err := servergroups.Get(ctx, s.compute, id).Extract()
		if err != nil {
			return errors.Join(append(faults, failed("server group "+id, err))...)
		}
		faults = append(faults, shortfall("server group members", needed, len(group.Members), quota.MaxServerGroupMembers))
	}
	return errors.Join(faults...)
}

func (s *session) checkPortQuota(ctx context.Context, needed int) error {
	quota, err := quotas.GetDetail(ctx, s.network, s.project).Extract()
	if err != nil {
		// Quota details are an extension, and a cloud without it may still have room.
		return ignoreNotFound(failed("read the network quota", err))
	}
	return shortfall("ports", needed, quota.Port.Used+quota.Port.Reserved, quota.Port.Limit)
}

// shortfall takes a negative limit for none.
func shortfall(resource string, needed, used, limit int) error {
	if limit < 0 || needed <= 0 || used+needed <= limit {
		return nil
	}
	return fmt.Errorf("quota: the brokers and their spares need %d more %s, and %d of %d are in use", needed, resource, used, limit)
}

func (c *Cloud) checkPortPermission(ctx context.Context, s *session) error {
	port, err := c.createPort(ctx, s, probeName, 0)
	if err != nil {
		return err
	}
	// A running refresher may have removed the port already.
	return errors.Join(ignoreNotFound(s.disablePort(ctx, port.ID)), s.deletePort(ctx, port.ID))
}

// checkBootPermission asks for a server that cannot exist. Nova applies its policy before it looks for the flavor.
func (s *session) checkBootPermission(ctx context.Context) error {
	const nothing = "00000000-0000-0000-0000-000000000000"
	err := servers.Create(ctx, s.compute, servers.CreateOpts{Name: probeName, ImageRef: nothing, FlavorRef: nothing, Networks: "none"}, nil).Err
	if gophercloud.ResponseCodeIs(err, http.StatusBadRequest) {
		return nil
	}
	return failed("permission to create a server", err)
}
