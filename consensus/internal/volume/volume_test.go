package volume

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/internal/bucket"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

func recordAt(index uint64) []byte { return []byte{byte(index), byte(index >> 8)} }

// build archives a ledger in volumes between the given bounds. Record i has the tag i%3.
func build(t testing.TB, itemBytes int, bounds ...uint64) (volumes []*peerapi.Volume, objects bucket.Bucket, whole signing.Tree) {
	ledger := new(store.Projection)
	for ledger.Size() < bounds[0] {
		ledger.Add(recordAt(ledger.Size()))
	}
	for _, end := range bounds[1:] {
		b := NewBuilder(1, ledger)
		for i := ledger.Size(); i < end; i++ {
			record := &peerapi.ArchivedRecord{Record: recordAt(i), Items: bytes.Repeat([]byte{byte(i)}, itemBytes), Hashes: ledger.Add(recordAt(i))}
			b.Add(record, &api.Record{}, []store.Tag{{byte(i % 3)}})
		}
		volume, data, err := b.Encode()
		testkit.Check(t, err)
		volumes, objects = append(volumes, volume), withRest{objects, Name(signing.ClusterID{}, volume), data}
	}
	return volumes, objects, ledger.Tree()
}

func open(ctx context.Context, volumes []*peerapi.Volume, objects bucket.Bucket) Reader {
	shelf := NewShelf(ctx, signing.ClusterID{}, func(_ *peerapi.Volume, err error) error { return err })
	shelf.Connect(objects)
	return Reader{shelf, volumes, Until(ctx)}
}

func TestEveryRecordIsFoundReadAndProven(t *testing.T) {
	volumes, objects, whole := build(t, 100<<10, 5, 6, 30, 41)
	r := open(t.Context(), volumes, objects)
	for i := uint64(5); i < 41; i++ {
		record, items, err := r.Read(i, true)
		path, proofErr := store.Subtrees(r.Subtree).ProveRecord(whole.Size, i)
		if err != nil || proofErr != nil || !whole.Includes(i, record, path) || len(items) != 100<<10 || items[0] != byte(i) {
			t.Fatalf("record %d is %v: %v, %v", i, record, err, proofErr)
		}
		next, err := r.Next(store.Tag{0}, i, 40)
		none, noneErr := r.Next(store.Tag{3}, i, 41)
		if want := min((i+2)/3*3, 40); next != want || none != 41 || err != nil || noneErr != nil {
			t.Fatalf("from %d the tag is at %d, not %d, and a tag of no record at %d: %v, %v", i, next, want, none, err, noneErr)
		}
	}
	for _, outside := range []uint64{4, 41} {
		if _, _, err := r.Read(outside, false); !errors.Is(err, store.ErrAbsent) {
			t.Fatalf("record %d: %v", outside, err)
		}
	}
}

func TestEveryChangedByteIsNoticed(t *testing.T) {
	volumes, objects, _ := build(t, 3, 2, 7)
	good := objects.(withRest)
	for at := range good.rest {
		flipped := slices.Clone(good.rest)
		flipped[at] ^= 1 << (at % 8)
		for _, data := range [][]byte{flipped, good.rest[:at]} {
			if _, _, err := open(t.Context(), volumes, withRest{nil, good.name, data}).Read(4, true); !errors.Is(err, ErrDamaged) {
				t.Fatalf("a change at byte %d gives %v", at, err)
			}
		}
	}
}

// A hungBucket is a mount that heeds no context.
type hungBucket struct {
	bucket.Bucket
	reads   *atomic.Int32
	revived chan struct{}
}

func (b hungBucket) Read(ctx context.Context, name string, offset, size uint64) ([]byte, error) {
	b.reads.Add(1)
	<-b.revived
	return b.Bucket.Read(ctx, name, offset, size)
}

func TestAStoreThatHangsTakesFewReadsAndIsUsedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		volumes, objects, _ := build(t, 1, 0, 4)
		hung := hungBucket{objects, new(atomic.Int32), make(chan struct{})}
		r := open(t.Context(), volumes, hung)
		for range 3 * mostReads {
			if _, _, err := r.Read(1, true); !errors.Is(err, errNoAnswer) {
				t.Fatal(err)
			}
			time.Sleep(2 * failureRest)
		}
		if reads := hung.reads.Load(); reads != mostReads {
			t.Fatalf("%d reads hang", reads)
		}
		close(hung.revived)
		if _, _, err := r.Read(1, true); err != nil {
			t.Fatal(err)
		}
	})
}

// FuzzVolume gives the decoders bytes that have the right hash, as a forged save point could.
func FuzzVolume(f *testing.F) {
	volumes, objects, _ := build(f, 3, 2, 7)
	data := objects.(withRest).rest
	f.Add(data[:volumes[0].IndexBytes], data[volumes[0].IndexBytes:])
	f.Fuzz(func(t *testing.T, index, page []byte) {
		_, _ = decodeSavePoint(index)
		indexHash, pageHash := sha256.Sum256(index), sha256.Sum256(page)
		volume := &peerapi.Volume{First: 2, End: 7, IndexBytes: uint64(len(index)), IndexHash: indexHash[:]}
		if c, err := (part{volume: volume, hash: pageHash[:], first: 2, end: 7}).decode(page); err == nil && len(c.records) != 5 {
			t.Fatalf("a page of five records has %d", len(c.records))
		}
		r := open(t.Context(), []*peerapi.Volume{volume}, withRest{nil, Name(signing.ClusterID{}, volume), slices.Concat(index, page)})
		for i := uint64(2); i < 7; i++ {
			_, _, _ = r.Read(i, true)
			_, _ = store.Subtrees(r.Subtree).ProveRecord(7, i)
			if next, err := r.Next(store.Tag{1}, i, 7); err == nil && next > 7 {
				t.Fatalf("a search up to record 7 gives %d", next)
			}
		}
	})
}
