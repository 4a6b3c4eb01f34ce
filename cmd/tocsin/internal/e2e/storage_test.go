package e2e

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/refresh/cloud"
)

// What the tests of backups, damage and retention share.

var storageCheck = testkit.Check

var storageAwait = testkit.Poll{Every: 20 * time.Millisecond, Patience: devtest.Patience}.Until

// storagePublish sends notifications one by one, for the services name-0 and up, and returns their receipts.
func storagePublish(t testing.TB, publisher *client.Client, name string, count, size int) (receipts []*client.Receipt) {
	t.Helper()
	for i := range count {
		result, err := publisher.Publish(t.Context(), client.Notification{
			Service: fmt.Sprintf("%s-%d", name, i), Type: client.ContextChange, Value: client.Text(strings.Repeat("v", size)),
		})
		storageCheck(t, err)
		receipt, err := result.Receipt()
		storageCheck(t, err)
		receipts = append(receipts, receipt)
	}
	return receipts
}

// storageRead returns what a quorum vouches for from a position up to now.
func storageRead(t testing.TB, reader *client.Client, from client.Position) (deliveries []client.Delivery, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), devtest.Patience)
	defer cancel()
	subscription, err := reader.Subscribe(ctx, client.Query{From: from, To: client.Now(), Type: client.ContextChange})
	if err != nil {
		return nil, err
	}
	defer subscription.Close()
	for delivery, err := range subscription.All(ctx) {
		if err != nil {
			return deliveries, err
		}
		deliveries = append(deliveries, delivery)
	}
	return deliveries, nil
}

// storageExpect checks that exactly the receipts' notifications follow a position, and returns their deliveries.
func storageExpect(t testing.TB, reader *client.Client, from client.Position, receipts []*client.Receipt) []client.Delivery {
	t.Helper()
	deliveries, err := storageRead(t, reader, from)
	storageCheck(t, err)
	if !slices.EqualFunc(deliveries, receipts, func(d client.Delivery, r *client.Receipt) bool {
		return d.Offset == r.Offset && d.Time.Equal(r.Time) && d.Service == r.Notification.Service && d.Value == r.Notification.Value
	}) {
		t.Fatalf("the %d notifications that were read are not the %d that have receipts", len(deliveries), len(receipts))
	}
	return deliveries
}

// storageStop shuts a broker down in order.
func storageStop(cluster *devtest.Cluster, slot int) {
	instance := cluster.Broker(slot).Instance
	cluster.Signal(slot, syscall.SIGTERM)
	cluster.Eventually(instance+" has ended", func() bool {
		return !slices.ContainsFunc(cluster.Running(), func(server cloud.Server) bool { return server.Instance == instance })
	})
}

// storageBytes returns the size of a broker's files. One that is deleted meanwhile counts for nothing.
func storageBytes(broker cloud.Server) (total int64) {
	_ = filepath.WalkDir(filepath.Join(broker.Dir, "data"), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}
