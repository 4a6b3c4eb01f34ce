package consensus

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tocsin/tocsin/consensus/internal/backlog"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/internal/wait"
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

// proposals remembers the requests in this broker's latest blocks, which it has verified already.
type proposals struct {
	mu     sync.Mutex
	blocks []proposedBlock
}

type proposedBlock struct {
	encoded  []byte
	requests []*signing.Request
}

func (p *proposals) add(encoded []byte, requests []*signing.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// One that was never applied must not be kept for ever.
	p.blocks = append(slices.Delete(p.blocks, 0, max(0, len(p.blocks)-blocksInFlight)), proposedBlock{encoded, requests})
}

// take returns the requests of the block with exactly these bytes, or nil.
func (p *proposals) take(encoded []byte) []*signing.Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	at := slices.IndexFunc(p.blocks, func(block proposedBlock) bool { return bytes.Equal(block.encoded, encoded) })
	if at < 0 {
		return nil
	}
	requests := p.blocks[at].requests
	p.blocks = slices.Delete(p.blocks, 0, at+1)
	return requests
}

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
	*ordering
	term uint64
	// inherited is the last block of earlier terms. Until it is applied the state cannot say which requests are next.
	inherited uint64
	// inFlight holds the Raft indexes of the latest blocks, which are not settled yet.
	inFlight []uint64
	blocks   uint64
	streams  map[streamKey]proposal
}

func (o *ordering) propose() {
	p := &proposer{ordering: o}
	for o.toPropose.wait(o.ctx) {
		o.proposing.Store(true)
		for more := true; more; {
			more = p.ready() && p.proposeBlock()
		}
		o.proposing.Store(false)
	}
}

func (p *proposer) ready() bool {
	drained := time.Since(p.started) < time.Duration(p.drainedUntil.Load())
	if p.sequencer.Leader() != p.slot || drained || !(host{p.ordering}).Fit() {
		return false
	}
	if term := p.sequencer.Term(); term != p.term {
		*p = proposer{ordering: p.ordering, term: term, inherited: p.sequencer.LastBlock(), streams: map[streamKey]proposal{}}
	}
	if settled := p.settled.Load(); len(p.inFlight) > 0 && p.inFlight[0] <= settled {
		for len(p.inFlight) > 0 && p.inFlight[0] <= settled {
			p.inFlight = p.inFlight[1:]
		}
		oldest := p.blocks - uint64(len(p.inFlight))
		maps.DeleteFunc(p.streams, func(_ streamKey, last proposal) bool { return last.block < oldest })
	}
	return p.applied.Load() >= p.inherited && len(p.inFlight) < blocksInFlight && p.mayPropose()
}

func (p *proposer) mayPropose() bool {
	p.r.mu.Lock()
	defer p.r.mu.Unlock()
	return p.rules.MayPropose()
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
		p.proposals.add(block, requests)
		index, err = p.sequencer.Propose(block)
	}
	if err != nil {
		// The brokers that hold these requests offer them again.
		p.term = 0
		return false
	}
	p.blocks++
	p.inFlight = append(p.inFlight, index)
	return true
}

// drain stops proposals for a moment, and returns once every block in the log is certified.
func (o *ordering) drain(ctx context.Context) error {
	o.drainedUntil.Store(int64(time.Since(o.started) + drainTimeouts*o.timeout))
	for o.ctx.Err() == nil && (o.proposing.Load() || o.settled.Load() < o.sequencer.LastBlock()) {
		if !wait.Sleep(ctx, time.Millisecond/2) {
			return ctx.Err()
		}
	}
	return nil
}
