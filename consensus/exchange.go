package consensus

import (
	"context"
	"time"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/internal/wait"
)

// tell keeps one peer informed for as long as the epoch runs.
func (e *epoch) tell(slot int) {
	for delay := time.Millisecond; ; delay = min(2*delay, e.timeout/2) {
		opened := time.Now()
		e.tellOnce(slot)
		if time.Since(opened) > e.timeout {
			delay = time.Millisecond
		}
		if !wait.Sleep(e.ctx, delay) {
			return
		}
	}
}

func (e *epoch) tellOnce(slot int) {
	ctx, cancel := context.WithCancel(e.ctx)
	defer cancel()
	stream, err := e.peers[slot].Exchange(ctx, grpc.WaitForReady(true))
	if err != nil {
		return
	}
	// Asking for the context turns off gRPC's own retry, which would hide the new connection and hold up Send while it waits for one.
	ctx = stream.Context()
	// The peer says nothing until it ends the stream.
	e.workers.Go(func() {
		if roster := rosterIn(stream.RecvMsg(new(peerapi.Done))); roster != nil {
			e.hearLater(roster)
		}
		cancel()
	})
	var commitTold uint64
	for first := true; first || e.toTell[slot].wait(ctx); first = false {
		if update := e.nextUpdate(slot, first, &commitTold); update != nil && stream.Send(update) != nil {
			return
		}
	}
}

// nextUpdate returns nil if there is nothing to say.
func (e *epoch) nextUpdate(slot int, first bool, commitTold *uint64) (update *peerapi.Update) {
	// Without views a follower applies only what Raft has committed, which Raft itself would tell it a timeout later.
	var committed, term uint64
	if sequencer := e.ordering.Load().sequencer; !e.roster.HasViews() && sequencer.Leader() == e.slot {
		committed, term = sequencer.CommitIndex()
	}
	e.step(func(rules *agreement.Member) {
		if !first && !rules.HasNews(slot) && committed <= *commitTold {
			return
		}
		update = rules.Update(slot, first)
		update.CommittedIndex, update.CommittedTerm, *commitTold = committed, term, committed
		if first || !e.heard[slot] {
			update.Roster = e.roster.Signed
		}
	})
	return update
}

// hear takes an update from the member in slot.
func (e *epoch) hear(slot int, update *peerapi.Update) {
	if !e.roster.HasViews() {
		e.ordering.Load().sequencer.HearCommit(slot, update.CommittedIndex, update.CommittedTerm)
	}
	e.step(func(rules *agreement.Member) {
		e.heard[slot] = true
		rules.Hear(slot, update)
	})
}

// lose notes that the stream of updates from a member has ended.
func (e *epoch) lose(slot int) {
	e.ordering.Load().sequencer.Disconnected(slot)
	e.step(func(rules *agreement.Member) { rules.Lost(slot) })
}
