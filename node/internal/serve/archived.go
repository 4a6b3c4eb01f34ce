package serve

import (
	"context"

	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/node/internal/state"
)

// Whatever waits for the archive's store does so in its own goroutine and without a worker, so a slow store holds up nobody else.

func (s *Service) history(ctx context.Context) consensus.History {
	return s.Replica.History(func(done <-chan struct{}) error { return wait.For(ctx, done) })
}

// history is for the reader's feed. It echoes no nonce while it waits, so its client soon calls the feed stale.
func (r *reader) history() consensus.History {
	return r.Replica.History(func(done <-chan struct{}) error {
		r.rest()
		r.heavy = true
		if err := r.flush(false); err != nil {
			return err
		}
		if err := wait.For(r.ctx, done); err != nil {
			return err
		}
		return r.work(true)
	})
}

func (s *Service) held() uint64 { return s.Replica.View().Held }

// mayBeArchived reports whether a request that has no record on the disk may have one in the archive.
func mayBeArchived(view *consensus.View, progress state.Progress) bool {
	return view.Floor < view.Held && (progress == state.Recorded || progress == state.Expired)
}

// searchArchive answers a request that was sent again after its record had left the disk, or was erased.
func (s *Service) searchArchive(waiting *waitingRequest) {
	defer waiting.searching.Store(false)
	current := s.Machine.State()
	progress, applied := current.Progress(waiting.Request, s.Now()), current.Mark().Size
	view, history := s.Replica.View(), s.history(waiting.ctx)
	from, opened := max(view.Floor, current.Floor()), waiting.Stream.Created().Add(-state.OpeningWindow).UnixNano()
	for _, volume := range current.Volumes() {
		if volume.LastTime < opened {
			from = max(from, volume.End)
		}
	}
	record, err := state.FindRequest(history, waiting.Request, from, view.Certified)
	found := answer{record: record}
	if err == nil && record < view.Certified {
		found.receipt, err = history.Receipt(record)
	}
	switch {
	case err != nil:
		s.finish(waiting, answer{deferral: deferral(DeferUnavailable, unavailableRetry, "this broker cannot search its ledger: %v", err)})
	case found.receipt != nil:
		s.finish(waiting, found)
	case s.Machine.State() != current:
	case progress == state.Recorded && applied <= view.Certified:
		s.finish(waiting, answer{deferral: recordErased()})
	case progress == state.Expired:
		s.finish(waiting, answer{deferral: streamExpired()})
	}
}
