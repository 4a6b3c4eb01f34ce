package state

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
	"time"

	"github.com/tocsin/tocsin/api"
)

// Reasons for which a hold ends.
const (
	EndSuperseded = "superseded"
	EndDeleted    = "deleted"
	EndExpired    = "expired"
)

// A Hold is one reader's tenure of a durable subscription, from its Subscribe to the next.
type Hold struct {
	// Record is that of the Subscribe.
	Record      uint64
	Owner, Name string
	// Selection is a serialized api.Subscription without from and to.
	Selection []byte
	// Durable is where it stands since ActiveRecord. It is replaced, never changed.
	Durable      *api.Durable
	ActiveRecord uint64
	IdleSeconds  int64
	// EndRecord is 0 while the hold lasts.
	EndRecord uint64
	EndReason string

	heapIndex int
}

// Expires returns when a hold that was last active at the given time lapses.
func (h *Hold) Expires(active int64) int64 { return active + h.IdleSeconds*int64(time.Second) }

func (h *Hold) deadline() int64 { return h.Expires(h.Durable.Active) }

// durables is the subscription table.
type durables struct {
	// byRecord also keeps ended holds until retention passes their end.
	byRecord map[uint64]*Hold
	byOwner  map[string]map[string]*Hold
	expiring holdHeap
}

func newDurables() durables {
	return durables{byRecord: map[uint64]*Hold{}, byOwner: map[string]map[string]*Hold{}}
}

func (d *durables) held(owner, name string) *Hold { return d.byOwner[owner][name] }

// heldAt is held, for a record that is not applied yet and may find the hold expired.
func (d *durables) heldAt(owner, name string, at int64) *Hold {
	if hold := d.held(owner, name); hold != nil && hold.deadline() >= at {
		return hold
	}
	return nil
}

func (d *durables) add(hold *Hold) {
	d.byRecord[hold.Record] = hold
	if hold.EndRecord != 0 {
		return
	}
	if d.byOwner[hold.Owner] == nil {
		d.byOwner[hold.Owner] = map[string]*Hold{}
	}
	d.byOwner[hold.Owner][hold.Name] = hold
	heap.Push(&d.expiring, hold)
}

func (d *durables) move(hold *Hold, record uint64, to *api.Durable) {
	hold.Durable, hold.ActiveRecord = to, record
	heap.Fix(&d.expiring, hold.heapIndex)
}

func (d *durables) end(hold *Hold, record uint64, reason string) {
	if hold == nil {
		return
	}
	hold.EndRecord, hold.EndReason = record, reason
	heap.Remove(&d.expiring, hold.heapIndex)
	delete(d.byOwner[hold.Owner], hold.Name)
	if len(d.byOwner[hold.Owner]) == 0 {
		delete(d.byOwner, hold.Owner)
	}
}

func (d *durables) expire(record uint64, at int64) {
	for len(d.expiring) > 0 && d.expiring[0].deadline() < at {
		d.end(d.expiring[0], record, EndExpired)
	}
}

func (d *durables) forget(floor uint64) {
	if len(d.byRecord) > len(d.expiring) {
		maps.DeleteFunc(d.byRecord, func(_ uint64, hold *Hold) bool { return hold.EndRecord != 0 && hold.EndRecord < floor })
	}
}

// Hold returns the hold that the Subscribe in a record began, unless retention has passed its end.
func (s *State) Hold(record uint64) (Hold, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if hold := s.durables.byRecord[record]; hold != nil {
		return *hold, true
	}
	return Hold{}, false
}

// HoldsAt returns the holds that lasted just after a retained record, by owner and name.
// An empty owner selects all. They may have been acknowledged since.
func (s *State) HoldsAt(record uint64, owner string) []Hold {
	var holds []Hold
	s.mu.RLock()
	for _, hold := range s.durables.byRecord {
		if hold.Record <= record && (hold.EndRecord == 0 || hold.EndRecord > record) && (owner == "" || hold.Owner == owner) {
			holds = append(holds, *hold)
		}
	}
	s.mu.RUnlock()
	slices.SortFunc(holds, func(a, b Hold) int { return cmp.Or(cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.Name, b.Name)) })
	return holds
}

// DurableCount returns the size of the subscription table.
func (s *State) DurableCount() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.durables.expiring)
}

// A holdHeap puts the hold that expires first on top.
type holdHeap []*Hold

func (h holdHeap) Len() int           { return len(h) }
func (h holdHeap) Less(i, j int) bool { return h[i].deadline() < h[j].deadline() }

func (h holdHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *holdHeap) Push(value any) {
	hold := value.(*Hold)
	hold.heapIndex = len(*h)
	*h = append(*h, hold)
}

func (h *holdHeap) Pop() any {
	last := len(*h) - 1
	hold := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return hold
}
