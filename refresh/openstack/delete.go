package openstack

import (
	"context"
	"fmt"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
)

// Delete implements [cloud.Cloud]. It does not unlock a server that someone has locked.
func (c *Cloud) Delete(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, c.pace.deletion)
	defer cancel()
	s, all, err := c.survey(ctx)
	if err != nil {
		return err
	}
	in := all.get(name)
	return c.remove(ctx, s, in.servers, in.ports)
}

// remove deletes ports last, because only its port leads to a soft-deleted server.
func (c *Cloud) remove(ctx context.Context, s *session, doomedServers []servers.Server, doomedPorts []ports.Port) error {
	for _, server := range doomedServers {
		if err := c.deleteServer(ctx, s, &server); err != nil {
			return err
		}
	}
	for _, port := range doomedPorts {
		if err := s.deletePort(ctx, port.ID); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cloud) deleteServer(ctx context.Context, s *session, server *servers.Server) error {
	if server.Status != statusSoftDeleted {
		if err := failed("delete a server", servers.Delete(ctx, s.compute, server.ID).Err); err != nil {
			return ignoreNotFound(err)
		}
	}
	status := server.Status
	for round := 0; c.pace.wait(ctx, round) == nil; round++ {
		current, err := servers.Get(ctx, s.compute, server.ID).Extract()
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			return ignoreNotFound(failed("read a deleted server", err))
		}
		if status = current.Status; status == statusDeleted {
			return nil
		}
		// A soft-deleted server could be restored, intruder and all, and keeps its place in the server group.
		if status == statusSoftDeleted && current.TaskState == "" {
			if err := failed("force-delete a server", servers.ForceDelete(ctx, s.compute, server.ID).Err); err != nil && !isTransient(err) {
				return ignoreNotFound(err)
			}
		}
	}
	return fmt.Errorf("server %s is still %s after its deletion: %w", server.ID, printable(status), ctx.Err())
}
