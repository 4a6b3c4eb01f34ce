package store

import (
	"bytes"
	"cmp"
	"encoding/binary"

	"github.com/cockroachdb/pebble/v2"
)

// Records are stored in runs, each under the index of its last record, since Pebble's work goes by the key.
// A run is a payload: each record's length and value.
const (
	// runBytes is about where a run ends, if its batch has not. Such a run is a large payload.
	runBytes = largePayload + largePayload/4
	// mostInlineRuns is how many runs of a batch are still cheaper in Pebble than with a second sync.
	mostInlineRuns = 4
	// The runs that were written or read last stay in memory, for receipts and for readers that go on.
	cachedRuns     = 128
	cachedRunBytes = 3 << 20
)

// A run is read-only.
type run struct {
	first uint64
	data  []byte
	// values point into data.
	values [][]byte
}

func (r *run) end() uint64 { return r.first + uint64(len(r.values)) }

// decodeRun takes the index after the run's last record.
func decodeRun(end uint64, data []byte, capacity int) (*run, bool) {
	r, d := &run{data: data, values: make([][]byte, 0, capacity)}, decoder{rest: data}
	for len(d.rest) > 0 && !d.broken {
		r.values = append(r.values, d.bytes(d.number()))
	}
	r.first = end - uint64(len(r.values))
	return r, !d.broken && r.first < end
}

func appendValue(data, value []byte) []byte {
	return append(binary.AppendUvarint(data, uint64(len(value))), value...)
}

// packRuns divides records, of which the first has the given index.
func packRuns(first uint64, records []storedRecord) (runs []*run) {
	var value []byte
	for len(records) > 0 {
		count, size := 0, 0
		for ; count < len(records) && size < runBytes; count++ {
			size += records[count].size()
		}
		data := make([]byte, 0, size)
		for i := range records[:count] {
			value = records[i].appendTo(value[:0])
			data = appendValue(data, value)
		}
		first, records = first+uint64(count), records[count:]
		r, _ := decodeRun(first, data, count) // It has just been encoded.
		runs = append(runs, r)
	}
	return runs
}

// loadRun reads the run that holds a record from the disk.
func (s *Store) loadRun(index uint64) (*run, error) {
	var last uint64
	var value []byte
	err := s.scan(numbered(keyRun, index), []byte{keyRun + 1}, func(key, found []byte) bool {
		last, value = binary.BigEndian.Uint64(key[1:]), bytes.Clone(found)
		return false
	})
	if err != nil || value == nil {
		return nil, cmp.Or(err, ErrAbsent)
	}
	d := decoder{rest: value}
	data, err := s.fetch(d.payload())
	if err != nil {
		return nil, err
	}
	r, ok := decodeRun(last+1, data, 1)
	switch {
	case !ok || d.broken:
		return nil, s.Condemn("the run of records up to %d is malformed", last)
	case index < r.first:
		return nil, ErrAbsent
	}
	return r, nil
}

// runOf returns the run that holds a record.
func (s *Store) runOf(index uint64) (*run, error) {
	s.mu.Lock()
	r, era, floor := s.recently.run(index), s.recently.era, s.head.Floor
	s.mu.Unlock()
	if index < floor {
		return nil, ErrAbsent
	}
	if r != nil {
		return r, nil
	}
	r, err := s.loadRun(index)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if era == s.recently.era {
		s.recently.addRun(r)
	}
	return r, nil
}

// cutRuns returns what drops the records from `cut` on.
func (s *Store) cutRuns(cut uint64) (func(*pebble.Batch), error) {
	r, err := s.loadRun(cut)
	if err != nil {
		return nil, err
	}
	return func(batch *pebble.Batch) {
		drop(batch, numbered(keyRun, cut), []byte{keyRun + 1})
		if r.first < cut {
			var data []byte
			for _, value := range r.values[:cut-r.first] {
				data = appendValue(data, value)
			}
			kept := newPayload(data, Place{})
			set(batch, numbered(keyRun, cut-1), kept.appendTo(nil))
		}
	}, nil
}
