package volume

import (
	"context"
	"slices"
	"sort"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// A reader that goes through the archive in order has this many pages, or indexes, fetched ahead of it.
const readAhead = 2

// A Reader reads the volumes of a catalogue. Its methods give [store.ErrAbsent] for what the catalogue does not hold.
type Reader struct {
	Shelf *Shelf
	// Volumes are in order and without gaps.
	Volumes []*peerapi.Volume
	// Wait is called whenever the store must be waited for. It returns nil once the channel is closed, or gives up with an error.
	Wait func(done <-chan struct{}) error
}

// Until returns a [Reader.Wait] that gives up when ctx ends.
func Until(ctx context.Context) func(<-chan struct{}) error {
	return func(done <-chan struct{}) error { return wait.For(ctx, done) }
}

// load also asks for the parts that are likely to be needed next.
func (r Reader) load(p part, next ...part) (*content, error) {
	l, err := r.Shelf.want(p)
	if err != nil {
		return nil, err
	}
	for _, ahead := range next {
		_, _ = r.Shelf.want(ahead) // It is asked for again when it is needed.
	}
	if !wait.Closed(l.done) {
		if err := r.Wait(l.done); err != nil {
			return nil, err
		}
	}
	return l.content, l.err
}

// find returns the position of the volume that holds a record.
func (r Reader) find(record uint64) (int, error) {
	i := sort.Search(len(r.Volumes), func(i int) bool { return r.Volumes[i].End > record })
	if i == len(r.Volumes) || r.Volumes[i].First > record {
		return 0, store.ErrAbsent
	}
	return i, nil
}

// Record returns one record. Treat it as read-only. onward says that the caller will go on to the next.
func (r Reader) Record(record uint64, onward bool) (*peerapi.ArchivedRecord, error) {
	i, err := r.find(record)
	if err != nil {
		return nil, err
	}
	index, err := r.load(indexOf(r.Volumes[i]))
	if err != nil {
		return nil, err
	}
	pages := index.pages[sort.Search(len(index.pages), func(i int) bool { return index.pages[i].end > record }):]
	var next []part
	if onward && record == pages[0].first {
		next = pages[1:min(len(pages), 1+readAhead)]
	}
	page, err := r.load(pages[0], next...)
	if err != nil {
		return nil, err
	}
	return page.records[record-pages[0].first], nil
}

// Read is [Reader.Record] in the form of a store's.
func (r Reader) Read(index uint64, withItems bool) (record, items []byte, err error) {
	archived, err := r.Record(index, withItems)
	if err != nil || !withItems {
		return archived.GetRecord(), nil, err
	}
	return archived.Record, archived.Items, nil
}

// Next returns the first record from `from` and before `to` that has the tag, or `to`.
func (r Reader) Next(tag store.Tag, from, to uint64) (uint64, error) {
	for start := from; from < to; {
		i, err := r.find(from)
		if err != nil {
			return 0, err
		}
		var next []part
		for _, later := range r.Volumes[i+1 : min(len(r.Volumes), i+1+readAhead)] {
			if from > start && later.First < to {
				next = append(next, indexOf(later))
			}
		}
		volume := r.Volumes[i]
		index, err := r.load(indexOf(volume), next...)
		if err != nil {
			return 0, err
		}
		places := index.placesOf(tag)
		if at, _ := slices.BinarySearch(places, uint32(from-volume.First)); at < len(places) {
			return min(to, volume.First+uint64(places[at])), nil
		}
		from = volume.End
	}
	return to, nil
}

// Subtree implements [store.Subtrees].
func (r Reader) Subtree(level int, n uint64) (signing.Hash, error) {
	last := (n+1)<<level - 1
	if len(r.Volumes) > 0 && last < r.Volumes[0].First {
		index, err := r.load(indexOf(r.Volumes[0]))
		if err != nil {
			return signing.Hash{}, err
		}
		return index.before.Subtree(level, n)
	}
	record, err := r.Record(last, false)
	if err != nil {
		return signing.Hash{}, err
	}
	return signing.Hash(record.Hashes[level*hashSize:]), nil
}
