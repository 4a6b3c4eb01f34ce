package audit

import (
	"slices"

	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node/internal/state"
)

// An index finds a backup's records by tag, as a broker's store does.
type index struct {
	read   func(uint64) (*consensus.Entry, error)
	tagged map[consensus.Tag][]uint64
}

func (x *index) add(entry *consensus.Entry, tags []consensus.Tag) {
	for _, tag := range tags {
		// No feed looks for a request, and its tag would take memory for each record.
		if entry.Request == nil || tag != state.RequestTag(entry.Request) {
			x.tagged[tag] = append(x.tagged[tag], entry.Index)
		}
	}
}

func (x *index) Entry(at uint64) (*consensus.Entry, error) { return x.read(at) }

func (x *index) Header(at uint64) (*consensus.Entry, error) { return x.read(at) }

func (x *index) Next(tag consensus.Tag, from, to uint64) (uint64, error) {
	records := x.tagged[tag]
	if i, _ := slices.BinarySearch(records, from); i < len(records) {
		return min(records[i], to), nil
	}
	return to, nil
}
