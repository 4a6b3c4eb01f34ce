package e2e

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/testbed"
)

func TestFullDisksAcknowledgeNothingAndRecover(t *testing.T) {
	t.Parallel()
	for name, shown := range map[string]bool{"seen coming": true, "met by a write": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := testbed.StartVirtual(t, testbed.Options{})
				c := cluster.Client(cluster.PublisherKey)
				receipts := storagePublish(t, c, "before", 2, 30<<10)

				freeFirst := cluster.FillDisk(cluster.Leader(), shown)
				receipts = append(receipts, storagePublish(t, c, "one full", 2, 30<<10)...)
				freeFirst()

				before, err := c.Status(t.Context())
				storageCheck(t, err)
				var free []func()
				for slot := 1; slot <= 4; slot++ {
					free = append(free, cluster.FillDisk(slot, shown))
				}
				hasty, err := client.New(cluster.File, client.Options{Key: cluster.PublisherKey, Timeout: 2 * time.Second, DialOptions: cluster.DialOptions()})
				storageCheck(t, err)
				defer hasty.Close()
				// The id makes every attempt the same notification, whichever of them takes effect later.
				doubtful := client.Notification{ID: "1", Service: "all full", Type: client.ContextChange, Value: client.Number(1)}
				storageAwait(t, "the publisher's error names the disk", func() bool {
					result, err := hasty.Publish(t.Context(), doubtful)
					if !errors.Is(err, client.ErrUnknown) && !errors.Is(err, client.ErrUnavailable) {
						t.Fatalf("with every disk full, publishing gave %v, %v", result.Outcome, err)
					}
					return strings.Contains(err.Error(), "the disk holding /broker is full")
				})
				storageExpect(t, c, client.Beginning(), receipts)

				for _, free := range free {
					free()
				}
				result, err := c.Publish(t.Context(), doubtful)
				storageCheck(t, err)
				after, err := c.Status(t.Context())
				storageCheck(t, err)
				same := 0
				for i, member := range after.Roster.Members {
					if member.Instance == before.Roster.Members[i].Instance {
						same++
					}
				}
				// The refresher may be replacing the one that was full first.
				if same < after.Roster.Quorum() {
					t.Fatalf("only %d brokers kept their disks", same)
				}
				receipts = append(receipts, storagePublish(t, c, "after", 1, 30<<10)...)
				deliveries, err := storageRead(t, c, client.Beginning())
				if err != nil || len(deliveries) != len(receipts)+1 || deliveries[4].Offset != result.Offset || deliveries[4].ID != "1" {
					t.Fatalf("%d notifications were read, for %d receipts and one in doubt (%v)", len(deliveries), len(receipts), err)
				}

				// What was written in pieces must be whole after a power cut.
				cluster.StopRefresher()
				for slot := 1; slot <= 4; slot++ {
					cluster.Crash(slot)
				}
				for slot := 1; slot <= 4; slot++ {
					cluster.Restart(slot)
				}
				cluster.StartRefresher()
				if again, err := storageRead(t, c, client.Beginning()); err != nil || len(again) != len(deliveries) {
					t.Fatalf("after a power cut %d of %d notifications were read (%v)", len(again), len(deliveries), err)
				}
			})
		})
	}
}

func TestBrokersWithFullDisksDropTheirLogsAndGoOn(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := testbed.StartVirtual(t, testbed.Options{Retention: &api.Retention{Bytes: 64 << 10}})
		cluster.StopRefresher()
		c := cluster.Client(cluster.PublisherKey)
		storagePublish(t, c, "only in the log", 20, 200<<10)
		kept := storagePublish(t, c, "kept", 12, 10<<10)[10:]
		time.Sleep(time.Second)

		var sizes [5]uint64
		for slot := 1; slot <= 4; slot++ {
			sizes[slot] = cluster.DiskUsed(slot)
			cluster.SizeDisk(slot, sizes[slot])
		}
		time.Sleep(5 * time.Second)
		for slot := 1; slot <= 4; slot++ {
			if now := cluster.DiskUsed(slot); now > sizes[slot]/2 {
				t.Fatalf("slot %d still uses %d of %d bytes", slot, now, sizes[slot])
			}
		}
		storageExpect(t, c, client.AtOffset(kept[0].Offset), append(kept, storagePublish(t, c, "after", 1, 10)...))
	})
}
