package testbed

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
)

// ownAppend is the commit index by which a leapfrog knows the appends that it has made itself.
const ownAppend = 1 << 40

// A leapfrog gives each new block to the follower that holds least, along with those that it lacks. The other two have
// just certified one of those, so no follower keeps up at the moment when it looks at a block's date.
type leapfrog struct {
	fresh chan uint64

	mu        sync.Mutex
	header    *peerapi.AppendRequest
	update    *peerapi.Update
	entries   map[uint64]*peerapi.LogEntry
	last      uint64
	held      [5]uint64
	witnesses []*peerapi.Vote
}

func newLeapfrog() *leapfrog {
	return &leapfrog{fresh: make(chan uint64, 1024), entries: map[uint64]*peerapi.LogEntry{}}
}

func (l *leapfrog) Intercept(_ fault.Intruder, message *fault.Message) {
	if !message.Outgoing {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch body := message.Body.(type) {
	case *peerapi.AppendRequest:
		if body.CommitIndex == ownAppend {
			body.CommitIndex = 0
			return
		}
		if l.header == nil && len(body.Entries) > 0 {
			l.header = &peerapi.AppendRequest{RosterHash: body.RosterHash, View: body.View, Term: body.Term}
			l.last = body.PreviousIndex
			l.held = [5]uint64{0, l.last, l.last, l.last, l.last}
		}
		if l.header == nil || body.View != l.header.View {
			return
		}
		for i, entry := range body.Entries {
			if index := body.PreviousIndex + 1 + uint64(i); index > l.last {
				l.entries[index], l.last = entry, index
				l.fresh <- index
			}
		}
		body.PreviousIndex, body.PreviousTerm, body.Entries, body.RestingAt, body.CommitIndex = 0, 0, nil, 0, 0
	case *peerapi.Update:
		if l.header != nil && body.View != l.header.View {
			return
		}
		// Its witness would tell a follower of a block that it lacks, so it goes with the block.
		l.update, body.Lock = &peerapi.Update{RosterHash: body.RosterHash, View: body.View, Reach: body.Reach}, nil
		body.Votes = slices.DeleteFunc(body.Votes, func(vote *peerapi.Vote) bool {
			if n := len(l.witnesses); !vote.Commit && (n == 0 || vote.Size > l.witnesses[n-1].Size) {
				l.witnesses = append(l.witnesses[max(0, n-3):], vote)
			}
			return !vote.Commit
		})
	}
}

func (l *leapfrog) Run(ctx context.Context, intruder fault.Intruder) {
	for {
		select {
		case <-ctx.Done():
			return
		case index := <-l.fresh:
			intruder.Sleep(10 * time.Microsecond)
			slot := (intruder.Slot()+int(index%3))%4 + 1
			l.mu.Lock()
			h := l.header
			request := &peerapi.AppendRequest{RosterHash: h.RosterHash, View: h.View, Term: h.Term, CommitIndex: ownAppend, PreviousIndex: l.held[slot], PreviousTerm: h.Term}
			for l.held[slot] < index {
				l.held[slot]++
				request.Entries = append(request.Entries, l.entries[l.held[slot]])
			}
			update := &peerapi.Update{RosterHash: h.RosterHash, View: h.View, Reach: l.update.GetReach(), Votes: slices.Clone(l.witnesses)}
			l.mu.Unlock()
			intruder.Tell(slot, update)
			go func() { _, _ = intruder.Peer(slot).Append(ctx, request) }()
			intruder.Fired()
		}
	}
}

// fill gives one broker a small request after each pause.
func (a *arena) fill(ctx context.Context, broker api.BrokerClient, key *signing.PrivateKey, pause time.Duration) {
	pipeline, err := broker.Pipeline(ctx)
	if err != nil {
		return
	}
	go func() {
		for err := error(nil); err == nil; {
			_, err = pipeline.Recv()
		}
	}()
	stream := signing.NewStreamID(time.Now())
	for sequence := uint64(1); pipeline.Send(&api.Requests{Requests: []*api.Request{a.signBatch(key, stream, sequence, 1)}}) == nil; sequence++ {
		time.Sleep(pause)
	}
}

// The leader stops its clock, and each follower trails a certificate whenever it is given a block.
func TestInVainALeaderStopsLedgerTimeWhileItsFollowersLeapfrog(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const hop = 10 * time.Millisecond
		key := signing.GenerateKey()
		a := newArena(t, principal("filler", key))
		a.StopRefresher()
		for slot := 1; slot <= 4; slot++ {
			a.distance(slot, hop/2)
		}
		time.Sleep(8 * time.Second)
		liar, brokers, began := a.Leader(), a.dialAll(), time.Now()
		a.Compromise(liar, newLeapfrog(), fault.Func(func(intruder fault.Intruder, _ *fault.Message) { intruder.SkewClock(-time.Since(began)) }))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go a.fill(ctx, brokers[liar], key, 2*hop)
		if time.Sleep(4 * time.Second); a.Leader() != liar {
			t.Fatal("the liar lost its office before its blocks were old")
		}
		if time.Sleep(2 * time.Second); a.Leader() == liar {
			t.Error("the liar still leads")
		}
	})
}
