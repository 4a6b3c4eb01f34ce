package node_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
)

const limitingPolicy = `version: 1
channels:
  pub: {open: true, publish: {allow: 'true'}}
  paced: {open: true, publish: {allow: 'true'}}
limits:
  principals:
    ann: {rate: 50}
    bob: {rate: 1}
  anonymous: {subscriptions: 2, rate: 100}
`

func TestLimits(t *testing.T) {
	for name, test := range map[string]func(*cluster){
		"the client waits out a rate and keeps its order":       testPacedPublisher,
		"a debt is named, and holds up nobody else":             testDebt,
		"an anonymous connection has a rate":                    testPacedReader,
		"an anonymous connection has a number of subscriptions": testReaderCount,
		"a newcomer does not charge for history":                testNewcomer,
	} {
		t.Run(name, func(t *testing.T) { virtually(t, limitingPolicy, nil, test) })
	}
}

func testPacedPublisher(c *cluster) {
	publisher, err := c.Client(c.ann).NewPublisher(client.PublisherOptions{MaxBatch: 10})
	c.check(err)
	began := time.Now()
	var pending []client.Pending
	for i := range 200 {
		sent, err := publisher.Send(c.ctx, note("paced", "maps", float64(i)))
		c.check(err)
		pending = append(pending, sent)
	}
	for i, sent := range pending {
		if result, err := sent.Wait(c.ctx); err != nil || result.Offset != uint64(i+1) {
			c.t.Fatalf("notification %d has offset %d: %v", i+1, result.Offset, err)
		}
	}
	if took := time.Since(began); took < 2*time.Second {
		c.t.Errorf("200 notifications at 50 a second took %v", took)
	}
}

func testDebt(c *cluster) {
	// The second request is out of turn, so it gets no record whether it is taken or not.
	probe := c.batch(c.bob, signing.NewStreamID(time.Now()), 2, "probe")
	c.submit(api.NewBrokerClient(c.dial(1)), c.batch(c.bob, signing.NewStreamID(time.Now()), 1, make([]string, 1000)...))
	reply, err := api.NewBrokerClient(c.dial(1)).Submit(c.ctx, probe)
	if deferral := reply.GetDeferral(); deferral.GetReason() != "rate_limited" || deferral.RetryAfter < int64(10*time.Minute) {
		c.t.Fatal(reply, err)
	}
	c.publish(note("", "maps", 1))
}

func testPacedReader(c *cluster) {
	began := time.Now()
	batch := slices.Repeat([]client.Notification{note("paced", "bulk", 1)}, 301)
	c.publish(batch...)
	c.expect(c.subscribe(c.Client(nil), client.Query{Channel: "paced", Service: "bulk", From: client.Beginning(), Source: 1}), slices.Repeat([]float64{1}, 301)...)
	if took := time.Since(began); took < time.Second {
		c.t.Errorf("301 deliveries at 100 a second took %v", took)
	}
}

func testReaderCount(c *cluster) {
	c.StopRefresher()
	defer c.StartRefresher()
	crowded := api.NewBrokerClient(c.dial(1))
	attach := func(c *cluster, broker api.BrokerClient) error {
		a, err := c.attach(broker, &api.Attach{Slot: 1, Subscription: c.encode(&api.Subscription{Channel: "pub", Service: new("nothing")})})
		c.check(err)
		_, err = a.Recv()
		return err
	}
	brief := *c
	var leave context.CancelFunc
	brief.ctx, leave = context.WithCancel(c.ctx)
	defer leave()
	c.check(attach(&brief, crowded))
	c.check(attach(c, crowded))
	if err := attach(c, crowded); status.Code(err) != codes.ResourceExhausted {
		c.t.Fatalf("a third subscription gives %v", err)
	}
	c.check(attach(c, api.NewBrokerClient(c.dial(1))))
	leave()
	c.eventually("the place is free again", func() bool { return attach(c, crowded) == nil })
}

