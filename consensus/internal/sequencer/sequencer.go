// Package sequencer runs one view's Raft instance behind a guard.
//
// hashicorp/raft believes its peers: one message can crash it, hang it or change
// its configuration. So nothing of Raft's own is on the wire. The guard builds each
// request and response afresh from a few checked numbers, and the sender's identity
// comes from TLS. The guard cannot stop a leader from forking or stalling; votes and
// view changes deal with that. docs/raft.md lists the rules.
package sequencer

import (
	"context"
	"errors"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/consensus/internal/wire"
	"github.com/tocsin/tocsin/signing"
)

const (
	// MaxBlockBytes leaves room for the largest request.
	MaxBlockBytes = 2 << 20
	// maxAppendBytes and maxAppendEntries bound one call. One call is under way to each follower, so they also bound what a distant one gets in a round trip.
	maxAppendBytes   = 2 * MaxBlockBytes
	maxAppendEntries = wire.MaxAppendEntries
	// electedAppendEntries is for semantics 1, whose followers may be of the first release and take no more.
	electedAppendEntries = 64
	// maxNumber keeps terms and indexes far from overflow.
	maxNumber = 1 << 40
	// eagerLease stretches Raft's timers where the members judge the leader themselves. There
	// they could only make an honest leader step down on a slow machine, and wake an idle one.
	eagerLease = 16
)

// ErrNotLeader is returned by Propose when the block may not have entered the log.
var ErrNotLeader = errors.New("this broker does not lead")

// A Host is the replica that a sequencer works for. Its methods must not block.
type Host interface {
	// Committed says that CommitIndex has risen.
	Committed()
	// LeaderChanged says that Leader may give a new answer.
	LeaderChanged()
	// Violation reports a member that broke a rule of the guard.
	Violation(slot int, detail string)
	// Settled returns the entry up to which the log is applied and certified.
	Settled() uint64
	// Fit reports whether the replica could do a leader's work.
	Fit() bool
	// HasRoom reports whether the log may take more entries.
	HasRoom() bool
}

// Config describes one instance.
type Config struct {
	Roster *signing.Roster
	View   uint64
	// FirstLeader campaigns at once. Under OnlyLeader no other may.
	FirstLeader int
	OnlyLeader  bool
	// Eager holds no election, and takes an entry for committed as soon as it is in this member's log. That needs OnlyLeader,
	// whose log only grows. It saves a round trip, and loses nothing, since the witness and commit rounds decide anyway.
	Eager bool
	Slot  int
	Log   *store.Log
	// Applied is the last entry that is known to have left a record. It can never be overwritten.
	Applied uint64
	// Peers is indexed by slot.
	Peers   []peerapi.PeerClient
	Timeout time.Duration
	Host    Host
}

// A Sequencer orders blocks. Its methods may be called from any goroutine.
type Sequencer struct {
	Config
	// lease is what Raft's own timers go by.
	lease  time.Duration
	ctx    context.Context
	cancel context.CancelFunc
	raft   *raft.Raft
	// started is closed once raft is set. Raft's own goroutines may get here first.
	started  chan struct{}
	inbox    chan raft.RPC
	log      *logStore
	guard    *guard
	links    []*link
	leader   atomic.Int32
	watching sync.WaitGroup
	// rest is the last that this member's leader announced.
	rest    rest
	stirred chan struct{}
}

