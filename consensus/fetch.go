package consensus

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/internal/wait"
)

const (
	// maxCopyTimeout caps the doubling of a copier's deadline.
	maxCopyTimeout = time.Minute
	// A peer rests for restFactor times as long as it took, unless the others have to rest longer. A threshold
	// would let a liar be just under it every time. This way one that is slow has only a small share of the time.
	restFactor = 64
	// Another peer is asked too after each such part of the deadline, since delivery may be waiting for this broker.
	hedgeShare = 4
)

var errNoRoom = errors.New("the disk is full")

// A copier fetches trusted ledgers from peers, none of which it believes.
type copier struct {
	r *Replica
	// peers is indexed by slot, and has gaps.
	peers []peerapi.PeerClient
	pass  *peerapi.Pass
	// safe returns a size up to which the ledger may be replaced; see [ledger.Ledger.StartFrom].
	safe func() uint64
	// source is the slot to ask next.
	source int
	// hedges is how many more peers may be asked while the source takes its time. Nobody waits for a newcomer, so it has none.
	hedges int
	// rested says when each slot's rest ends.
	rested []time.Time
	// timeout is the deadline of one call. It doubles when every peer has failed in turn, and halves after a quick answer.
	timeout, leastTimeout time.Duration
	failures              int
	// perChunk is the number of records in the last chunk.
	perChunk atomic.Uint64
}

func (r *Replica) newCopier(peers []peerapi.PeerClient, pass *peerapi.Pass, timeout time.Duration, safe func() uint64) *copier {
	c := &copier{r: r, peers: peers, pass: pass, safe: safe, timeout: timeout, leastTimeout: timeout, rested: make([]time.Time, len(peers))}
	c.source = rand.IntN(len(peers)) //nolint:gosec // It only spreads the load.
	c.nextSource()
	return c
}

func (c *copier) nextSource() { c.source = c.peerAfter(c.source) }

func (c *copier) peerAfter(slot int) int {
	for slot = (slot + 1) % len(c.peers); c.peers[slot] == nil; {
		slot = (slot + 1) % len(c.peers)
	}
	return slot
}

// step copies one chunk towards the target, and returns the slot that it asked.
// After a failure it moves on to the next peer, and otherwise to the one whose rest ends first.
func (c *copier) step(ctx context.Context, target ledger.Target) (slot int, err error) {
	slot, began := c.source, time.Now()
	if err = c.copyHedged(ctx, target); err != nil {
		if c.failures++; time.Since(began) > c.timeout/2 && c.failures >= len(c.peers)/2 {
			c.timeout = min(2*c.timeout, maxCopyTimeout)
		}
		wait.Sleep(ctx, min(time.Millisecond<<min(c.failures, 16), c.r.config.ElectionTimeout/2))
	}
	took := time.Since(began)
	if c.rested[slot] = time.Now().Add(restFactor * took); err != nil {
		c.nextSource()
		return slot, err
	}
	if c.failures = 0; took < c.timeout/8 {
		c.timeout = max(c.timeout/2, c.leastTimeout)
	}
	for other, peer := range c.peers {
		if peer != nil && c.rested[other].Before(c.rested[c.source]) {
			c.source = other
		}
	}
	_, err = c.r.ledger.CatchUp(ctx)
	return slot, err
}

// copyHedged asks the source, and others while that one takes its time. Only the source's failure ends it,
// or a liar could spoil every answer that is slow to come.
func (c *copier) copyHedged(ctx context.Context, target ledger.Target) error {
	var hedges sync.WaitGroup
	defer hedges.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var copied atomic.Bool
	slot := c.source
	for turn := range time.Duration(c.hedges) {
		slot = c.peerAfter(slot)
		other := slot
		hedges.Go(func() {
			if wait.Sleep(ctx, (turn+1)*c.timeout/hedgeShare) && c.copyChunk(ctx, other, target) == nil {
				copied.Store(true)
				cancel()
			}
		})
	}
	if err := c.copyChunk(ctx, c.source, target); err != nil && !copied.Load() {
		return err
	}
	return nil
}

