package node_test

import (
	"errors"
	"flag"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
)

const readingPolicy = `version: 1
fluents:
  attack: {channel: fluents, type: ThreatLevelChange, key: service, holds: e.value > 0.5}
channels:
  filters: {open: true, publish: {allow: 'true'}}
  bounds: {open: true, publish: {allow: 'true'}}
  fluents: {open: true, publish: {allow: 'true'}}
  prices: {open: true, publish: {allow: 'true'}}
  durable: {open: true, publish: {allow: 'true'}}
  ward: {publish: {allow: 'true'}, read: {subscribe: "user.name == 'ann'"}}
`

func TestReading(t *testing.T) {
	for name, test := range map[string]func(*cluster){
		"filters cover past and future in one stream": func(c *cluster) { testFilters(c, c.Client(nil), c.Client(c.ann)) },
		"from and to":         func(c *cluster) { testBounds(c, c.Client(nil)) },
		"during a fluent":     func(c *cluster) { testDuring(c, c.Client(nil)) },
		"latest and interval": func(c *cluster) { testSampling(c, c.Client(nil)) },
		"a durable belongs to its owner and its latest reader": func(c *cluster) { testDurable(c, c.Client(c.ann), c.Client(c.bob)) },
		"an idle durable expires":                              func(c *cluster) { testExpiry(c, c.Client(c.ann)) },
		"a waiting reader hears that its durable has expired":  testExpiryWhileAttached,
		"a bad condition is named and leaves no durable":       func(c *cluster) { testBadCondition(c, c.Client(c.bob)) },
		"attachments":                    testAttachments,
		"roll calls":                     testRollCall,
		"health and reflection":          testStockServices,
		"revoking a key ends its stream": func(c *cluster) { testRevocation(c, c.Client(c.ann)) },
	} {
		t.Run(name, func(t *testing.T) { virtually(t, readingPolicy, nil, test) })
	}
}

func testFilters(c *cluster, anyone, ann *client.Client) {
	publishRound := func() {
		c.publish(
			note("filters", "maps", 1), note("filters", "maps.*", 2),
			client.Notification{Channel: "filters", Service: "mail", Type: client.ServiceChange, Subtype: "moved", Value: client.Number(3)},
			client.Notification{Channel: "filters", Service: "mail", Type: client.ContextChange, Value: client.Number(4), Attributes: map[string]client.Value{"bed": client.Number(7)}},
		)
		_, err := ann.Publish(c.ctx, note("filters", "maps", 5))
		c.check(err)
	}
	publishRound()
	cases := []struct {
		query client.Query
		want  []float64
	}{
		{client.Query{Proofs: true}, []float64{1, 2, 3, 4, 5}},
		{client.Query{Service: "maps"}, []float64{1, 5}},
		{client.Query{Service: "maps.*"}, []float64{2}},
		{client.Query{Type: client.ServiceChange}, []float64{3}},
		{client.Query{Subtype: "moved"}, []float64{3}},
		{client.Query{Attributes: map[string]client.Value{"bed": client.Text("7")}}, []float64{4}},
		{client.Query{Where: "e.value > 1 && e.service.startsWith('maps')"}, []float64{2, 5}},
		{client.Query{Where: "e.bed == 7"}, []float64{4}},
		{client.Query{Publishers: []string{"ann"}}, []float64{5}},
	}
	var subscriptions []*client.Subscription
	for _, test := range cases {
		test.query.Channel, test.query.From = "filters", client.Beginning()
		subscriptions = append(subscriptions, c.subscribe(anyone, test.query))
	}
	publishRound()
	publishRound()
	for i, test := range cases {
		c.expect(subscriptions[i], slices.Repeat(test.want, 3)...)
	}
}

func testBounds(c *cluster, anyone *client.Client) {
	c.publish(note("bounds", "maps", 1), note("bounds", "maps", 2))
	middle := c.publish(note("bounds", "maps", 3), note("bounds", "maps", 4)).Time
	c.publish(note("bounds", "maps", 5))
	between := func(from, to client.Position) client.Query {
		return client.Query{Channel: "bounds", From: from, To: to}
	}
	c.expectAll(anyone, between(client.Beginning(), client.Now()), 1, 2, 3, 4, 5)
	c.expectAll(anyone, between(client.AtOffset(2), client.AtOffset(3)), 2, 3)
	c.expectAll(anyone, between(client.AtTime(middle), client.AtTime(middle)), 3, 4)
	c.expectAll(anyone, between(client.Ago(time.Hour), client.AtTime(middle.Add(-1))), 1, 2)

	ahead := c.subscribe(anyone, between(client.AtOffset(3), client.AtOffset(6)))
	cursor := c.expect(ahead, 3).Cursor
	c.publish(note("bounds", "maps", 6), note("bounds", "maps", 7))
	c.expect(ahead, 4, 5, 6)
	c.expectAll(anyone, between(client.AtCursor(cursor), client.Now()), 4, 5, 6, 7)
	c.expectAll(anyone, between(client.Beginning(), client.AtCursor(cursor)), 1, 2, 3)
}

