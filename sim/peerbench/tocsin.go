package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
)

var (
	tocsinBin        = flag.String("tocsin-bin", "tocsin", "the tocsin program; LIAR_SLOT, LIAR_WITH and GOMAXPROCS are passed on to it")
	tocsinBrokers    = flag.Int("tocsin-brokers", 4, "4 or 7")
	tocsinRefresh    = flag.String("tocsin-refresh", "", "the interval between refreshes, if not that of `tocsin dev`")
	tocsinPublishers = flag.Int("tocsin-publishers", 0, "publish with this many keys, and sign each notification by itself")
)

// tocsinPort starts the range of `tocsin dev`, which needs even ports too and so stays below the ephemeral ones.
const tocsinPort = 31500

// tocsinSystem is `tocsin dev`, used through the public client.
type tocsinSystem struct {
	ctx        context.Context
	cluster    *cluster
	clients    []*client.Client
	publishers []tocsinPublisher
}

type tocsinPublisher struct {
	*client.Publisher
	sent chan tocsinSent
}

type tocsinSent struct {
	id uint64
	client.Pending
}

func (s *tocsinSystem) Start(ctx context.Context, c *cluster, w workload, l *ledger) (string, error) {
	s.ctx, s.cluster = ctx, c
	version, err := s.startServers(ctx)
	if err != nil {
		return "", err
	}
	reader, err := s.connect("")
	if err != nil {
		return "", err
	}
	var query client.Query
	if w.alerts {
		query.Attributes = map[string]client.Value{"severity": client.Text(wantedSeverity)}
	}
	subscription, err := reader.Subscribe(ctx, query)
	if err != nil {
		return "", err
	}
	go func() {
		for delivery, err := range subscription.All(ctx) {
			if err != nil {
				if !errors.Is(err, client.ErrClosed) {
					l.Fail(err)
				}
				return
			}
			if w.alerts {
				l.DeliveredAlert(alertIn(&delivery.Notification))
			} else {
				l.Delivered(delivery.Sealed.Ciphertext)
			}
		}
	}()
	options, err := s.publisherOptions(ctx)
	if err != nil {
		return "", err
	}
	writer, err := s.connect("publisher.key")
	if err != nil {
		return "", err
	}
	for _, option := range options {
		publisher, err := writer.NewPublisher(option)
		if err != nil {
			return "", err
		}
		p := tocsinPublisher{publisher, make(chan tocsinSent, w.window)}
		s.publishers = append(s.publishers, p)
		go p.acknowledge(ctx, l)
	}
	return fmt.Sprintf("%s, %d brokers, %d publishers", version, *tocsinBrokers, len(options)), nil
}

