package consensus

import (
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/backlog"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/signing"
)

// An Entry is one record of the ledger, parsed. Treat it as read-only.
type Entry struct {
	Index  uint64
	Record *api.Record
	// Request is set if the record holds one. Its Wire.Items are kept only if it was accepted.
	Request *signing.Request
	// Roster is set on the first record of each epoch.
	Roster *signing.Roster
}

// A Tag is a label by which [Replica.Next] finds records.
type Tag [16]byte

// A Standing says what would become of a request that was ordered now.
type Standing int

const (
	// Next requests would leave a record. A leader that does not order one is complained of.
	Next Standing = iota
	// Later requests wait for earlier ones of their stream.
	Later
	// Never covers requests that have a record already, or can get none.
	Never
)

// A Machine is the deterministic state that the ledger drives.
//
// The replica calls Decide, Apply, Snapshot, Restore and Retention from one goroutine
// at a time, and Standing and Tags from any. The state usually runs a little ahead of
// the certified ledger and may be taken back by Restore; while it is being rebuilt it
// is behind. So a reader of the state must go by the lesser of the two.
type Machine interface {
	// Decide gives the verdict on a verified request, or nil if it leaves no record.
	// It changes no state. index and at are those that its record would have.
	Decide(request *signing.Request, index uint64, at time.Time) *api.Outcome
	// Apply takes every record in order, whether it was decided here, replayed or
	// fetched. The record's EndsBlock may not be set yet.
	Apply(entry *Entry)
	// Snapshot returns the state. Equal histories must give equal bytes.
	Snapshot() ([]byte, error)
	// Restore replaces the state with a snapshot, or with the empty state if it is nil.
	Restore(snapshot []byte) error
	// Retention returns the bounds in force. They are applied at checkpoints, whose
	// records tell the machine the new floor.
	Retention() *api.Retention

	// Standing judges a verified request by the current state. It must be quick.
	Standing(request *signing.Request) Standing
	// Tags returns a few labels for a record. They must depend on the entry alone, and not on its EndsBlock.
	Tags(entry *Entry) []Tag
}

// A Cataloguer is a [Machine] whose state lists what is safely in the archive. Brokers then drop that from their disks.
type Cataloguer interface {
	Machine
	// Volumes may be called from any goroutine, and its result never changes. The volumes are of the present generation,
	// the first holds the floor, each starts where the last has ended, and all end before the record that listed them.
	Volumes() []*peerapi.Volume
}

// machineAdapter keeps internal types out of the exported interface.
type machineAdapter struct{ Machine }

func (m machineAdapter) Apply(entry *ledger.Entry) { m.Machine.Apply((*Entry)(entry)) }

func (m machineAdapter) Volumes() []*peerapi.Volume {
	if cataloguer, ok := m.Machine.(Cataloguer); ok {
		return cataloguer.Volumes()
	}
	return nil
}

func (m machineAdapter) Tags(entry *ledger.Entry) []store.Tag {
	tags := m.Machine.Tags((*Entry)(entry))
	plain := make([]store.Tag, len(tags))
	for i, tag := range tags {
		plain[i] = tag
	}
	return plain
}

func (r *Replica) standing(request *signing.Request) backlog.Standing {
	return backlog.Standing(r.config.Machine.Standing(request))
}

// lineOf gives each key a line of its own, unless the machine says that anyone could have made it.
func (r *Replica) lineOf(request *signing.Request) backlog.Line {
	if machine, tells := r.config.Machine.(interface{ Unknown(signing.PublicKey) bool }); tells && machine.Unknown(request.Key) {
		return backlog.Strangers
	}
	return backlog.Line(request.Key)
}
