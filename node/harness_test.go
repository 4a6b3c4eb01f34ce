package node_test

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/testbed"
)

// patience bounds a test. It is meant for a machine that is badly overloaded.
const patience = 5 * time.Minute

// A cluster is a testbed with the principals "ann" and "bob", who have no role.
type cluster struct {
	*testbed.Cluster
	t                testing.TB
	ctx              context.Context
	ann, bob         *signing.PrivateKey
	admin, publisher *client.Client
}

// virtually runs a test on a cluster of its own, in virtual time.
func virtually(t *testing.T, policy string, retention *api.Retention, test func(*cluster)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(startWith(testbed.StartVirtual, t, policy, retention)) })
}

// start is for tests that need sockets, or processors that take time.
func start(t testing.TB, policy string, retention *api.Retention) *cluster {
	return startWith(testbed.Start, t, policy, retention)
}

func startWith(begin func(testbed.T, testbed.Options) *testbed.Cluster, t testing.TB, policy string, retention *api.Retention) *cluster {
	t.Helper()
	c := &cluster{t: t, ann: signing.GenerateKey(), bob: signing.GenerateKey()}
	c.Cluster = begin(t, testbed.Options{Principals: []*api.Principal{principal("ann", c.ann), principal("bob", c.bob)}, Retention: retention})
	c.admin, c.publisher = c.Client(c.AdminKey), c.Client(c.PublisherKey)
	if c = c.in(t); policy != "" {
		c.administer(&api.Command{Action: &api.Command_ApplyPolicy{ApplyPolicy: policy}})
	}
	return c
}

func principal(name string, key *signing.PrivateKey) *api.Principal {
	public := key.Public()
	return &api.Principal{Name: name, Keys: [][]byte{public[:]}}
}

// in returns the cluster for use in a subtest.
func (c cluster) in(t testing.TB) *cluster {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	c.t, c.ctx = t, ctx
	return &c
}

func (c *cluster) check(err error) {
	c.t.Helper()
	testkit.Check(c.t, err)
}

func (c *cluster) administer(command *api.Command) {
	c.t.Helper()
	_, err := c.admin.Administer(c.ctx, command)
	c.check(err)
}

func note(channel, service string, value float64) client.Notification {
	return client.Notification{Channel: channel, Service: service, Type: client.ContextChange, Value: client.Number(value)}
}

// publish sends one batch, and returns the result of its first notification.
func (c *cluster) publish(notifications ...client.Notification) client.Result {
	c.t.Helper()
	results, err := c.publisher.PublishAll(c.ctx, notifications)
	c.check(err)
	return results[0]
}

func (c *cluster) subscribe(reader *client.Client, query client.Query) *client.Subscription {
	c.t.Helper()
	subscription, err := reader.Subscribe(c.ctx, query)
	c.check(err)
	c.t.Cleanup(func() { subscription.Close() })
	return subscription
}

// expect reads deliveries with exactly these values, and returns the last.
func (c *cluster) expect(subscription *client.Subscription, values ...float64) (last client.Delivery) {
	c.t.Helper()
	for i, want := range values {
		var err error
		if last, err = subscription.Next(c.ctx); err != nil || last.Value != client.Number(want) {
			c.t.Fatalf("delivery %d of %v has the value %v: %v", i+1, values, last.Value, err)
		}
	}
	return last
}

// expectAll reads a query that has an end.
func (c *cluster) expectAll(reader *client.Client, query client.Query, want ...float64) {
	c.t.Helper()
	var got []float64
	for delivery, err := range c.subscribe(reader, query).All(c.ctx) {
		c.check(err)
		value, _ := delivery.Value.Number()
		got = append(got, value)
	}
	if !slices.Equal(got, want) {
		c.t.Errorf("%+v gives %v, not %v", query, got, want)
	}
}

func (c *cluster) expectReason(err error, reason string) {
	c.t.Helper()
	if failure := new(client.Error); !errors.As(err, &failure) || failure.Reason != reason {
		c.t.Fatalf("got %v, not %s", err, reason)
	}
}

func (c *cluster) expectEnd(subscription *client.Subscription, reason string) {
	c.t.Helper()
	_, err := subscription.Next(c.ctx)
	c.expectReason(err, reason)
}

func (c *cluster) eventually(what string, holds func() bool) {
	c.t.Helper()
	for !holds() {
		select {
		case <-c.ctx.Done():
			c.t.Fatal("it never came about that ", what)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// dial connects to one slot with stock gRPC.
func (c *cluster) dial(slot int) *grpc.ClientConn {
	c.t.Helper()
	config := &tls.Config{RootCAs: c.File.CertPool(), ServerName: signing.ServerName}
	connection, err := grpc.NewClient(c.File.Slots[slot-1], append(c.DialOptions(),
		grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))...)
	c.check(err)
	c.t.Cleanup(func() { connection.Close() })
	return connection
}

func (c *cluster) status() *api.StatusReply {
	c.t.Helper()
	connection := c.dial(1)
	defer connection.Close()
	var reply *api.StatusReply
	c.eventually("slot 1 signs its status", func() bool {
		reply, _ = api.NewBrokerClient(connection).Status(c.ctx, &api.StatusRequest{})
		return reply.GetHead() != nil
	})
	return reply
}

// head is where slot 1 stands.
func (c *cluster) head() *api.Head {
	c.t.Helper()
	head := new(api.Head)
	c.check(proto.Unmarshal(c.status().Head.Body, head))
	return head
}

// instances names the brokers of the latest roster that slot 1 has.
func (c *cluster) instances() (names []string) {
	c.t.Helper()
	roster, err := c.File.VerifyRoster(c.status().Roster)
	c.check(err)
	for _, member := range roster.Members {
		names = append(names, member.Instance)
	}
	return names
}
