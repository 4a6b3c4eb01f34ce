package consensus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/signing"
)

// maxPatience caps the doubling of a copier's deadline.
const maxPatience = time.Minute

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
	// patience is the deadline of one call. It doubles when every peer has failed in turn.
	patience time.Duration
	failures int
}

func (r *Replica) newCopier(peers []peerapi.PeerClient, pass *peerapi.Pass, safe func() uint64) *copier {
	c := &copier{r: r, peers: peers, pass: pass, safe: safe, patience: 2 * r.config.ElectionTimeout}
	c.source = rand.IntN(len(peers)) //nolint:gosec // It only spreads the load.
	c.nextSource()
	return c
}

func (c *copier) nextSource() {
	for c.source = (c.source + 1) % len(c.peers); c.peers[c.source] == nil; {
		c.source = (c.source + 1) % len(c.peers)
	}
}

// step copies one chunk towards the target, and returns the slot that it asked.
// It moves on to another peer after a failure, or a reply that was slow.
func (c *copier) step(ctx context.Context, target ledger.Target) (slot int, err error) {
	slot, began := c.source, time.Now()
	err = c.copyChunk(ctx, target)
	slow := time.Since(began) > c.patience/2
	if err == nil {
		c.failures = 0
		_, err = c.r.ledger.CatchUp(ctx)
	} else {
		if c.failures++; slow && c.failures >= len(c.peers)/2 {
			c.patience = min(2*c.patience, maxPatience)
		}
		sleep(ctx, min(time.Millisecond<<min(c.failures, 16), c.r.config.ElectionTimeout/2))
	}
	if err != nil || slow {
		c.nextSource()
	}
	return slot, err
}

func (c *copier) copyChunk(ctx context.Context, target ledger.Target) error {
	if c.r.diskFull.Load() {
		return errNoRoom
	}
	from := c.r.store.Head().Size
	if from == 0 {
		// A snapshot spares the machine the whole history. A young ledger has none.
		if _, err := c.copySnapshot(ctx, target); err != nil {
			return err
		}
		from = c.r.store.Head().Size
	}
	call, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	chunk, err := c.peers[c.source].Fetch(call, &peerapi.FetchRequest{Pass: c.pass, From: from, Target: target.Size, TargetRoot: target.Root[:]})
	if err != nil {
		return err
	}
	if !chunk.Erased {
		// A peer that gave one block at a time, each just soon enough, could hold a replacement up for days.
		if ledger.Stinted(chunk, from, target.Size) {
			return fmt.Errorf("%w: it is cut short", ledger.ErrBadCopy)
		}
		c.r.metrics.fetched.Add(float64(len(chunk.Entries)))
		return c.r.ledger.Absorb(target, from, chunk)
	}
	replaced, err := c.copySnapshot(ctx, target)
	if err == nil && !replaced {
		err = errors.New("the peer has neither the records nor a checkpoint past them")
	}
	return err
}

func (c *copier) copySnapshot(ctx context.Context, target ledger.Target) (replaced bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	deadline := time.AfterFunc(c.patience, cancel)
	defer deadline.Stop()
	stream, err := c.peers[c.source].Snapshot(ctx, &peerapi.SnapshotRequest{Pass: c.pass, Target: target.Size, TargetRoot: target.Root[:]})
	if err != nil {
		return false, err
	}
	first, err := stream.Recv()
	if errors.Is(err, io.EOF) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	// The certified checkpoint gives the size, so a peer can make this neither long nor large.
	checkpoint, _, err := ledger.VerifyOpening(target.Tree, first.Opening)
	if err != nil {
		return false, err
	}
	deadline.Reset(c.patience * time.Duration(1+checkpoint.StateBytes/(2*snapshotPartBytes)))
	state := first.State
	for uint64(len(state)) <= checkpoint.StateBytes {
		part, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return false, err
		}
		state = append(state, part.State...)
	}
	if replaced, err = c.r.ledger.StartFrom(target, first.Opening, state, c.safe()); replaced {
		c.r.mu.Lock()
		c.r.certificate = certificate{}
		c.r.publishView()
		c.r.mu.Unlock()
	}
	return replaced, err
}

// fetch brings a member's ledger up to the epoch's base, and up to its certificates when Raft does not.
func (e *epoch) fetch() {
	// What lies beyond the base may have been witnessed in this epoch.
	c := e.r.newCopier(e.peers, nil, func() uint64 { return max(e.roster.Base.Size, e.r.View().Certified) })
	diverging := map[int]bool{}
	for e.toFetch.raise(); e.toFetch.wait(e.ctx); {
		for target := e.fetchTarget(); e.r.store.Head().Size < target.Size && e.ctx.Err() == nil; {
			slot, err := c.step(e.ctx, target)
			e.toApply.raise()
			if err == nil {
				clear(diverging)
				continue
			}
			e.blameCopy(slot, err, diverging)
			// Retention may have passed the old target.
			target = e.fetchTarget()
		}
	}
}

func (e *epoch) fetchTarget() ledger.Target {
	e.r.mu.Lock()
	defer e.r.mu.Unlock()
	if highest := e.tally.Highest(signing.Commit); highest.Size > 0 {
		return ledger.Target{Tree: highest.Tree, Certified: true}
	}
	return ledger.Target{Tree: e.roster.Base}
}

func (e *epoch) blameCopy(slot int, err error, diverging map[int]bool) {
	e.r.mu.Lock()
	defer e.r.mu.Unlock()
	proven := e.r.store.Head().Size <= max(e.roster.Base.Size, e.r.certificate.Size)
	switch {
	case errors.Is(err, ledger.ErrBadCopy), errors.Is(err, ledger.ErrDiverges) && proven:
		e.file(grievance{kind: peerapi.Complaint_KIND_GUARD, accused: slot}, fmt.Sprintf("sent a false copy of the ledger: %v", err))
	case errors.Is(err, ledger.ErrDiverges):
		if diverging[slot] = true; len(diverging) > e.roster.Faults() {
			e.forked("the certified ledger does not extend this broker's")
		}
	case errors.Is(err, ledger.ErrUnproven):
		e.file(grievance{kind: peerapi.Complaint_KIND_FORK, stuck: true}, err.Error())
	}
}
