package consensus

import (
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/internal/agreement"
)

// A view's Raft log is never compacted. It is dropped with the view, so these limits end the view.

const (
	// A log may be as long as the ledger's retention, within these bounds.
	shortestLogLimit = 32 << 20
	longestLogLimit  = 256 << 20
	// entryOverhead is about what an entry takes on disk, whatever it holds.
	entryOverhead = 256

	// Requests that leave no record are waste. They settle at once and bring no checkpoint nearer, so nothing
	// else bounds them. Each counts for at least leastWaste, which stands for the work of checking it, and
	// one byte is forgiven for every recordedPerWasted that are recorded.
	leastWaste        = 4 << 10
	recordedPerWasted = 8
	// At toleratedWaste a member asks for a new view, but only once the leader has had its tenure: waste
	// is cheap, and a liar would end every honest view with it. Beyond maxWaste a long log takes no more entries.
	toleratedWaste = 16 << 20
	maxWaste       = 64 << 20
)

// weighLog blames nobody under views: a client can make an honest leader order requests that leave no record.
func (o *ordering) weighLog(yield ledger.Yield) {
	if yield.Blocks == 0 {
		return
	}
	wasted := yield.Wasted + entryOverhead*(yield.Blocks-len(yield.Ends))
	if o.roster.HasViews() {
		wasted = max(wasted, yield.Dropped*leastWaste)
	}
	o.waste = max(0, o.waste+wasted-yield.Recorded/recordedPerWasted)
	if !o.roster.HasViews() {
		if o.choked.Store(o.waste > maxWaste); o.waste > maxWaste {
			o.blame(subject{kind: peerapi.Complaint_KIND_BAD_BLOCK, accused: o.sequencer.Leader(), stuck: true}, "has filled the log with requests that leave no record")
		}
		return
	}
	limit := uint64(longestLogLimit)
	if yield.RetainedBytes > 0 {
		limit = min(max(yield.RetainedBytes, shortestLogLimit), limit)
	}
	// The leader goes first, since it can finish its blocks before it does.
	if o.roster.LeaderOf(o.start.View) != o.slot {
		limit += limit / 2
	}
	long := o.logBytes() > limit
	if o.choked.Store(long && o.waste > maxWaste); long || o.waste > toleratedWaste {
		o.step(func(rules *agreement.Member) {
			if long || rules.HadTenure() {
				rules.Object(agreement.LongLog)
			}
		})
	}
}

func (o *ordering) logBytes() uint64 {
	last := o.sequencer.Log.Last()
	_, _, total, _ := o.sequencer.Log.Describe(last) // The store reports its own failures.
	return total + entryOverhead*(last-1)
}
