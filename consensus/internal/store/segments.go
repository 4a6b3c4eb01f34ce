package store

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	segmentBytes  = 32 << 20
	segmentSuffix = ".seg"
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

// segments is a folder of append-only files, numbered from 1.
type segments struct {
	fs     vfs.FS
	path   string
	folder vfs.File

	mu sync.Mutex
	// active is nil until the first write: a file that a crash may have torn is never extended.
	active vfs.File
	end    Place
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
		s.end.segment = max(s.end.segment, number)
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
func (s *segments) append(payloads [][]byte, forLog bool) (Place, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.active == nil || s.end.offset >= segmentBytes {
		if err := s.rotate(); err != nil {
			return Place{}, err
		}
	}
	start := s.end
	if forLog {
		s.logged[start.segment] = true
	}
	for _, payload := range payloads {
		if _, err := s.active.WriteAt(payload, int64(s.end.offset)); err != nil {
			return Place{}, err
		}
		s.end = s.end.Plus(len(payload))
	}
	return start, s.active.SyncData()
}

func (s *segments) rotate() (err error) {
	if s.active != nil {
		if err := s.active.Close(); err != nil {
			return err
		}
	}
	s.end = Place{segment: s.end.segment + 1}
	if s.active, err = s.fs.OpenReadWrite(s.name(s.end.segment), vfs.WriteCategoryUnspecified); err != nil {
		s.active = nil
		return err
	}
	return s.folder.Sync()
}

func (s *segments) read(at Place, size uint64, checksum uint32) ([]byte, error) {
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
	if n < len(payload) || crc32.Checksum(payload, castagnoli) != checksum {
		return nil, fmt.Errorf("%w: %s at byte %d", ErrDamaged, s.name(at.segment), at.offset)
	}
	return payload, nil
}

// idle returns the segments that are neither being written nor needed by the Raft log.
func (s *segments) idle() ([]uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	numbers, err := s.list()
	var idle []uint64
	for _, number := range numbers {
		// The last one stays even when closed, so that its number is never used again.
		if !s.logged[number] && number != s.end.segment {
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
	if s.active != nil {
		err = errors.Join(err, s.active.Close())
	}
	return err
}
