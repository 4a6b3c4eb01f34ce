package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
)

func damageFlip(t *testing.T, path string) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	storageCheck(t, err)
	defer file.Close()
	info, err := file.Stat()
	storageCheck(t, err)
	content := make([]byte, 1)
	_, err = file.ReadAt(content, info.Size()/2)
	storageCheck(t, err)
	_, err = file.WriteAt([]byte{content[0] ^ 1}, info.Size()/2)
	storageCheck(t, err)
}

// Package consensus tries every file in many places. Here the whole cluster answers one fault of each kind.
func TestDamageIsToldAndTheBrokerReplaced(t *testing.T) {
	t.Parallel()
	cluster, logs := devtest.Start(t, devtest.Options{}), t.TempDir()
	c, admin := cluster.Client(cluster.PublisherKey), cluster.Client(cluster.AdminKey)
	receipts := append(storagePublish(t, c, "large", 3, 30<<10), storagePublish(t, c, "small", 3, 10)...)
	truncate := func(t *testing.T, path string) { storageCheck(t, os.Truncate(path, 100)) }

	for _, fault := range []struct {
		slot    int
		files   string
		damage  func(*testing.T, string)
		running bool
	}{
		// Nobody reads these payloads, so only the scrubber can notice.
		{1, "payloads/*.seg", damageFlip, true},
		{2, "ledger/*.log", truncate, false},
		{3, "ledger/MANIFEST-*", damageFlip, false},
		{4, "keys/tls.key", truncate, false},
	} {
		cluster.Healthy()
		// Otherwise a busy machine could have the broker replaced before it has noticed.
		cluster.KillRefresher()
		victim, log := cluster.Broker(fault.slot), filepath.Join(logs, filepath.Base(fault.files))
		// The link outlives the broker's folder.
		storageCheck(t, os.Link(filepath.Join(victim.Dir, "broker.log"), log))
		if !fault.running {
			storageStop(cluster, fault.slot)
		}
		var paths []string
		cluster.Eventually("there is a file "+fault.files, func() bool {
			paths, _ = filepath.Glob(filepath.Join(victim.Dir, "data", fault.files))
			return len(paths) > 0
		})
		for _, path := range paths {
			fault.damage(t, path)
		}
		told := func() bool {
			said, _ := os.ReadFile(log)
			return strings.Contains(string(said), "stored data is damaged")
		}
		if fault.running {
			cluster.Eventually("the broker says that it is damaged", told)
			if problem := cluster.Status().Brokers[fault.slot-1].Problem; problem == "" {
				t.Fatal("status shows no problem")
			}
		}
		cluster.Restart()
		cluster.Eventually("the broker says that its "+fault.files+" is damaged", told)
		cluster.Eventually("the broker with a damaged "+fault.files+" is deleted", func() bool {
			_, err := os.Stat(victim.Dir)
			return os.IsNotExist(err)
		})
		for slot := 1; slot <= 4; slot++ {
			cluster.Eventually("each broker by itself holds every notification", func() bool {
				var held bytes.Buffer
				return admin.Export(t.Context(), slot, &held) == nil && !slices.ContainsFunc(receipts, func(r *client.Receipt) bool {
					return !bytes.Contains(held.Bytes(), []byte(r.Notification.Service))
				})
			})
		}
		receipts = append(receipts, storagePublish(t, c, fault.files, 1, 10)...)
		storageExpect(t, c, client.Beginning(), receipts)
	}
}
