package feed

import (
	"sync"

	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node/internal/state"
)

const (
	// sharedRecords is how near the end of the ledger a batch must be to be kept for other readers.
	sharedRecords = 1024
	sharedBytes   = 8 << 20
	// Walking this many recent records is cheaper than one look in the index.
	walkedRecords = 16
	// The replica keeps more than this many records in memory, unless they are large.
	peekedRecords = 3072
	// Where the index names the very next record, a service's are likely to be dense, and this many more are tried without it.
	denseRecords = 32
)

// A Ledger gives certified records, as [consensus.Replica] does.
type Ledger interface {
	Entry(index uint64) (*consensus.Entry, error)
	Header(index uint64) (*consensus.Entry, error)
	Next(tag consensus.Tag, from, to uint64) (uint64, error)
}

// A Library is a ledger whose recent batches all readers share.
type Library struct {
	Ledger
	// held returns the first record that can be read without the archive. No output depends on it, but a feed
	// that is past it must not read the archive, or a store that is down would stop live traffic.
	held func() uint64
	*recentBatches
}

type recentBatches struct {
	mu sync.Mutex
	// A record has the place of its index, modulo their number.
	places [sharedRecords]sharedBatch
	weight int
}

type sharedBatch struct {
	*Batch
	index  uint64
	weight int
}

// NewLibrary returns a library of the ledger.
func NewLibrary(ledger Ledger) *Library {
	return &Library{ledger, func() uint64 { return 0 }, new(recentBatches)}
}

// WithArchive returns the library for one reader, with a ledger that also gives the records before held.
func (l *Library) WithArchive(ledger Ledger, held func() uint64) *Library {
	return &Library{ledger, held, l.recentBatches}
}

// Batch reads a record that holds a request, in a ledger of the given size.
func (l *Library) Batch(index, size uint64) (*Batch, error) {
	l.mu.Lock()
	shared := l.places[index%sharedRecords]
	l.mu.Unlock()
	if shared.Batch != nil && shared.index == index {
		return shared.Batch, nil
	}
	entry, err := l.Entry(index)
	if err != nil {
		return nil, err
	}
	if size-index > sharedRecords {
		return newBatch(entry), nil
	}
	return l.share(index, newBatch(entry)), nil
}

func (l *recentBatches) share(index uint64, batch *Batch) *Batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	place := &l.places[index%sharedRecords]
	if place.Batch != nil && place.index == index {
		return place.Batch
	}
	l.weight += batch.weight() - place.weight
	*place = sharedBatch{batch, index, batch.weight()}
	for oldest := index + 1; l.weight > sharedBytes; oldest++ {
		l.weight -= l.places[oldest%sharedRecords].weight
		l.places[oldest%sharedRecords] = sharedBatch{}
	}
	return batch
}

// A finder looks up the records of a channel, or of one service on it, in ascending order.
type finder struct {
	library *Library
	channel string
	// whole is set if it is not narrowed to a service.
	whole bool
	tags  []tagSearch
	// denseUntil is the record up to which it acts as if it were whole.
	denseUntil uint64
}

// A tagSearch remembers that no record from `from` and before `clear` has the tag.
type tagSearch struct {
	tag         consensus.Tag
	from, clear uint64
	found       bool
}

func (l *Library) finder(channel string, service *string) *finder {
	if service == nil {
		return &finder{library: l, channel: channel, whole: true, tags: []tagSearch{{tag: state.ChannelTag(channel)}}}
	}
	return &finder{library: l, channel: channel, tags: []tagSearch{{tag: state.ServiceTag(channel, *service)}, {tag: state.MixedTag(channel)}}}
}

// next returns the first record from `from` and before `to` that may hold a match, or `to`.
func (f *finder) next(from, to, size uint64) (uint64, error) {
	if size-from <= walkedRecords {
		return f.walk(from, to)
	}
	// On a busy channel the very next record is usually the one.
	if (f.whole || from < f.denseUntil) && size-from <= peekedRecords && from < to {
		if record, err := f.walk(from, from+1); record == from || err != nil {
			return record, err
		}
	}
	first := to
	for i := range f.tags {
		search := &f.tags[i]
		if from < search.from || from > search.clear || !search.found && search.clear < to {
			record, err := f.library.Next(search.tag, from, to)
			if err != nil {
				return 0, err
			}
			search.from, search.clear, search.found = from, record, record < to
		}
		first = min(first, search.clear)
	}
	if first == from {
		f.denseUntil = from + denseRecords
	}
	return first, nil
}

func (f *finder) walk(from, to uint64) (uint64, error) {
	for ; from < to; from++ {
		entry, err := f.library.Header(from)
		if err != nil {
			return 0, err
		}
		if channel, count := state.Notifications(entry); count > 0 && channel == f.channel {
			return from, nil
		}
	}
	return to, nil
}
