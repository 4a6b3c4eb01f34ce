package openstack

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
)

// patience bounds each wait. It is never a measure of speed.
const patience = 5 * time.Minute

// An operator has the program, and the folder that `tocsin init` made.
type operator struct {
	binary, dir string
	cluster     *signing.Cluster
}

func buildTocsin(t *testing.T) string {
	binary := filepath.Join(t.TempDir(), "tocsin")
	mustRun(t, "go", "build", "-o", binary, "../../cmd/tocsin/nosim")
	return binary
}

func newOperator(t *testing.T, binary, slots string) *operator {
	o := &operator{binary: binary, dir: filepath.Join(t.TempDir(), "keys")}
	mustRun(t, binary, "init", "--dir", o.dir, "--slots", slots)
	var err error
	o.cluster, err = signing.LoadCluster(o.file("cluster.json"))
	must(t, err)
	return o
}

func (o *operator) file(name string) string { return filepath.Join(o.dir, name) }

// status returns what `tocsin status` prints, and whether it finds the cluster healthy.
func (o *operator) status(t *testing.T, flags ...string) (text string, healthy bool) {
	output, err := exec.CommandContext(t.Context(), o.binary, append([]string{"status", "--cluster", o.file("cluster.json")}, flags...)...).Output()
	return string(output), err == nil
}

// A broker is what `tocsin status --json` says of one slot.
type broker struct{ Instance, Image string }

// awaitBrokers returns each slot's broker, once the cluster is healthy.
func (o *operator) awaitBrokers(t *testing.T) []broker {
	t.Helper()
	var text string
	await(t, "a healthy cluster", func() (healthy bool, seen any) {
		text, healthy = o.status(t, "--json")
		return healthy, text
	})
	var status struct{ Brokers []broker }
	must(t, json.Unmarshal([]byte(text), &status))
	return status.Brokers
}

func mustRun(t *testing.T, program string, arguments ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, arguments...)
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return string(output)
}

// await polls until check passes, and otherwise shows what it last saw.
func await(t *testing.T, what string, check func() (ok bool, seen any)) {
	t.Helper()
	for round, start := 0, time.Now(); ; round++ {
		ok, seen := check()
		if ok {
			return
		}
		if time.Since(start) > patience || t.Failed() {
			t.Fatalf("still waiting for %s; last saw: %v", what, seen)
		}
		time.Sleep(min(20*time.Millisecond<<min(round/4, 8), time.Second))
	}
}

// counter is the service that a load publishes about.
const counter = "counter"

// A load is one publisher that counts, and one unbroken subscriber that checks the count.
type load struct {
	ticks                    *time.Ticker
	sent, delivered          atomic.Int64
	longestGap               atomic.Int64
	stopSending, stopReading context.CancelFunc
	sending                  sync.WaitGroup
}

// startLoad publishes that many notifications in each tenth of a second.
func (o *operator) startLoad(t *testing.T, burst int) *load {
	key, err := signing.LoadKey(o.file("publisher.key"))
	must(t, err)
	c, err := client.New(o.cluster, client.Options{Key: key, Timeout: patience})
	must(t, err)
	subscription, err := c.Subscribe(t.Context(), client.Query{Service: counter, From: client.Now()})
	must(t, err)
	publisher, err := c.NewPublisher(client.PublisherOptions{})
	must(t, err)

	l := &load{ticks: time.NewTicker(100 * time.Millisecond)}
	var reading sync.WaitGroup
	var needed context.Context
	needed, l.stopReading = context.WithCancel(t.Context())
	report := func(err error) {
		if err != nil && needed.Err() == nil {
			t.Errorf("load: %v", err)
		}
	}
	var sending context.Context
	sending, l.stopSending = context.WithCancel(t.Context())
	l.sending.Go(func() { report(l.publish(t.Context(), sending.Done(), publisher, burst)) })
	reading.Go(func() { report(l.read(needed, subscription)) })
	t.Cleanup(func() {
		l.sending.Wait()
		reading.Wait()
		c.Close()
	})
	return l
}

func (l *load) publish(ctx context.Context, stop <-chan struct{}, publisher *client.Publisher, burst int) error {
	for {
		select {
		case <-stop:
			return nil
		case <-l.ticks.C:
		}
		var pending []client.Pending
		for range burst {
			count := client.Text(strconv.FormatInt(l.sent.Add(1), 10))
			sent, err := publisher.Send(ctx, client.Notification{Service: counter, Type: client.ContextChange, Value: count})
			if err != nil {
				return err
			}
			pending = append(pending, sent)
		}
		for _, sent := range pending {
			if _, err := sent.Wait(ctx); err != nil {
				return err
			}
		}
	}
}

func (l *load) read(ctx context.Context, subscription *client.Subscription) error {
	last := time.Now()
	for delivery, err := range subscription.All(ctx) {
		if err != nil {
			return err
		}
		if want := strconv.FormatInt(l.delivered.Load()+1, 10); delivery.Value.String() != want {
			return fmt.Errorf("notification %s came where %s was due", delivery.Value, want)
		}
		l.longestGap.Store(max(l.longestGap.Load(), int64(time.Since(last))))
		l.delivered.Add(1)
		last = time.Now()
	}
	return fmt.Errorf("the subscription ended after %d notifications", l.delivered.Load())
}

// awaitFlow waits for a notification that has not yet been sent, and returns the longest gap since the last call.
func (l *load) awaitFlow(t *testing.T) time.Duration {
	t.Helper()
	sent := l.sent.Load()
	await(t, "a new delivery", func() (bool, any) { return l.delivered.Load() > sent, l.delivered.Load() })
	return time.Duration(l.longestGap.Swap(0)).Round(time.Millisecond)
}

// finish wants everything that was sent to have been acknowledged and delivered, once and in order.
func (l *load) finish(t *testing.T) {
	t.Helper()
	l.stopSending()
	l.sending.Wait()
	await(t, "the last delivery", func() (bool, any) { return l.delivered.Load() == l.sent.Load(), l.delivered.Load() })
	l.stopReading()
	t.Logf("%d notifications were acknowledged and delivered in order", l.sent.Load())
}
