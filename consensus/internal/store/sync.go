package store

import (
	"context"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// syncPatience is how long a write waits for another's sync before it makes its own.
const syncPatience = 2 * time.Millisecond

// A sharedSync is the next sync, as one that waits for it sees it. Pebble has one
// log, so a sync covers every write that was made before it began.
type sharedSync struct {
	done chan struct{}
	err  error
}

func (s *Store) write(durability *pebble.WriteOptions, fill func(*pebble.Batch)) (err error) {
	if durability.Sync {
		if shared := s.nextSync.Swap(nil); shared != nil {
			defer func() {
				shared.err = err
				close(shared.done)
			}()
		}
	}
	return s.use(func() error {
		batch := s.db.NewBatch()
		fill(batch)
		return errors.Join(batch.Commit(durability), batch.Close())
	})
}

// shareSync returns once all that has been written is synced. It first calls prompt, which is likely to
// bring about a sync of its own. Once ctx ends that is not awaited. Only one call may be in progress.
func (s *Store) shareSync(ctx context.Context, prompt func()) error {
	shared := &sharedSync{done: make(chan struct{})}
	s.nextSync.Store(shared)
	prompt()
	ctx, cancel := context.WithTimeout(ctx, syncPatience)
	defer cancel()
	select {
	case <-shared.done:
	case <-ctx.Done():
		if s.nextSync.Load() == shared {
			// Pebble does not sync an empty batch. Any failure comes back through shared, or is the store's.
			_ = s.write(pebble.Sync, func(b *pebble.Batch) { _ = b.LogData(nil, nil) })
		}
		<-shared.done
	}
	return shared.err
}
