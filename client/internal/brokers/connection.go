package brokers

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
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/signing"
)

// A Connection leads to whichever broker holds a slot's address.
type Connection struct {
	api.BrokerClient
	address string
	grpc    *grpc.ClientConn
	// received counts the bytes that have arrived.
	received atomic.Int64
	// Whoever has set probing owns lastRival, which is when the slot's last rival was dialled.
	probing   atomic.Bool
	lastRival time.Time
}

// Connection returns a slot's connection, and makes it if need be.
func (c *Set) Connection(slot int) (*Connection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, failure.ErrClosed
	}
	var address string
	if slot <= len(c.Cluster.Slots) {
		address = c.Cluster.Slots[slot-1]
	} else if roster, _ := c.Trust.Current(); roster != nil && roster.Member(slot) != nil {
		address = roster.Member(slot).PublicAddress
	}
	switch existing := c.connections[slot]; {
	case existing != nil && (address == "" || address == existing.address):
		return existing, nil
	case existing != nil:
		// The cluster has shrunk, and grown again at other addresses.
		delete(c.connections, slot)
		_ = existing.grpc.Close() // It fails only if it was closed before.
	case address == "" && slot > len(c.Cluster.Slots):
		return nil, errors.New("there is no such slot")
	}
	dialled, err := c.dial(address)
	if err != nil {
		return nil, err
	}
	c.connections[slot] = dialled
	return dialled, nil
}

func (c *Set) dial(address string) (_ *Connection, err error) {
	made := &Connection{address: address}
	secured := grpc.WithTransportCredentials(countingCredentials{c.credentials, &made.received})
	if made.grpc, err = grpc.NewClient("passthrough:///"+address, append([]grpc.DialOption{secured}, c.dialOptions...)...); err != nil {
		return nil, err
	}
	made.BrokerClient = api.NewBrokerClient(made.grpc)
	return made, nil
}

// ErrNotMember stands for a broker that is retired, or an impostor.
var ErrNotMember = errors.New("its TLS key is not the one that the roster lists")

// IsMember reports whether the other end of a call is the roster's member in slot.
func IsMember(roster *signing.Roster, slot int, remote *peer.Peer) bool {
	if roster == nil || remote == nil || roster.Member(slot) == nil {
		return false
	}
	info, ok := remote.AuthInfo.(credentials.TLSInfo)
	return ok && len(info.State.PeerCertificates) > 0 && signing.TLSKeyOf(info.State.PeerCertificates[0]) == roster.Member(slot).TLSKey
}

// Admit checks who is at the other end of a new stream, before anything is sent on it.
// A retired broker still has a valid certificate, and must not see what clients say.
func (c *Set) Admit(slot int, stream grpc.ClientStream) error {
	remote, _ := peer.FromContext(stream.Context())
	if roster, _ := c.Trust.Current(); IsMember(roster, slot, remote) {
		return nil
	}
	// It may be a newcomer, who can show the roster that lists it.
	ctx, cancel := context.WithTimeout(stream.Context(), c.Timeout)
	defer cancel()
	c.ask(ctx, slot)
	if roster, _ := c.Trust.Current(); !IsMember(roster, slot, remote) {
		return ErrNotMember
	}
	return nil
}

// Brief describes a failed call without gRPC's wrapping, and bounds what a broker can put in a message.
func Brief(err error) string {
	if failed, ok := status.FromError(err); ok {
		if failed.Code() == codes.DeadlineExceeded {
			return ErrNoAnswer.Error()
		}
		message := failed.Message()
		if _, cause, dialling := strings.Cut(message, `desc = "transport: `); dialling {
			message = strings.TrimSuffix(strings.TrimPrefix(cause, "Error while dialing: "), `"`)
		}
		return fmt.Sprintf("%.200q", message)
	}
	return err.Error()
}
