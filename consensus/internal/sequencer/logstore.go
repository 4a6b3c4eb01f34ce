package sequencer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/tocsin/tocsin/consensus/internal/store"
)

// logStore is Raft's LogStore and StableStore, and tracks the commit index.
//
// Raft panics when a read or a term write fails. So a failure is hidden from Raft,
// and the sequencer is cancelled first: from then on nothing that Raft does gets out.
type logStore struct {
	s             *Sequencer
	configuration []byte

	mu                       sync.Mutex
	committed, committedTerm uint64
	// expected is a commit that the leader has announced, and that the log does not hold yet.
	expected, expectedTerm uint64
	proposed               []byte
	proposal               chan uint64
}

func newLogStore(s *Sequencer) *logStore {
	var configuration raft.Configuration
	for _, member := range s.Roster.Members {
		id := serverID(member.Slot)
		configuration.Servers = append(configuration.Servers, raft.Server{ID: id, Address: raft.ServerAddress(id)})
	}
	l := &logStore{s: s, configuration: raft.EncodeConfiguration(configuration), committed: max(1, s.Applied)}
	if s.Eager {
		l.committed = s.Log.Last()
	}
	return l
}

func (l *logStore) FirstIndex() (uint64, error) { return 1, nil }
func (l *logStore) LastIndex() (uint64, error)  { return l.s.Log.Last(), nil }

// GetLog leaves blocks out. Raft never looks into them, and the transport reads them as it sends.
func (l *logStore) GetLog(index uint64, out *raft.Log) error {
	if index == 1 {
		*out = raft.Log{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: l.configuration}
		return nil
	}
	term, _, _, err := l.s.Log.Describe(index)
	if errors.Is(err, store.ErrAbsent) && l.s.ctx.Err() == nil {
		return raft.ErrLogNotFound
	}
	if err != nil {
		l.s.cancel()
	}
	*out = raft.Log{Index: index, Term: term, Type: raft.LogCommand}
	return nil
}

func (l *logStore) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

func (l *logStore) StoreLogs(logs []*raft.Log) error {
	entries := make([]store.LogEntry, len(logs))
	for i, entry := range logs {
		entries[i] = store.LogEntry{Term: entry.Term, Block: entry.Data}
	}
	var apply func()
	if last := logs[len(logs)-1]; l.s.Eager {
		apply = func() { l.commit(last.Index, last.Term) }
	}
	if err := l.s.Log.Append(l.s.ctx, entries, apply); err != nil {
		l.s.cancel()
		return err
	}
	l.mu.Lock()
	for _, entry := range logs {
		if l.proposal != nil && bytes.Equal(entry.Data, l.proposed) {
			l.proposal <- entry.Index
			l.proposal, l.proposed = nil, nil
		}
	}
	l.mu.Unlock()
	if !l.s.Eager {
		l.expect(0, 0)
	}
	return nil
}

// await returns a channel that yields the block's index once it is stored, or 0 if the leader changes first.
func (l *logStore) await(block []byte) <-chan uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.proposed, l.proposal = block, make(chan uint64, 1)
	return l.proposal
}

func (l *logStore) wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.proposal != nil {
		l.proposal <- 0
		l.proposal, l.proposed = nil, nil
	}
}

var errCommitted = errors.New("the entries are committed")

// DeleteRange is the last line of defence; the guard normally refuses such a request before Raft sees it.
func (l *logStore) DeleteRange(from, _ uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if from <= max(l.committed, l.s.raft.CommitIndex()) {
		return errCommitted
	}
	err := l.s.Log.Truncate(from)
	if err != nil {
		l.s.cancel()
	}
	return err
}

// expect notes an announced commit, if any, and commits what the log now holds of it.
// An entry with the same index and term implies the same log up to there.
func (l *logStore) expect(index, term uint64) {
	l.mu.Lock()
	if index > 0 {
		l.expected, l.expectedTerm = index, term
	}
	risen := false
	if l.expected > l.committed {
		if held, _, _, err := l.s.Log.Describe(l.expected); err == nil && held == l.expectedTerm {
			l.committed, l.committedTerm, risen = l.expected, held, true
		}
	}
	l.mu.Unlock()
	if risen {
		l.s.Host.Committed()
	}
}

func (l *logStore) commit(index, term uint64) {
	l.mu.Lock()
	risen := index > l.committed && l.s.ctx.Err() == nil
	if risen {
		l.committed, l.committedTerm = index, term
	}
	l.mu.Unlock()
	if risen {
		l.s.Host.Committed()
	}
}

func (l *logStore) commitIndex() (index, term uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.committed, l.committedTerm
}

// stableStore returns where Raft keeps its term and vote. Without elections there is no vote to
// remember, and the log gives the term: the leader stores an entry of each term before it starts another.
func (l *logStore) stableStore() raft.StableStore {
	if !l.s.Eager {
		return l
	}
	memory := raft.NewInmemStore()
	term, _, _, _ := l.s.Log.Describe(l.s.Log.Last()) // The store reports its own failures.
	_ = memory.SetUint64([]byte(currentTerm), term)
	return memory
}

// currentTerm is Raft's name for it.
const currentTerm = "CurrentTerm"

func (l *logStore) Get(name []byte) ([]byte, error) {
	value, err := l.s.Log.Get(name)
	if err != nil {
		l.s.cancel()
	}
	return value, nil
}

func (l *logStore) Set(name, value []byte) error {
	if held, _ := l.Get(name); !bytes.Equal(held, value) && l.s.Log.Set(name, value) != nil {
		l.s.cancel()
	}
	return nil
}

// initial is the value of a number in a new log: as if every member had bootstrapped, but with no write.
func initial(name []byte) uint64 {
	if string(name) == currentTerm {
		return 1
	}
	return 0
}

func (l *logStore) GetUint64(name []byte) (uint64, error) {
	if value, _ := l.Get(name); len(value) == 8 {
		return binary.BigEndian.Uint64(value), nil
	}
	return initial(name), nil
}

func (l *logStore) SetUint64(name []byte, value uint64) error {
	if held, _ := l.GetUint64(name); held == value {
		return nil
	}
	return l.Set(name, binary.BigEndian.AppendUint64(nil, value))
}

// commitWatcher is Raft's state machine. It only notes the index: blocks are applied
// elsewhere, so that neither content, disk nor clock can hold up Raft's main loop.
type commitWatcher struct{ s *Sequencer }

var errNoSnapshots = errors.New("an epoch's log is never snapshotted")

func (w commitWatcher) Apply(entry *raft.Log) any {
	w.s.log.commit(entry.Index, entry.Term)
	return nil
}

func (commitWatcher) Snapshot() (raft.FSMSnapshot, error) { return nil, errNoSnapshots }
func (commitWatcher) Restore(io.ReadCloser) error         { return errNoSnapshots }
