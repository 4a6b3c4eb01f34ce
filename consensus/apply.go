package consensus

import (
	"time"

	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/internal/agreement"
)

const (
	// One sync covers at most this many blocks and bytes.
	blocksPerSync = 32
	bytesPerSync  = 4 << 20
	// mostRecordsOfBlock allows for a checkpoint.
	mostRecordsOfBlock = ledger.MaxBlockRequests + 1
)

// apply turns the log's entries into records, and tells the rules what the ledger holds.
func (o *ordering) apply() {
	for o.toApply.raise(); o.toApply.wait(o.ctx); {
		for more := true; more && o.ctx.Err() == nil && !o.r.diskFull.Load(); {
			var room uint64
			o.step(func(rules *agreement.Member) {
				rules.Working()
				room = rules.Room()
			})
			waiting, _ := o.sequencer.CommitIndex()
			yield, applied, err := o.applySome(room)
			if err != nil {
				// The store reports its own failures, and then ends the epoch.
				return
			}
			o.r.pool.Recorded(yield.Requests, time.Now())
			o.excuseCrowding(yield)
			o.advance(yield, applied, applied < waiting)
			o.weighLog(yield)
			committed, _ := o.sequencer.CommitIndex()
			more = committed > applied && (yield.Blocks > 0 || len(yield.Ends) > 0)
		}
	}
}

// applySome returns the ledgers that it has come to, and the last entry of the log that they cover.
func (o *ordering) applySome(room uint64) (yield ledger.Yield, applied uint64, err error) {
	applied = max(1, o.applied.Load())
	end, entered, err := o.r.ledger.Enter(o.ctx, o.roster.Roster, o.start)
	if !entered {
		return yield, applied, err
	}
	// Only this goroutine sets held. A longer ledger was fetched, recovered or just entered.
	if end.Size > o.held {
		if end.View == o.start.View {
			applied = max(applied, end.RaftIndex)
		}
		return ledger.Yield{Ends: []ledger.End{end}}, applied, nil
	}
	blocks, err := o.readBlocks(applied, room)
	if len(blocks) == 0 {
		return yield, applied, err
	}
	yield, ran, err := o.r.ledger.Run(o.ctx, o.roster.Roster, o.start.View, blocks)
	if !ran || err != nil {
		return ledger.Yield{}, applied, err
	}
	o.r.metrics.blocks.Add(float64(len(yield.Ends)))
	return yield, blocks[len(blocks)-1].RaftIndex, nil
}

// advance hands the synced ends of blocks to the rules, and notes that the log is applied up to an entry.
func (o *ordering) advance(yield ledger.Yield, applied uint64, behind bool) {
	o.step(func(rules *agreement.Member) {
		rules.Worked(yield.Blocks, behind)
		for _, end := range yield.Ends {
			rules.Held(end.Tree, end.View)
			o.held, o.unsettled = end.Size, append(o.unsettled, end)
		}
		o.applied.Store(applied)
		// Entries that left no record settle with the records before them.
		if n := len(o.unsettled); n > 0 {
			o.unsettled[n-1].RaftIndex = applied
		} else if o.held > 0 {
			o.settled.Store(applied)
		}
		if o.held > 0 && !o.hasEntered() {
			close(o.entered)
		}
		if o.leader == o.slot {
			o.toPropose.raise()
		}
		o.timeRequestsSoon()
	})
}

// readBlocks reads and verifies the entries after the given one, as many as are sure to fit in so many records.
func (o *ordering) readBlocks(applied, room uint64) (blocks []ledger.Block, err error) {
	committed, _ := o.sequencer.CommitIndex()
	size := 0
	for index := applied + 1; index <= committed && len(blocks) < blocksPerSync && size < bytesPerSync; index++ {
		if room < mostRecordsOfBlock {
			o.step(func(*agreement.Member) { o.cramped = len(blocks) == 0 })
			break
		}
		entry, err := o.sequencer.Log.Read(index)
		if err != nil {
			return nil, err
		}
		if size += len(entry.Block); len(entry.Block) == 0 {
			blocks = append(blocks, ledger.Block{RaftIndex: index})
			continue
		}
		block, flaw := ledger.DecodeBlock(index, entry, o.r.config.Cluster.ID, o.roster.Delegation.Generation, o.proposals.take(entry.Block))
		if !o.vet(block, flaw, entry.Term) {
			break
		}
		blocks, room = append(blocks, block), room-uint64(len(block.Requests))-1
	}
	return blocks, nil
}
