// Package ledger drives the state machine and the stored ledger together: it turns
// blocks into records, takes records from peers, and rebuilds the state from either.
package ledger

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/signing"
)

// A Machine is the part of consensus.Machine that the ledger needs.
type Machine interface {
	Decide(request *signing.Request, index uint64, at time.Time) *api.Outcome
	Apply(*Entry)
	Snapshot() ([]byte, error)
	Restore([]byte) error
	Retention() *api.Retention
	Tags(*Entry) []store.Tag
	Volumes() []*peerapi.Volume
}

// A Ledger may be used from any goroutine.
type Ledger struct {
	cluster *signing.Cluster
	store   *store.Store
	machine Machine
	recent  recent
	// applied counts the records that are in the machine's state.
	applied atomic.Uint64
	// reach is applied, but counts a record from the moment that the machine starts on it.
	reach atomic.Uint64

	// mu makes its holder the only user of the machine and the only writer of the ledger.
	mu sync.Mutex
	// stale is set while the machine's state is not that of the first `applied` records.
	stale bool
	// last is the record before `applied`, and bytes the size of the ledger up to there.
	last  *api.Record
	bytes uint64
	// checkpoint is the latest one applied, or else the ledger's first record.
	checkpoint *Entry
	// unretained are the checkpoints whose floor has not been enforced yet.
	unretained []*Entry
}

// New returns a ledger whose machine has yet to be restored, by [Ledger.CatchUp].
func New(cluster *signing.Cluster, stored *store.Store, machine Machine) *Ledger {
	return &Ledger{cluster: cluster, store: stored, machine: machine, stale: true}
}

// Applied returns the number of records in the machine's state.
func (l *Ledger) Applied() uint64 { return l.applied.Load() }

// Reach returns a number of records that covers all that the machine has seen so far.
func (l *Ledger) Reach() uint64 { return l.reach.Load() }

// Read returns a stored record, or store.ErrAbsent.
func (l *Ledger) Read(index uint64, withItems bool) (*Entry, error) {
	if entry := l.recent.get(index); entry != nil {
		return entry, nil
	}
	record, items, err := l.store.Read(index, withItems)
	if err != nil {
		return nil, err
	}
	entry, err := Parse(l.cluster, index, record, items)
	if err != nil {
		return nil, l.store.Condemn("%v", err)
	}
	return entry, nil
}

// apply is the only way in which the state moves forward.
func (l *Ledger) apply(entry *Entry) {
	l.reach.Store(entry.Index + 1)
	l.machine.Apply(entry)
	l.last, l.bytes = entry.Record, entry.Record.BytesBefore+entry.weight()
	if entry.Record.Checkpoint != nil {
		l.unretained = append(l.unretained, entry)
	}
	if entry.Record.Checkpoint != nil || entry.Index == 0 {
		l.checkpoint = entry
	}
	l.applied.Store(entry.Index + 1)
}

// CatchUp brings the machine to the end of the stored ledger. It reports false if
// that must wait for more records, because the state is to come from a later checkpoint.
func (l *Ledger) CatchUp(ctx context.Context) (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.catchUp(ctx)
}

func (l *Ledger) catchUp(ctx context.Context) (bool, error) {
	size := l.store.Head().Size
	restored := false
	if l.stale {
		if ok, err := l.restore(size); !ok {
			return false, err
		}
		restored = true
	}
	for index := l.Applied(); index < size; index++ {
		if err := ctx.Err(); err != nil {
			return false, err
		}
		entry, err := l.Read(index, true)
		if errors.Is(err, store.ErrAbsent) {
			err = l.store.Condemn("record %d is missing", index)
		}
		if err == nil && entry.Record.Checkpoint != nil && !restored {
			err = l.repeatCheckpoint(entry)
		}
		if err != nil {
			return false, err
		}
		l.apply(entry)
		restored = false
	}
	return true, nil
}

