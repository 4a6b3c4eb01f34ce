package client

import (
	"context"
	"errors"
	"iter"
	"time"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

var errPending = errors.New("client: not built yet")

// Options configure a [Client]. The zero value reads open channels.
type Options struct {
	// Key signs whatever the client publishes, administers or reads under a policy.
	Key *signing.PrivateKey
	// Timeout is how long to keep trying without progress before [ErrUnknown] or [ErrUnavailable]. The default is 10 s.
	Timeout time.Duration
	// StaleAfter is how long a feed may go without a fresh quorum before it is [Stale]. The default is 3 s.
	StaleAfter time.Duration
	// DialOptions are added to each slot's connection, for dialers and interceptors.
	DialOptions []grpc.DialOption
}

// A Client is safe for concurrent use.
type Client struct{}

// New returns a client. It connects when first used.
func New(*signing.Cluster, Options) (*Client, error) { return nil, errPending }

// Close ends the client's publishers and subscriptions.
func (c *Client) Close() error { return errPending }

// Publish sends one notification and waits. The error is nil only for Accepted and Duplicate.
func (c *Client) Publish(context.Context, Notification) (Result, error) { return Result{}, errPending }

// PublishAll sends notifications of one channel as one request, which is accepted or refused whole.
// A conflict shows only in its own result.
func (c *Client) PublishAll(context.Context, []Notification) ([]Result, error) {
	return nil, errPending
}

// PublisherOptions configure a [Publisher].
type PublisherOptions struct {
	// Key replaces the client's.
	Key *signing.PrivateKey
	// MaxBatch bounds the notifications under one signature.
	MaxBatch int
}

// A Publisher pipelines notifications in order. After an unknown or rejected one, all later ones fail.
type Publisher struct{}

// NewPublisher opens an ordered stream of notifications.
func (c *Client) NewPublisher(PublisherOptions) (*Publisher, error) { return nil, errPending }

// Send queues a notification. It blocks only while the window is full.
func (p *Publisher) Send(context.Context, Notification) (Pending, error) {
	return Pending{}, errPending
}

// Flush waits until everything sent so far has a result.
func (p *Publisher) Flush(context.Context) error { return errPending }

// Close gives up on whatever has no result yet.
func (p *Publisher) Close() error { return errPending }

// Pending is a notification on its way.
type Pending struct{}

// Done is closed when the result is known.
func (p Pending) Done() <-chan struct{} { return nil }

// Wait returns the result. The error is nil only for Accepted and Duplicate.
func (p Pending) Wait(context.Context) (Result, error) { return Result{}, errPending }

// An Outcome is how a request ended.
type Outcome string

// The outcomes.
const (
	Accepted  Outcome = "accepted"
	Duplicate Outcome = "duplicate"
	Conflict  Outcome = "conflict"
	Refused   Outcome = "refused"
	Rejected  Outcome = "rejected"
	Unknown   Outcome = "unknown"
	Unsent    Outcome = "unsent"
)

// A Result is the end of one notification or command.
type Result struct {
	Outcome Outcome
	Offset  uint64
	Time    time.Time
}

// Receipt builds the proof of a certified result.
func (r Result) Receipt() (*Receipt, error) { return nil, errPending }

// A Receipt proves offline what became of one notification. Its JSON form is one line of a receipts file.
type Receipt struct {
	Notification Notification
	Outcome      Outcome
	Offset       uint64
	Time         time.Time
	Publisher    string
}

// Verify checks the proof, and every field against it.
func (r *Receipt) Verify(*signing.Cluster) error { return errPending }

// Validate checks all that does not depend on the cluster's policy.
func (n Notification) Validate() error { return errPending }

// A Subscription is one verified stream.
type Subscription struct{}

// Subscribe returns once the start is fixed. The context bounds only that.
func (c *Client) Subscribe(context.Context, Query) (*Subscription, error) { return nil, errPending }

// Next returns the next delivery, or io.EOF after Query.To.
func (s *Subscription) Next(context.Context) (Delivery, error) { return Delivery{}, errPending }

// All yields deliveries until the end, or an error.
func (s *Subscription) All(context.Context) iter.Seq2[Delivery, error] { return nil }

// Buffered returns how many deliveries Next has ready.
func (s *Subscription) Buffered() int { return 0 }

// Cursor resumes after what Next has returned.
func (s *Subscription) Cursor() Cursor { return Cursor{} }

// Stale reports whether the feed lacks a fresh quorum.
func (s *Subscription) Stale() bool { return true }

// Ack marks a durable subscription done up to a cursor. Acknowledgements are sent in batches, and on Close.
func (s *Subscription) Ack(Cursor) {}

// Close ends the subscription.
func (s *Subscription) Close() error { return errPending }

// Latest returns the last match of each service, type and subtype.
func (c *Client) Latest(context.Context, Query) ([]Delivery, error) { return nil, errPending }

// Status is the cluster as its brokers describe it.
type Status struct {
	// Roster is the highest that the client has verified.
	Roster *signing.Roster
	// Brokers[i] is slot i+1.
	Brokers []BrokerStatus
	// Leader is the slot that f+1 brokers name, or 0.
	Leader int
	// Time is the median of the brokers' clocks.
	Time time.Time
	// Report is the refresher's latest verified heartbeat, or nil.
	Report *api.Report
}

// BrokerStatus is one slot's answer.
type BrokerStatus struct {
	Slot int
	// Head is nil, and Err says why, unless the broker signed it under the status's roster.
	Head *api.Head
	Err  error
}

// Status asks every broker. It fails only if none gives a valid roster.
func (c *Client) Status(context.Context) (*Status, error) { return nil, errPending }

// Administer sends an admin command, filling in its cluster and generation, and waits for the verdict.
func (c *Client) Administer(context.Context, *api.Command) (Result, error) {
	return Result{}, errPending
}
