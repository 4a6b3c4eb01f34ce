package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"golang.org/x/mod/sumdb/tlog"
	"pgregory.net/rapid"

	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

var check = testkit.Check

func open(t testkit.T, fs vfs.FS) *Store {
	s, err := Open(fs, "data", slog.New(slog.DiscardHandler), func(error) {})
	check(t, err)
	return s
}

// naiveRoot is RFC 6962's definition.
func naiveRoot(records [][]byte) signing.Hash {
	if len(records) == 1 {
		return tlog.RecordHash(records[0])
	}
	split := 1
	for 2*split < len(records) {
		split *= 2
	}
	return tlog.NodeHash(naiveRoot(records[:split]), naiveRoot(records[split:]))
}

func TestTheLedgerMatchesAListThroughCutsErasuresAndCrashes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk := vfs.NewCrashableMem()
		s := open(t, disk)
		defer func() { check(t, s.Close()) }()
		var records, items [][]byte
		floor, made := 0, 0
		extend := func(t *rapid.T) {
			batch := s.Extend()
			for range rapid.IntRange(1, 12).Draw(t, "records") {
				made++
				records = append(records, fmt.Append(nil, made))
				items = append(items, bytes.Repeat([]byte{byte(made)}, rapid.SampledFrom([]int{0, 9, largePayload - 1, largePayload - 1, largePayload}).Draw(t, "size")))
				batch.Append(records[len(records)-1], items[len(items)-1], Place{}, []Tag{{byte(made % 3)}})
			}
			check(t, batch.Commit())
		}
		extend(t)
		for range 12 {
			switch rapid.IntRange(0, 4).Draw(t, "action") {
			case 0:
				size := rapid.IntRange(floor+1, len(records)).Draw(t, "cut")
				check(t, s.StartEpoch(Head{Size: uint64(size)}, nil))
				records, items = records[:size], items[:size]
			case 1:
				floor = rapid.IntRange(floor, len(records)-1).Draw(t, "floor")
				batch := s.Extend()
				batch.KeepSnapshot(uint64(floor), []byte("state"))
				check(t, batch.Commit())
				check(t, s.Retain(uint64(floor), uint64(floor), uint64(floor)))
			case 2:
				disk = disk.CrashClone(vfs.CrashCloneCfg{})
				check(t, s.Close())
				s = open(t, disk)
			default:
				extend(t)
			}
		}
		tree := signing.Tree{Size: uint64(len(records)), Root: naiveRoot(records)}
		if s.Tree() != tree {
			t.Fatal("the roots differ")
		}
		for i := range records {
			index := uint64(i)
			record, stored, err := s.Read(index, true)
			if i < floor {
				if !errors.Is(err, ErrAbsent) {
					t.Fatalf("erased record %d gave %v", i, err)
				}
				continue
			}
			check(t, err)
			path, err := s.Subtrees().ProveRecord(tree.Size, index)
			check(t, err)
			prefix := signing.Tree{Size: index + 1, Root: naiveRoot(records[:i+1])}
			proof, err := s.Subtrees().ProvePrefix(tree.Size, prefix.Size)
			check(t, err)
			held, err := s.Holds(prefix)
			check(t, err)
			if !bytes.Equal(record, records[i]) || !bytes.Equal(stored, items[i]) || !tree.Includes(index, record, path) || !tree.Extends(prefix, proof) || !held {
				t.Fatalf("record %d or a proof of it is wrong", i)
			}
			want := i
			for ; want < len(records); want++ {
				var number int
				if _, _ = fmt.Sscan(string(records[want]), &number); number%3 == 0 {
					break
				}
			}
			if next, err := s.Next(Tag{}, index, tree.Size); err != nil || next != uint64(want) {
				t.Fatalf("the next tagged record from %d is %d, not %d (%v)", i, next, want, err)
			}
		}
	})
}

func TestALoggedPayloadIsWrittenOnceAndOutlivesTheLog(t *testing.T) {
	disk := vfs.NewMem()
	s := open(t, disk)
	defer s.Close()
	log, err := s.OpenLog()
	check(t, err)
	block := bytes.Repeat([]byte("0123456789"), largePayload)
	check(t, log.Append(t.Context(), []LogEntry{{Term: 2, Block: block}}, nil))
	entry, err := log.Read(2)
	check(t, err)
	batch := s.Extend()
	batch.Append([]byte("record"), block[3:], entry.Place.Plus(3), nil)
	check(t, batch.Commit())
	check(t, s.StartEpoch(Head{Size: 1}, nil))
	_, items, err := s.Read(0, true)
	check(t, err)
	if !bytes.Equal(items, block[3:]) || s.segments.last != 1 || s.segments.tails[forLog].end.offset != uint64(len(block)) {
		t.Fatalf("%d bytes were written for a block of %d, or the items are wrong", s.segments.tails[forLog].end.offset, len(block))
	}
}

func TestSegmentsThatNoRecordUsesGoWithTheLog(t *testing.T) {
	s := open(t, vfs.NewMem())
	defer s.Close()
	log, err := s.OpenLog()
	check(t, err)
	for range 3 {
		check(t, log.Append(t.Context(), []LogEntry{{Term: 2, Block: make([]byte, segmentBytes)}}, nil))
	}
	entry, err := log.Read(2)
	check(t, err)
	batch := s.Extend()
	batch.Append([]byte("record"), entry.Block[:10], entry.Place, nil)
	check(t, batch.Commit())
	check(t, s.StartEpoch(Head{Size: 1}, nil))
	left, err := s.segments.list()
	check(t, err)
	if slices.Sort(left); !slices.Equal(left, []uint64{1, 4}) {
		t.Fatalf("segments %v are left, not the one in use and a fresh one for the next log", left)
	}
}

