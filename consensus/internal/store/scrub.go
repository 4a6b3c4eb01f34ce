package store

import (
	"bytes"
	"errors"
)

const (
	// scrubStepBytes is how much a scrub reads between two pauses.
	scrubStepBytes = 256 << 10
	// A run, the items of a record and a key count for at least this much, as small ones cost more processor than disk.
	scrubRunBytes  = 2 << 10
	scrubItemBytes = 1 << 10
	scrubKeyBytes  = 128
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
		end := index + 1
		err := s.expecting(index, func() error {
			r, err := s.loadRun(index)
			if err != nil {
				return err
			}
			end = r.end()
			budget.spent += max(len(r.data), scrubRunBytes)
			return s.scrubItems(budget, r, index)
		})
		if err != nil && !errors.Is(err, ErrAbsent) {
			return err
		}
		index = end
	}
	return nil
}

// scrubItems reads what a run's records have in segments, neighbours together.
func (s *Store) scrubItems(budget *scrubBudget, r *run, from uint64) error {
	var neighbours []payload
	for index := from; index < r.end(); index++ {
		stored, err := s.recordIn(r, index)
		if err != nil {
			return err
		}
		items := stored.items
		if items.place.segment == 0 {
			continue
		}
		if n := len(neighbours); n > 0 && (budget.spent >= scrubStepBytes || !items.place.closelyFollows(neighbours[n-1])) {
			if err := s.use(func() error { return s.segments.check(neighbours) }); err != nil || !budget.proceed() {
				return err
			}
			neighbours = nil
		}
		neighbours = append(neighbours, items)
		budget.spent += max(int(items.size), scrubItemBytes)
	}
	return s.use(func() error { return s.segments.check(neighbours) })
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
	for _, span := range [][2]byte{{0, keyRun}, {keyRun + 1, keyLog}} {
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
