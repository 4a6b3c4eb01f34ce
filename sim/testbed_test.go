package sim_test

import (
	"testing"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

func TestOnATestbedAStreamIsExactThroughRefreshAndCrashBesideALiar(t *testing.T) {
	t.Parallel()
	cluster := testbed.Start(t, testbed.Options{})
	if file, err := signing.LoadCluster(cluster.FilePath); err != nil || file.ID != cluster.File.ID {
		t.Fatalf("the cluster file gives %v, %v", file, err)
	}
	lied := cluster.Compromise(2, fault.Tamper())
	c := cluster.Client(cluster.PublisherKey)
	subscription, err := c.Subscribe(t.Context(), client.Query{From: client.Beginning()})
	testkit.Check(t, err)
	for i, upset := range []func(){func() { cluster.Leader() }, func() { cluster.Refresh(1) }, func() { cluster.Crash(3); cluster.Restart(3) }} {
		upset()
		sent := client.Notification{Service: "maps", Type: client.ServiceChange, Value: client.Number(float64(i + 1))}
		testkit.Got(c.Publish(t.Context(), sent))(t)
		if got, err := subscription.Next(t.Context()); err != nil || got.Value != sent.Value {
			t.Fatalf("got %v, %v for %v", got.Value, err, sent.Value)
		}
	}
	if !lied() {
		t.Error("the liar never lied")
	}
}
