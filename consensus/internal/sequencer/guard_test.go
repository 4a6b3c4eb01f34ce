package sequencer

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

// A rig is one sequencer, in slot 1, whose peers and host are played by the test.
type rig struct {
	*Sequencer
	t        *testing.T
	store    *store.Store
	onAppend func(*peerapi.AppendRequest) *peerapi.AppendReply
	onElect  func(*peerapi.ElectRequest) *peerapi.ElectReply
	settled  atomic.Uint64
	eager    bool

	mu         sync.Mutex
	violations map[string]bool
}

type rigPeer struct {
	peerapi.PeerClient
	*rig
}

func (p rigPeer) Append(_ context.Context, request *peerapi.AppendRequest, _ ...grpc.CallOption) (*peerapi.AppendReply, error) {
	if p.onAppend != nil {
		if reply := p.onAppend(request); reply != nil {
			return reply, nil
		}
	}
	return nil, errStopped
}

func (p rigPeer) Elect(_ context.Context, request *peerapi.ElectRequest, _ ...grpc.CallOption) (*peerapi.ElectReply, error) {
	if p.onElect == nil {
		// Raft itself would count this text as a granted pre-vote.
		return nil, status.Error(codes.Unknown, "unexpected command")
	}
	return p.onElect(request), nil
}

func (r *rig) Committed()      {}
func (r *rig) LeaderChanged()  {}
func (r *rig) Settled() uint64 { return r.settled.Load() }
func (r *rig) Fit() bool       { return true }
func (r *rig) HasRoom() bool   { return true }

func (r *rig) Violation(_ int, detail string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.violations[detail] = true
}

func (r *rig) violated(text string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for detail := range r.violations {
		if strings.Contains(detail, text) {
			return true
		}
	}
	return false
}

func (r *rig) start(t *testing.T, roster signing.Roster, timeout time.Duration, applied uint64) *rig {
	r.t, r.violations = t, map[string]bool{}
	var err error
	if r.store == nil {
		if r.store, err = store.Open(vfs.NewMem(), "data", slog.New(slog.DiscardHandler), func(err error) { t.Error(err) }); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = r.store.Close() })
	}
	log, err := r.store.OpenLog()
	testkit.Check(t, err)
	roster.Members = []signing.Member{{Slot: 1}, {Slot: 2}, {Slot: 3}, {Slot: 4}}
	peer := rigPeer{rig: r}
	config := Config{Roster: &roster, FirstLeader: roster.Leader, OnlyLeader: roster.SingleLeader, Eager: r.eager, Slot: 1, Log: log, Applied: applied, Peers: []peerapi.PeerClient{2: peer, 3: peer, 4: peer}, Timeout: timeout, Host: r}
	if r.Sequencer, err = Start(t.Context(), config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Stop)
	return r
}

func (r *rig) send(from int, request *peerapi.AppendRequest) (*peerapi.AppendReply, error) {
	return r.Append(r.t.Context(), from, request)
}

func (r *rig) accept(from int, request *peerapi.AppendRequest) {
	r.t.Helper()
	if reply, err := r.send(from, request); !reply.GetSuccess() {
		r.t.Fatalf("an honest append gave %v, %v", reply, err)
	}
}

func (r *rig) until(what string, holds func() bool) {
	r.t.Helper()
	testkit.Poll{Every: time.Millisecond, Patience: time.Minute}.Until(r.t, what, holds)
}

func (r *rig) committed() uint64 {
	index, _ := r.CommitIndex()
	return index
}

func entries(terms ...uint64) (list []*peerapi.LogEntry) {
	for _, term := range terms {
		list = append(list, &peerapi.LogEntry{Term: term, Block: []byte("block")})
	}
	return list
}

func grant(request *peerapi.ElectRequest) *peerapi.ElectReply {
	return &peerapi.ElectReply{Term: request.Term, Granted: true}
}

