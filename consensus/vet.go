package consensus

import (
	"fmt"
	"maps"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/internal/agreement"
)

const (
	// maxClockLead is how far a block's time may be from this broker's clock. One that is further ahead is waited out.
	// One that is further behind is not witnessed, since feeds that start at a time or have an interval go by the ledger's.
	maxClockLead = 5 * time.Second
	// maxBlockAge is how old a block may be when it reaches a broker that keeps up, under semantics without views.
	maxBlockAge = 30 * time.Second
	// oldBlockTimeouts is how long an old block is remembered. It outlasts a round of leaders that all fail.
	oldBlockTimeouts = 25
)

// vet deals with the leader of a block that is flawed or misdated, and reports whether the block can be applied now.
// The epoch's watcher has one that cannot looked at again on every tick.
func (o *ordering) vet(block ledger.Block, flaw error, term uint64) bool {
	author := subject{kind: peerapi.Complaint_KIND_BAD_BLOCK, accused: o.authorOf(term)}
	lead := time.Unix(0, block.Time).Sub(o.r.config.Seams.Now())
	if flaw != nil {
		o.blame(author, fmt.Sprintf("block %d: %v", block.RaftIndex, flaw))
	}
	switch {
	case lead > maxClockLead:
		author.stuck = lead > 2*maxClockLead
		o.blame(author, fmt.Sprintf("block %d is dated %v ahead", block.RaftIndex, lead.Round(time.Second)))
		return false
	case lead < -maxClockLead && o.roster.HasViews():
		return o.toleratesOldBlock(author.accused)
	case lead < -maxBlockAge && term == o.sequencer.Term() && o.keepsUp():
		o.blame(author, fmt.Sprintf("block %d is dated %v ago", block.RaftIndex, -lead.Round(time.Second)))
	}
	return true
}

// toleratesOldBlock reports whether the blocks of more than f leaders have lately been old. Then an honest one's were,
// so the cause is clocks or load, and to refuse them all would halt the cluster.
func (o *ordering) toleratesOldBlock(leader int) (tolerates bool) {
	o.step(func(rules *agreement.Member) {
		// A slow machine could explain it, so it is no complaint. A member that trails fetches what is certified.
		if rules.KeepsUp() {
			o.oldBlockAt[leader] = time.Now()
			rules.Object(agreement.Slow)
		} else {
			o.toFetch.raise()
		}
		maps.DeleteFunc(o.oldBlockAt, func(_ int, at time.Time) bool { return time.Since(at) > oldBlockTimeouts*o.timeout })
		tolerates = len(o.oldBlockAt) > o.roster.Faults()
	})
	return tolerates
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
