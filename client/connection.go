package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

// probeTimeout is how long a doubted connection has to answer before it is replaced.
const probeTimeout = 3 * time.Second

// A connection leads to whichever broker holds a slot's address.
type connection struct {
	api.BrokerClient
	grpc    *grpc.ClientConn
	probing atomic.Bool
}

func (c *Client) connection(slot int) (*connection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, ErrClosed
	}
	if existing := c.connections[slot]; existing != nil {
		return existing, nil
	}
	var address string
	if slot <= len(c.cluster.Slots) {
		address = c.cluster.Slots[slot-1]
	} else if roster, _ := c.trust.current(); roster != nil && roster.Member(slot) != nil {
		address = roster.Member(slot).PublicAddress
	} else {
		return nil, errors.New("there is no such slot")
	}
	dialled, err := grpc.NewClient("passthrough:///"+address, c.options.DialOptions...)
	if err != nil {
		return nil, err
	}
	c.connections[slot] = &connection{BrokerClient: api.NewBrokerClient(dialled), grpc: dialled}
	return c.connections[slot], nil
}

// doubt replaces a slot's connection unless it answers a probe. When a floating address
// moves, nothing resets the old connection, and gRPC's keepalive takes ten seconds at least.
func (c *Client) doubt(slot int) {
	doubted, err := c.connection(slot)
	if err != nil || !doubted.probing.CompareAndSwap(false, true) {
		return
	}
	c.spawn(func() {
		ctx, cancel := context.WithTimeout(c.ctx, probeTimeout)
		defer cancel()
		if _, err := doubted.Status(ctx, &api.StatusRequest{}); status.Code(err) != codes.DeadlineExceeded {
			// The pause bounds the rate of probes.
			sleep(c.ctx, probeTimeout/3)
			doubted.probing.Store(false)
			return
		}
		c.mu.Lock()
		delete(c.connections, slot)
		c.mu.Unlock()
		_ = doubted.grpc.Close() // It fails only if it was closed before.
	})
}

var errNotMember = errors.New("its TLS key is not the one that the roster lists")

// isMember reports whether the other end of a call is the roster's member in slot.
func isMember(roster *signing.Roster, slot int, remote *peer.Peer) bool {
	if roster == nil || remote == nil || roster.Member(slot) == nil {
		return false
	}
	info, ok := remote.AuthInfo.(credentials.TLSInfo)
	return ok && len(info.State.PeerCertificates) > 0 && signing.TLSKeyOf(info.State.PeerCertificates[0]) == roster.Member(slot).TLSKey
}

// admit checks who is at the other end of a new stream, before anything is sent on it.
// A retired broker still has a valid certificate, and must not see what clients say.
func (c *Client) admit(slot int, stream grpc.ClientStream) error {
	remote, _ := peer.FromContext(stream.Context())
	if roster, _ := c.trust.current(); isMember(roster, slot, remote) {
		return nil
	}
	// It may be a newcomer, who can show the roster that lists it.
	ctx, cancel := context.WithTimeout(stream.Context(), c.options.Timeout)
	defer cancel()
	c.ask(ctx, slot)
	if roster, _ := c.trust.current(); !isMember(roster, slot, remote) {
		return errNotMember
	}
	return nil
}

// brief describes a failed call without gRPC's wrapping, and bounds what a broker can put in a message.
func brief(err error) string {
	if failed, ok := status.FromError(err); ok {
		if failed.Code() == codes.DeadlineExceeded {
			return errNoAnswer.Error()
		}
		message := failed.Message()
		if _, cause, dialling := strings.Cut(message, `desc = "transport: `); dialling {
			message = strings.TrimSuffix(strings.TrimPrefix(cause, "Error while dialing: "), `"`)
		}
		return fmt.Sprintf("%.200q", message)
	}
	return err.Error()
}
