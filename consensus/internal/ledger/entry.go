package ledger

import (
	"errors"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

// An Entry is a parsed record. It has the shape of consensus.Entry.
type Entry struct {
	Index   uint64
	Record  *api.Record
	Request *signing.Request
	Roster  *signing.Roster
}

// recordOverhead is what retention charges a record beyond its request.
const recordOverhead = 256

// viewRecordWeight is about a sixth of what such a record takes. A faulty member can have many
// written, and it is better that they cost disk for a while than that they push notifications out.
const viewRecordWeight = 16

// Items returns the items that the ledger keeps with the record.
func (e *Entry) Items() []byte {
	if e.Request == nil {
		return nil
	}
	return e.Request.Wire.Items
}

// detach gives the entry of a request its own copy of the bytes that it points into.
func (e *Entry) detach() {
	request := *e.Request
	request.Wire = proto.CloneOf(request.Wire)
	e.Request, e.Record.Body, e.Record.Signature = &request, request.Wire.Body, request.Wire.Signature
}

func (e *Entry) weight() uint64 {
	if e.Request == nil && e.Roster == nil && e.Record.Checkpoint == nil {
		return viewRecordWeight
	}
	return uint64(recordOverhead + len(e.Record.Body) + len(e.Record.Roster) + len(e.Items()))
}

// Parse decodes a record. It does not check the items.
func Parse(cluster *signing.Cluster, index uint64, record, items []byte) (entry *Entry, err error) {
	entry = &Entry{Index: index, Record: new(api.Record)}
	if err = proto.Unmarshal(record, entry.Record); err != nil {
		return nil, fmt.Errorf("record %d: %w", index, err)
	}
	switch {
	case len(entry.Record.Body) > 0:
		entry.Request, err = signing.ParseRequest(&api.Request{Body: entry.Record.Body, Signature: entry.Record.Signature, Items: items})
	case len(entry.Record.Roster) > 0:
		signed := new(api.SignedRoster)
		if err = proto.Unmarshal(entry.Record.Roster, signed); err == nil {
			entry.Roster, err = cluster.VerifyRoster(signed)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("record %d: %w", index, err)
	}
	return entry, nil
}

// ParseWhole is Parse for a record from outside: its items must be exactly those that the ledger keeps.
func ParseWhole(cluster *signing.Cluster, index uint64, record, items []byte) (*Entry, error) {
	entry, err := Parse(cluster, index, record, items)
	if err != nil {
		return nil, err
	}
	if entry.Request != nil && entry.Record.Outcome.GetRefusal() == "" {
		err = entry.Request.VerifyItems()
	} else if len(items) > 0 {
		err = errors.New("it cannot have items")
	}
	if err != nil {
		return nil, fmt.Errorf("record %d: %w", index, err)
	}
	return entry, nil
}

const (
	recentEntries = 4096
	recentBytes   = 6 << 20
)

// recent holds the end of the ledger, which is what nearly all readers want.
type recent struct {
	mu      sync.RWMutex
	entries []*Entry
	bytes   uint64
}

func (r *recent) get(index uint64) *Entry {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if len(r.entries) == 0 || index-r.entries[0].Index >= uint64(len(r.entries)) {
		return nil
	}
	return r.entries[index-r.entries[0].Index]
}

func (r *recent) add(entries []*Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range entries {
		r.entries = append(r.entries, entry)
		r.bytes += entry.weight()
	}
	for len(r.entries) > recentEntries || r.bytes > recentBytes {
		r.bytes -= r.entries[0].weight()
		r.entries[0] = nil
		r.entries = r.entries[1:]
	}
}

func (r *recent) clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries, r.bytes = nil, 0
}
