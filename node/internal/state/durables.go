package state

import (
	"cmp"
	"container/heap"
	"slices"
	"strings"
	"time"

	"github.com/tocsin/tocsin/api"
)

// Reasons for which the reader of a durable subscription is stopped.
const (
	EndSuperseded = "superseded"
	EndDeleted    = "deleted"
	EndExpired    = "expired"
)

// The table is in every broker's memory and in every snapshot, so its bytes are bounded as well as its entries.
const (
	maxTableBytes      = 256 << 20
	maxOwnerTableBytes = 32 << 20
	holdOverhead       = 128
)

// A Hold is one durable subscription, from the Subscribe that created it to its end.
type Hold struct {
	Owner, Name string
	// Selection is a serialized api.Subscription without from and to.
	Selection []byte
	// Durable is where it stands since ActiveRecord. It is replaced, never changed.
	Durable      *api.Durable
	ActiveRecord uint64
	// EndRecord is 0 while it lasts.
	EndRecord uint64
	EndReason string

	heapIndex int
}

// Expires returns when a durable subscription lapses if nothing more is heard of it.
func Expires(durable *api.Durable) int64 {
	return durable.Active + durable.IdleSeconds*int64(time.Second)
}

func (h *Hold) deadline() int64 { return Expires(h.Durable) }

func (h *Hold) weight() int { return holdOverhead + len(h.Owner) + len(h.Name) + len(h.Selection) }

// durables is the subscription table.
type durables struct {
	// byOrigin and the weights also cover ended holds, which accounts need until retention passes their end.
	byOrigin []*Hold
	weight   int
	weightOf map[string]int

	byOwner  map[string]map[string]*Hold
	expiring holdHeap
}

func newDurables() durables {
	return durables{weightOf: map[string]int{}, byOwner: map[string]map[string]*Hold{}}
}

func (d *durables) held(owner, name string) *Hold { return d.byOwner[owner][name] }

// heldAt is held, for a record that is not applied yet and may find the hold expired.
func (d *durables) heldAt(owner, name string, at int64) *Hold {
	if hold := d.held(owner, name); hold != nil && hold.deadline() >= at {
		return hold
	}
	return nil
}

// add takes holds in the order of their origins.
func (d *durables) add(hold *Hold) {
	d.byOrigin = append(d.byOrigin, hold)
	d.weigh(hold.Owner, hold.weight())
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
	if len(d.byOrigin) == len(d.expiring) {
		return
	}
	d.byOrigin = slices.DeleteFunc(d.byOrigin, func(hold *Hold) bool {
		passed := hold.EndRecord != 0 && hold.EndRecord < floor
		if passed {
			d.weigh(hold.Owner, -hold.weight())
		}
		return passed
	})
}

func (d *durables) weigh(owner string, change int) {
	d.weight += change
	if d.weightOf[owner] += change; d.weightOf[owner] == 0 {
		delete(d.weightOf, owner)
	}
}

// Hold returns the durable subscription that the Subscribe in a record created, unless retention has passed its end.
func (s *State) Hold(origin uint64) (Hold, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	holds := s.durables.byOrigin
	if i, found := slices.BinarySearchFunc(holds, origin, func(h *Hold, origin uint64) int { return cmp.Compare(h.Durable.Origin, origin) }); found {
		return *holds[i], true
	}
	return Hold{}, false
}

// HoldsAt returns the holds that lasted just after a retained record, by owner and name.
// An empty owner selects all. They may have been acknowledged or taken over since.
func (s *State) HoldsAt(record uint64, owner string) []Hold {
	var chosen []*Hold
	s.mu.RLock()
	for _, hold := range s.durables.byOrigin {
		if (owner == "" || hold.Owner == owner) && hold.Durable.Origin <= record && (hold.EndRecord == 0 || hold.EndRecord > record) {
			chosen = append(chosen, hold)
		}
	}
	s.mu.RUnlock()
	// Owners and names never change, so the sort need not hold up the ledger.
	slices.SortFunc(chosen, func(a, b *Hold) int {
		return cmp.Or(strings.Compare(a.Owner, b.Owner), strings.Compare(a.Name, b.Name))
	})
	holds := make([]Hold, len(chosen))
	s.mu.RLock()
	defer s.mu.RUnlock()
	for i, hold := range chosen {
		holds[i] = *hold
	}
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