func testDuring(c *cluster, anyone *client.Client) {
	threat := func(level float64) client.Notification {
		return client.Notification{Channel: "fluents", Service: "maps", Type: client.ThreatLevelChange, Value: client.Number(level)}
	}
	c.publish(note("fluents", "maps", 1), threat(1), note("fluents", "maps", 2), note("fluents", "mail", 3))
	c.publish(note("fluents", "maps", 4), threat(0), note("fluents", "maps", 5))
	query := client.Query{Channel: "fluents", Type: client.ContextChange, From: client.Beginning(), To: client.Now(), During: "attack"}
	c.expectAll(anyone, query, 2, 4)
	query.During, query.NotDuring = "", "attack"
	c.expectAll(anyone, query, 1, 3, 5)
}

func testSampling(c *cluster, anyone *client.Client) {
	const interval, updates = 200 * time.Millisecond, 40
	sampled := c.subscribe(anyone, client.Query{Channel: "prices", Interval: interval})
	type span struct {
		service string
		number  int64
	}
	lastIn := map[span]float64{}
	for i := range updates {
		at := c.publish(note("prices", "gold", -1), note("prices", "gold", float64(i)), note("prices", "tin", float64(i))).Time
		for _, service := range []string{"gold", "tin"} {
			lastIn[span{service, at.UnixNano() / int64(interval)}] = float64(i)
		}
	}
	for len(lastIn) > 0 {
		delivery, err := sampled.Next(c.ctx)
		c.check(err)
		in := span{delivery.Service, delivery.Time.UnixNano() / int64(interval)}
		if want, due := lastIn[in]; !due || delivery.Value != client.Number(want) {
			c.t.Fatalf("%v is not the one last update of %v", delivery.Value, in)
		}
		delete(lastIn, in)
	}

	c.publish(note("prices", "gold", 100))
	latest, err := anyone.Latest(c.ctx, client.Query{Channel: "prices"})
	if err != nil || len(latest) != 2 || latest[0].Value != client.Number(updates-1) || latest[1].Value != client.Number(100) {
		c.t.Fatal(latest, err)
	}
}

func (c *cluster) durables(reader *client.Client) []client.Durable {
	c.t.Helper()
	durables, err := reader.Durables(c.ctx)
	c.check(err)
	return durables
}

func testDurable(c *cluster, ann, bob *client.Client) {
	query := client.Query{Channel: "durable", Name: "pager"}
	first := c.subscribe(ann, query)
	c.publish(note("durable", "maps", 1), note("durable", "maps", 2), note("durable", "maps", 3))
	first.Ack(c.expect(first, 1).Cursor)
	c.eventually("the acknowledgement shows as lag", func() bool { return c.durables(ann)[0].Lag == 2 })
	if mine, all := c.durables(bob), c.durables(c.admin); len(mine) != 0 || len(all) != 1 || all[0].Owner != "ann" || all[0].Name != "pager" {
		c.t.Fatalf("bob sees %v, and the admin %v", mine, all)
	}
	c.expectReason(bob.Unsubscribe(c.ctx, "pager"), "unknown_subscription")

	second := c.subscribe(ann, query)
	c.publish(note("durable", "maps", 4))
	c.expect(first, 2, 3)
	c.expectEnd(first, "superseded")
	c.expect(second, 2, 3, 4)
	c.check(ann.Unsubscribe(c.ctx, "pager"))
	c.expectEnd(second, "deleted")
	if left := c.durables(ann); len(left) != 0 {
		c.t.Fatal(left)
	}
}

func testExpiry(c *cluster, ann *client.Client) {
	kept := client.Query{Channel: "durable", Name: "kept", IdleExpiry: time.Hour}
	c.check(c.subscribe(ann, kept).Close())
	// On a slow machine it may expire before it is attached.
	if brief, err := ann.Subscribe(c.ctx, client.Query{Channel: "durable", Name: "brief", IdleExpiry: time.Second}); err == nil {
		brief.Close()
	} else {
		c.expectReason(err, "expired")
	}
	c.eventually("only the idle one has gone", func() bool {
		left := c.durables(ann)
		return len(left) == 1 && left[0].Name == "kept" && left[0].Expires.Sub(left[0].Active) == time.Hour
	})
}

func testBadCondition(c *cluster, bob *client.Client) {
	for _, name := range []string{"", "typo"} {
		_, err := bob.Subscribe(c.ctx, client.Query{Channel: "durable", Name: name, Where: "e.value >> 1"})
		if c.expectReason(err, "bad_filter"); !strings.Contains(err.Error(), "at character 10") {
			c.t.Error(err)
		}
	}
	if left := c.durables(bob); len(left) != 0 {
		c.t.Fatal(left)
	}
}

