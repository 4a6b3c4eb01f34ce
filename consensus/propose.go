package consensus

import (
	"context"
	"maps"
	"time"

	"github.com/tocsin/tocsin/consensus/internal/backlog"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/signing"
)

const (
	// blocksInFlight bounds the uncertified blocks. While the leader waits, requests gather:
	// that is how blocks grow with load, with no timer to slow a lone request.
	blocksInFlight = 2
	// blockBytes leaves sequencer.MaxBlockBytes room for the encoding, and for one request larger than this.
	blockBytes = 1 << 20
	// drainTimeouts is how many election timeouts a leader stays drained if no wedge follows.
	drainTimeouts = 2
)

type streamKey struct {
	key    signing.PublicKey
	stream signing.StreamID
}

// A proposal is the last request of a stream that is in a block in flight.
type proposal struct {
	sequence uint64
	// block counts the blocks of this term.
	block uint64
}

// A proposer is a leader's memory of one term.
type proposer struct {
	*epoch
	term uint64
	// inherited is the last block of earlier terms. Until it is applied the state cannot say which requests are next.
	inherited uint64
	// inFlight holds the Raft indexes of the latest blocks, which are not settled yet.
	inFlight []uint64
	blocks   uint64
	streams  map[streamKey]proposal
}

func (e *epoch) propose() {
	p := &proposer{epoch: e}
	for e.toPropose.wait(e.ctx) {
		e.proposing.Store(true)
		for more := true; more; {
			more = p.ready() && p.proposeBlock()
		}
		e.proposing.Store(false)
	}
}

func (p *proposer) ready() bool {
	drained := time.Since(p.started) < time.Duration(p.drainedUntil.Load())
	if p.sequencer.Leader() != p.slot || drained || !(host{p.epoch}).Fit() {
		return false
	}
	if term := p.sequencer.Term(); term != p.term {
		*p = proposer{epoch: p.epoch, term: term, inherited: p.sequencer.LastBlock(), streams: map[streamKey]proposal{}}
		p.ownBlocks.Clear()
	}
	if settled := p.settled.Load(); len(p.inFlight) > 0 && p.inFlight[0] <= settled {
		for len(p.inFlight) > 0 && p.inFlight[0] <= settled {
			p.inFlight = p.inFlight[1:]
		}
		oldest := p.blocks - uint64(len(p.inFlight))
		maps.DeleteFunc(p.streams, func(_ streamKey, last proposal) bool { return last.block < oldest })
	}
	return p.applied.Load() >= p.inherited && len(p.inFlight) < blocksInFlight
}

// judge allows for the blocks in flight, which the state has not seen yet.
func (p *proposer) judge(request *signing.Request) backlog.Standing {
	last, known := p.streams[streamKey{request.Key, request.Stream}]
	switch {
	case !known:
		return p.r.standing(request)
	case request.Body.Sequence <= last.sequence:
		return backlog.Never
	case request.Body.Sequence == last.sequence+1:
		return backlog.Next
	}
	return backlog.Later
}

func (p *proposer) proposeBlock() bool {
	limits := backlog.Limits{Bytes: blockBytes, Requests: ledger.MaxBlockRequests, Expiry: time.Now().Add(-2 * p.timeout)}
	requests := p.queue.Take(limits, p.judge, func(request *signing.Request) {
		p.streams[streamKey{request.Key, request.Stream}] = proposal{request.Body.Sequence, p.blocks}
	})
	if len(requests) == 0 {
		return false
	}
	block, err := ledger.EncodeBlock(p.r.config.Seams.Now(), requests)
	var index uint64
	if err == nil {
		p.ownBlocks.Store(&block[0], requests)
		index, err = p.sequencer.Propose(block)
	}
	if err != nil {
		// The brokers that hold these requests offer them again.
		p.term = 0
		return false
	}
	p.blocks++
	p.inFlight = append(p.inFlight, index)
	// A block that has left the log's cache is never looked up again, and must not be kept for ever.
	if p.blocks%256 == 0 {
		p.ownBlocks.Clear()
	}
	return true
}

// drain stops proposals for a moment, and returns once every block in the log is certified.
func (e *epoch) drain(ctx context.Context) error {
	e.drainedUntil.Store(int64(time.Since(e.started) + drainTimeouts*e.timeout))
	for e.ctx.Err() == nil && (e.proposing.Load() || e.settled.Load() < e.sequencer.LastBlock()) {
		if !sleep(ctx, time.Millisecond/2) {
			return ctx.Err()
		}
	}
	return nil
}
