package feed

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/tocsin/tocsin/node/internal/policy"
	"github.com/tocsin/tocsin/signing/notification"
)

// maxSampledKeys bounds the memory of one reader at about 10 MiB.
const maxSampledKeys = 200_000

var tooManyKeys = &ending{EndTooManyKeys, fmt.Sprintf("more than %d combinations of service, type and subtype match; narrow the subscription", maxSampledKeys)}

// A sampler keeps only the last match of each service, type and subtype in each span of
// ledger time. For `latest` there is one span. Taking the last, and not the first, means
// that a reader ends up with the current value, and that a cursor needs no memory of its span.
type sampler struct {
	*feed
	last map[[16]byte]policy.Position
	// The open span started with a match in record first, and is over at time over.
	first uint64
	over  int64

	view notification.View
	key  []byte
}

func (s *sampler) holding() bool { return len(s.last) > 0 }

func (s *sampler) holdBack(record uint64) uint64 {
	if s.holding() {
		return min(record, s.first)
	}
	return record
}

func (s *sampler) take(batch *Batch, i int, delivery policy.Delivery) error {
	time := batch.entry.Record.Time
	if s.holding() && time >= s.over {
		if err := s.release(); err != nil {
			return err
		}
	}
	if !s.holding() {
		s.last, s.first, s.over = map[[16]byte]policy.Position{}, batch.entry.Index, math.MaxInt64
		if span := s.Subscription.Interval; span > 0 {
			s.over = time - time%span + span
		}
	}
	// The key is what the reader sees, or the choice would reveal what a transform hides.
	if err := s.view.Parse(delivery.Notification); err != nil {
		return err
	}
	s.key = appendBytes(appendBytes(appendBytes(s.key[:0], 1, s.view.Service), 2, s.view.Type), 3, s.view.Subtype)
	hash := sha256.Sum256(s.key)
	s.last[[16]byte(hash[:])] = policy.Position{Record: batch.entry.Index, Item: batch.items[i].position}
	if len(s.last) > maxSampledKeys {
		s.last = nil
		return tooManyKeys
	}
	return nil
}

// settle releases the open span if it is over, or the feed ends with it. It passes on the scan's result.
func (s *sampler) settle(result error) error {
	if !s.holding() || result != nil && !errors.As(result, new(*ending)) {
		return result
	}
	if result == nil {
		newest, err := s.Header(s.horizon.Size - 1)
		if err != nil || newest.Record.Time < s.over {
			return err
		}
	}
	if err := s.release(); err != nil {
		return err
	}
	return result
}

func (s *sampler) release() error {
	positions := slices.SortedFunc(maps.Values(s.last), func(a, b policy.Position) int {
		return Place{Record: a.Record, Item: a.Item}.compare(Place{Record: b.Record, Item: b.Item})
	})
	s.last = nil
	var batch *Batch
	for _, position := range positions {
		if batch == nil || batch.entry.Index != position.Record {
			var err error
			if batch, err = s.Batch(position.Record, s.horizon.Size); err != nil {
				return err
			}
		}
		i := batch.search(position.Item)
		delivery, ok := s.scanner.reader.Deliver(s.scanner.eventOf(batch, i))
		if !ok {
			// Only a state that has forgotten the position changes its mind.
			return ErrReattach
		}
		if err := s.scanner.deliver(batch, i, delivery); err != nil {
			return err
		}
		if err := s.host.Reach(position.Record); err != nil {
			return err
		}
	}
	return nil
}
