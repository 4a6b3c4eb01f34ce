package store

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A watermark is a copy, outside Pebble, of how far the store has got. Pebble takes a
// log that has lost its end for one that a crash cut short, and forgets synced writes
// without a word; a replica that went on from there could sign against itself.
//
// It is written late and never synced, so it can only lag. That makes it a detector
// of damage, not a guarantee: damage is one of the f faults.
const watermarkFile = "watermark"

// Progress is a list of numbers that never falls in lexicographic order.
type Progress [4]uint64

// Mark records progress that has been synced.
func (s *Store) Mark(progress Progress) error {
	var value []byte
	for _, number := range progress {
		value = binary.BigEndian.AppendUint64(value, number)
	}
	value = binary.BigEndian.AppendUint32(value, crc32.Checksum(value, castagnoli))
	return s.use(func() error {
		file, err := s.fs.OpenReadWrite(s.fs.PathJoin(s.dir, watermarkFile), vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		_, err = file.WriteAt(value, 0)
		return errors.Join(err, file.Close())
	})
}

// CheckMark condemns the store if it once got further than this.
func (s *Store) CheckMark(progress Progress) error {
	file, err := s.fs.Open(s.fs.PathJoin(s.dir, watermarkFile))
	if err != nil {
		return nil // A crash may have taken the file.
	}
	defer file.Close()
	var value [len(progress)*8 + 4]byte
	body := value[:len(progress)*8]
	if _, err := io.ReadFull(file, value[:]); err != nil || crc32.Checksum(body, castagnoli) != binary.BigEndian.Uint32(value[len(body):]) {
		return nil // A crash may have torn it.
	}
	var marked Progress
	for i := range marked {
		marked[i] = binary.BigEndian.Uint64(body[i*8:])
	}
	if slices.Compare(progress[:], marked[:]) < 0 {
		return s.Condemn("synced writes have been lost")
	}
	return nil
}
