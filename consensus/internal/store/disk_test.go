package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tocsin/tocsin/signing"
)

// Direct writes and prefilled logs exist only on a real file system.

func openOnDisk(t *testing.T, dir string) *Store {
	s, err := Open(vfs.Default, dir, slog.New(slog.DiscardHandler), func(error) {})
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func numberedRecord(index uint64) []byte { return fmt.Appendf(nil, "%0300d", index) }

func TestACopyOfAnOpenStoreHoldsAllThatWasSynced(t *testing.T) {
	dir, copied := t.TempDir(), t.TempDir()
	s := openOnDisk(t, dir)
	var items [][]byte
	for _, shape := range [][2]int{{1, 9}, {1, largePayload + 1}, {1, stagingBytes}, {3, stagingBytes + 1}, {1000, 7}, {1, 0}} {
		batch := s.Extend()
		for range shape[0] {
			items = append(items, bytes.Repeat([]byte{byte(len(items) + 1)}, shape[1]))
			batch.Append(numberedRecord(batch.Head.Size), items[len(items)-1], Place{}, nil)
		}
		check(t, batch.Commit())
	}
	// As after a crash, the log ends in zeros and has no trailer.
	check(t, os.CopyFS(copied, os.DirFS(dir)))
	recovered := openOnDisk(t, copied)
	if recovered.Tree() != s.Tree() {
		t.Fatalf("%d of %d records were recovered", recovered.Tree().Size, len(items))
	}
	for i, want := range items {
		record, got, err := recovered.Read(uint64(i), true)
		if err != nil || !bytes.Equal(record, numberedRecord(uint64(i))) || !bytes.Equal(got, want) {
			t.Fatalf("record %d is not what was written: %v", i, err)
		}
	}
}

func TestAFlippedBitInARunOfRecordsIsFound(t *testing.T) {
	for name, look := range map[string]func(*Store) error{
		"reader":   func(s *Store) error { _, _, err := s.Read(200, false); return err },
		"scrubber": func(s *Store) error { return s.Scrub(func(int) bool { return true }) },
	} {
		dir := t.TempDir()
		s := openOnDisk(t, dir)
		batch := s.Extend()
		for index := range uint64(1000) {
			batch.Append(numberedRecord(index), nil, Place{}, nil)
		}
		check(t, batch.Commit())
		check(t, s.Close())
		path := filepath.Join(dir, "payloads", "0000000001.seg")
		segment, err := os.ReadFile(path)
		check(t, err)
		segment[bytes.Index(segment, numberedRecord(200))] ^= 1
		check(t, os.WriteFile(path, segment, 0o600))
		if err := look(openOnDisk(t, dir)); !errors.Is(err, ErrDamaged) {
			t.Errorf("the %s got %v", name, err)
		}
	}
}

func TestALostSegmentOfHashesIsDamageAndNoFork(t *testing.T) {
	dir := t.TempDir()
	s := openOnDisk(t, dir)
	var prefix signing.Tree
	batch := s.Extend()
	for index := range uint64(1024) {
		if batch.Append(numberedRecord(index), nil, Place{}, nil); index == 500 {
			prefix = batch.Tree()
		}
	}
	check(t, batch.Commit())
	batch = s.Extend()
	for range 1024 {
		batch.Append([]byte("short"), nil, Place{}, nil)
	}
	check(t, batch.Commit())
	check(t, s.Close())
	check(t, os.Remove(filepath.Join(dir, "payloads", "0000000001.seg")))
	if holds, err := openOnDisk(t, dir).Holds(prefix); !errors.Is(err, ErrDamaged) {
		t.Errorf("asked for a true prefix, the store says %v, %v", holds, err)
	}
}

func FuzzDecodeRun(f *testing.F) {
	f.Add(uint64(2), appendValue(appendValue(nil, []byte("one")), []byte("two")))
	f.Add(uint64(1), []byte{0, 0})
	f.Fuzz(func(t *testing.T, end uint64, data []byte) {
		if r, ok := decodeRun(end, data, 1); ok && (len(r.values) == 0 || uint64(len(r.values)) > end || r.end() != end) {
			t.Fatalf("a run that ends at %d has %d records from %d", end, len(r.values), r.first)
		}
	})
}