func TestRetentionFreesSegments(t *testing.T) {
	disk := vfs.NewMem()
	for range 4 {
		s := open(t, disk)
		batch := s.Extend()
		batch.Append([]byte("record"), make([]byte, largePayload), Place{}, nil)
		check(t, errors.Join(batch.Commit(), s.Close()))
	}
	s := open(t, disk)
	defer s.Close()
	check(t, s.Retain(3, 2, 2))
	if left, _ := s.segments.list(); len(left) != 2 {
		t.Fatalf("segments %v are left for two records", left)
	}
}

func TestAFlippedBitIsNeverServed(t *testing.T) {
	disk := vfs.NewMem()
	s := open(t, disk)
	defer s.Close()
	batch := s.Extend()
	batch.Append([]byte("record"), make([]byte, largePayload), Place{}, nil)
	check(t, batch.Commit())
	flip(t, disk, s.segments.name(1), 100)
	if _, _, err := s.Read(0, true); !errors.Is(err, ErrDamaged) || s.Promise("lock", nil) == nil {
		t.Fatalf("reading gave %v, or the store went on", err)
	}
}

func TestAFailedSyncIsNoSuccess(t *testing.T) {
	failing := &errorfs.Toggle{Injector: errorfs.ErrInjected.If(errorfs.Writes)}
	s := open(t, errorfs.Wrap(vfs.NewMem(), failing))
	defer s.Close()
	failing.On()
	if err := s.Promise("lock", []byte("value")); err == nil || !strings.Contains(err.Error(), "the disk holding data") {
		t.Fatalf("a write that failed gave %v", err)
	}
}

func TestLostWritesAreNoticed(t *testing.T) {
	s := open(t, vfs.NewMem())
	defer s.Close()
	check(t, s.Mark(Progress{1, 2, 30, 30}))
	check(t, s.CheckMark(Progress{1, 3, 20, 0}))
	if err := s.CheckMark(Progress{1, 2, 29, 29}); !errors.Is(err, ErrDamaged) {
		t.Fatalf("a shorter ledger in the same epoch gave %v", err)
	}
}

func TestAScrubFindsDamageThatNobodyReads(t *testing.T) {
	for name, damage := range map[string]func(*testing.T, *Store){
		"nothing":  func(*testing.T, *Store) {},
		"snapshot": func(t *testing.T, s *Store) { flip(t, s.fs, s.segments.name(2), largePayload-1) },
		"payload":  func(t *testing.T, s *Store) { flip(t, s.fs, s.segments.name(1), 40*largePayload-1) },
		"segment":  func(t *testing.T, s *Store) { check(t, s.fs.Remove(s.segments.name(1))) },
		"record":   func(t *testing.T, s *Store) { check(t, s.db.Delete(numbered(keyRun, 39), nil)) },
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, vfs.NewMem())
			defer s.Close()
			batch := s.Extend()
			for range 40 {
				batch.Append([]byte("record"), make([]byte, largePayload), Place{}, nil)
			}
			batch.KeepSnapshot(39, make([]byte, largePayload))
			check(t, batch.Commit())
			damage(t, s)
			pauses := 0
			err := s.Scrub(func(int) bool { pauses++; return true })
			if name == "nothing" && (err != nil || pauses != 2) {
				t.Fatalf("a sound store gave %v after %d pauses", err, pauses)
			}
			if name != "nothing" && !errors.Is(s.Fault(), ErrDamaged) {
				t.Fatalf("the scrub gave %v", err)
			}
		})
	}
}

func flip(t *testing.T, disk vfs.FS, name string, at int64) {
	file, err := disk.OpenReadWrite(name, vfs.WriteCategoryUnspecified)
	check(t, err)
	var content [1]byte
	_, err = file.ReadAt(content[:], at)
	check(t, err)
	_, err = file.WriteAt([]byte{content[0] ^ 1}, at)
	check(t, errors.Join(err, file.Close()))
}

func TestUnderRetentionTheDiskLevelsOff(t *testing.T) {
	const written, kept, step = 128 << 20, 4 << 20, 1 << 20
	// Beside what is kept there are two segments, or Pebble's logs and the tables that it has yet to compact.
	for size, ceiling := range map[int]int64{largePayload: kept + 2*segmentBytes + step, largePayload / 2: 48 << 20} {
		disk := vfs.NewMem()
		s := open(t, disk)
		items := make([]byte, size)
		for range written / step {
			batch := s.Extend()
			for range step / size {
				batch.Append([]byte("record"), items, Place{}, nil)
			}
			end := batch.Head.Size
			batch.KeepSnapshot(end-1, []byte("state"))
			check(t, batch.Commit())
			floor := end - min(end, uint64(kept/size))
			check(t, s.Retain(end-1, floor, floor))
		}
		for began := time.Now(); diskBytes(disk) > ceiling; time.Sleep(10 * time.Millisecond) {
			if time.Since(began) > time.Minute {
				t.Fatalf("with payloads of %d bytes, keeping %d takes %d", size, kept, diskBytes(disk))
			}
		}
		check(t, s.Close())
	}
}

func diskBytes(disk vfs.FS) (total int64) {
	for _, dir := range []string{"data/ledger", "data/payloads"} {
		names, _ := disk.List(dir)
		for _, name := range names {
			if info, err := disk.Stat(disk.PathJoin(dir, name)); err == nil {
				total += info.Size()
			}
		}
	}
	return total
}
