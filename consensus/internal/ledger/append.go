package ledger

import (
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/signing"
)

// An End is the synced ledger after one entry of the current view's Raft log.
type End struct {
	signing.Tree
	RaftIndex uint64
	// View is that of the last record.
	View uint64
}

// A draft is a record that the machine has applied and that is not stored yet.
type draft struct {
	*Entry
	itemsAt store.Place
	tags    []store.Tag
}

// draft asks for the tags at once, while the machine still knows the entry.
func (l *Ledger) draft(entry *Entry, itemsAt store.Place) draft {
	return draft{entry, itemsAt, l.machine.Tags(entry)}
}

// Enter returns the end of the ledger once that holds a view's whole base. Until then it reports false.
// It appends the view's first records when they are due: the roster's if the epoch has no record yet, and view records.
func (l *Ledger) Enter(ctx context.Context, roster *signing.Roster, start agreement.Start) (End, bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ok, err := l.catchUp(ctx); !ok || l.Applied() < start.Base.Size {
		return End{}, false, err
	}
	atBase := l.Applied() == start.Base.Size
	if atBase && l.store.Tree() != start.Base {
		return End{}, false, l.store.Condemn("the ledger is not the base that it was proven to be")
	}
	if l.Applied() < start.First && (atBase || l.last.View == start.View) {
		if err := l.appendFirstRecords(roster, start); err != nil {
			return End{}, false, err
		}
	}
	return End{l.store.Tree(), l.last.RaftIndex, l.last.View}, true, nil
}

func (l *Ledger) appendFirstRecords(roster *signing.Roster, start agreement.Start) (err error) {
	// The refresher's clock starts a new ledger, but never moves an old one.
	at := roster.Issued.UnixNano()
	if l.last != nil {
		at = l.last.Time
	}
	batch := l.store.Extend()
	var entries []*Entry
	for l.Applied() < start.First {
		entry := l.begin(roster, 0, at)
		if entry.Record.View = start.View; entry.Index == roster.Base.Size {
			entry.Roster = roster
			if entry.Record.Roster, err = (proto.MarshalOptions{Deterministic: true}).Marshal(roster.Signed); err != nil {
				return err
			}
		}
		l.apply(entry)
		if err := l.write(batch, []draft{l.draft(entry, store.Place{})}); err != nil {
			return err
		}
		entries = append(entries, entry)
	}
	return l.commit(batch, entries)
}

func (l *Ledger) begin(roster *signing.Roster, raftIndex uint64, at int64) *Entry {
	return &Entry{Index: l.Applied(), Record: &api.Record{Epoch: roster.Epoch, View: l.last.GetView(), RaftIndex: raftIndex, Time: at, BytesBefore: l.bytes}}
}

// A Yield is what came of some blocks.
type Yield struct {
	// Ends holds the ledger after each block that left a record.
	Ends []End
	// Requests are those that left a record, with their items even if they were refused.
	Requests []*signing.Request
	// Blocks counts them all, and Dropped the requests that left no record.
	Blocks, Dropped int
	// Recorded counts the bytes of the requests that left one, and Wasted the rest of the blocks.
	Recorded, Wasted int
	// RetainedBytes is the bound on the ledger that is now in force, or 0.
	RetainedBytes uint64
}

// Run puts a view's blocks through the machine and syncs their records. It skips blocks whose records
// were fetched, and reports false if those are of a later view. [Ledger.Enter] must have succeeded.
func (l *Ledger) Run(ctx context.Context, roster *signing.Roster, view uint64, blocks []Block) (yield Yield, ran bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ok, err := l.catchUp(ctx); !ok || l.last.GetView() != view {
		return Yield{}, false, err
	}
	yield.Blocks = len(blocks)
	batch := l.store.Extend()
	var entries []*Entry
	for _, block := range blocks {
		if block.RaftIndex <= l.last.RaftIndex {
			continue
		}
		drafts := l.decide(roster, block, &yield)
		if len(drafts) == 0 {
			continue
		}
		checkpointed := l.checkpointDue(roster.Delegation.Generation)
		if checkpointed {
			entry, err := l.takeCheckpoint(batch, roster)
			if err != nil {
				return Yield{}, false, err
			}
			drafts = append(drafts, l.draft(entry, store.Place{}))
		}
		if err := l.write(batch, drafts); err != nil {
			return Yield{}, false, err
		}
		for _, d := range drafts {
			entries = append(entries, d.Entry)
		}
		batch.Head.Applied = block.RaftIndex
		yield.Ends = append(yield.Ends, End{batch.Tree(), block.RaftIndex, view})
		// The next checkpoint reads the records up to this one from the store.
		if checkpointed {
			if err := l.commit(batch, entries); err != nil {
				return Yield{}, false, err
			}
			batch, entries = l.store.Extend(), nil
		}
	}
	yield.RetainedBytes = l.machine.Retention().GetBytes()
	return yield, true, l.commit(batch, entries)
}

func (l *Ledger) decide(roster *signing.Roster, block Block, yield *Yield) []draft {
	at, kept, recorded := max(block.Time, l.last.Time), 0, 0
	drafts := make([]draft, 0, len(block.Requests))
	for _, placed := range block.Requests {
		outcome := l.machine.Decide(placed.Request, l.Applied(), time.Unix(0, at))
		if outcome == nil {
			continue
		}
		// A detail may quote a client's text, cut anywhere, and protobuf refuses to encode broken UTF-8.
		outcome.Detail = strings.ToValidUTF8(outcome.Detail, "\uFFFD")
		entry, wire := l.begin(roster, block.RaftIndex, at), placed.Wire
		entry.Record.Body, entry.Record.Signature, entry.Record.Outcome = wire.Body, wire.Signature, outcome
		entry.Request = placed.Request
		if outcome.Refusal != "" {
			// It was parsed before, with its items.
			entry.Request, _ = signing.ParseRequest(&api.Request{Body: wire.Body, Signature: wire.Signature})
		}
		kept += entry.Request.Size()
		l.apply(entry)
		drafts, recorded = append(drafts, l.draft(entry, placed.ItemsAt)), recorded+placed.Size()
		yield.Requests = append(yield.Requests, placed.Request)
	}
	yield.Recorded, yield.Wasted = yield.Recorded+recorded, yield.Wasted+block.Size-recorded
	yield.Dropped += len(block.Requests) - len(drafts)
	// Entries stay in memory for a while, and would keep a whole block there for the sake of a few bytes of it.
	if kept < block.Size/2 {
		for _, d := range drafts {
			d.detach()
		}
	}
	return drafts
}

// write adds the records of one block to a batch.
func (l *Ledger) write(batch *store.Batch, drafts []draft) error {
	drafts[len(drafts)-1].Record.EndsBlock = true
	batch.Grow(len(drafts))
	for _, d := range drafts {
		record, err := proto.MarshalOptions{Deterministic: true}.Marshal(d.Record)
		if err != nil {
			return l.store.Condemn("record %d cannot be encoded: %v", d.Index, err)
		}
		batch.Append(record, d.Items(), d.itemsAt, d.tags)
	}
	return nil
}

func (l *Ledger) commit(batch *store.Batch, entries []*Entry) error {
	if len(entries) == 0 {
		return nil
	}
	if err := batch.Commit(); err != nil {
		return err
	}
	l.recent.add(entries)
	return nil
}
