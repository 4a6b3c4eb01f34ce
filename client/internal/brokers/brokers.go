// Package brokers is a client's view of a cluster: a connection to each slot, and what the brokers have proved.
//
// It believes no single broker. A roster counts only if it chains to the root key, and the client never goes back
// to a lower one. Nothing is sent on a stream until its other end has shown the TLS key that this roster lists.
// The leader's slot is only a hint, which can cost time but not truth.
package brokers

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"

	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/signing"
)

const (
	// maxReplyBytes bounds what a broker can make the client decode at once.
	maxReplyBytes = 2 << 20
	// windowBytes is gRPC's flow-control window for each stream.
	windowBytes = 4 << 20
)

// A Set is the brokers of one cluster. It also owns the client's goroutines, so that one Close ends them all.
type Set struct {
	Cluster *signing.Cluster
	// Timeout is how long to keep trying without progress.
	Timeout time.Duration
	Trust   *Trust
	Leader  LeaderHint

	credentials credentials.TransportCredentials
	dialOptions []grpc.DialOption
	// ctx ends with Close, which waits for the workers.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu          sync.Mutex
	connections map[int]*Connection
	// lastProven spares a call for each further notification of one record.
	lastProven Proven
}

// New returns a set that connects when first used.
func New(cluster *signing.Cluster, timeout time.Duration, options []grpc.DialOption) (*Set, error) {
	c := &Set{
		Cluster: cluster, Timeout: timeout, Trust: &Trust{cluster: cluster, raised: make(chan struct{})},
		credentials: credentials.NewTLS(&tls.Config{MinVersion: tls.VersionTLS13, RootCAs: cluster.CertPool(), ServerName: signing.ServerName}),
		dialOptions: append(dialOptions(), options...), connections: map[int]*Connection{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	for slot := 1; slot <= len(cluster.Slots); slot++ {
		if _, err := c.Connection(slot); err != nil {
			c.Close()
			return nil, fmt.Errorf("slot %d: %w", slot, err)
		}
	}
	return c, nil
}

// Context ends with Close.
func (c *Set) Context() context.Context { return c.ctx }

func dialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		// A slot's address is unanswered for a moment at each refresh, so gRPC's own back-off is far too long.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.2, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 5 * time.Second,
		}),
		grpc.WithInitialWindowSize(windowBytes),
		grpc.WithInitialConnWindowSize(4 * windowBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
	}
}

// Close ends the goroutines and the connections.
func (c *Set) Close() {
	c.mu.Lock()
	c.cancel()
	connections := c.connections
	c.connections = nil
	c.mu.Unlock()
	for _, connection := range connections {
		_ = connection.grpc.Close() // It fails only if it was closed before.
	}
	c.workers.Wait()
}

// Spawn runs work in a goroutine that Close waits for. It reports false after Close.
func (c *Set) Spawn(work func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.workers.Go(work)
	return true
}

// Slots returns the size of the cluster, which a restore may have changed since its file was written.
func (c *Set) Slots() int {
	if roster, _ := c.Trust.Current(); roster != nil {
		return len(roster.Members)
	}
	return len(c.Cluster.Slots)
}

// Unavailable is the error for too few answers, unless the caller has stopped the work.
func (c *Set) Unavailable(ctx context.Context, reason, detail string) error {
	if c.ctx.Err() != nil {
		return failure.ErrClosed
	}
	return failure.WithContext(ctx, failure.Because(failure.ErrUnavailable, reason, detail))
}
