package consensus

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/internal/wait"
)

// A newcomer divides what it lacks into stripes, and has each peer send one at a time. Peers then read their disks, and the
// newcomer checks what has come, while earlier stripes are being synced. No peer is asked for more until its last stripe is stored.

const (
	// stripeChunks is about how many chunks a stripe has. Its last one overlaps the next stripe, so fewer would waste more.
	stripeChunks = 4
	// mostStripes bounds the memory that they take, whatever the number of peers.
	mostStripes = 4
)

var errSlowPeer = errors.New("the peer is slow")

type stripe struct {
	slot int
	// pieces is closed after err is set.
	pieces chan *ledger.Piece
	err    error
}

// copyStripes copies towards the target from all peers that are not shunned, until one fails. It then shuns that one.
// It does nothing if there are too few peers, or too few records, to be worth it.
func (c *copier) copyStripes(ctx context.Context, target ledger.Target, shunned map[int]bool) {
	var idle []int
	for i := range c.peers {
		if slot := (c.source + i) % len(c.peers); c.peers[slot] != nil && !shunned[slot] {
			idle = append(idle, slot)
		}
	}
	next := c.r.store.Head().Size
	if perChunk := c.perChunk.Load(); len(idle) == 0 || perChunk == 0 || next+stripeChunks*perChunk >= target.Size {
		return
	}
	// Calls under way are left to end, since a peer serves one at a time and would refuse the next.
	abandoned := make(chan struct{})
	var senders sync.WaitGroup
	defer senders.Wait()
	defer close(abandoned)
	for queue := []*stripe(nil); next < target.Size || len(queue) > 0; queue = queue[1:] {
		for ; next < target.Size && len(idle) > 0 && len(queue) < mostStripes; idle = idle[1:] {
			s := &stripe{slot: idle[0], pieces: make(chan *ledger.Piece, stripeChunks)}
			from, until := next, min(next+stripeChunks*c.perChunk.Load(), target.Size)
			senders.Go(func() {
				defer close(s.pieces)
				s.err = c.fetchStripe(ctx, s, target, from, until, abandoned)
			})
			queue, next = append(queue, s), until
		}
		if err := c.storeStripe(ctx, queue[0], target); err != nil {
			c.r.config.Logger.Debug("copying without one peer", "peer", queue[0].slot, "error", err)
			shunned[queue[0].slot] = true
			return
		}
		idle = append(idle, queue[0].slot)
	}
}

func (c *copier) fetchStripe(ctx context.Context, s *stripe, target ledger.Target, from, until uint64, abandoned <-chan struct{}) error {
	for from < until {
		// The select below may choose either way while the channel has room.
		if wait.Closed(abandoned) {
			return nil
		}
		began := time.Now()
		chunk, err := c.fetchChunk(ctx, s.slot, target, from)
		slow := time.Since(began) > c.timeout/2
		if err != nil {
			return err
		}
		if chunk.Erased {
			return ErrErased
		}
		piece, err := c.r.ledger.Prepare(from, until, chunk)
		if err != nil {
			return err
		}
		select {
		case s.pieces <- piece:
		case <-abandoned:
			return nil
		}
		if from = piece.End(); slow {
			return errSlowPeer
		}
	}
	return nil
}

func (c *copier) storeStripe(ctx context.Context, s *stripe, target ledger.Target) error {
	for first := range s.pieces {
		pieces := []*ledger.Piece{first}
		for range len(s.pieces) {
			pieces = append(pieces, <-s.pieces)
		}
		if c.r.diskFull.Load() {
			return errNoRoom
		}
		if err := c.r.ledger.AbsorbPieces(target, pieces); err != nil {
			return err
		}
		if _, err := c.r.ledger.CatchUp(ctx); err != nil {
			return err
		}
	}
	return s.err
}