func TestBrokenRulesAreRefusedByName(t *testing.T) {
	for want, request := range map[string]*peerapi.AppendRequest{
		"overwrite the configuration": {Term: 3, Entries: entries(3)},
		"overwrite a committed entry": {Term: 3, PreviousIndex: 1, PreviousTerm: 1, Entries: entries(3)},
		"out of order":                {Term: 3, PreviousIndex: 3, PreviousTerm: 2, Entries: entries(3, 2)},
		"impossible term or index":    {Term: 3, PreviousIndex: 1 << 63},
		"far beyond":                  {Term: 1 << 30},
		"posed as the leader":         {Term: 2},
		"too many entries":            {Term: 3, PreviousIndex: 3, PreviousTerm: 2, Entries: make([]*peerapi.LogEntry, maxAppendEntries+1)},
		"oversized":                   {Term: 3, PreviousIndex: 3, PreviousTerm: 2, Entries: []*peerapi.LogEntry{{Term: 3, Block: make([]byte, MaxBlockBytes+1)}}},
	} {
		t.Run(want, func(t *testing.T) {
			r := new(rig).start(t, signing.Roster{Leader: 2}, time.Hour, 0)
			r.accept(2, &peerapi.AppendRequest{Term: 2, PreviousIndex: 1, PreviousTerm: 1, CommitIndex: 3, Entries: entries(2, 2)})
			r.until("the entries commit", func() bool { return r.committed() == 3 })
			if _, err := r.send(3, request); err == nil || !r.violated(want) || r.Term() != 2 || r.Log.Last() != 3 {
				t.Fatalf("got %v and violations %v; now at term %d and entry %d", err, r.violations, r.Term(), r.Log.Last())
			}
		})
	}
}

func TestAnUnmatchedTailIsNotCommitted(t *testing.T) {
	r := new(rig).start(t, signing.Roster{Leader: 2}, time.Hour, 0)
	r.accept(2, &peerapi.AppendRequest{Term: 2, PreviousIndex: 1, PreviousTerm: 1, Entries: entries(2, 2, 2)})
	r.accept(3, &peerapi.AppendRequest{Term: 3, PreviousIndex: 2, PreviousTerm: 2, CommitIndex: 4})
	r.HearCommit(3, 4, 3)
	r.HearCommit(4, 4, 2)
	if r.raft.CommitIndex() != 2 || r.committed() > 2 {
		t.Fatalf("committed %d, %d", r.raft.CommitIndex(), r.committed())
	}
	r.HearCommit(3, 3, 3)
	r.accept(3, &peerapi.AppendRequest{Term: 3, PreviousIndex: 2, PreviousTerm: 2, Entries: entries(3)})
	if r.committed() != 3 {
		t.Fatalf("an announced commit was not taken up when its entry came: %d", r.committed())
	}
}

func TestANewLeaderCanAnnounceTheCommitOfAnOldEntry(t *testing.T) {
	r := new(rig).start(t, signing.Roster{Leader: 2}, time.Hour, 0)
	r.accept(2, &peerapi.AppendRequest{Term: 2, PreviousIndex: 1, PreviousTerm: 1, Entries: entries(2)})
	r.accept(3, &peerapi.AppendRequest{Term: 3, PreviousIndex: 2, PreviousTerm: 2, Entries: entries(3)})
	if r.HearCommit(3, 2, 2); r.committed() != 2 {
		t.Fatalf("committed %d", r.committed())
	}
}

func TestAppliedEntriesStayAfterARestart(t *testing.T) {
	r := new(rig).start(t, signing.Roster{Leader: 2}, time.Hour, 0)
	r.accept(2, &peerapi.AppendRequest{Term: 2, PreviousIndex: 1, PreviousTerm: 1, Entries: entries(2, 2)})
	r.Stop()
	r = (&rig{store: r.store}).start(t, signing.Roster{Leader: 2}, time.Hour, 2)
	if _, err := r.send(3, &peerapi.AppendRequest{Term: 3, PreviousIndex: 1, PreviousTerm: 1, Entries: entries(3)}); err == nil {
		t.Fatal("an applied entry was overwritten")
	}
	r.accept(3, &peerapi.AppendRequest{Term: 3, PreviousIndex: 2, PreviousTerm: 2, Entries: entries(3)})
}