func (c *copier) copyChunk(ctx context.Context, slot int, target ledger.Target) error {
	if c.r.diskFull.Load() {
		return errNoRoom
	}
	from := c.r.store.Head().Size
	if from == 0 {
		// A snapshot spares the machine the whole history. A young ledger has none.
		if _, err := c.copySnapshot(ctx, slot, target); err != nil {
			return err
		}
		from = c.r.store.Head().Size
	}
	chunk, err := c.fetchChunk(ctx, slot, target, from)
	if err != nil {
		return err
	}
	if !chunk.Erased {
		return c.r.ledger.Absorb(target, from, chunk)
	}
	replaced, err := c.copySnapshot(ctx, slot, target)
	if err == nil && !replaced {
		err = errors.New("the peer has neither the records nor a checkpoint past them")
	}
	return err
}

func (c *copier) fetchChunk(ctx context.Context, slot int, target ledger.Target, from uint64) (*peerapi.Chunk, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	chunk, err := c.peers[slot].Fetch(ctx, &peerapi.FetchRequest{Pass: c.pass, From: from, Target: target.Size, TargetRoot: target.Root[:]})
	if err != nil || chunk.Erased {
		return chunk, err
	}
	// A peer that gave one block at a time, each just soon enough, could hold a replacement up for days.
	if ledger.Stinted(chunk, from, target.Size) {
		return nil, fmt.Errorf("%w: it is cut short", ledger.ErrBadCopy)
	}
	c.r.metrics.fetched.Add(float64(len(chunk.Entries)))
	c.perChunk.Store(uint64(max(1, len(chunk.Entries))))
	return chunk, nil
}

func (c *copier) copySnapshot(ctx context.Context, slot int, target ledger.Target) (replaced bool, err error) {
	opening, state, err := ledger.FetchOpening(ctx, c.peers[slot], c.pass, target, c.timeout)
	if opening == nil {
		return false, err
	}
	if replaced, err = c.r.ledger.StartFrom(target, opening, state, c.safe()); replaced {
		c.r.mu.Lock()
		c.r.certificate = certificate{}
		c.r.publishView()
		c.r.mu.Unlock()
	}
	return replaced, err
}

// proven returns a size up to which a member's ledger is known to lie on the certified history.
// What lies beyond may have been witnessed in this view.
func (e *epoch) proven() uint64 {
	return max(e.ordering.Load().start.Base.Size, e.r.tip().Certificate.GetSize())
}

// fetch brings a member's ledger up to the view's base, and up to its certificates when Raft does not.
func (o *ordering) fetch() {
	diverging := map[int]bool{}
	for o.toFetch.raise(); o.toFetch.wait(o.ctx); {
		for target := o.fetchTarget(); o.r.store.Head().Size < target.Size && o.ctx.Err() == nil; {
			slot, err := o.copier.step(o.ctx, target)
			o.toApply.raise()
			if err == nil {
				clear(diverging)
				continue
			}
			o.blameCopy(slot, err, diverging)
			// Retention may have passed the old target.
			target = o.fetchTarget()
		}
	}
}

func (o *ordering) fetchTarget() (target ledger.Target) {
	o.step(func(rules *agreement.Member) { target.Tree, target.Certified = rules.Wanted() })
	target.Generation = o.roster.Delegation.Generation
	return target
}

func (o *ordering) blameCopy(slot int, err error, diverging map[int]bool) {
	diverges := errors.Is(err, ledger.ErrDiverges)
	if errors.Is(err, ledger.ErrBadCopy) || diverges && o.r.store.Head().Size <= o.proven() {
		o.blame(subject{kind: peerapi.Complaint_KIND_GUARD, accused: slot}, fmt.Sprintf("sent a false copy of the ledger: %v", err))
		return
	}
	if diverges {
		diverging[slot] = true
	}
	if errors.Is(err, ledger.ErrUnproven) || len(diverging) > o.roster.Faults() {
		o.step((*agreement.Member).Forked)
	}
}
