package command

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/refresh/guest"
	"github.com/tocsin/tocsin/refresh/cloud"
)

const (
	dialTimeout = 3 * time.Second
	dialAgain   = 100 * time.Millisecond
)

// Conform takes two real servers through their lives, and returns the first rule of the contract that the program
// breaks. It calls kept for each rule before that, and deletes the servers whatever happens.
//
// first says how to boot them: the slot, the cluster file, the image and the zone. That slot's address is
// moved, so Conform refuses if the program lists any server of the cluster.
func (c *Cloud) Conform(ctx context.Context, first cloud.Spec, kept func(rule string)) (err error) {
	t := &trial{Cloud: c, ctx: ctx}
	if servers, err := c.List(ctx); err != nil {
		return fmt.Errorf("list must answer: %w", err)
	} else if len(servers) > 0 {
		return fmt.Errorf("the check moves a slot's address, and this cluster has servers already, such as %s: check with a new cluster from `tocsin init`", servers[0].Instance)
	}
	old := t.spec(first, "")
	a := old.Broker.Instance
	successor := t.spec(first, a)
	b, slot := successor.Broker.Instance, int(first.Broker.Slot)
	defer func() {
		for _, instance := range []string{a, b} {
			if err == nil {
				return
			}
			if failure := c.Delete(context.WithoutCancel(ctx), instance); failure != nil {
				err = fmt.Errorf("%w\n%s may be left, so delete it by hand: %w", err, instance, failure)
			}
		}
	}()

	var booted, second cloud.Server
	move := func(to string) error { return c.MoveAddress(ctx, slot, to) }
	for _, rule := range []struct {
		words string
		check func() error
	}{
		{"delete succeeds for an instance that does not exist", func() error { return c.Delete(ctx, a) }},
		{"boot answers with the running server", func() (err error) { booted, err = c.Boot(ctx, old); return err }},
		{"list shows a server as boot described it", func() error { return t.listedAs(booted) }},
		{"the broker listens at peer_address", func() error { return t.awaitPort(booted, true) }},
		{"a repeated boot answers with the same server", func() error {
			again, err := c.Boot(ctx, old)
			return cmp.Or(err, same(booted, again), t.listedAs(booted))
		}},
		{"a slot can have a second server beside the first", func() (err error) {
			if second, err = c.Boot(ctx, successor); err != nil {
				return err
			} else if second.PeerAddress == booted.PeerAddress {
				return fmt.Errorf("both have the peer_address %s", second.PeerAddress)
			}
			return cmp.Or(t.listedAs(booted), t.listedAs(second), t.awaitPort(second, true))
		}},
		{"move-address can be repeated, and list shows the holder", func() error { return cmp.Or(move(a), move(a), t.holder(a)) }},
		{"move-address takes the address from its last holder", func() error { return cmp.Or(move(b), t.holder(b)) }},
		{"quarantine can be repeated, and list shows it", func() error {
			booted.State = cloud.Quarantined
			return cmp.Or(c.Quarantine(ctx, a), c.Quarantine(ctx, a), t.listedAs(booted))
		}},
		{"quarantine cuts off that server and no other", func() error { return cmp.Or(t.awaitPort(booted, false), t.awaitPort(second, true)) }},
		{"delete can be repeated, and removes that server and no other", func() error {
			return cmp.Or(c.Delete(ctx, a), t.gone(a), c.Delete(ctx, a), t.listedAs(second), t.holder(b))
		}},
		{"delete ends a running server", func() error { return cmp.Or(c.Delete(ctx, b), t.gone(b), t.awaitPort(second, false)) }},
	} {
		if err := rule.check(); err != nil {
			return fmt.Errorf("broken: %s: %w", rule.words, err)
		}
		kept(rule.words)
	}
	return nil
}

type trial struct {
	*Cloud
	ctx context.Context
}

func (t *trial) spec(like cloud.Spec, replaces string) cloud.Spec {
	like.Replaces, like.Broker = replaces, &peerapi.BrokerConfig{
		Version: 1, ClusterFile: like.Broker.ClusterFile, Slot: like.Broker.Slot, Token: make([]byte, 32),
		Instance: fmt.Sprintf("%ss%d-%s", guest.Prefix(t.cluster.ID), like.Broker.Slot, strings.ToLower(rand.Text()[:8])),
	}
	rand.Read(like.Broker.Token)
	return like
}

// find returns a server with no name if the instance is not listed.
func (t *trial) find(instance string) (cloud.Server, error) {
	servers, err := t.List(t.ctx)
	if i := slices.IndexFunc(servers, func(s cloud.Server) bool { return s.Instance == instance }); i >= 0 {
		return servers[i], nil
	}
	return cloud.Server{}, err
}

func (t *trial) listedAs(want cloud.Server) error {
	got, err := t.find(want.Instance)
	if err == nil && got.Instance == "" {
		err = fmt.Errorf("%s is not listed", want.Instance)
	}
	return cmp.Or(err, same(want, got))
}

func (t *trial) gone(instance string) error {
	got, err := t.find(instance)
	if got.Instance != "" {
		return fmt.Errorf("%s is still listed: delete must wait until nothing is left", instance)
	}
	return err
}

func same(want, got cloud.Server) error {
	differs := func(field string, want, got any) error {
		if want != got {
			return fmt.Errorf("%q is %v, and should be %v", field, got, want)
		}
		return nil
	}
	if want.State == cloud.Quarantined {
		return differs("state", want.State, got.State)
	}
	return cmp.Or(differs("state", want.State, got.State), differs("slot", want.Slot, got.Slot),
		differs("peer_address", want.PeerAddress, got.PeerAddress), differs("created", want.Created.Unix(), got.Created.Unix()))
}

func (t *trial) holder(instance string) error {
	servers, err := t.List(t.ctx)
	for _, server := range servers {
		if server.HoldsAddress != (server.Instance == instance) {
			return fmt.Errorf(`the address was moved to %s, and "holds_address" of %s is %v`, instance, server.Instance, server.HoldsAddress)
		}
	}
	return err
}

// awaitPort gives a broker as long to open its port as a boot may take, and as long to lose it as any other call.
func (t *trial) awaitPort(server cloud.Server, open bool) error {
	limit := t.config.Timeout
	if open {
		limit = t.config.BootTimeout
	}
	for began := time.Now(); ; time.Sleep(dialAgain) {
		conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(t.ctx, "tcp", server.PeerAddress)
		if err == nil {
			conn.Close()
		}
		switch {
		case t.ctx.Err() != nil:
			return t.ctx.Err()
		case (err == nil) == open:
			return nil
		case time.Since(began) > limit:
			return fmt.Errorf("%s, after %v: %w", server.Instance, limit, cmp.Or(err, errors.New("it still accepts connections")))
		}
	}
}