// Start runs Raft until Stop is called or ctx ends.
func Start(ctx context.Context, config Config) (*Sequencer, error) {
	s := &Sequencer{Config: config, started: make(chan struct{}), inbox: make(chan raft.RPC), stirred: make(chan struct{}, 1)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	if s.lease = config.Timeout; config.Eager {
		s.lease *= eagerLease
	}
	s.log = newLogStore(s)
	s.guard = newGuard(len(config.Roster.Members))
	s.links = make([]*link, len(config.Peers))
	for slot := range s.links {
		s.links[slot] = new(link)
	}

	settings := raft.DefaultConfig()
	settings.LocalID = serverID(config.Slot)
	settings.Logger = hclog.NewNullLogger()
	settings.NoLegacyTelemetry = true
	settings.LeaderLeaseTimeout = s.lease
	settings.HeartbeatTimeout = s.lease
	settings.ElectionTimeout = s.lease
	// Followers hear of commits from the leader's updates. This is only the fallback.
	settings.CommitTimeout = 10 * s.lease
	if settings.MaxAppendEntries = electedAppendEntries; config.Eager {
		settings.MaxAppendEntries = maxAppendEntries
	}
	settings.SnapshotThreshold = math.MaxUint64
	settings.SnapshotInterval = 100 * 365 * 24 * time.Hour

	var err error
	if s.raft, err = raft.NewRaft(settings, commitWatcher{s}, s.log, s.log.stableStore(), raft.NewDiscardSnapshotStore(), transport{s}); err != nil {
		s.cancel()
		return nil, err
	}
	close(s.started)
	observations := make(chan raft.Observation, 1)
	s.raft.RegisterObserver(raft.NewObserver(observations, false, func(o *raft.Observation) bool {
		_, ok := o.Data.(raft.LeaderObservation)
		return ok
	}))
	s.watching.Go(func() { s.watch(observations) })
	if config.Slot == config.FirstLeader {
		s.nudge()
	}
	return s, nil
}

// Stop ends the instance and waits for it.
func (s *Sequencer) Stop() {
	// Shutdown waits for every transport call, so those must end first.
	s.cancel()
	_ = s.raft.Shutdown().Error() // Only closing a transport can fail, and this one has nothing to close.
	s.watching.Wait()
}

// Leader returns the slot that this member takes for the leader, or 0.
func (s *Sequencer) Leader() int { return int(s.leader.Load()) }

// Term returns the current term.
func (s *Sequencer) Term() uint64 { return s.raft.CurrentTerm() }

// AuthorOf returns the slot that led a recent term, or 0.
func (s *Sequencer) AuthorOf(term uint64) int { return s.guard.leaderOf(term) }

// CommitIndex returns the last entry known to be committed, and its term if this member leads.
func (s *Sequencer) CommitIndex() (index, term uint64) { return s.log.commitIndex() }

// LastBlock returns the index of the last entry that holds a block, or 0.
func (s *Sequencer) LastBlock() uint64 {
	index := s.Log.Last()
	for ; index > 1; index-- {
		if _, size, _, err := s.Log.Describe(index); err != nil || size > 0 {
			return index
		}
	}
	return 0
}

// HearCommit takes the leader's word that the entry with this index and term is committed.
// Heartbeats carry no commit index, so Raft alone would tell followers a timeout later.
func (s *Sequencer) HearCommit(from int, index, term uint64) {
	// A new leader's first commit may be of an entry from an earlier term.
	if index > 0 && from == s.guard.leaderOf(max(term, s.Term())) {
		s.log.expect(index, term)
	}
}

// Propose appends a block and returns its index once it is in this member's log. Only one call may be in progress.
func (s *Sequencer) Propose(block []byte) (uint64, error) {
	term := s.Term()
	if !s.leads(term) {
		return 0, ErrNotLeader
	}
	stored := s.log.await(block)
	// The future may never resolve after a shutdown, so it is dropped. The log says what happened.
	s.raft.Apply(block, s.lease)
	timer := time.NewTimer(4 * s.lease)
	defer timer.Stop()
	select {
	case index := <-stored:
		if index > 0 {
			return index, nil
		}
	case <-timer.C:
	case <-s.ctx.Done():
	}
	return 0, ErrNotLeader
}

func (s *Sequencer) leads(term uint64) bool {
	<-s.started
	return s.ctx.Err() == nil && s.raft.State() == raft.Leader && s.Term() == term
}

func serverID(slot int) raft.ServerID { return raft.ServerID(strconv.Itoa(slot)) }

func slotOf(id raft.ServerID) int {
	slot, _ := strconv.Atoi(string(id))
	return slot
}

func header(slot int) raft.RPCHeader {
	id := []byte(serverID(slot))
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: id, Addr: id}
}