func (s *tocsinSystem) startServers(ctx context.Context) (version string, err error) {
	c := s.cluster
	bin, err := findGoBinary(*tocsinBin)
	if err != nil {
		return "", err
	}
	var env []string
	for _, name := range []string{"LIAR_SLOT", "LIAR_WITH", "GOMAXPROCS"} {
		env = append(env, name+"="+os.Getenv(name))
	}
	args := []string{"dev", "--dir", c.path("dev"), "--port", strconv.Itoa(tocsinPort), "--brokers", strconv.Itoa(*tocsinBrokers)}
	if *tocsinRefresh != "" {
		args = append(args, "--refresh", *tocsinRefresh)
	}
	if err := c.spawn("dev", env, bin, args...); err != nil {
		return "", err
	}
	c.beforeUsage = func() { c.adoptDescendants(nil) }
	go func() {
		// A broker that is replaced must be counted before it goes.
		for *tocsinRefresh != "" && sleep(ctx, time.Second) {
			c.adoptDescendants(nil)
		}
	}()
	err = poll(ctx, time.Minute, func() error {
		if log, _ := os.ReadFile(c.path("dev.log")); !strings.Contains("\n"+string(log), "\nready") {
			return errors.New("tocsin dev is not ready")
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return c.output(ctx, env, bin, "--version")
}

func (s *tocsinSystem) connect(keyFile string) (*client.Client, error) {
	cluster, err := signing.LoadCluster(s.cluster.path("dev", "cluster.json"))
	if err != nil {
		return nil, err
	}
	var options client.Options
	if keyFile != "" {
		if options.Key, err = signing.LoadKey(s.cluster.path("dev", keyFile)); err != nil {
			return nil, err
		}
	}
	connected, err := client.New(cluster, options)
	if err == nil {
		s.clients = append(s.clients, connected)
	}
	return connected, err
}

func (s *tocsinSystem) publisherOptions(ctx context.Context) (options []client.PublisherOptions, err error) {
	if *tocsinPublishers == 0 {
		return []client.PublisherOptions{{}}, nil
	}
	admin, err := s.connect("admin.key")
	for i := 0; i < *tocsinPublishers && err == nil; i++ {
		key := signing.GenerateKey()
		public := key.Public()
		principal := &api.Principal{Name: "publisher-" + strconv.Itoa(i), Roles: []string{"publisher"}, Keys: [][]byte{public[:]}}
		_, err = admin.Administer(ctx, &api.Command{Action: &api.Command_PutPrincipal{PutPrincipal: principal}})
		options = append(options, client.PublisherOptions{Key: key, MaxBatch: 1})
	}
	return options, err
}

func (p tocsinPublisher) acknowledge(ctx context.Context, l *ledger) {
	for sent := range p.sent {
		if _, err := sent.Wait(ctx); err != nil {
			l.Fail(err)
			return
		}
		l.Acked(sent.id)
	}
}

// Publish carries the body as ciphertext, the one field that holds arbitrary bytes.
func (s *tocsinSystem) Publish(id uint64, body []byte) error {
	return s.send(id, client.Notification{
		Service: "bench", Type: client.ContextChange, Value: client.Number(0), Sealed: &client.Sealed{Ciphertext: body},
	})
}

func (s *tocsinSystem) PublishAlert(a alert) error {
	return s.send(a.Sequence, client.Notification{
		Service: a.Product, Type: client.ThreatLevelChange, Subtype: a.Advisory, Value: client.Number(a.Level),
		Attributes: map[string]client.Value{
			"sequence": client.Number(float64(a.Sequence)), "severity": client.Text(a.Severity), "vendor": client.Text(a.Vendor),
			"title": client.Text(a.Title), "description": client.Text(a.Description), "action": client.Text(a.Action),
			"due": client.Text(a.Due), "notes": client.Text(a.Notes), "exploited": client.Bool(a.Exploited),
		},
	})
}

func alertIn(n *client.Notification) alert {
	text := func(name string) string { return n.Attributes[name].String() }
	sequence, _ := n.Attributes["sequence"].Number()
	exploited, _ := n.Attributes["exploited"].Bool()
	level, _ := n.Value.Number()
	return alert{
		Sequence: uint64(sequence), Product: n.Service, Advisory: n.Subtype, Level: level, Severity: text("severity"), Vendor: text("vendor"),
		Title: text("title"), Description: text("description"), Action: text("action"), Due: text("due"), Notes: text("notes"), Exploited: exploited,
	}
}

func (s *tocsinSystem) send(id uint64, n client.Notification) error {
	p := s.publishers[id%uint64(len(s.publishers))]
	pending, err := p.Send(s.ctx, n)
	if err == nil {
		p.sent <- tocsinSent{id, pending}
	}
	return err
}

func (s *tocsinSystem) Flush(context.Context) error { return nil }

func (s *tocsinSystem) Leader(ctx context.Context) (int, error) {
	status, err := s.clients[0].Status(ctx)
	if err != nil {
		return 0, err
	}
	for _, slot := range status.Report.GetSlots() {
		if int(slot.Slot) == status.Leader && slot.Pid != 0 {
			s.cluster.adoptDescendants(map[int]string{int(slot.Pid): nodeName(status.Leader)})
			return status.Leader, nil
		}
	}
	return 0, errors.New("the cluster has no leader, or its refresher has not said which process that is")
}

func (s *tocsinSystem) Close() {
	for _, connected := range s.clients {
		_ = connected.Close()
	}
}
