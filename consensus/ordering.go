package consensus

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/backlog"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/consensus/internal/sequencer"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/internal/wait"
)

// An ordering grows the ledger during one view: it is a Raft instance, with the
// goroutines that feed it requests and turn its entries into records. The rules believe none of it.
type ordering struct {
	*epoch
	start     agreement.Start
	ctx       context.Context
	cancel    context.CancelFunc
	workers   sync.WaitGroup
	sequencer *sequencer.Sequencer
	queue     backlog.Queue
	proposals proposals

	// running is closed once sequencer is set, entered once the ledger holds the view's
	// first records, and replaced once the epoch has another ordering.
	running, entered, replaced  chan struct{}
	toApply, toPropose, toFetch signal

	// applied is the last Raft entry that is in the ledger, and settled the last that is certified too.
	applied, settled atomic.Uint64
	// waste counts the bytes of the log that left no record, less an allowance. Only apply uses it.
	waste int
	// choked is set while the log holds too much of that to take more.
	choked, proposing atomic.Bool

	// The replica's mu guards the rest.
	// leader is the view's, or under semantics without views the one that Raft has elected.
	leader int
	// held is the size of the ledger that the rules were told of last.
	held uint64
	// fetching is the size that the fetcher was last woken for.
	fetching uint64
	// unsettled are the applied entries that wait for a certificate, oldest first.
	unsettled []ledger.End
	// cramped is set while blocks wait for the rules to make room.
	cramped bool
	// stopOffering ends the forwarder's current round.
	stopOffering context.CancelFunc
}

func (e *epoch) startOrdering(start agreement.Start) error {
	log, err := e.r.store.OpenLog()
	if err != nil {
		return err
	}
	o := &ordering{
		epoch: e, start: start, running: make(chan struct{}), entered: make(chan struct{}), replaced: make(chan struct{}),
		toApply: newSignal(), toPropose: newSignal(), toFetch: newSignal(), stopOffering: func() {},
	}
	o.ctx, o.cancel = context.WithCancel(e.ctx)
	config := sequencer.Config{
		Roster: e.roster.Roster, View: start.View, FirstLeader: e.roster.LeaderOf(start.View), OnlyLeader: e.roster.SingleLeader,
		Slot: e.slot, Log: log, Applied: e.r.store.Head().Applied, Peers: e.peers, Timeout: e.timeout, Host: host{o},
	}
	if e.roster.HasViews() {
		o.leader, config.OnlyLeader, config.Eager = config.FirstLeader, true, true
	}
	e.r.pool.Restart()
	if o.sequencer, err = sequencer.Start(o.ctx, config); err != nil {
		o.cancel()
		return err
	}
	if previous := e.ordering.Swap(o); previous != nil {
		close(previous.replaced)
	}
	close(o.running)
	for _, work := range []func(){o.apply, o.propose, o.forward, o.fetch} {
		o.workers.Go(work)
	}
	return nil
}

// stop returns when the ordering no longer touches the store. It may be called again.
func (o *ordering) stop() {
	o.cancel()
	o.sequencer.Stop()
	o.workers.Wait()
}

// awaitOrdering lets a peer's message wait for the view that it belongs to, since members
// enter a view a moment apart. It returns nil if that view is over, or ctx or the epoch ends.
func (e *epoch) awaitOrdering(ctx context.Context, view uint64) *ordering {
	for {
		o := e.ordering.Load()
		if o.start.View == view {
			return o
		}
		if o.start.View > view {
			return nil
		}
		select {
		case <-o.replaced:
		case <-ctx.Done():
			return nil
		case <-e.ctx.Done():
			return nil
		}
	}
}

// await reports whether the channel was closed before the ordering ended.
func (o *ordering) await(closed <-chan struct{}) bool {
	select {
	case <-closed:
	case <-o.ctx.Done():
	}
	return o.ctx.Err() == nil
}

func (o *ordering) hasEntered() bool { return wait.Closed(o.entered) }

// review needs mu. It wakes the work that a certificate or a lock has made room for.
func (o *ordering) review() {
	for len(o.unsettled) > 0 && o.unsettled[0].Size <= o.r.certificate.Size {
		o.settled.Store(o.unsettled[0].RaftIndex)
		o.unsettled = o.unsettled[1:]
		if o.leader == o.slot {
			o.toPropose.raise()
		}
	}
	if wanted, _ := o.rules.Wanted(); wanted.Size > o.fetching && o.rules.Lagging() {
		o.fetching = wanted.Size
		o.toFetch.raise()
	}
	if o.cramped && o.rules.Room() >= mostRecordsOfBlock {
		o.cramped = false
		o.toApply.raise()
	}
}

// host is what the sequencer sees of an ordering.
type host struct{ o *ordering }

func (h host) Committed() {
	o := h.o
	o.toApply.raise()
	if !o.roster.HasViews() && o.await(o.running) && o.sequencer.Leader() == o.slot {
		for _, wake := range o.toTell {
			wake.raise()
		}
	}
}

func (h host) LeaderChanged() {
	o := h.o
	o.toPropose.raise()
	if o.roster.HasViews() || !o.await(o.running) {
		return
	}
	leader := o.sequencer.Leader()
	if leader != 0 && leader != o.slot {
		o.queue.Clear()
	}
	o.r.pool.Restart()
	o.step(func(*agreement.Member) {
		o.leader = leader
		o.stopOffering()
	})
	o.r.config.Logger.Debug("leader changed", "epoch", o.roster.Epoch, "leader", leader)
}

func (h host) Violation(slot int, detail string) {
	h.o.blame(subject{kind: peerapi.Complaint_KIND_GUARD, accused: slot}, detail)
}

func (h host) Settled() uint64 { return h.o.settled.Load() }
func (h host) Fit() bool       { return h.o.hasEntered() && h.HasRoom() }
func (h host) HasRoom() bool   { return !h.o.r.diskFull.Load() && !h.o.choked.Load() }
