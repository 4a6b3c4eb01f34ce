package client

import (
	"cmp"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/client/internal/brokers"
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/client/internal/reading"
	"github.com/tocsin/tocsin/client/internal/sending"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/signing/seal"
)

const (
	defaultTimeout    = 10 * time.Second
	defaultStaleAfter = 3 * time.Second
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
	options Options
	brokers *brokers.Set
	sending *sending.Hub
	reading *reading.Hub
	// unpacked holds the channels on which calls may not share a request.
	unpacked sync.Map
}

// New returns a client. It connects when first used.
func New(cluster *signing.Cluster, options Options) (*Client, error) {
	if cluster == nil {
		return nil, failure.New(ErrInvalid, "a client needs a cluster")
	}
	if _, err := cluster.Encode(); err != nil {
		return nil, failure.New(ErrInvalid, "cluster: %v", err)
	}
	if options.Timeout < 0 || options.StaleAfter < 0 {
		return nil, failure.New(ErrInvalid, "a timeout cannot be negative")
	}
	options.Timeout = cmp.Or(options.Timeout, defaultTimeout)
	options.StaleAfter = max(cmp.Or(options.StaleAfter, defaultStaleAfter), 10*time.Millisecond)
	if options.Seal != nil && options.Key != nil {
		options.Seal = options.Seal.ForPublisher(options.Key.Secret("sealed content"))
	}
	set, err := brokers.New(cluster, options.Timeout, options.DialOptions)
	if err != nil {
		return nil, err
	}
	return &Client{options: options, brokers: set, sending: &sending.Hub{Set: set, Key: options.Key}, reading: &reading.Hub{Set: set, Key: options.Key, StaleAfter: options.StaleAfter}}, nil
}

// Cluster returns what the client was made with. A cursor means something only there, so store its ID beside one.
func (c *Client) Cluster() *signing.Cluster { return c.brokers.Cluster }

// Close ends the client's publishers and subscriptions without waiting for results, and closes its connections.
func (c *Client) Close() error {
	c.brokers.Close()
	return nil
}
