package e2e

import (
	"errors"
	"testing"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
)

func TestRetentionIsOnAndANewcomerJoinsATrimmedLedger(t *testing.T) {
	t.Parallel()
	cluster := devtest.Start(t, devtest.Options{})
	settings, err := cluster.Client(cluster.AdminKey).Settings(t.Context())
	if err != nil || settings.RetentionAgeSeconds != 30*24*3600 || settings.RetentionBytes != 8<<30 {
		t.Fatalf("a new cluster has the settings %+v (%v)", settings, err)
	}
	cluster.MustRun("settings", "retention", "--size", "256KiB", "--key", cluster.AdminKey)
	c := cluster.Client(cluster.PublisherKey)
	first := storageExpect(t, c, client.Beginning(), storagePublish(t, c, "first", 1, 10))[0]

	const written, kept = 40 * 30 << 10, 256 << 10
	last := storagePublish(t, c, "bulk", 40, written/40)[38:]
	cluster.Refresh(1)
	if copied := storageBytes(cluster.Broker(1)); copied > 3*kept {
		t.Fatalf("a newcomer holds %d bytes of a ledger that keeps %d of %d", copied, kept, written)
	}

	// Without slot 4, the newcomer must vouch.
	cluster.Healthy()
	cluster.KillBroker(4)
	storageExpect(t, c, client.AtOffset(last[0].Offset), last)
	for _, from := range []client.Position{client.AtCursor(first.Cursor), client.AtOffset(1), client.AtTime(first.Time)} {
		if deliveries, err := storageRead(t, c, from); !errors.Is(err, client.ErrGap) || len(deliveries) > 0 {
			t.Fatalf("reading from an erased place gave %d notifications and %v", len(deliveries), err)
		}
	}
}
