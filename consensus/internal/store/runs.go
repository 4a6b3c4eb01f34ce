package store

import (
	"bytes"
	"cmp"
	"encoding/binary"

	"github.com/cockroachdb/pebble/v2"
)

// Records are stored in runs, each under the index of its last record, since Pebble's work goes by the key.
// A run is a payload: a count, then each record's length and value.
const (
	// runBytes is where a run ends, if its batch has not.
	runBytes = largePayload
	// mostInlineRuns is how many runs of a batch are still cheaper in Pebble than with a second sync.
	mostInlineRuns = 4
	// The runs that were written or read last stay in memory, for receipts and for readers that go on.
	cachedRuns     = 192
	cachedRunBytes = 3 << 20
)

// A run is read-only.
type run struct {
	first  uint64
	values [][]byte
	size   int
}

func (r *run) end() uint64 { return r.first + uint64(len(r.values)) }

func (r *run) encode() payload {
	data := binary.AppendUvarint(make([]byte, 0, r.size+4*len(r.values)+4), uint64(len(r.values)))
	for _, value := range r.values {
		data = append(binary.AppendUvarint(data, uint64(len(value))), value...)
	}
	return newPayload(data, Place{})
}

func decodeRun(last uint64, data []byte) (*run, bool) {
	d := decoder{rest: data}
	count := d.number()
	if count == 0 || count > last+1 || count > uint64(len(data)) {
		return nil, false
	}
	r := &run{first: last + 1 - count, values: make([][]byte, count), size: len(data)}
	for i := range r.values {
		r.values[i] = d.bytes(d.number())
	}
	return r, !d.broken
}

// packRuns divides records, of which the first has the given index.
func packRuns(first uint64, records []storedRecord) (runs []*run) {
	for len(records) > 0 {
		r := &run{first: first}
		buffer := make([]byte, 0, min(len(records)*records[0].size(), runBytes+records[0].size()))
		for ; len(records) > 0 && len(buffer) < runBytes; records = records[1:] {
			start := len(buffer)
			buffer = records[0].appendTo(buffer)
			r.values = append(r.values, buffer[start:])
		}
		r.size = len(buffer)
		runs, first = append(runs, r), r.end()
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
	r, ok := decodeRun(last, data)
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
			kept := (&run{first: r.first, values: r.values[:cut-r.first]}).encode()
			set(batch, numbered(keyRun, cut-1), kept.appendTo(nil))
		}
	}, nil
}
