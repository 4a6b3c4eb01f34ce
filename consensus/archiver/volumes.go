package archiver

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/consensus/internal/volume"
)

// A volume ends with the first block that takes it past a size or an age.
const (
	largestVolume = 8 << 20
	longestVolume = 24 * time.Hour
	// volumesPerTail keeps what a newcomer copies close to the tail.
	volumesPerTail = 4
	// volumesPerBound keeps retention, which erases whole volumes, close to its bounds.
	volumesPerBound = 8
	// slowChunk is the time after which the next chunk is asked of another broker.
	slowChunk = time.Second
)

// A checkpoint is a verified one, with its state. All is zero but start if a broker says that there is none.
type checkpoint struct {
	index *uint64
	floor uint64
	state []byte
	// start is the ledger before the first record that brokers hold.
	start     *store.Projection
	catalogue []*peerapi.Volume
	retention *api.Retention
}

func (a *Archiver) fetchCheckpoint(ctx context.Context, tip tip) (*checkpoint, error) {
	m := a.members
	opening, state, err := ledger.FetchOpening(ctx, m.peer(), m.pass, tip.Target, brokerTimeout)
	if err != nil {
		return nil, m.failed(err)
	}
	c := &checkpoint{state: state, start: new(store.Projection)}
	if opening == nil {
		return c, nil
	}
	record, start, err := ledger.VerifyOpening(tip.Target, opening)
	if err != nil {
		return nil, err
	}
	machine := a.config.Machine
	if err := machine.Restore(state); err != nil {
		return nil, err
	}
	c.index, c.floor, c.start, c.retention = &opening.Index, record.Floor, start, machine.Retention()
	c.catalogue = slices.DeleteFunc(slices.Clone(machine.Volumes()), func(v *peerapi.Volume) bool { return v.Generation != a.generation || v.End <= c.floor })
	// The state can be large, and is not needed again.
	return c, machine.Restore(nil)
}

// A place is how far the archiver has come.
type place struct {
	// ledger is all that it has verified.
	ledger    *store.Projection
	catalogue []*peerapi.Volume
	retention *api.Retention
	// lastCheckpoint is the index of the ledger's latest, or 0.
	lastCheckpoint uint64
	// building is nil while the ledger has not passed the catalogue's end. It is complete if full is set.
	building *volume.Builder
	full     bool
	// overtaken counts the brokers in a row that have erased the next record.
	overtaken int
}

func (p *place) listedEnd() uint64 {
	if len(p.catalogue) == 0 {
		return 0
	}
	return p.catalogue[len(p.catalogue)-1].End
}

// resume starts from a checkpoint's catalogue. If that is out of date, the same volumes are made and listed once more.
func (a *Archiver) resume(ctx context.Context, from *checkpoint) error {
	_, missing, err := a.inventory(ctx, from.catalogue)
	if err != nil {
		return err
	}
	if len(missing) > 0 && len(missing) == len(from.catalogue) {
		return fmt.Errorf("the cluster's history is in another archive: this one has none of its %d volumes, such as %s", len(missing), missing[0])
	}
	a.place = &place{ledger: from.start, catalogue: from.catalogue, retention: from.retention}
	a.introduce(ctx)
	return nil
}

func (a *Archiver) copyUpTo(ctx context.Context, tip tip) error {
	p, m := a.place, a.members
	for {
		a.metrics.end.Set(float64(p.listedEnd()))
		a.metrics.certified.Set(float64(tip.Size))
		if p.full {
			if err := a.shelve(ctx); err != nil {
				return err
			}
		}
		if p.ledger.Size() >= tip.Size {
			return nil
		}
		began := time.Now()
		chunk, entries, err := a.fetch(ctx, tip)
		if err != nil {
			return m.failed(err)
		}
		if p.overtaken = 0; time.Since(began) > slowChunk {
			m.moveOn()
		}
		for i, entry := range entries {
			if p.full {
				if err := a.shelve(ctx); err != nil {
					return err
				}
			}
			a.add(chunk.Entries[i].Record, entry)
		}
	}
}

