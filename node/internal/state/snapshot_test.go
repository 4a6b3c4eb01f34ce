package state_test

import (
	"bytes"
	"crypto/sha256"
	"strconv"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/node/internal/ledgertest"
	"github.com/tocsin/tocsin/signing"
)

// fullLedger has something in every part of its state.
func fullLedger(t ledgertest.T) *ledgertest.Ledger {
	l := ledgertest.New(t)
	l.Must(l.As("admin").Apply(`version: 1
channels: {pub: {open: true, publish: {allow: 'true'}}}
fluents: {hot: {channel: pub, type: ContextChange, key: service, holds: e.value > 0}}`))
	l.Must(l.As("publisher").Publish("pub", withID("a", 1)))
	l.Must(l.As("reader").Acknowledge("pager", l.Must(l.As("reader").Subscribe(durable("pager"))), l.Cursor(2)))
	l.Must(l.As("reader").Subscribe(durable("gone")))
	l.Must(l.As("reader").Unsubscribe("gone"))
	l.Checkpoint(0)
	return l
}

func TestAFailedRestoreKeepsTheState(t *testing.T) {
	l := fullLedger(t)
	before, later := l.Machine.State(), bytes.Clone(l.Snapshots[l.Last().Index])
	later[1]++
	if err := l.Machine.Restore(later); err == nil || !strings.Contains(err.Error(), "format version 3") || l.Machine.State() != before {
		t.Fatal(err)
	}
}

func FuzzRestore(f *testing.F) {
	seed := fullLedger(f)
	f.Add(seed.Snapshots[seed.Last().Index])
	f.Fuzz(func(t *testing.T, snapshot []byte) {
		machine := seed.Restored(0)
		if len(snapshot) == 0 || machine.Restore(snapshot) != nil {
			return
		}
		first, err := machine.Snapshot()
		testkit.Check(t, err)
		testkit.Check(t, machine.Restore(first))
		if second, err := machine.Snapshot(); err != nil || !bytes.Equal(first, second) {
			t.Fatalf("a snapshot changed on its way through a machine: %v", err)
		}
	})
}

// BenchmarkDurables shows what a full subscription table costs the state machine.
func BenchmarkDurables(b *testing.B) {
	for _, count := range []int{0, 100_000} {
		l := ledgertest.New(b)
		for i := range count {
			subscribe := durable("pager-" + strconv.Itoa(i))
			subscribe.Subscription.Service = new("https://maps.example/v1/" + strconv.Itoa(i))
			l.Must(l.As("reader").Subscribe(subscribe))
		}
		l.Checkpoint(0)
		checkpoint := l.Last().Index
		b.Run("publish/"+strconv.Itoa(count), func(b *testing.B) {
			body, items := l.Batch("pub", note("https://maps.example/v1/7", 1))
			request := l.As("publisher").Sign(signing.NewStreamID(l.Now), 1, body, items)
			entry := *l.Last()
			for b.Loop() {
				entry.Request, entry.Record = request, &api.Record{Time: l.Now.UnixNano(), Outcome: l.Machine.Decide(request, entry.Index, l.Now)}
				l.Must(entry.Record.Outcome)
				l.Machine.Apply(&entry)
				request.Body.Sequence++
			}
		})
		b.Run("snapshot and hash/"+strconv.Itoa(count), func(b *testing.B) {
			for b.Loop() {
				snapshot, err := l.Machine.Snapshot()
				testkit.Check(b, err)
				sha256.Sum256(snapshot)
			}
			b.ReportMetric(float64(len(l.Snapshots[checkpoint])), "state-bytes")
		})
		b.Run("restore/"+strconv.Itoa(count), func(b *testing.B) {
			for b.Loop() {
				l.Restored(checkpoint)
			}
		})
	}
}