func testNewcomer(c *cluster) {
	published := c.publish(slices.Repeat([]client.Notification{note("", "maps", 1)}, 1000)...).Time
	c.administer(&api.Command{Action: &api.Command_ApplyPolicy{ApplyPolicy: strings.Replace(limitingPolicy, "bob:", "publisher:", 1)}})
	time.Sleep(time.Until(published.Add(3 * time.Second))) // The batch is history now.
	c.Refresh(1)
	newcomer, request := api.NewBrokerClient(c.dial(1)), c.batch(c.PublisherKey, signing.NewStreamID(time.Now()), 1, "next")
	c.eventually("the newcomer takes a request", func() bool {
		reply, err := newcomer.Submit(c.ctx, request)
		if err != nil || reply.GetDeferral().GetReason() == "rate_limited" {
			c.t.Fatal(reply, err)
		}
		return reply.GetReceipt() != nil
	})
}

// costlyCondition uses up the cost limit on every notification.
var costlyCondition = func() string {
	list := "[" + strings.Repeat("1,", 59) + "1]"
	return fmt.Sprintf("%[1]s.all(a, %[1]s.all(b, %[1]s.all(c, e.value > 0)))", list)
}()

func TestAFloodAndCostlyFiltersStarveNobodyAndEvictNobody(t *testing.T) {
	c := start(t, "version: 1\nchannels: {pub: {open: true, publish: {allow: 'true'}}}", nil)
	// Each broker has given half of this process's processors to filters, as if it had the process to itself.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4 * runtime.GOMAXPROCS(0)))
	before := c.instances()
	victim := c.subscribe(c.Client(nil), client.Query{Service: "maps", Where: "e.value >= 0"})
	hog := c.Client(nil)
	for range 50 {
		c.subscribe(hog, client.Query{Where: costlyCondition})
	}

	flooding, stop := context.WithCancel(c.ctx)
	var flooders sync.WaitGroup
	defer flooders.Wait()
	defer stop()
	var flooded atomic.Int64
	flood, ann := slices.Repeat([]client.Notification{note("", "flood", 1)}, 2000), c.Client(c.ann)
	for range 8 {
		flooders.Go(func() {
			for flooding.Err() == nil {
				if _, err := ann.PublishAll(flooding, flood); err == nil {
					flooded.Add(int64(len(flood)))
				}
			}
		})
	}
	// The hog's filters have days of work before them, so the victim is served beside them or not at all.
	for i := 0.0; i < 10 || flooded.Load() < 20_000; i++ {
		c.publish(note("", "maps", i))
		c.expect(victim, i)
	}
	if after := c.instances(); !slices.Equal(before, after) {
		t.Errorf("the brokers were %v, and are %v", before, after)
	}
}

func TestRequestsThatAreNeverInTurnLeaveRoomForOthers(t *testing.T) {
	virtually(t, "version: 1\nchannels: {pub: {open: true, publish: {allow: 'true'}}}", nil, func(c *cluster) {
		broker, large := api.NewBrokerClient(c.dial(1)), slices.Repeat([]string{strings.Repeat("x", 250<<10)}, 4)
		for i := range 5 {
			key, stream := signing.GenerateKey(), signing.NewStreamID(time.Now())
			c.administer(&api.Command{Action: &api.Command_PutPrincipal{PutPrincipal: principal(fmt.Sprint("jammer ", i), key)}})
			c.submit(broker, c.batch(key, stream, 1, "known here"))
			pipeline, err := broker.Pipeline(c.ctx)
			c.check(err)
			for sequence := range uint64(18) {
				c.check(pipeline.Send(&api.Requests{Requests: []*api.Request{c.batch(key, stream, 3+sequence, large...)}}))
			}
			if message, err := pipeline.Recv(); err != nil || message.Replies[0].GetDeferral() == nil {
				c.t.Fatal(message, err)
			}
		}
		if reply, err := broker.Submit(c.ctx, c.batch(c.PublisherKey, signing.NewStreamID(time.Now()), 1, large...)); reply.GetReceipt() == nil {
			c.t.Fatal(reply, err)
		}
	})
}
