package consensus

import (
	"fmt"
	"slices"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/internal/agreement"
)

const (
	// maxClockLead is how far ahead of this broker's clock a block may be before it is waited out.
	// One that is as far behind costs the leader its office, since feeds with an interval wait for the ledger's time.
	maxClockLead = 5 * time.Second
	// maxBlockAge is how old a block may be when it reaches a broker that keeps up, under semantics without views.
	maxBlockAge = 30 * time.Second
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
			// Only a certificate excuses an old block. If trailing did, a leader could keep each follower behind in turn.
			// A slow machine could explain it, so it is no complaint.
			if slices.Contains(o.backdated, end.RaftIndex) && end.Size > rules.Known().Size {
				rules.Object(agreement.Slow)
			}
			rules.Held(end.Tree, end.View)
			o.held, o.unsettled = end.Size, append(o.unsettled, end)
		}
		o.applied.Store(applied)
		o.backdated = nil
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

// vet deals with the leader of a block that is flawed or misdated, and reports whether the block can be applied now.
func (o *ordering) vet(block ledger.Block, flaw error, term uint64) bool {
	author := subject{kind: peerapi.Complaint_KIND_BAD_BLOCK, accused: o.authorOf(term)}
	lead := time.Unix(0, block.Time).Sub(o.r.config.Seams.Now())
	switch {
	case flaw != nil:
		o.blame(author, fmt.Sprintf("block %d: %v", block.RaftIndex, flaw))
	case o.roster.HasViews():
		if lead < -maxClockLead {
			o.backdated = append(o.backdated, block.RaftIndex)
		}
	case lead < -maxBlockAge && term == o.sequencer.Term() && o.keepsUp():
		o.blame(author, fmt.Sprintf("block %d is dated %v ago", block.RaftIndex, -lead.Round(time.Second)))
	}
	if lead > maxClockLead {
		// The epoch's watcher has the block looked at again on every tick.
		author.stuck = lead > 2*maxClockLead
		o.blame(author, fmt.Sprintf("block %d is dated %v ahead", block.RaftIndex, lead.Round(time.Second)))
	}
	return lead <= maxClockLead
}

func (o *ordering) authorOf(term uint64) int {
	if o.roster.HasViews() {
		return o.roster.LeaderOf(o.start.View)
	}
	return o.sequencer.AuthorOf(term)
}

func (e *epoch) keepsUp() (keepsUp bool) {
	e.step(func(rules *agreement.Member) { keepsUp = rules.KeepsUp() })
	return keepsUp
}
