// Package ledgertest drives the state machine for tests, as a replica would, over a ledger in memory.
package ledgertest

import (
	"slices"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

// T is what the package needs of a test.
type T interface {
	Helper()
	Fatal(...any)
}

// A Ledger is certified as soon as it is written. It serves one goroutine.
type Ledger struct {
	Machine *state.Machine
	// Now is the time of the next record.
	Now     time.Time
	Entries []*consensus.Entry
	Floor   uint64
	// Snapshots holds the state before each checkpoint, by its record.
	Snapshots map[uint64][]byte
	// Reads counts the records that were read with their items, and Lookups all other reads.
	Reads, Lookups int

	t          T
	cluster    signing.ClusterID
	generation uint64
	semantics  uint32
	tagged     map[consensus.Tag][]uint64
	signers    map[string]*Signer
}

// New returns a ledger whose principals are "admin" and "publisher", with the roles of those names, and "reader".
func New(t T) *Ledger { return NewUnder(t, state.Semantics) }

// NewUnder is [New] for a ledger that starts under the given semantics.
func NewUnder(t T, semantics uint32) *Ledger {
	l := &Ledger{
		t: t, generation: 1, semantics: semantics, cluster: signing.ClusterID{1}, Now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		Snapshots: map[uint64][]byte{}, tagged: map[consensus.Tag][]uint64{}, signers: map[string]*Signer{},
	}
	l.Machine = l.newMachine()
	l.enter(&api.Genesis{Principals: []*api.Principal{l.Principal("admin", "admin"), l.Principal("publisher", "publisher"), l.Principal("reader")}})
	return l
}

func (l *Ledger) newMachine() *state.Machine {
	return state.NewMachine(l.cluster, func() time.Time { return l.Now })
}

// NextGeneration adds the roster of a restore.
func (l *Ledger) NextGeneration() {
	l.generation++
	l.enter(nil)
}

// Upgrade adds a roster that names other semantics.
func (l *Ledger) Upgrade(semantics uint32) {
	l.semantics = semantics
	l.enter(nil)
}

// Bystander adds a record that holds no request, roster or checkpoint, as a change of leader does.
func (l *Ledger) Bystander() { l.add(&consensus.Entry{Record: &api.Record{}}) }

func (l *Ledger) enter(genesis *api.Genesis) {
	delegation := &signing.Delegation{Generation: l.generation, Key: l.As(state.RefresherPrincipal).Key.Public()}
	l.add(&consensus.Entry{Record: &api.Record{}, Roster: &signing.Roster{Semantics: l.semantics, Delegation: delegation, Genesis: genesis}})
}

func (l *Ledger) add(entry *consensus.Entry) {
	entry.Index, entry.Record.Time = l.Size(), l.Now.UnixNano()
	l.Machine.Apply(entry)
	l.Entries = append(l.Entries, entry)
	for _, tag := range l.Machine.Tags(entry) {
		l.tagged[tag] = append(l.tagged[tag], entry.Index)
	}
}

// Size returns the number of records.
func (l *Ledger) Size() uint64 { return uint64(len(l.Entries)) }

// Last returns the latest record.
func (l *Ledger) Last() *consensus.Entry { return l.Entries[len(l.Entries)-1] }

// Cursor returns the place just before a record.
func (l *Ledger) Cursor(record uint64) *api.Cursor {
	return &api.Cursor{Generation: l.generation, Record: record}
}

// Wait moves the clock.
func (l *Ledger) Wait(span time.Duration) { l.Now = l.Now.Add(span) }

// Order returns the verdict on a request, or nil if it leaves no record.
func (l *Ledger) Order(request *signing.Request) *api.Outcome {
	outcome := l.Machine.Decide(request, l.Size(), l.Now)
	if outcome != nil {
		l.add(&consensus.Entry{Record: &api.Record{Outcome: outcome}, Request: request})
	}
	return outcome
}

// Checkpoint takes a snapshot, and erases the records before floor.
func (l *Ledger) Checkpoint(floor uint64) {
	snapshot, err := l.Machine.Snapshot()
	testkit.Check(l.t, err)
	l.Snapshots[l.Size()], l.Floor = snapshot, max(l.Floor, floor)
	l.add(&consensus.Entry{Record: &api.Record{Checkpoint: &api.Checkpoint{Floor: l.Floor}}})
}

// Restored returns a new machine with the state before a checkpoint or, for record 0, with none.
func (l *Ledger) Restored(record uint64) *state.Machine {
	machine := l.newMachine()
	testkit.Check(l.t, machine.Restore(l.Snapshots[record]))
	return machine
}

// Entry is [consensus.Replica.Entry].
func (l *Ledger) Entry(index uint64) (*consensus.Entry, error) {
	l.Reads++
	return l.read(index)
}

// Header is [consensus.Replica.Header], and always leaves out the items.
func (l *Ledger) Header(index uint64) (*consensus.Entry, error) {
	l.Lookups++
	entry, err := l.read(index)
	if err != nil || entry.Request == nil {
		return entry, err
	}
	bare := *entry.Request
	bare.Wire = &api.Request{Body: bare.Wire.Body, Signature: bare.Wire.Signature}
	return &consensus.Entry{Index: index, Record: entry.Record, Request: &bare}, nil
}

func (l *Ledger) read(index uint64) (*consensus.Entry, error) {
	switch {
	case index >= l.Size():
		return nil, consensus.ErrUncertified
	case index < l.Floor:
		return nil, consensus.ErrErased
	}
	return l.Entries[index], nil
}

// Next is [consensus.Replica.Next].
func (l *Ledger) Next(tag consensus.Tag, from, to uint64) (uint64, error) {
	l.Lookups++
	if from < min(to, l.Floor) {
		return 0, consensus.ErrErased
	}
	if i, _ := slices.BinarySearch(l.tagged[tag], from); i < len(l.tagged[tag]) {
		return min(l.tagged[tag][i], to), nil
	}
	return to, nil
}
