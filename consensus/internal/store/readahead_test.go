package store

import (
	"bytes"
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestReadingAheadServesEachPayloadAndNoDamagedOne(t *testing.T) {
	disk := vfs.NewMem()
	s := open(t, disk)
	defer s.Close()
	var written [][]byte
	for i := range 100 {
		written = append(written, bytes.Repeat([]byte{byte(i)}, 1000))
	}
	start, err := s.segments.append(written, forLedger)
	check(t, err)
	const damaged = 40
	flip(t, disk, s.segments.name(start.segment), damaged*1000)
	for _, i := range []int{0, 1, 32, 33, damaged, 41, 99, 2} {
		p := newPayload(written[i], start.Plus(i*1000))
		if data, err := s.segments.read(p); errors.Is(err, ErrDamaged) != (i == damaged) || i != damaged && !bytes.Equal(data, written[i]) {
			t.Errorf("payload %d is read wrongly (%v)", i, err)
		}
	}
}
