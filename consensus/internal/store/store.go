// Package store keeps a replica's ledger, Raft log and promises on disk.
//
// Everything is in one Pebble database, except large payloads: those are appended
// once to segment files, and both the Raft log and the ledger point at the same
// bytes. Pebble alone would write each payload at least four times.
//
// After any failure the store refuses all further work, because a write that
// failed may or may not be on disk. Opening it again finds out.
package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const formatVersion = "1"

// The first byte of each key.
const (
	keyVersion  = 'v'
	keyMeta     = 'm' // + name
	keyHead     = 'h'
	keyFrontier = 'f'
	keyRun      = 'r' // + index of its last record; see runs.go
	keyTag      = 't' // + span, tag, index; see tags.go
	keySnapshot = 'c' // + index of its checkpoint
	keySegment  = 'x' // + segment; the value is one past the last record that needs it
	keyLog      = 'y' // + Raft index
	keyStable   = 'z' // + Raft's name; next to keyLog so that one deletion drops both
)

var (
	// ErrDamaged marks data that is not what was written.
	ErrDamaged = errors.New("stored data is damaged")
	// ErrClosed is returned after Close.
	ErrClosed = errors.New("the store is closed")
	// ErrAbsent is returned for a record or log entry that the store does not hold.
	ErrAbsent = errors.New("not stored")
)

// A Store may be read from any goroutine. The ledger has one writer at a time, and so has the Raft log.
type Store struct {
	fs       vfs.FS
	dir      string
	db       *pebble.DB
	segments *segments
	onFault  func(error)
	fault    atomic.Pointer[error]

	// life is held shared by every use of db, which panics once closed.
	life   sync.RWMutex
	closed bool

	// nextSync is set while the Raft log waits for a sync.
	nextSync atomic.Pointer[sharedSync]
	// cuts is odd while records are being taken back.
	cuts atomic.Uint64
	// sharing belongs to the ledger's writer.
	sharing sharing

	mu       sync.Mutex
	head     Head
	tip      frontier
	erased   frontier
	recently cache
}

// Open opens or creates the store in dir. onFault is called once, with the first failure after that.
func Open(fs vfs.FS, dir string, logger *slog.Logger, onFault func(error)) (*Store, error) {
	return (&Store{fs: fs, dir: dir, onFault: onFault}).open(logger, false)
}

// OpenReadOnly opens a store without the changes that recovery makes, which would spoil a second attempt on a damaged one.
func OpenReadOnly(fs vfs.FS, dir string, logger *slog.Logger) (*Store, error) {
	return (&Store{fs: fs, dir: dir, onFault: func(error) {}}).open(logger, true)
}

func (s *Store) open(logger *slog.Logger, readOnly bool) (*Store, error) {
	fs, dir := s.fs, s.dir
	options := &pebble.Options{
		ReadOnly:           readOnly,
		FS:                 prefillingFS{fs},
		FormatMajorVersion: pebble.FormatTableFormatV6,
		MemTableSize:       4 << 20,
		CacheSize:          12 << 20,
		Logger:             pebbleLogger{s, logger},
		EventListener: &pebble.EventListener{
			DataCorruption: func(info pebble.DataCorruptionInfo) { _ = s.fail(info.Details) },
		},
	}
	// Hashes and signatures make up most of the data.
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	options.Levels[0].BlockSize = 16 << 10
	options.Experimental.SpanPolicyFunc = tablesByKind
	var err error
	if s.segments, err = openSegments(fs, fs.PathJoin(dir, "payloads")); err != nil {
		return nil, err
	}
	if s.db, err = openPebble(fs.PathJoin(dir, "ledger"), options); err != nil {
		return nil, errors.Join(s.describe(err), s.segments.close())
	}
	if err := s.load(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// tablesByKind keeps records, their index and the Raft log in tables of their own. All three grow
// only at their end, but a table that held some of each would overlap, and so have Pebble rewrite, every older one.
func tablesByKind(start []byte) (_ pebble.SpanPolicy, end []byte, _ error) {
	for _, kind := range []byte{keyRun, keyTag, keyTag + 1} {
		if len(start) == 0 || start[0] < kind {
			return pebble.SpanPolicy{}, []byte{kind}, nil
		}
	}
	return pebble.SpanPolicy{}, nil, nil
}

// openPebble takes any failure that is not the system's for damage. Pebble marks only some as corruption, and panics at others.
func openPebble(dir string, options *pebble.Options) (db *pebble.DB, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			if err, _ = cause.(error); err == nil {
				err = fmt.Errorf("%v", cause)
			}
		}
		if err != nil && !pebble.IsCorruptionError(err) && !errors.As(err, new(syscall.Errno)) {
			err = fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	}()
	return pebble.Open(dir, options)
}

func (s *Store) load() error {
	version, err := s.get([]byte{keyVersion})
	if errors.Is(err, ErrAbsent) {
		return s.create()
	}
	if err != nil {
		return err
	}
	if string(version) != formatVersion {
		return fmt.Errorf("%s holds version %q of the ledger format, and this program reads version %s", s.dir, version, formatVersion)
	}
	return s.loadHead()
}

func (s *Store) create() error {
	empty := true
	if err := s.scan(nil, nil, func(_, _ []byte) bool { empty = false; return false }); err != nil {
		return err
	}
	if !empty || s.segments.last != 0 {
		return s.Condemn("the start of the database has been lost")
	}
	return s.write(pebble.Sync, func(b *pebble.Batch) { set(b, []byte{keyVersion}, []byte(formatVersion)) })
}

// Close waits for calls in progress.
func (s *Store) Close() (err error) {
	s.life.Lock()
	defer s.life.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	if fault := s.Fault(); fault != nil && !errors.Is(fault, ErrDamaged) {
		// After a failed commit Pebble may hold its own locks for good.
		return s.segments.close()
	}
	return errors.Join(s.db.Close(), s.segments.close())
}

// Fault returns the failure that ended the store's work, or nil.
func (s *Store) Fault() error {
	if fault := s.fault.Load(); fault != nil {
		return *fault
	}
	return nil
}

// Condemn ends the store's work because its caller found the data to be wrong.
func (s *Store) Condemn(format string, args ...any) error {
	return s.fail(fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...)))
}

