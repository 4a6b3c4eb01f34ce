package consensus

import (
	"fmt"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/signing"
)

const (
	// maxClockLead is how far ahead of this broker's clock a block may be before it is waited out.
	maxClockLead = 5 * time.Second
	// maxBlockAge is how old a block may be, on reaching a broker that keeps up, before it is complained of.
	maxBlockAge = 30 * time.Second
	// One sync covers at most this many blocks and bytes.
	blocksPerSync = 32
	bytesPerSync  = 4 << 20
	// An epoch's log may waste maxWaste bytes, and one more for every recordedPerWasted that are recorded.
	maxWaste          = 64 << 20
	recordedPerWasted = 8
)

// apply turns committed entries into records. It is the only goroutine that witnesses.
func (e *epoch) apply() {
	for e.toApply.raise(); e.toApply.wait(e.ctx); {
		for more := true; more; {
			var err error
			if more, err = e.applySome(); err != nil {
				// The store reports its own failures, and then ends the epoch.
				return
			}
		}
	}
}

func (e *epoch) applySome() (more bool, err error) {
	if e.r.diskFull.Load() {
		return false, nil
	}
	// This also picks up records that were fetched or recovered.
	end, entered, err := e.r.ledger.Enter(e.ctx, e.roster)
	if !entered {
		return false, err
	}
	e.advance([]ledger.End{end}, end.RaftIndex)
	blocks, err := e.committedBlocks()
	if len(blocks) == 0 {
		return false, err
	}
	yield, ran, err := e.r.ledger.Run(e.ctx, e.roster, blocks)
	if !ran || err != nil {
		return false, err
	}
	e.r.metrics.blocks.Add(float64(len(yield.Ends)))
	e.chargeWaste(yield)
	e.advance(yield.Ends, blocks[len(blocks)-1].RaftIndex)
	return true, nil
}

// chargeWaste stops a leader that fills the log with requests that leave no record. They
// settle at once, and bring no checkpoint nearer, so nothing else would bound them.
func (e *epoch) chargeWaste(yield ledger.Yield) {
	if e.waste.Add(int64(yield.Wasted-yield.Recorded/recordedPerWasted)) > maxWaste {
		e.complain(grievance{kind: peerapi.Complaint_KIND_BAD_BLOCK, accused: e.sequencer.Leader(), stuck: true},
			"has filled the log with requests that leave no record")
	}
}

// advance witnesses the synced ends of blocks, and notes that Raft's log is applied up to raftIndex.
func (e *epoch) advance(ends []ledger.End, raftIndex uint64) {
	e.r.mu.Lock()
	defer e.r.mu.Unlock()
	before := len(e.unsettled)
	for _, end := range ends {
		if end.Size > e.held.Size {
			e.witness(end.Tree)
			e.unsettled = append(e.unsettled, end)
		}
	}
	if raftIndex > e.applied.Load() {
		e.applied.Store(raftIndex)
		// Entries that left no record settle with the records before them.
		if n := len(e.unsettled); n > 0 {
			e.unsettled[n-1].RaftIndex = max(e.unsettled[n-1].RaftIndex, raftIndex)
		} else {
			e.unsettled = append(e.unsettled, ledger.End{Tree: e.held, RaftIndex: raftIndex})
		}
		e.toPropose.raise()
	}
	if !e.entered.Swap(true) {
		e.toPropose.raise()
	}
	if len(e.unsettled) > before {
		e.review()
	}
}

// committedBlocks reads and verifies the next entries.
func (e *epoch) committedBlocks() (blocks []ledger.Block, err error) {
	committed, _ := e.sequencer.CommitIndex()
	size := 0
	for index := max(1, e.applied.Load()) + 1; index <= committed && len(blocks) < blocksPerSync && size < bytesPerSync; index++ {
		entry, err := e.sequencer.Log.Read(index)
		if err != nil {
			return nil, err
		}
		size += len(entry.Block)
		if len(entry.Block) == 0 {
			blocks = append(blocks, ledger.Block{RaftIndex: index})
			continue
		}
		proposed, _ := e.ownBlocks.LoadAndDelete(&entry.Block[0])
		own, _ := proposed.([]*signing.Request)
		block, flaw := ledger.DecodeBlock(index, entry, e.r.config.Cluster.ID, e.roster.Delegation.Generation, own)
		author := grievance{kind: peerapi.Complaint_KIND_BAD_BLOCK, accused: e.sequencer.AuthorOf(entry.Term)}
		lead := time.Unix(0, block.Time).Sub(e.r.config.Seams.Now())
		switch {
		case flaw != nil:
			e.complain(author, fmt.Sprintf("block %d: %v", index, flaw))
		case lead < -maxBlockAge && entry.Term == e.sequencer.Term() && e.keepsUp():
			e.complain(author, fmt.Sprintf("block %d is dated %v ago", index, -lead.Round(time.Second)))
		}
		if lead > maxClockLead {
			author.stuck = lead > 2*maxClockLead
			e.complain(author, fmt.Sprintf("block %d is dated %v ahead", index, lead.Round(time.Second)))
			// The epoch's watcher has this looked at again on every tick.
			return blocks, nil
		}
		blocks = append(blocks, block)
	}
	return blocks, nil
}
