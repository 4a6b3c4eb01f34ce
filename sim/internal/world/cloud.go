package world

import (
	"context"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/sim/internal/tap"
)

// A simCloud never fails, and boots the founders at once. As with a virtual machine, it does not notice a broker's crash.
type simCloud struct{ *World }

func (c simCloud) Boot(ctx context.Context, spec cloud.Spec) (cloud.Server, error) {
	if named := c.Named(spec.Broker.Instance); len(named) > 0 {
		return c.describe(named[0]), nil
	}
	if spec.Replaces != "" && c.config.BootTime != nil {
		if !wait.Sleep(ctx, c.config.BootTime()) {
			return cloud.Server{}, ctx.Err()
		}
	}
	config := proto.CloneOf(spec.Broker)
	config.PeerListen, config.PublicListen = config.Instance+".invalid:7400", c.config.Slots[config.Slot-1]
	server := &Server{
		Name: config.Instance, Slot: int(config.Slot), world: c.World, config: config,
		image: spec.Image, zone: spec.Zone, created: time.Now(), disk: vfs.NewCrashableMem(), keys: new(tap.Keyring),
	}
	c.add(server)
	return c.describe(server), server.Start()
}

func (c simCloud) describe(s *Server) cloud.Server {
	state := cloud.Running
	if s.isQuarantined() {
		state = cloud.Quarantined
	}
	return cloud.Server{
		Instance: s.Name, Slot: s.Slot, State: state, PeerAddress: s.config.PeerListen,
		HoldsAddress: c.Network.Holder(s.config.PublicListen) == s.Name,
		Host:         s.Name, Image: s.image, Zone: s.zone, Created: s.created,
	}
}

func (c simCloud) List(context.Context) ([]cloud.Server, error) {
	var listed []cloud.Server
	for _, server := range c.Servers() {
		if server.Kind == Original {
			listed = append(listed, c.describe(server))
		}
	}
	return listed, nil
}

func (c simCloud) MoveAddress(_ context.Context, slot int, instance string) error {
	if len(c.Named(instance)) == 0 {
		return fmt.Errorf("there is no instance %s", instance)
	}
	c.Network.Float(c.config.Slots[slot-1], instance)
	return nil
}

func (c simCloud) Quarantine(_ context.Context, instance string) error {
	for _, server := range c.Named(instance) {
		server.quarantine()
	}
	return nil
}

func (c simCloud) Delete(_ context.Context, instance string) error {
	for _, server := range c.Named(instance) {
		server.remove()
	}
	if c.config.OnDelete != nil {
		c.config.OnDelete(instance)
	}
	return nil
}
