package store

import (
	"bytes"
	"encoding/binary"
	"errors"
)

const (
	// scrubStepBytes is how much a scrub reads between two pauses.
	scrubStepBytes = 256 << 10
	// A record and a key count for at least this much, as small ones cost more processor than disk.
	scrubRecordBytes = 2 << 10
	scrubKeyBytes    = 128
)

// Scrub reads what the store holds, which checks its checksums, so that damage shows
// before the data is needed. It calls pause with the bytes read since the last call, and
// gives up if that returns false. Damage becomes the store's fault, as for any read.
func (s *Store) Scrub(pause func(bytes int) bool) error {
	budget := scrubBudget{pause: pause}
	for _, part := range []func(*scrubBudget) error{s.scrubKeys, s.scrubSnapshots, s.scrubRecords} {
		if err := part(&budget); err != nil || budget.ended {
			return err
		}
	}
	return nil
}

type scrubBudget struct {
	pause func(int) bool
	spent int
	ended bool
}

// proceed pauses if a step is used up. No iterator may be open, as it would hold up Close.
func (b *scrubBudget) proceed() bool {
	if b.spent >= scrubStepBytes && !b.ended {
		b.ended, b.spent = !b.pause(b.spent), 0
	}
	return !b.ended
}

func (s *Store) scrubRecords(budget *scrubBudget) error {
	head := s.Head()
	for index := head.Floor; index < head.Size && budget.proceed(); index = max(index, s.Head().Floor) {
		end, payloads, err := s.scrubRun(budget, index, head.Size)
		if err == nil {
			err = s.use(func() error { return s.segments.check(payloads) })
		}
		if errors.Is(err, ErrAbsent) || err == nil && end == index {
			// Read tells a record that is lost from one that was erased or taken back.
			end = index + 1
			_, _, err = s.Read(index, true)
		}
		if err != nil && !errors.Is(err, ErrAbsent) {
			return err
		}
		index = end
	}
	return nil
}

// scrubRun reads records for as long as they follow each other and their items lie in one segment.
func (s *Store) scrubRun(budget *scrubBudget, from, to uint64) (end uint64, payloads []payload, err error) {
	end = from
	err = s.scan(numbered(keyRecord, from), numbered(keyRecord, to), func(key, value []byte) bool {
		stored, ok := decodeRecord(end, value)
		at := stored.items.place
		if !ok || binary.BigEndian.Uint64(key[1:]) != end || at.segment != 0 && len(payloads) > 0 && !at.closelyFollows(payloads[len(payloads)-1]) {
			return false
		}
		if at.segment != 0 {
			payloads = append(payloads, stored.items)
		}
		end++
		budget.spent += max(len(stored.record)+int(stored.items.size), scrubRecordBytes)
		return budget.spent < scrubStepBytes
	})
	return end, payloads, err
}

func (s *Store) scrubSnapshots(budget *scrubBudget) error {
	indexes, err := s.Snapshots()
	if err != nil {
		return err
	}
	for _, index := range indexes {
		state, err := s.Snapshot(index)
		if err != nil && !errors.Is(err, ErrAbsent) {
			return err
		}
		budget.spent += len(state)
	}
	return nil
}

// scrubKeys reads everything in Pebble but the records, and the Raft log, which ends with its epoch.
func (s *Store) scrubKeys(budget *scrubBudget) error {
	for _, span := range [][2]byte{{0, keyRecord}, {keyRecord + 1, keyLog}} {
		for next := []byte{span[0]}; next != nil && budget.proceed(); {
			from := next
			next = nil
			err := s.scan(from, []byte{span[1]}, func(key, value []byte) bool {
				if budget.spent >= scrubStepBytes {
					next = bytes.Clone(key)
					return false
				}
				budget.spent += max(len(key)+len(value), scrubKeyBytes)
				return true
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
