package store

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	segmentBytes  = 32 << 20
	segmentSuffix = ".seg"
	// Each write is of whole pages, so it never touches bytes that were synced before.
	pageBytes = 4 << 10
	// stagingBytes is the most that one system call writes.
	stagingBytes = 512 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Place is where a payload lies in a segment file. The zero value is nowhere.
type Place struct {
	segment, offset uint64
}

// Plus returns the place n bytes further on.
func (p Place) Plus(n int) Place {
	if p.segment != 0 {
		p.offset += uint64(n)
	}
	return p
}

// A purpose says how long a payload is needed. A segment is removed whole, so each purpose has segments of its own.
type purpose int

const (
	// forLog lasts as long as the Raft log, unless the ledger shares it: see [sharing].
	forLog purpose = iota
	// forLedger lasts until retention passes its record.
	forLedger
	// forSnapshot lasts until the next checkpoint, and so always starts a segment.
	forSnapshot
	purposes
)

// A tail is the segment that is being written for one purpose.
type tail struct {
	// file is nil until the first write: a file that a crash may have torn is never extended.
	file vfs.File
	end  Place
}

// segments is a folder of append-only files, numbered from 1.
type segments struct {
	fs     vfs.FS
	path   string
	folder vfs.File
	// ahead is what was last read beyond a small payload.
	ahead atomic.Pointer[stretch]

	mu    sync.Mutex
	tails [purposes]tail
	// last is the highest number in use.
	last uint64
	// staging starts at a page of memory.
	staging []byte
	// logged holds the segments that the Raft log points into.
	logged map[uint64]bool
}

func openSegments(fs vfs.FS, path string) (*segments, error) {
	if err := MakeFolder(fs, path); err != nil {
		return nil, err
	}
	s := &segments{fs: fs, path: path, logged: map[uint64]bool{}}
	numbers, err := s.list()
	if err != nil {
		return nil, err
	}
	for _, number := range numbers {
		s.last = max(s.last, number)
	}
	s.folder, err = fs.OpenDir(path)
	return s, err
}

func (s *segments) name(number uint64) string {
	return s.fs.PathJoin(s.path, fmt.Sprintf("%010d%s", number, segmentSuffix))
}

func (s *segments) list() ([]uint64, error) {
	names, err := s.fs.List(s.path)
	var numbers []uint64
	for _, name := range names {
		if number, err := strconv.ParseUint(strings.TrimSuffix(name, segmentSuffix), 10, 64); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}

// append writes the payloads one after another, syncs them, and returns the place of the first.
func (s *segments) append(payloads [][]byte, why purpose) (Place, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &s.tails[why]
	if t.file == nil || t.end.offset >= segmentBytes || why == forSnapshot {
		if err := s.rotate(t); err != nil {
			return Place{}, err
		}
	}
	start := t.end
	if why == forLog {
		s.logged[start.segment] = true
	}
	staged := 0
	for _, payload := range payloads {
		for len(payload) > 0 {
			if staged == len(s.staging) {
				if err := s.write(t, staged); err != nil {
					return Place{}, err
				}
				staged = 0
			}
			n := copy(s.staging[staged:], payload)
			staged, payload = staged+n, payload[n:]
		}
	}
	if err := s.write(t, staged); err != nil {
		return Place{}, err
	}
	return start, t.file.SyncData()
}

// write adds the first bytes of staging, and zeros up to the end of their last page.
func (s *segments) write(t *tail, staged int) error {
	pages := s.staging[:(staged+pageBytes-1)/pageBytes*pageBytes]
	clear(pages[staged:])
	_, err := t.file.WriteAt(pages, int64(t.end.offset))
	t.end = t.end.Plus(len(pages))
	return err
}

func alignedBuffer(size int) []byte {
	buffer := make([]byte, size+pageBytes)
	skip := pageBytes - int(reflect.ValueOf(buffer).Pointer()%pageBytes)
	return buffer[skip : skip+size]
}

func (s *segments) rotate(t *tail) error {
	if err := t.close(); err != nil {
		return err
	}
	s.last++
	file, err := s.fs.OpenReadWrite(s.name(s.last), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	bypassCache(file)
	*t = tail{file, Place{segment: s.last}}
	if s.staging == nil {
		s.staging = alignedBuffer(stagingBytes)
	}
	return s.folder.Sync()
}

// closelyFollows reports whether one read can take in both a payload and this place.
func (p Place) closelyFollows(earlier payload) bool {
	end := earlier.place.offset + earlier.size
	return p.segment == earlier.place.segment && p.offset >= end && p.offset-end <= 2*pageBytes
}

func (s *segments) read(p payload) ([]byte, error) {
	if data, ok := s.readAhead(p); ok {
		return data, nil
	}
	data, err := s.readUnchecked(p.place, p.size)
	if err != nil {
		return nil, err
	}
	return data, s.verify(p, data)
}

// check reads payloads that closely follow each other.
func (s *segments) check(payloads []payload) error {
	if len(payloads) == 0 {
		return nil
	}
	first, last := payloads[0].place, payloads[len(payloads)-1]
	data, err := s.readUnchecked(first, last.place.offset+last.size-first.offset)
	for _, p := range payloads {
		if err == nil {
			err = s.verify(p, data[min(p.place.offset-first.offset, uint64(len(data))):])
		}
	}
	return err
}

func (s *segments) verify(p payload, from []byte) error {
	if uint64(len(from)) < p.size || crc32.Checksum(from[:p.size], castagnoli) != p.checksum {
		return fmt.Errorf("%w: %s at byte %d", ErrDamaged, s.name(p.place.segment), p.place.offset)
	}
	return nil
}

// readUnchecked returns fewer bytes if the file ends first.
func (s *segments) readUnchecked(at Place, size uint64) ([]byte, error) {
	file, err := s.fs.Open(s.name(at.segment))
	if errors.Is(err, os.ErrNotExist) {
		return nil, ErrAbsent
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	payload := make([]byte, size)
	n, err := file.ReadAt(payload, int64(at.offset))
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return payload[:n], nil
}

// leaveDroppedLog starts a new segment for the Raft log if nothing in the present one is needed.
// Otherwise a broker with a full disk could drop its log and gain nothing by it.
func (s *segments) leaveDroppedLog(needed map[uint64]bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := &s.tails[forLog]; t.end.offset > 0 && !s.logged[t.end.segment] && !needed[t.end.segment] {
		return s.rotate(t)
	}
	return nil
}

// idle returns the segments that are neither being written nor needed by the Raft log.
func (s *segments) idle() ([]uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	numbers, err := s.list()
	var idle []uint64
	for _, number := range numbers {
		open := number == s.tails[forLog].end.segment || number == s.tails[forLedger].end.segment
		// The last one stays even when closed, so that its number is never used again.
		if !s.logged[number] && !open && number != s.last {
			idle = append(idle, number)
		}
	}
	return idle, err
}

func (s *segments) setLogged(numbers map[uint64]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logged = numbers
}

func (s *segments) close() error {
	err := s.folder.Close()
	for i := range s.tails {
		err = errors.Join(err, s.tails[i].close())
	}
	return err
}

func (t *tail) close() error {
	file := t.file
	if t.file = nil; file == nil {
		return nil
	}
	return file.Close()
}
