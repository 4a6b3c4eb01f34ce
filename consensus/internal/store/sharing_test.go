package store

import (
	"bytes"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const mebibyte = 1 << 20

// logAndKeep logs a block, and keeps its first bytes as the items of a record.
func logAndKeep(t *testing.T, s *Store, log *Log, block []byte, kept int) {
	check(t, log.Append(t.Context(), []LogEntry{{Term: 2, Block: block}}, nil))
	entry, err := log.Read(log.Last())
	check(t, err)
	batch := s.Extend()
	batch.Append([]byte("record"), entry.Block[:kept], entry.Place, nil)
	check(t, batch.Commit())
}

func TestWhatTheLedgerDoesNotKeepGoesWithTheLog(t *testing.T) {
	const blocks, kept = 5 * segmentBytes / mebibyte, largePayload
	disk := vfs.NewMem()
	s := open(t, disk)
	defer s.Close()
	log, err := s.OpenLog()
	check(t, err)
	for i := range blocks {
		logAndKeep(t, s, log, bytes.Repeat([]byte{byte(i)}, mebibyte), kept)
	}
	check(t, s.StartEpoch(Head{Size: blocks}, nil))
	// The first segment is bought on trust, and the last is still open.
	if used := diskBytes(disk); used > 2*segmentBytes+8*mebibyte {
		t.Errorf("keeping %d bytes takes %d", blocks*kept, used)
	}
	for i := range blocks {
		if _, items, err := s.Read(uint64(i), true); err != nil || !bytes.Equal(items, bytes.Repeat([]byte{byte(i)}, kept)) {
			t.Fatalf("record %d has lost its items: %v", i, err)
		}
	}
}

func TestOrdinaryTrafficIsNeverCopied(t *testing.T) {
	s := open(t, vfs.NewMem())
	defer s.Close()
	log, err := s.OpenLog()
	check(t, err)
	for range 3 * segmentBytes / mebibyte {
		logAndKeep(t, s, log, make([]byte, mebibyte), mebibyte*9/10)
	}
	if copies := s.segments.tails[forLedger].end; copies.segment != 0 {
		t.Fatalf("the ledger has made its own copies, up to %v", copies)
	}
}

func TestASnapshotGoesWithTheNextCheckpointThoughItsRecordsStay(t *testing.T) {
	disk := vfs.NewMem()
	s := open(t, disk)
	defer s.Close()
	const checkpoints = 8
	for index := range uint64(checkpoints) {
		batch := s.Extend()
		batch.Append([]byte("record"), make([]byte, largePayload), Place{}, nil)
		batch.KeepSnapshot(index, bytes.Repeat([]byte{byte(index)}, 4*mebibyte))
		check(t, batch.Commit())
		// Certificates trail, so a later snapshot is stored already.
		check(t, s.Retain(max(index, 2)-2, 0, 0))
	}
	check(t, s.StartEpoch(Head{Size: checkpoints}, nil))
	if used := diskBytes(disk); used > 16*mebibyte {
		t.Errorf("three snapshots of 4 MiB take %d bytes", used)
	}
	for index := uint64(checkpoints - 3); index < checkpoints; index++ {
		if state, err := s.Snapshot(index); err != nil || state[0] != byte(index) {
			t.Errorf("snapshot %d is lost: %v", index, err)
		}
	}
}
