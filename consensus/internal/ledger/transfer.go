package ledger

import (
	"errors"
	"fmt"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/signing"
)

// A chunk stops at the first end of a block past either of these. Peers refuse one that stops sooner, so they can never be lowered.
const (
	chunkBytes   = 2 << 20
	chunkEntries = 4096
)

var (
	// ErrDiverges means that a chunk does not lead from this ledger to the target: one or the other is wrong.
	ErrDiverges = errors.New("the records do not extend this ledger to the target")
	// ErrBadCopy marks a chunk or snapshot that no honest peer would send.
	ErrBadCopy = errors.New("bad copy")
	// ErrUnproven means that the ledger cannot be replaced, because it ends in records that may lie on a fork.
	ErrUnproven = errors.New("retention has passed this broker's uncertified records")
)

// A Target is a ledger that is trusted, to be copied.
type Target struct {
	signing.Tree
	// Certified is false if it is the base of a roster instead.
	Certified bool
}

// Chunk returns the next records from `from` towards a ledger of the given size, which this one must hold.
func (l *Ledger) Chunk(from, target uint64) (*peerapi.Chunk, error) {
	if from < l.store.Head().Floor {
		return &peerapi.Chunk{Erased: true}, nil
	}
	chunk, size, end := new(peerapi.Chunk), 0, from
	for end < target {
		record, items, err := l.store.Read(end, true)
		if err != nil {
			return nil, err
		}
		chunk.Entries = append(chunk.Entries, &peerapi.Entry{Record: record, Items: items})
		size += len(record) + len(items)
		end++
		if full(chunk, size) {
			entry, err := l.Read(end-1, false)
			if err != nil {
				return nil, err
			}
			if entry.Record.EndsBlock {
				break
			}
		}
	}
	var err error
	chunk.Proof, err = l.store.ProvePrefix(target, end)
	return chunk, err
}

func full(chunk *peerapi.Chunk, size int) bool {
	return size >= chunkBytes || len(chunk.Entries) >= chunkEntries
}

// Stinted reports whether a chunk from `from` holds less than [Ledger.Chunk] would have put in it.
func Stinted(chunk *peerapi.Chunk, from, target uint64) bool {
	size := 0
	for _, entry := range chunk.Entries {
		size += len(entry.GetRecord()) + len(entry.GetItems())
	}
	return !full(chunk, size) && from+uint64(len(chunk.Entries)) < target
}

// VerifyChunk checks that a chunk leads from a projected ledger towards the target, and adds it to the projection.
func VerifyChunk(cluster *signing.Cluster, ledger *store.Projection, target signing.Tree, records []*peerapi.Entry, proof [][]byte) ([]*Entry, error) {
	if len(records) == 0 {
		return nil, fmt.Errorf("%w: it holds no record", ErrBadCopy)
	}
	from := ledger.Tree().Size
	for _, record := range records {
		ledger.Add(record.GetRecord())
	}
	if !target.Extends(ledger.Tree(), proof) {
		return nil, ErrDiverges
	}
	entries := make([]*Entry, len(records))
	for i, record := range records {
		var err error
		if entries[i], err = ParseWhole(cluster, from+uint64(i), record.Record, record.Items); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrBadCopy, err)
		}
	}
	// Raft entries are skipped whole, so a ledger must never stop inside a block.
	if !entries[len(entries)-1].Record.EndsBlock {
		return nil, fmt.Errorf("%w: it ends inside a block", ErrBadCopy)
	}
	return entries, nil
}

// Absorb stores a chunk that starts at `from`. The machine takes it at the next [Ledger.CatchUp].
func (l *Ledger) Absorb(target Target, from uint64, chunk *peerapi.Chunk) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Raft may have brought some of the records meanwhile.
	size := l.store.Head().Size
	if from > size {
		return ErrDiverges
	}
	known := size - from
	if known > 0 && known >= uint64(len(chunk.Entries)) {
		return nil
	}
	records := chunk.Entries[known:]
	entries, err := VerifyChunk(l.cluster, l.store.Project(), target.Tree, records, chunk.Proof)
	if err != nil {
		return err
	}
	batch := l.store.Extend()
	for i, entry := range entries {
		batch.Append(records[i].Record, entry.Items(), store.Place{}, l.machine.Tags(entry))
	}
	if target.Certified {
		batch.Head.Certified = batch.Head.Size
	} else {
		batch.Head.Based = batch.Head.Size
	}
	return l.commit(batch, entries)
}

// Opening returns the latest checkpoint in a ledger of the given size, with its state, or nil if none is held.
func (l *Ledger) Opening(target uint64) (opening *peerapi.Opening, state []byte, err error) {
	snapshots, err := l.store.Snapshots()
	for _, index := range snapshots {
		if index < target {
			opening = &peerapi.Opening{Index: index}
		}
	}
	if err != nil || opening == nil {
		return nil, nil, err
	}
	if opening.Record, _, err = l.store.Read(opening.Index, false); err != nil {
		return nil, nil, err
	}
	entry, err := Parse(l.cluster, opening.Index, opening.Record, nil)
	if err != nil {
		return nil, nil, err
	}
	floor := entry.Record.Checkpoint.GetFloor()
	var errs [4]error
	opening.Path, errs[0] = l.store.ProveRecord(target, opening.Index)
	opening.Frontier, errs[1] = l.store.Frontier(floor)
	opening.Proof, errs[2] = l.store.ProvePrefix(target, floor)
	state, errs[3] = l.store.Snapshot(opening.Index)
	return opening, state, errors.Join(errs[:]...)
}

// VerifyOpening returns an opening's checkpoint, and the ledger up to its floor, if both lie in the target.
func VerifyOpening(target signing.Tree, opening *peerapi.Opening) (*api.Checkpoint, *store.Projection, error) {
	record, err := target.VerifyRecord(&api.Receipt{Record: opening.GetRecord(), Index: opening.GetIndex(), Path: opening.GetPath()})
	if err != nil || record.Checkpoint == nil {
		return nil, nil, fmt.Errorf("%w: its checkpoint is not in the target", ErrBadCopy)
	}
	floor, ok := store.Project(record.Checkpoint.Floor, opening.Frontier)
	if !ok || (record.Checkpoint.Floor > 0 && !target.Extends(floor.Tree(), opening.Proof)) {
		return nil, nil, fmt.Errorf("%w: its floor is not in the target", ErrBadCopy)
	}
	return record.Checkpoint, floor, nil
}

// StartFrom replaces a ledger that is empty, or ends before the opening's floor, and reports whether it did.
//
// Nothing can show that such a ledger was a prefix of the new one. So it may be replaced
// only if it has at most `safe` records: those known to lie on the certified history.
func (l *Ledger) StartFrom(target Target, opening *peerapi.Opening, state []byte, safe uint64) (bool, error) {
	checkpoint, floor, err := VerifyOpening(target.Tree, opening)
	if err != nil {
		return false, err
	}
	if !Matches(checkpoint, state) {
		return false, fmt.Errorf("%w: its state is not the one that its checkpoint names", ErrBadCopy)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	head := l.store.Head()
	if head.Size > 0 && head.Size >= checkpoint.Floor {
		return false, nil
	}
	if head.Size > max(safe, head.Certified) {
		return false, ErrUnproven
	}
	l.stale = true
	l.applied.Store(0)
	l.recent.clear()
	return true, l.store.StartAt(floor, target.Certified, opening.Index, state)
}