func (l *Ledger) restore(size uint64) (bool, error) {
	snapshots, err := l.store.Snapshots()
	if err != nil {
		return false, err
	}
	var index uint64
	var state []byte
	if len(snapshots) > 0 {
		if index = snapshots[len(snapshots)-1]; index >= size {
			return false, nil
		}
		if state, err = l.verifiedSnapshot(index); err != nil {
			return false, err
		}
	} else if l.store.Head().Floor > 0 {
		return false, l.store.Condemn("there is no snapshot to start from")
	}
	l.applied.Store(0)
	if err := l.machine.Restore(state); err != nil {
		return false, l.store.Condemn("snapshot %d: %v", index, err)
	}
	l.stale, l.last, l.bytes, l.checkpoint, l.unretained = false, nil, 0, nil, nil
	l.applied.Store(index)
	return true, nil
}

func (l *Ledger) verifiedSnapshot(index uint64) ([]byte, error) {
	state, err := l.store.Snapshot(index)
	var entry *Entry
	if err == nil {
		entry, err = l.Read(index, false)
	}
	if errors.Is(err, store.ErrAbsent) || (err == nil && !Matches(entry.Record.Checkpoint, state)) {
		return nil, l.store.Condemn("snapshot %d is missing or not the one that its checkpoint names", index)
	}
	return state, err
}

// Matches reports whether a checkpoint names this state.
func Matches(checkpoint *api.Checkpoint, state []byte) bool {
	hash := sha256.Sum256(state)
	return string(checkpoint.GetStateHash()) == string(hash[:])
}

// repeatCheckpoint keeps the state at a checkpoint that other brokers took.
func (l *Ledger) repeatCheckpoint(entry *Entry) error {
	state, err := l.machine.Snapshot()
	if err != nil || !Matches(entry.Record.Checkpoint, state) {
		return l.store.Condemn("the state at record %d is not the certified one (%v)", entry.Index, err)
	}
	batch := l.store.Extend()
	batch.KeepSnapshot(entry.Index, state)
	return batch.Commit()
}

// ErrBeyondBase means that a roster's base leaves out records that are certified here.
var ErrBeyondBase = errors.New("the roster's base does not contain this broker's certified ledger")

// Rebase keeps only the records that are proven to lie in a new roster's base, drops the
// Raft log and stores the values, all in one synced step. certified is the size of the
// highest certificate held, and sameDelegation says that the last roster had the same signer.
func (l *Ledger) Rebase(base signing.Tree, certified uint64, sameDelegation bool, values map[string][]byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	head := l.store.Head()
	holds, err := l.store.Holds(base)
	if err != nil {
		return err
	}
	next := store.Head{Certified: max(head.Certified, certified)}
	switch {
	case holds:
		next.Size = base.Size
	case sameDelegation:
		// One refresher's bases only ever grow, so what was fetched for a failed epoch is still good.
		next.Size = max(next.Certified, head.Based)
	default:
		next.Size = next.Certified
	}
	if next.Certified > base.Size || (!holds && next.Size >= base.Size) {
		return ErrBeyondBase
	}
	return l.cutTo(next, values)
}

// StartView is Rebase for a new view, or one that the broker withdraws from. The bases of one epoch's views only ever grow, and
// certified records beyond this one are of this view or a later one, so they all stay.
func (l *Ledger) StartView(base signing.Tree, certified uint64, values map[string][]byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	head := l.store.Head()
	next := store.Head{Certified: max(head.Certified, certified)}
	next.Size = max(next.Certified, head.Based)
	if holds, err := l.store.Holds(base); err != nil {
		return err
	} else if holds {
		next.Size = max(next.Size, base.Size)
	}
	return l.cutTo(next, values)
}

func (l *Ledger) cutTo(next store.Head, values map[string][]byte) error {
	before := l.store.Head().Size
	next.Based = next.Size
	if err := l.store.StartEpoch(next, values); err != nil {
		return err
	}
	if size := l.store.Head().Size; size < before {
		l.recent.clear()
		l.stale = l.stale || size < l.Applied()
	}
	return nil
}
