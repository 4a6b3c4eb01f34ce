package serve

import (
	"context"
	"time"

	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node/internal/feed"
	"github.com/tocsin/tocsin/node/internal/state"
)

const (
	reviewInterval = time.Second
	// rebuildPoll is how often to look at a state that is behind the view, since it announces nothing.
	rebuildPoll = 5 * time.Millisecond
	// maxTailRecords is the longest step that is read record by record. After a longer one everyone looks for themselves.
	maxTailRecords = 16384
	// maxChargedAge keeps a broker that catches up from charging all of history to this second's rate.
	// A request that waits here is charged whatever the clocks say.
	maxChargedAge = 2 * time.Second
)

// Run follows the certified ledger, answering requests and waking readers, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	review := time.NewTicker(reviewInterval)
	defer review.Stop()
	defer s.abandonWaiting()
	var size uint64
	var followed *state.State
	for {
		view, current := s.current()
		var poll <-chan time.Time
		if current != nil {
			s.follow(view, current, size, current != followed)
			size, followed = view.Certified, current
		} else if view.Roster != nil && view.Certified > 0 {
			poll = time.After(rebuildPoll)
		}
		select {
		case <-ctx.Done():
			return
		case <-view.Changed:
		case <-poll:
		case <-review.C:
			s.reviewWaiting(reviewInterval, false)
			s.accounts.sweep(s.Now())
		}
	}
}

// follow deals with the records from size on. A state that was restored may have lost requests that the old one had.
func (s *Service) follow(view *consensus.View, current *state.State, size uint64, restored bool) {
	horizon := feed.Horizon{Floor: view.Floor, Size: view.Certified}
	entries, ok := s.headers(size, feed.Horizon{Floor: view.Held, Size: view.Certified})
	for _, entry := range entries {
		if entry.Request != nil {
			s.recorded(entry, current)
		}
	}
	if !ok || restored {
		s.reviewWaiting(0, restored)
	}
	s.readers.advance(feed.Source{Library: s.library, State: current}, horizon, entries, ok)
}

func (s *Service) headers(from uint64, horizon feed.Horizon) ([]*consensus.Entry, bool) {
	if from < horizon.Floor || horizon.Size-from > maxTailRecords {
		return nil, false
	}
	entries := make([]*consensus.Entry, 0, horizon.Size-from)
	for index := from; index < horizon.Size; index++ {
		entry, err := s.Replica.Header(index)
		if err != nil {
			s.Logger.Warn("cannot read a certified record", "record", index, "error", err)
			return nil, false
		}
		entries = append(entries, entry)
	}
	return entries, true
}

func (s *Service) recorded(entry *consensus.Entry, current *state.State) {
	s.metrics.countRecord(entry)
	// Every broker charges for every record, so a rate holds for the cluster as a whole.
	request, waits := s.waiting.whole(entry.Request)
	if now := s.Now(); now.Sub(time.Unix(0, entry.Record.Time)) < maxChargedAge || waits {
		s.accounts.charge(current, entry.Record.Outcome.GetPrincipal(), request, now)
	}
	s.answerWaiting(entry.Request, entry.Index)
}