func testRevocation(c *cluster, ann *client.Client) {
	stream := c.subscribe(ann, client.Query{Channel: "ward"})
	c.publish(note("ward", "bed", 1))
	c.expect(stream, 1)
	c.administer(&api.Command{Action: &api.Command_PutPrincipal{PutPrincipal: &api.Principal{Name: "ann"}}})
	c.publish(note("ward", "bed", 2))
	c.expectEnd(stream, "key_revoked")
}

func TestADurableGetsExactlyWhatItMissedWhileEveryBrokerWasReplaced(t *testing.T) {
	virtually(t, "", nil, func(c *cluster) {
		query := client.Query{Service: "maps", Name: "pager"}
		before := c.subscribe(c.Client(c.ann), query)
		batch := make([]client.Notification, 500)
		for i := range batch {
			batch[i] = note("", "maps", 0)
		}
		c.publish(append(batch, note("", "maps", 1))...)
		records := c.head().Certified
		for range batch {
			before.Ack(c.expect(before, 0).Cursor)
		}
		c.expect(before, 1)
		c.check(before.Close())
		if grown := c.head().Certified - records; grown > 100 {
			c.t.Errorf("500 acknowledgements took up to %d records", grown)
		}

		original := c.instances()
		for slot := 1; slot <= 4; slot++ {
			c.Refresh(slot)
			c.publish(note("", "mail", -1), note("", "maps", float64(1+slot)))
		}
		if slices.ContainsFunc(c.instances(), func(name string) bool { return slices.Contains(original, name) }) {
			c.t.Fatal("an original broker is left")
		}
		after := c.subscribe(c.Client(c.ann), query)
		c.publish(note("", "maps", 6))
		c.expect(after, 1, 2, 3, 4, 5, 6)
	})
}

func TestRetentionGivesAGapButSparesReadersThatKeepUp(t *testing.T) {
	virtually(t, "", &api.Retention{Bytes: 1 << 20}, func(c *cluster) {
		anyone, ann := c.Client(nil), c.Client(c.ann)
		away := client.Query{Name: "away"}
		c.check(c.subscribe(ann, away).Close())
		keepingUp := c.subscribe(ann, client.Query{Name: "keeping up"})
		first := c.publish(note("", "maps", 1), note("", "maps", 2))
		cursor := c.expect(keepingUp, 1).Cursor
		c.expect(keepingUp, 2)
		c.eventually("retention passes the durable that is away", func() bool {
			c.publish(note("", strings.Repeat("x", 4000), 3), client.Notification{Service: "maps", Type: client.ContextChange, Value: client.Number(4),
				Attributes: map[string]client.Value{"padding": client.Text(strings.Repeat("x", 100<<10))}})
			keepingUp.Ack(c.expect(keepingUp, 3, 4).Cursor)
			return c.head().Floor > 30 && c.durables(ann)[0].Gap
		})
		// A newcomer never had the record of either Subscribe, and every reader attaches again.
		c.Refresh(2)
		for _, query := range []client.Query{away, {From: client.AtCursor(cursor)}, {From: client.AtOffset(1)}, {From: client.AtTime(first.Time)}} {
			reader := anyone
			if query.Name != "" {
				reader = ann
			}
			if _, err := reader.Subscribe(c.ctx, query); !errors.Is(err, client.ErrGap) {
				c.t.Errorf("%+v gives %v", query, err)
			}
		}
		c.publish(note("", "maps", 5))
		c.expect(keepingUp, 5)
		if oldest, err := c.subscribe(anyone, client.Query{From: client.Beginning()}).Next(c.ctx); err != nil || oldest.Offset <= 2 {
			c.t.Fatalf("the beginning is at offset %d: %v", oldest.Offset, err)
		}
	})
}

var subscribers = flag.Int("subscribers", 150, "how many subscriptions TestManySubscribersEachGetTheirOwn opens")

func TestManySubscribersEachGetTheirOwn(t *testing.T) {
	c := start(t, "", nil)
	// The readers share this process with the brokers, and the refresher would take their load for an obstruction.
	c.StopRefresher()
	// Nonces at the usual pace would take more than a busy test machine has to spare.
	reader, err := client.New(c.File, client.Options{Timeout: patience, StaleAfter: patience})
	c.check(err)
	defer reader.Close()
	subscriptions := make([]*client.Subscription, *subscribers)
	var batch []client.Notification
	var group errgroup.Group
	group.SetLimit(50)
	for i := range subscriptions {
		service := strconv.Itoa(i)
		batch = append(batch, note("", service, float64(i)))
		group.Go(func() (err error) {
			subscriptions[i], err = reader.Subscribe(c.ctx, client.Query{Service: service})
			return err
		})
	}
	c.check(group.Wait())
	c.publish(batch...)
	c.publish(batch...)
	for i, subscription := range subscriptions {
		c.expect(subscription, float64(i), float64(i))
	}
}
