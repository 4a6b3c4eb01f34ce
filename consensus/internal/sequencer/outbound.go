package sequencer

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/wait"
)

// Raft reads error texts ("unexpected command" counts as a granted pre-vote), so it only ever gets these.
var (
	errGivenUp     = errors.New("the term or the epoch has ended")
	errUnsupported = errors.New("not allowed by the guard")
)

// A link is what a leader remembers of one follower.
type link struct {
	mu   sync.Mutex
	term uint64
	// acknowledged is the last entry that the follower has said it holds, in this term.
	acknowledged uint64
	rejections   int
	heard        time.Time
	// rest is the last that the follower has confirmed.
	rest rest
}

// transport carries Raft's calls. It holds and repeats each one until it is answered or
// pointless: a failure would cost an election timeout, or up to 10 s of Raft's own back-off.
type transport struct{ s *Sequencer }

func (t transport) Consumer() <-chan raft.RPC { return t.s.inbox }

func (t transport) LocalAddr() raft.ServerAddress { return raft.ServerAddress(serverID(t.s.Slot)) }

func (transport) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte {
	return []byte(address)
}

func (transport) DecodePeer(encoded []byte) raft.ServerAddress { return raft.ServerAddress(encoded) }

// SetHeartbeatHandler declines Raft's fast path, which races with its main loop.
func (transport) SetHeartbeatHandler(func(raft.RPC)) {}

func (transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

func (transport) InstallSnapshot(raft.ServerID, raft.ServerAddress, *raft.InstallSnapshotRequest, *raft.InstallSnapshotResponse, io.Reader) error {
	return errUnsupported
}

func (transport) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errUnsupported
}

func (s *Sequencer) pause(d time.Duration) {
	if d > 0 {
		wait.Sleep(s.ctx, d)
	}
}

func (s *Sequencer) backoff(failures int) time.Duration {
	return min(time.Millisecond<<min(failures, 16), s.Timeout/2)
}

func (t transport) AppendEntries(id raft.ServerID, _ raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	s, slot := t.s, slotOf(id)
	var restingAt uint64
	if request.PrevLogEntry == 0 && len(request.Entries) == 0 {
		link := s.links[slot]
		if !s.awaitHeartbeat(link) && link.holds(request.Term, 1) && s.Host.HasRoom() {
			// The follower's last answer stands for this one.
			*response = raft.AppendEntriesResponse{RPCHeader: header(slot), Term: request.Term, Success: true}
			return nil
		}
		if last := s.Log.Last(); link.holds(request.Term, last) {
			restingAt = last
		}
	}
	previousIndex, previousTerm, left := request.PrevLogEntry, request.PrevLogTerm, request.Entries
	for {
		wire := &peerapi.AppendRequest{
			RosterHash: s.Roster.Hash[:], View: s.View, Term: request.Term, CommitIndex: request.LeaderCommitIndex,
			PreviousIndex: previousIndex, PreviousTerm: previousTerm, RestingAt: restingAt,
		}
		var err error
		if wire.Entries, err = s.loadEntries(left); err != nil {
			return errGivenUp
		}
		reply, err := s.callAppend(slot, wire)
		if err != nil {
			return err
		}
		sent := len(wire.Entries)
		if !reply.Success || sent == len(left) {
			*response = raft.AppendEntriesResponse{RPCHeader: header(slot), Term: reply.Term, LastLog: reply.LastIndex, Success: reply.Success, NoRetryBackoff: true}
			return nil
		}
		previousIndex, previousTerm, left = left[sent-1].Index, left[sent-1].Term, left[sent:]
	}
}

// loadEntries reads the blocks of as many entries as fit in one call.
func (s *Sequencer) loadEntries(wanted []*raft.Log) (entries []*peerapi.LogEntry, err error) {
	size := 0
	for _, want := range wanted {
		entry, err := s.Log.Read(want.Index)
		if err != nil || entry.Term != want.Term {
			return nil, errGivenUp
		}
		if size += len(entry.Block); size > maxAppendBytes {
			break
		}
		entries = append(entries, &peerapi.LogEntry{Term: entry.Term, Block: entry.Block})
	}
	return entries, nil
}

func (s *Sequencer) callAppend(slot int, request *peerapi.AppendRequest) (*peerapi.AppendReply, error) {
	// A heartbeat that is lost must be repeated well before the follower gives up.
	deadline := s.Timeout
	if len(request.Entries) > 0 {
		deadline *= 10
	}
	// A leader that cannot store blocks falls silent, so that another takes over.
	for failures := 0; s.leads(request.Term) && s.Host.HasRoom(); failures++ {
		s.guard.claim(request.Term, s.Slot)
		ctx, cancel := context.WithTimeout(s.ctx, deadline)
		reply, err := s.Peers[slot].Append(ctx, request, grpc.WaitForReady(true))
		cancel()
		if err == nil {
			if reply = s.vetAppendReply(slot, request, reply); reply != nil {
				return reply, nil
			}
		}
		s.pause(s.backoff(failures))
	}
	return nil, errGivenUp
}

