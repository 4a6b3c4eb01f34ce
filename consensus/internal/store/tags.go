package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

// A Tag is a label that records are indexed by.
type Tag = [16]byte

// tagSpanBits groups the index by runs of records, so that retention deletes one range of it.
const tagSpanBits = 14

// The records of one batch and span that share a tag share a key, which names the last
// of them. Its value lists the others in ascending order, each by its distance from the last.

func appendTagKey(key, tag []byte, index uint64) []byte {
	key = binary.BigEndian.AppendUint64(append(key, keyTag), index>>tagSpanBits)
	return binary.BigEndian.AppendUint64(append(key, tag...), index)
}

// tagged yields the records that one key of the index lists, ascending.
func tagged(key, value []byte) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		last := binary.BigEndian.Uint64(key[len(key)-8:])
		for d := (decoder{rest: value}); len(d.rest) > 0 && !d.broken; {
			if !yield(last - d.number()) {
				return
			}
		}
		yield(last)
	}
}

// A tagWriter gathers the index of ascending records.
type tagWriter struct {
	groups     map[tagGroup][]uint64
	key, value []byte
}

type tagGroup struct {
	span uint64
	tag  Tag
}

func newTagWriter(records int) *tagWriter {
	return &tagWriter{groups: make(map[tagGroup][]uint64, records)}
}

func (w *tagWriter) add(tags []byte, index uint64) {
	for tag := range slices.Chunk(tags, len(Tag{})) {
		group := tagGroup{index >> tagSpanBits, Tag(tag)}
		w.groups[group] = append(w.groups[group], index)
	}
}

func (w *tagWriter) write(batch *pebble.Batch) {
	for group, indexes := range w.groups {
		last := indexes[len(indexes)-1]
		w.key, w.value = appendTagKey(w.key[:0], group.tag[:], last), w.value[:0]
		for _, index := range indexes[:len(indexes)-1] {
			w.value = binary.AppendUvarint(w.value, last-index)
		}
		set(batch, w.key, w.value)
	}
}

// Next returns the first record from `from` and before `to` that has the tag, or `to`.
func (s *Store) Next(tag Tag, from, to uint64) (found uint64, err error) {
	found = to
	err = s.use(func() error {
		iterator, err := s.db.NewIter(&pebble.IterOptions{LowerBound: []byte{keyTag}, UpperBound: []byte{keyTag + 1}})
		if err != nil {
			return err
		}
		for ; from < to; from = (from>>tagSpanBits + 1) << tagSpanBits {
			key := appendTagKey(nil, tag[:], from)
			if !iterator.SeekGE(key) {
				break
			}
			if bytes.HasPrefix(iterator.Key(), key[:len(key)-8]) {
				for index := range tagged(iterator.Key(), iterator.Value()) {
					if found = min(to, index); index >= from {
						break
					}
				}
				break
			}
		}
		return iterator.Close()
	})
	return found, err
}

// untagFrom returns what takes the records from `cut` up to `end` out of the index.
func (s *Store) untagFrom(cut, end uint64) (func(*pebble.Batch), error) {
	var candidates, stale [][]byte
	for index := cut; index < end; index++ {
		stored, err := s.readRecord(index)
		if errors.Is(err, ErrAbsent) {
			err = s.Condemn("record %d is missing", index)
		}
		if err != nil {
			return nil, err
		}
		for tag := range slices.Chunk(stored.tags, len(Tag{})) {
			candidates = append(candidates, appendTagKey(nil, tag, index))
		}
	}
	kept := newTagWriter(0)
	for _, key := range candidates {
		value, err := s.get(key)
		if errors.Is(err, ErrAbsent) {
			continue
		} else if err != nil {
			return nil, err
		}
		stale = append(stale, key)
		for index := range tagged(key, value) {
			if index < cut {
				kept.add(key[9:len(key)-8], index)
			}
		}
	}
	return func(batch *pebble.Batch) {
		for _, key := range stale {
			_ = batch.Delete(key, nil)
		}
		kept.write(batch)
	}, nil
}
