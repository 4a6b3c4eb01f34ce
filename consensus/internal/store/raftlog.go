package store

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// The newest entries stay in memory, since replication and the ledger want them at once.
const (
	cachedLogEntries = 256
	cachedLogBytes   = 4 << 20
)

// A LogEntry is one entry of the Raft log.
type LogEntry struct {
	Term uint64
	// Block is empty for a leader's first entry.
	Block []byte
	// Place is where Block lies, if it is in a segment.
	Place Place
}

type storedEntry struct {
	term uint64
	// total counts the bytes of the log up to and including this entry.
	total uint64
	block payload
}

// A Log is the current epoch's Raft log. Entry 1, the configuration, is implied and has term 1.
type Log struct {
	store *Store

	mu   sync.Mutex
	last uint64
	// recent ends with entry `last`.
	recent []storedEntry
}

// OpenLog reads the Raft log. It must not be used after the next [Store.StartEpoch].
func (s *Store) OpenLog() (*Log, error) {
	l := &Log{store: s, last: 1}
	logged := map[uint64]bool{}
	intact := true
	err := s.scan([]byte{keyLog}, []byte{keyLog + 1}, func(key, value []byte) bool {
		entry, ok := decodeEntry(value)
		l.last++
		logged[entry.block.place.segment] = true
		intact = ok && binary.BigEndian.Uint64(key[1:]) == l.last
		return intact
	})
	if err == nil && !intact {
		err = s.Condemn("entry %d of the Raft log is missing or malformed", l.last)
	}
	s.segments.setLogged(logged)
	return l, err
}

func decodeEntry(value []byte) (storedEntry, bool) {
	d := decoder{rest: value}
	entry := storedEntry{term: d.number(), total: d.number(), block: d.payload()}
	return entry, !d.broken
}

// Last returns the index of the last entry.
func (l *Log) Last() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last
}

func (l *Log) stored(index uint64) (storedEntry, error) {
	if index == 1 {
		return storedEntry{term: 1}, nil
	}
	l.mu.Lock()
	if index > l.last || index == 0 {
		l.mu.Unlock()
		return storedEntry{}, ErrAbsent
	}
	if back := l.last - index; back < uint64(len(l.recent)) {
		defer l.mu.Unlock()
		return l.recent[len(l.recent)-1-int(back)], nil
	}
	l.mu.Unlock()
	value, err := l.store.get(numbered(keyLog, index))
	if err != nil {
		return storedEntry{}, err
	}
	entry, _ := decodeEntry(value) // OpenLog has checked the encoding.
	return entry, nil
}

// Describe returns an entry's term, the size of its block, and the bytes of the log up to its end.
func (l *Log) Describe(index uint64) (term, size, total uint64, err error) {
	entry, err := l.stored(index)
	return entry.term, entry.block.size, entry.total, err
}

// Read returns an entry with its block.
func (l *Log) Read(index uint64) (LogEntry, error) {
	entry, err := l.stored(index)
	if err != nil {
		return LogEntry{}, err
	}
	block, err := l.store.fetch(entry.block)
	if errors.Is(err, ErrAbsent) {
		err = l.store.Condemn("the block of Raft entry %d is missing", index)
	}
	return LogEntry{entry.term, block, entry.block.place}, err
}

// Append adds entries after the last and syncs them.
//
// If apply is set, it is called as soon as they can be read, and is to have their records written. One sync then does for both.
// The end of ctx says that no records will come. The entries are synced all the same.
func (l *Log) Append(ctx context.Context, entries []LogEntry, apply func()) error {
	last := l.Last()
	previous, err := l.stored(last)
	if err != nil {
		return err
	}
	added := make([]storedEntry, len(entries))
	payloads := make([]*payload, len(entries))
	total := previous.total
	for i, entry := range entries {
		total += uint64(len(entry.Block))
		added[i] = storedEntry{entry.Term, total, newPayload(entry.Block, Place{})}
		payloads[i] = &added[i].block
	}
	if err := l.store.spill(payloads, forLog); err != nil {
		return err
	}
	err = l.store.write(&pebble.WriteOptions{Sync: apply == nil}, func(b *pebble.Batch) {
		for i, entry := range added {
			value := binary.AppendUvarint(binary.AppendUvarint(nil, entry.term), entry.total)
			set(b, numbered(keyLog, last+1+uint64(i)), entry.block.appendTo(value))
		}
	})
	if err != nil {
		return err
	}
	if l.remember(added); apply == nil {
		return nil
	}
	return l.store.shareSync(ctx, apply)
}

func (l *Log) remember(added []storedEntry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	total := added[len(added)-1].total
	l.last += uint64(len(added))
	l.recent = append(l.recent, added...)
	for len(l.recent) > cachedLogEntries || total-l.recent[0].total > cachedLogBytes {
		l.recent[0] = storedEntry{}
		l.recent = l.recent[1:]
	}
}

// Truncate drops the entries from index on, which must be above 1.
func (l *Log) Truncate(index uint64) error {
	l.mu.Lock()
	l.last, l.recent = min(l.last, index-1), nil
	l.mu.Unlock()
	return l.store.write(pebble.Sync, func(b *pebble.Batch) { drop(b, numbered(keyLog, index), []byte{keyLog + 1}) })
}

// Get returns one of Raft's own values, or nil.
func (l *Log) Get(name []byte) ([]byte, error) {
	value, err := l.store.get(append([]byte{keyStable}, name...))
	if errors.Is(err, ErrAbsent) {
		return nil, nil
	}
	return value, err
}

// Set stores one of Raft's own values and syncs it.
func (l *Log) Set(name, value []byte) error {
	return l.store.write(pebble.Sync, func(b *pebble.Batch) { set(b, append([]byte{keyStable}, name...), value) })
}