// vetAppendReply returns what Raft may be told, or nil to try again.
func (s *Sequencer) vetAppendReply(slot int, request *peerapi.AppendRequest, reply *peerapi.AppendReply) *peerapi.AppendReply {
	if reply.Term > request.Term {
		if !s.admitHigherTerm(slot, reply.Term) {
			return nil
		}
		return &peerapi.AppendReply{Term: reply.Term}
	}
	link := s.links[slot]
	link.mu.Lock()
	if link.term < request.Term {
		link.term, link.acknowledged, link.rejections = request.Term, 1, 0
	}
	link.heard = time.Now()
	if reply.Success {
		link.acknowledged = max(link.acknowledged, request.PreviousIndex+uint64(len(request.Entries)))
		if len(request.Entries) > 0 {
			link.rejections = 0
		}
	} else {
		link.rejections++
	}
	acknowledged, rejections := link.acknowledged, link.rejections
	link.mu.Unlock()
	if reply.Success {
		if request.RestingAt > 0 {
			link.rest.begin(s.Slot, request.Term, request.RestingAt)
		}
		return &peerapi.AppendReply{Term: request.Term, Success: true}
	}
	// A follower syncs before it acknowledges. Believing that it lost entries would let it have the log resent for ever.
	if request.PreviousIndex <= acknowledged {
		return nil
	}
	s.pause(s.backoff(rejections - 1))
	return &peerapi.AppendReply{Term: request.Term, LastIndex: min(max(reply.LastIndex, acknowledged), request.PreviousIndex)}
}

func (s *Sequencer) admitHigherTerm(slot int, term uint64) bool {
	if s.OnlyLeader {
		if term > s.Term() {
			s.Host.Violation(slot, "named a term that the only leader never started")
		}
		return false
	}
	return s.admitTerm(slot, term)
}

// holds reports whether the follower has acknowledged an entry in this term.
func (l *link) holds(term, index uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.term == term && l.acknowledged >= index
}

func (l *link) sinceHeard() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.heard)
}

func (t transport) RequestVote(id raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	reply, err := t.s.campaign(slotOf(id), &peerapi.ElectRequest{Term: request.Term, LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm})
	*response = raft.RequestVoteResponse{RPCHeader: header(slotOf(id)), Term: reply.GetTerm(), Granted: reply.GetGranted()}
	return err
}

func (t transport) RequestPreVote(id raft.ServerID, _ raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	reply, err := t.s.campaign(slotOf(id), &peerapi.ElectRequest{PreVote: true, Term: request.Term, LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm})
	*response = raft.RequestPreVoteResponse{RPCHeader: header(slotOf(id)), Term: reply.GetTerm(), Granted: reply.GetGranted()}
	return err
}

func (s *Sequencer) backingWindow() time.Duration { return s.Timeout / 4 }

// standAside is how long a member that has backed another does not ask for itself. If it were
// the same for all, members that back each other in a ring would all go on at once, and split the vote.
func (s *Sequencer) standAside() time.Duration {
	return s.backingWindow() + time.Duration(s.Slot-1)*s.Timeout/time.Duration(2*len(s.Roster.Members))
}

// campaign asks one member for its vote for as long as this round of the election lasts.
// A refused pre-vote is asked again: the member may be a moment from missing the leader too.
func (s *Sequencer) campaign(slot int, request *peerapi.ElectRequest) (*peerapi.ElectReply, error) {
	if s.OnlyLeader && s.Slot != s.FirstLeader {
		return nil, errUnsupported
	}
	if s.Eager {
		// The view names its leader, so there is nothing to ask.
		return &peerapi.ElectReply{Term: request.Term, Granted: true}, nil
	}
	<-s.started
	request.RosterHash = s.Roster.Hash[:]
	term := request.Term
	if request.PreVote {
		term--
	}
	ctx, cancel := context.WithTimeout(s.ctx, 2*s.Timeout)
	defer cancel()
	for failures := 0; ctx.Err() == nil && s.raft.State() == raft.Candidate && s.Term() == term; failures++ {
		if !request.PreVote || (s.Host.Fit() && s.guard.backs(s.standAside()) == 0) {
			reply, err := s.Peers[slot].Elect(ctx, request, grpc.WaitForReady(true))
			switch {
			case err != nil:
			case reply.Term > request.Term:
				if s.admitHigherTerm(slot, reply.Term) {
					return &peerapi.ElectReply{Term: reply.Term}, nil
				}
			case reply.Granted || !request.PreVote:
				return &peerapi.ElectReply{Term: request.Term, Granted: reply.Granted}, nil
			}
		}
		s.pause(min(s.backoff(failures), s.Timeout/16))
	}
	return nil, errGivenUp
}
