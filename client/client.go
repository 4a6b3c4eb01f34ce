package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"

	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/signing/seal"
)

const (
	defaultTimeout    = 10 * time.Second
	defaultStaleAfter = 3 * time.Second
	// maxReplyBytes bounds what a broker can make the client decode at once.
	maxReplyBytes = 2 << 20
	// windowBytes is gRPC's flow-control window for each stream.
	windowBytes = 4 << 20
)

// Options configure a [Client]. The zero value reads open channels.
type Options struct {
	// Key signs whatever the client publishes, administers or reads under a policy.
	Key *signing.PrivateKey
	// Timeout is how long to keep trying without progress before [ErrUnknown] or [ErrUnavailable]. The default is 10 s.
	Timeout time.Duration
	// StaleAfter is how long a feed may go without a fresh quorum before it is [Stale]. The default is 3 s.
	StaleAfter time.Duration
	// Seal, if it is set, seals all that the client publishes, blinds the attributes of its queries,
	// and opens what it receives.
	Seal *seal.Box
	// DialOptions are added to each slot's connection, for dialers and interceptors.
	DialOptions []grpc.DialOption
}

// A Client talks to one cluster. It is safe for concurrent use, and one is enough for a program.
type Client struct {
	cluster *signing.Cluster
	options Options
	trust   *trust
	leader  leaderHint
	pace    pace
	roll    roll
	// handles counts the links that have been made.
	handles atomic.Uint64

	// ctx ends with Close, which waits for the workers.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu          sync.Mutex
	connections map[int]*connection

	conduitsMu sync.Mutex
	conduits   []*conduit

	sharedMu sync.Mutex
	// shared carries the synchronous calls.
	shared *Publisher
}

// New returns a client. It connects when first used.
func New(cluster *signing.Cluster, options Options) (*Client, error) {
	if cluster == nil {
		return nil, failure(ErrInvalid, "a client needs a cluster")
	}
	if _, err := cluster.Encode(); err != nil {
		return nil, failure(ErrInvalid, "cluster: %v", err)
	}
	if options.Timeout < 0 || options.StaleAfter < 0 {
		return nil, failure(ErrInvalid, "a timeout cannot be negative")
	}
	options.Timeout = cmp.Or(options.Timeout, defaultTimeout)
	options.StaleAfter = max(cmp.Or(options.StaleAfter, defaultStaleAfter), 10*time.Millisecond)
	options.DialOptions = append(dialOptions(cluster), options.DialOptions...)
	c := &Client{cluster: cluster, options: options, trust: newTrust(cluster), connections: map[int]*connection{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	for slot := 1; slot <= len(cluster.Slots); slot++ {
		if _, err := c.connection(slot); err != nil {
			_ = c.Close() // The first error says more.
			return nil, fmt.Errorf("slot %d: %w", slot, err)
		}
	}
	return c, nil
}

func dialOptions(cluster *signing.Cluster) []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{
			MinVersion: tls.VersionTLS13, RootCAs: cluster.CertPool(), ServerName: signing.ServerName,
		})),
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

// Close ends the client's publishers and subscriptions without waiting for results, and closes its connections.
func (c *Client) Close() error {
	c.mu.Lock()
	c.cancel()
	connections := c.connections
	c.connections = nil
	c.mu.Unlock()
	for _, connection := range connections {
		_ = connection.grpc.Close() // It fails only if it was closed before.
	}
	c.workers.Wait()
	return nil
}

// spawn runs work in a goroutine that Close waits for. It reports false after Close.
func (c *Client) spawn(work func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.workers.Go(work)
	return true
}

// slots returns the size of the cluster, which a restore may have changed since its file was written.
func (c *Client) slots() int {
	if roster, _ := c.trust.current(); roster != nil {
		return len(roster.Members)
	}
	return len(c.cluster.Slots)
}

// retryDelay is short while trouble is new, since an epoch change takes milliseconds, and grows with it.
func retryDelay(troubleSince time.Time) time.Duration {
	return min(max(time.Since(troubleSince)/8, 4*time.Millisecond), 500*time.Millisecond)
}

// sleep reports false if the context ended first.
func sleep(ctx context.Context, delay time.Duration) bool {
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// signal wakes whoever waits on a channel of capacity 1.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