func (a *Archiver) fetch(ctx context.Context, tip tip) (*peerapi.Chunk, []*ledger.Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, 4*brokerTimeout)
	defer cancel()
	trial := *a.place.ledger
	from := trial.Size()
	chunk, err := a.members.peer().Fetch(ctx, &peerapi.FetchRequest{Pass: a.members.pass, From: from, Target: tip.Size, TargetRoot: tip.Root[:]})
	switch {
	case err != nil:
		return nil, nil, err
	case chunk.Erased:
		// Retention or another archiver has gone past, if more say so than can be liars. Each round asks the next.
		if a.place.overtaken++; a.place.overtaken > a.members.roster.Faults() {
			a.place = nil
		}
		return nil, nil, fmt.Errorf("it no longer holds record %d", from)
	case ledger.Stinted(chunk, from, tip.Size):
		return nil, nil, fmt.Errorf("%w: it is cut short", ledger.ErrBadCopy)
	}
	entries, err := ledger.VerifyChunk(a.config.Cluster, &trial, tip.Tree, chunk.Entries, chunk.Proof)
	return chunk, entries, err
}

func (a *Archiver) add(record []byte, entry *ledger.Entry) {
	p := a.place
	if p.building == nil && entry.Index >= p.listedEnd() {
		p.building = volume.NewBuilder(a.generation, p.ledger)
	}
	if entry.Record.Checkpoint != nil {
		p.lastCheckpoint = entry.Index
	}
	hashes := p.ledger.Add(record)
	if p.building == nil {
		return
	}
	var tags []store.Tag
	for _, tag := range a.config.Machine.Tags((*consensus.Entry)(entry)) {
		tags = append(tags, tag)
	}
	p.building.Add(&peerapi.ArchivedRecord{Record: record, Items: entry.Items(), Hashes: hashes}, entry.Record, tags)
	p.full = entry.Record.EndsBlock && isFull(p.building, a.config.TailBytes, p.retention)
}

func isFull(building *volume.Builder, tailBytes uint64, retention *api.Retention) bool {
	size, span := building.Extent()
	seconds, bytes := retention.GetAgeSeconds(), retention.GetBytes()
	return size >= min(largestVolume, tailBytes/volumesPerTail) || span >= int64(longestVolume) ||
		bytes > 0 && size >= bytes/volumesPerBound || seconds > 0 && span/int64(time.Second) > seconds/volumesPerBound
}

// shelve takes the full volume to the store, and then into the catalogue.
func (a *Archiver) shelve(ctx context.Context) error {
	p := a.place
	made, data, err := p.building.Encode()
	if err != nil {
		return err
	}
	made.TailBytes = a.config.TailBytes
	if err := a.write(ctx, volume.Name(a.config.Cluster.ID, made), data); err != nil {
		return err
	}
	if err := a.confirm(ctx, made); err != nil {
		return err
	}
	if refused, err := a.config.List(ctx, made); refused {
		a.place = nil
		return fmt.Errorf("the cluster has refused the volume: %w", err)
	} else if err != nil {
		return err
	}
	a.config.Logger.Debug("archived", "first", made.First, "end", made.End)
	p.catalogue, p.building, p.full = append(p.catalogue, made), nil, false
	a.introduce(ctx)
	return nil
}

// write believes the store only when it gives the object back.
func (a *Archiver) write(ctx context.Context, name string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout*time.Duration(1+len(data)/(4*largestVolume)))
	defer cancel()
	if err := a.objects.Write(ctx, name, data); err != nil {
		return err
	}
	stored, err := a.objects.Read(ctx, name, 0, uint64(len(data)))
	if err == nil && !bytes.Equal(stored, data) {
		err = fmt.Errorf("the store gives back other bytes than were written to %s", name)
	}
	if err == nil {
		a.metrics.written.Add(float64(len(data)))
	}
	return err
}