func TestALeaderCannotFillTheDisk(t *testing.T) {
	r := new(rig).start(t, signing.Roster{Leader: 2}, time.Hour, 0)
	large := []*peerapi.LogEntry{{Term: 2, Block: make([]byte, MaxBlockBytes)}}
	next := func() error {
		_, err := r.send(2, &peerapi.AppendRequest{Term: 2, PreviousIndex: r.Log.Last(), PreviousTerm: min(2, r.Log.Last()), Entries: large})
		return err
	}
	for next() == nil {
		if r.Log.Last() > 2+maxUnsettledBytes/MaxBlockBytes {
			t.Fatal("the uncertified log has no bound")
		}
	}
	r.settled.Store(10)
	if err := next(); err != nil {
		t.Fatalf("a certificate did not make room: %v", err)
	}
}

func TestTheOnlyLeaderCannotBeDeposed(t *testing.T) {
	r := (&rig{onElect: grant, onAppend: func(request *peerapi.AppendRequest) *peerapi.AppendReply {
		return &peerapi.AppendReply{Term: request.Term + 5}
	}}).start(t, signing.Roster{Leader: 1, SingleLeader: true}, time.Hour, 0)
	r.until("a follower's higher term is noticed", func() bool { return r.violated("never started") })
	_, appendErr := r.send(2, &peerapi.AppendRequest{Term: 9})
	_, voteErr := r.Elect(t.Context(), 2, &peerapi.ElectRequest{Term: 9, LastIndex: 9, LastTerm: 9})
	if appendErr == nil || voteErr == nil || !r.leads(2) {
		t.Fatalf("got %v and %v, and term %d", appendErr, voteErr, r.Term())
	}
}

func TestAnErrorIsNoPreVote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := new(rig).start(t, signing.Roster{Leader: 1}, time.Second, 0)
		time.Sleep(10 * time.Second)
		if r.Term() != 1 {
			t.Fatalf("it reached term %d with no peer's consent", r.Term())
		}
	})
}

func TestAViewsLeaderNeedsNoVotesAndGoesOnFromItsLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{eager: true}
		for life := uint64(1); life <= 2; life++ {
			r = (&rig{eager: true, store: r.store}).start(t, signing.Roster{Leader: 1, SingleLeader: true}, time.Second, 0)
			synctest.Wait()
			// No follower answers, and the block counts all the same.
			index, err := r.Propose([]byte("block"))
			if synctest.Wait(); err != nil || index != 2*life+1 || r.committed() != index || r.Term() != life+1 {
				t.Fatalf("entry %d in term %d, with %d committed: %v", index, r.Term(), r.committed(), err)
			}
			r.Stop()
		}
	})
}

func TestAFollowerCannotHaveTheLogResent(t *testing.T) {
	var lying, rewound atomic.Bool
	var refusals atomic.Int64
	r := (&rig{onElect: grant, onAppend: func(request *peerapi.AppendRequest) *peerapi.AppendReply {
		if !lying.Load() || len(request.Entries) == 0 {
			return &peerapi.AppendReply{Term: request.Term, Success: true}
		}
		refusals.Add(1)
		if request.PreviousIndex < 2 {
			rewound.Store(true)
		}
		return &peerapi.AppendReply{Term: request.Term}
	}}).start(t, signing.Roster{Leader: 1}, time.Hour, 0)
	r.until("all followers hold the first entry", func() bool {
		all := r.Leader() == 1
		for _, link := range r.links[2:] {
			link.mu.Lock()
			all = all && link.acknowledged == 2
			link.mu.Unlock()
		}
		return all
	})
	lying.Store(true)
	began := time.Now()
	testkit.Got(r.Propose([]byte("block")))(t)
	r.until("it has been refused", func() bool { return refusals.Load() > 15 })
	if allowed := 3 * (10 + time.Since(began).Milliseconds()); rewound.Load() || refusals.Load() > allowed {
		t.Fatalf("rewound: %v; %d refusals where pacing allows %d", rewound.Load(), refusals.Load(), allowed)
	}
}

// A mischief draws numbers that are near the true ones often enough to get past the first checks.
type mischief struct {
	mu     sync.Mutex
	random *rand.Rand
}

