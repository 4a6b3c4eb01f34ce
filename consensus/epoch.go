package consensus

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/backlog"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/consensus/internal/sequencer"
	"github.com/tocsin/tocsin/consensus/internal/tally"
	"github.com/tocsin/tocsin/signing"
)

// An epoch is a replica's work as a member of one roster.
type epoch struct {
	r       *Replica
	roster  *signing.Roster
	slot    int
	timeout time.Duration
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// sequencer is nil if the epoch had ended before this process started. Nothing uses it then.
	sequencer *sequencer.Sequencer
	// running is closed once sequencer is set.
	running chan struct{}
	peers   []peerapi.PeerClient
	queue   backlog.Queue

	toApply, toLock, toPropose, toFetch signal
	// toTell is indexed by slot.
	toTell []signal

	// entered is set once the ledger holds the base and the roster's record.
	entered atomic.Bool
	// applied is the last Raft entry that is in the ledger, and settled the last that is certified too.
	applied, settled atomic.Uint64
	// waste counts the bytes of the log that left no record, less an allowance.
	waste atomic.Int64
	// drainedUntil is in nanoseconds since started.
	drainedUntil atomic.Int64
	proposing    atomic.Bool
	started      time.Time
	// ownBlocks holds, by the address of a block's first byte, the verified requests that this broker proposed in it.
	ownBlocks sync.Map

	// The replica's mu guards the rest.
	key    *signing.PrivateKey
	tally  *tally.Tally
	leader int
	// held is the ledger that was witnessed last.
	held signing.Tree
	// unsettled are the applied entries that wait for a certificate, oldest first.
	unsettled []ledger.End
	votes     voteLog
	// contacts is indexed by slot.
	contacts   []contact
	complaints map[grievance]filed
	// stopOffering ends the forwarder's current round.
	stopOffering context.CancelFunc
}

// startEpoch needs control. It starts the installed roster's epoch if this broker is a member and it has not been wedged.
func (r *Replica) startEpoch() (err error) {
	var e *epoch
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.epoch, r.starting = e, false; err != nil || r.store.Fault() != nil {
			r.endEpoch()
		}
		r.publishView()
	}()
	if r.roster == nil || r.roster.SlotOf(r.tlsKey) != r.config.Slot {
		_, err = r.dialer.Connect(nil)
		return err
	}
	e = r.newEpoch()
	if r.ended(e.roster.Rank()) || r.store.Fault() != nil {
		e.cancel()
		return nil
	}
	if e.key, err = r.listedKey(); err != nil {
		return err
	}
	if e.peers, err = r.dialer.Connect(e.roster); err != nil {
		return err
	}
	log, err := r.store.OpenLog()
	if err != nil {
		return err
	}
	e.recallQuorums()
	r.pool.Restart()
	e.sequencer, err = sequencer.Start(e.ctx, sequencer.Config{
		Roster: e.roster, Slot: e.slot, Log: log, Applied: r.store.Head().Applied, Peers: e.peers, Timeout: e.timeout, Host: host{e},
	})
	if err != nil {
		return err
	}
	close(e.running)
	r.config.Logger.Info("epoch started", "epoch", e.roster.Epoch, "base", e.roster.Base.Size, "signing", e.key != nil)
	for _, work := range []func(){e.apply, e.commitLocks, e.propose, e.forward, e.fetch, e.watch} {
		e.workers.Go(work)
	}
	for slot, peer := range e.peers {
		if peer != nil {
			e.workers.Go(func() { e.tell(slot) })
		}
	}
	return nil
}

func (r *Replica) newEpoch() *epoch {
	slots := len(r.roster.Members) + 1
	e := &epoch{
		r: r, roster: r.roster, slot: r.config.Slot, timeout: r.config.ElectionTimeout << r.roster.ElectionDoublings, started: time.Now(), running: make(chan struct{}),
		toApply: newSignal(), toLock: newSignal(), toPropose: newSignal(), toFetch: newSignal(), toTell: make([]signal, slots),
		tally: tally.New(r.roster), contacts: make([]contact, slots), complaints: map[grievance]filed{}, stopOffering: func() {},
	}
	for slot := range e.toTell {
		e.toTell[slot] = newSignal()
	}
	e.ctx, e.cancel = context.WithCancel(r.ctx)
	return e
}

// listedKey returns nil if the roster lists no key of this broker's.
func (r *Replica) listedKey() (*signing.PrivateKey, error) {
	listed := r.roster.Member(r.config.Slot).SigningKey
	key, err := r.keys.EpochKey(r.roster.Rank())
	if key == nil {
		return nil, r.keyTrouble(err)
	}
	if listed != nil && *listed == key.Public() {
		return key, nil
	}
	key.Erase()
	if listed == nil {
		return nil, nil
	}
	return nil, r.keyTrouble(fmt.Errorf("%w: the key of epoch %d in %s is not the one that was announced", ErrDamaged, r.roster.Epoch, r.config.Dir))
}

// endEpoch needs mu. Nothing is signed for the epoch after it.
func (r *Replica) endEpoch() {
	if e := r.epoch; e != nil {
		if e.key != nil {
			e.key.Erase()
			e.key = nil
		}
		e.cancel()
	}
	r.publishView()
}

// wait returns when an epoch that has ended no longer touches the store.
func (e *epoch) wait() {
	if e.sequencer != nil {
		e.sequencer.Stop()
	}
	e.workers.Wait()
}

// runningEpoch returns the epoch of the given roster if it is running, or nil.
func (r *Replica) runningEpoch(rosterHash []byte) *epoch {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.epoch; e != nil && e.ctx.Err() == nil && string(rosterHash) == string(e.roster.Hash[:]) {
		return e
	}
	return nil
}

// host is what the sequencer sees of an epoch.
type host struct{ e *epoch }

func (h host) Committed() {
	h.e.toApply.raise()
	if h.e.awaitRunning() && h.e.sequencer.Leader() == h.e.slot {
		h.e.tellAll()
	}
}

func (h host) LeaderChanged() {
	e := h.e
	if !e.awaitRunning() {
		return
	}
	leader := e.sequencer.Leader()
	if leader != 0 && leader != e.slot {
		e.queue.Clear()
	}
	e.r.pool.Restart()
	e.r.mu.Lock()
	e.leader = leader
	e.stopOffering()
	e.r.publishView()
	e.r.mu.Unlock()
	e.toPropose.raise()
	e.r.config.Logger.Debug("leader changed", "epoch", e.roster.Epoch, "leader", leader)
}

func (h host) Violation(slot int, detail string) {
	h.e.complain(grievance{kind: peerapi.Complaint_KIND_GUARD, accused: slot}, detail)
}

func (h host) Settled() uint64 { return h.e.settled.Load() }
func (h host) Fit() bool       { return h.e.entered.Load() && h.HasRoom() }
func (h host) HasRoom() bool   { return !h.e.r.diskFull.Load() && h.e.waste.Load() <= maxWaste }

func (e *epoch) awaitRunning() bool {
	select {
	case <-e.running:
		return true
	case <-e.ctx.Done():
		return false
	}
}