func (s *Store) describe(err error) error {
	if pebble.IsCorruptionError(err) {
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return fmt.Errorf("the disk holding %s: %w", s.dir, err)
}

func (s *Store) fail(err error) error {
	err = s.describe(err)
	if s.fault.CompareAndSwap(nil, &err) {
		s.onFault(err)
	}
	return err
}

// use runs one access to the disk, and turns its failure into the store's.
func (s *Store) use(access func() error) (err error) {
	s.life.RLock()
	defer s.life.RUnlock()
	if s.closed {
		return ErrClosed
	}
	if fault := s.Fault(); fault != nil {
		return fault
	}
	defer func() {
		// Pebble reports a failed commit by panicking.
		if cause := recover(); cause != nil {
			err = s.fail(fmt.Errorf("%v", cause))
		}
	}()
	if err := access(); err != nil {
		if errors.Is(err, pebble.ErrNotFound) || errors.Is(err, ErrAbsent) {
			return ErrAbsent
		}
		return s.fail(err)
	}
	return nil
}

func (s *Store) get(key []byte) (value []byte, err error) {
	err = s.use(func() error {
		borrowed, closer, err := s.db.Get(key)
		if err != nil {
			return err
		}
		value = bytes.Clone(borrowed)
		return closer.Close()
	})
	return value, err
}

// scan visits the keys from lower up to upper until visit returns false.
func (s *Store) scan(lower, upper []byte, visit func(key, value []byte) bool) error {
	return s.use(func() error {
		iterator, err := s.db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
		if err != nil {
			return err
		}
		for ok := iterator.First(); ok && visit(iterator.Key(), iterator.Value()); {
			ok = iterator.Next()
		}
		return iterator.Close()
	})
}

// set and drop cannot fail on a batch that has no index.
func set(b *pebble.Batch, key, value []byte)    { _ = b.Set(key, value, nil) }
func drop(b *pebble.Batch, lower, upper []byte) { _ = b.DeleteRange(lower, upper, nil) }

func numbered(prefix byte, n uint64) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, 9), prefix), n)
}

func metaKey(name string) []byte { return append([]byte{keyMeta}, name...) }

// Meta returns a named value, or nil.
func (s *Store) Meta(name string) ([]byte, error) {
	value, err := s.get(metaKey(name))
	if errors.Is(err, ErrAbsent) {
		return nil, nil
	}
	return value, err
}

// Promise stores a named value and syncs it.
func (s *Store) Promise(name string, value []byte) error {
	return s.write(pebble.Sync, func(b *pebble.Batch) { set(b, metaKey(name), value) })
}

type pebbleLogger struct {
	store  *Store
	logger *slog.Logger
}

func (pebbleLogger) Infof(string, ...any) {}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.logger.Error("storage error", "error", fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble would go on as if the write had succeeded.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	panic(l.store.fail(fmt.Errorf(format, args...)))
}