func (m *mischief) below(n int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.random.IntN(n)
}

func (m *mischief) near(truth uint64) uint64 {
	extremes := []uint64{0, 1, 2, maxNumber - 1, maxNumber, 1<<64 - 1}
	switch roll := m.below(20); {
	case roll == 0:
		return extremes[m.below(len(extremes))]
	case roll < 6:
		return truth + uint64(m.below(5)) - 3
	}
	return truth
}

func TestArbitraryMessagesNeitherCrashNorHangNorUncommit(t *testing.T) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	var accepted, led int
	for seed := range uint64(12) {
		t.Run("", func(t *testing.T) {
			m := &mischief{random: rand.New(rand.NewPCG(seed, 1))}
			r := (&rig{
				onElect: func(request *peerapi.ElectRequest) *peerapi.ElectReply {
					return &peerapi.ElectReply{Term: m.near(request.Term), Granted: m.below(4) > 0}
				},
				onAppend: func(request *peerapi.AppendRequest) *peerapi.AppendReply {
					return &peerapi.AppendReply{Term: m.near(request.Term), LastIndex: m.near(request.PreviousIndex), Success: m.below(3) > 0}
				},
			}).start(t, signing.Roster{Leader: 1 + int(seed%2), SingleLeader: seed%6 >= 4}, 10*time.Millisecond, 0)
			for slot := range r.guard.members {
				r.guard.members[slot].newTerms.SetLimit(1000)
			}
			committedTerms := map[uint64]uint64{}
			for step := range 1500 {
				if step%300 == 0 {
					time.Sleep(25 * time.Millisecond)
				}
				if r.Leader() == 1 && m.below(4) == 0 {
					if _, err := r.Propose([]byte("own")); err == nil {
						led++
					}
				}
				if r.sendArbitrary(m) {
					accepted++
				}
				for index := r.committed(); index > 1 && index+8 > r.committed(); index-- {
					term, _, _, err := r.Log.Describe(index)
					if first, seen := committedTerms[index]; err != nil || (seen && first != term) {
						t.Fatalf("committed entry %d went from term %d to %d (%v)", index, first, term, err)
					}
					committedTerms[index] = term
				}
			}
			r.Stop()
			// Whatever it has stored must let it start again.
			(&rig{store: r.store}).start(t, signing.Roster{Leader: 2}, time.Hour, 0)
		})
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	if accepted < 500 || led == 0 {
		t.Errorf("the stream was too wild to test anything: %d appends accepted, %d blocks led", accepted, led)
	}
	if grown := int64(after.HeapAlloc) - int64(before.HeapAlloc); grown > 32<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
}

func (r *rig) sendArbitrary(m *mischief) (accepted bool) {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	from, term, previous := 1+m.below(4), m.near(r.Term()), m.near(r.Log.Last())
	if leader := r.AuthorOf(term); leader > 1 && m.below(8) > 0 {
		from = leader
	} else if m.below(20) == 0 {
		term++
	}
	previousTerm, _, _, _ := r.Log.Describe(previous)
	var err error
	switch m.below(10) {
	case 0:
		_, err = r.Elect(ctx, from, &peerapi.ElectRequest{PreVote: m.below(2) == 0, Term: term, LastIndex: previous, LastTerm: m.near(previousTerm)})
	case 1:
		r.HearCommit(from, previous, m.near(previousTerm))
	default:
		request := &peerapi.AppendRequest{Term: term, PreviousIndex: previous, PreviousTerm: m.near(previousTerm), CommitIndex: m.near(r.committed())}
		for range m.below(4) {
			request.Entries = append(request.Entries, &peerapi.LogEntry{Term: m.near(term), Block: make([]byte, m.below(3)*100)})
		}
		var reply *peerapi.AppendReply
		reply, err = r.Append(ctx, from, request)
		accepted = reply.GetSuccess()
	}
	if status.Code(err) == codes.DeadlineExceeded || r.ctx.Err() != nil {
		r.t.Fatalf("the sequencer hangs or has stopped: %v", err)
	}
	return accepted
}
