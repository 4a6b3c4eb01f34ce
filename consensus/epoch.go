package consensus

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/signing"
)

// An epoch is a replica's work as a member of one roster. The rules decide; this
// gives them a clock, a disk and a network, and one ordering for each view.
type epoch struct {
	r       *Replica
	roster  agreement.Roster
	slot    int
	timeout time.Duration
	started time.Time
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// peers and toTell are indexed by slot.
	peers  []peerapi.PeerClient
	copier *copier
	// ordering is that of the running view. It is nil if the epoch had ended before this process started.
	ordering atomic.Pointer[ordering]

	toSync, toTime, toSucceed signal
	toTell                    []signal
	// drainedUntil is in nanoseconds since started.
	drainedUntil atomic.Int64

	// The replica's mu guards the rest.
	key        *signing.PrivateKey
	rules      *agreement.Member
	alarm      *time.Timer
	complaints map[subject]filed
	// oldBlockAt holds, by slot, when a block of that leader was last too old.
	oldBlockAt map[int]time.Time
	// heard marks the slots that are known to have the roster.
	heard []bool
	// stepped, if anyone waits for it, is closed after the next step.
	stepped chan struct{}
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
	over := r.ended(e.roster.Rank()) || r.store.Fault() != nil
	if !over {
		e.key, err = r.listedKey()
	}
	e.rules = agreement.New(agreement.Config{Roster: e.roster, Slot: e.slot, Timeout: e.timeout, Sign: e.sign, Holds: e.holds}, r.promised, r.store.Head().Size)
	if over || err != nil {
		e.cancel()
		return err
	}
	if e.peers, err = r.dialer.Connect(r.roster); err != nil {
		return err
	}
	e.copier = r.newCopier(e.peers, nil, e.timeout, e.proven)
	e.copier.hedges = e.roster.Faults()
	r.config.Logger.Info("epoch started", "epoch", e.roster.Epoch, "base", e.roster.Base.Size, "signing", e.key != nil)
	if err := e.startOrdering(r.promised.Running); err != nil {
		return err
	}
	e.step(func(rules *agreement.Member) {
		if held := r.certificate; held.roster != nil && held.roster.Hash == e.roster.Hash {
			rules.RecallCertificate(held.Wire)
		}
	})
	e.workers.Go(e.keepPromises)
	e.workers.Go(e.watch)
	e.workers.Go(e.succeed)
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
		r: r, roster: agreement.RosterOf(r.roster), slot: r.config.Slot, timeout: r.config.ElectionTimeout << r.roster.ElectionDoublings, started: time.Now(),
		toSync: newSignal(), toTime: newSignal(), toSucceed: newSignal(), toTell: make([]signal, slots), heard: make([]bool, slots), complaints: map[subject]filed{},
		oldBlockAt: map[int]time.Time{},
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
	// These come first, since one of them starts orderings.
	e.workers.Wait()
	if o := e.ordering.Load(); o != nil {
		o.stop()
	}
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
