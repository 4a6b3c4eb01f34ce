package client

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/tally"
	"github.com/tocsin/tocsin/signing"
)

const (
	// The source is not read while so much waits for the reader, or for a quorum.
	maxReadyBytes   = 4 << 20
	maxPendingBytes = 16 << 20

	// A source may trail f+1 other brokers by minPatience. That doubles with each swap, up to
	// busyPatience while outputs are arriving and maxPatience while none are, as on a very slow link.
	minPatience  = 200 * time.Millisecond
	busyPatience = 2 * time.Second
	maxPatience  = 30 * time.Second
)

// A plan is a subscription with its bounds resolved, the same for every broker.
type plan struct {
	subscription *api.Subscription
	generation   uint64
	// start is the cursor that resumes at the subscription's start, if that is known.
	start Cursor
	// receipt is that of the Subscribe request. It is nil for an open channel.
	receipt *api.Receipt
}

// A feed reads one subscription from every slot, and queues what a quorum vouches for.
type feed struct {
	client       *Client
	plan         plan
	subscription []byte
	query        *Query
	cancel       context.CancelFunc
	// begun is closed when a quorum first agrees, and done when every notice has been given.
	begun, done chan struct{}
	// readable wakes the reader, and attention the supervisor.
	readable, attention chan struct{}

	mu sync.Mutex
	// drained wakes links that wait for room.
	drained sync.Cond
	tally   *tally.Tally
	// cursor is where the verified chain ends. It is zero while that is the subscription's start.
	cursor Cursor
	// roster is that of every link in the tally.
	roster   *signing.Roster
	links    map[int]*link
	troubles map[int]string

	source *link
	// nominee is the slot whose next link will be the source, or 0 for whichever is made first.
	nominee  int
	patience time.Duration
	// behind is when the source began to trail, or zero. Delays before excused are not its fault.
	behind, excused time.Time
	swapped         time.Time
	// alarm is when the supervisor will next look.
	alarm time.Time
	// liars holds TLS keys, since a slot's next broker starts with a clean record.
	liars map[int]signing.Hash

	ready      [][]tally.Output
	readyCount int
	readyBytes int
	// progress is when outputs were last released.
	progress time.Time
	hasBegun bool
	// staleSince is zero while the feed is fresh.
	staleSince time.Time
	// lastFresh is when the latest nonce that a quorum has echoed was made.
	lastFresh time.Time
	// stuckSince is when f+1 brokers first claimed more than is verified, with no progress since.
	stuckSince time.Time
	// aheadSince is when each slot first claimed more than is verified. It outlasts links, since a liar can have those dropped.
	aheadSince map[int]time.Time
	// readerBack is when a slow reader last made room.
	readerBack time.Time
	notices    []Notice
	// end is why nothing will follow ready.
	end error
}

func (c *Client) startFeed(query *Query, p plan) (*feed, error) {
	encoded, err := marshal(p.subscription)
	if err != nil {
		return nil, err
	}
	f := &feed{
		client: c, plan: p, subscription: encoded, query: query,
		begun: make(chan struct{}), done: make(chan struct{}), readable: make(chan struct{}, 1), attention: make(chan struct{}, 1),
		tally: tally.New(signing.NewChain(encoded, nil)), links: map[int]*link{}, troubles: map[int]string{}, liars: map[int]signing.Hash{},
		nominee: query.Source, patience: minPatience, excused: time.Now(), lastFresh: time.Now(), aheadSince: map[int]time.Time{},
	}
	if f.nominee < 1 || f.nominee > c.slots() {
		f.nominee = 1 + rand.IntN(c.slots()) //nolint:gosec // It only spreads load.
	}
	f.drained.L = &f.mu
	f.tally.Ordered = !p.subscription.Latest && p.subscription.Interval == 0
	var ctx context.Context
	ctx, f.cancel = context.WithCancel(c.ctx)
	if !c.spawn(func() { f.supervise(ctx) }) {
		return nil, ErrClosed
	}
	return f, nil
}

// The methods below need the lock.

// finish ends the feed after what is ready.
func (f *feed) finish(err error) {
	if f.end == nil {
		f.end = err
	}
	f.cancel()
}

// follow drops the links of older rosters: a quorum is of one roster, and the client never goes back.
func (f *feed) follow(roster *signing.Roster) {
	if roster == nil || (f.roster != nil && roster.Rank().Compare(f.roster.Rank()) <= 0) {
		return
	}
	f.roster = roster
	for _, l := range f.links {
		if l.voucher != nil {
			f.drop(l)
		}
	}
}

// drop ends a link. Its slot's goroutine makes another.
func (f *feed) drop(l *link) {
	if f.links[l.slot] != l {
		return
	}
	delete(f.links, l.slot)
	l.cancel()
	if l.voucher != nil {
		f.tally.Leave(l.voucher)
	}
	if f.source == l {
		f.source = nil
	}
	f.drained.Broadcast()
}

// nominate makes the next attached slot that has not lied the source, if there is one.
func (f *feed) nominate(after int) (ok bool) {
	slots := f.client.slots()
	for i := range slots {
		l := f.links[(after+i)%slots+1]
		if l == nil || l.slot == after || l.voucher == nil || f.liars[l.slot] == l.voucher.Member.TLSKey {
			continue
		}
		if f.source != nil {
			f.drop(f.source)
		}
		f.nominee, f.behind, f.excused = l.slot, time.Time{}, time.Now()
		l.promoted = true
		f.drop(l)
		return true
	}
	return false
}

func (f *feed) notify(notice Notice) {
	if f.query.OnNotice != nil && len(f.notices) < 64 {
		f.notices = append(f.notices, notice)
		signal(f.attention)
	}
}

func about(kind NoticeKind, v *tally.Voucher, detail string) Notice {
	return Notice{kind, v.Member.Slot, v.Member.Instance, v.Epoch, detail}
}

// settle acts on whatever the latest reply has decided.
func (f *feed) settle() {
	verdict := f.tally.Settle()
	f.release(verdict.Released)
	f.noteWhoIsAhead(len(verdict.Released) > 0)
	if place := (Cursor{generation: f.plan.generation, record: verdict.Position}); verdict.Agreed && f.end == nil &&
		verdict.Position > 0 && place.Compare(f.cursor) > 0 && place.Compare(f.plan.start) > 0 {
		f.cursor = place
	}
	if !f.hasBegun && (verdict.Agreed || len(verdict.Released) > 0) {
		f.hasBegun = true
		close(f.begun)
	}
	if len(verdict.Released) > 0 || (verdict.Agreed && !verdict.Ahead) {
		f.stuckSince = time.Time{}
	}
	if verdict.Ahead && f.stuckSince.IsZero() {
		f.stuckSince = time.Now()
	}
	if !f.staleSince.IsZero() && f.trouble(time.Now()) == "" {
		f.markFresh()
	}
	for _, lie := range verdict.Lies {
		if member := lie.Voucher.Member; f.liars[member.Slot] != member.TLSKey {
			f.liars[member.Slot] = member.TLSKey
			f.notify(about(Lied, lie.Voucher, lie.Detail))
		}
	}
	if s := f.source; s != nil && s.voucher != nil && (verdict.Contradicted || f.liars[s.slot] == s.voucher.Member.TLSKey) && f.nominate(s.slot) {
		return
	}
	f.behind = verdict.Behind
	if f.behind.IsZero() && f.source != nil {
		f.source.keptUp = f.source.keptUp || verdict.Agreed
	} else if due := f.swapDue(); !due.IsZero() && due.Before(f.alarm) {
		f.alarm = due
		signal(f.attention)
	}
}

func (f *feed) release(outputs []tally.Output) {
	if len(outputs) == 0 || f.end != nil {
		return
	}
	var last output
	for i, released := range outputs {
		if released.End {
			_ = last.parse(released.Raw) // linkOutputs has parsed it before.
			f.finish(endError(last.end))
			outputs = outputs[:i]
			break
		}
		f.readyBytes += tally.Cost(released.Raw)
	}
	if len(outputs) > 0 {
		_ = last.parse(outputs[len(outputs)-1].Raw) // As above.
		f.cursor = last.cursor
		f.cursor.generation = f.plan.generation
		f.ready, f.readyCount = append(f.ready, outputs), f.readyCount+len(outputs)
	}
	f.progress = time.Now()
	signal(f.readable)
	f.drained.Broadcast()
}

// readerIsSlow reports whether the feed waits for its reader, which is no broker's fault.
func (f *feed) readerIsSlow() bool { return f.readyBytes > maxReadyBytes }

// swapDue returns when the source will have trailed for too long, or zero.
func (f *feed) swapDue() time.Time {
	if f.behind.IsZero() || f.readerIsSlow() {
		return time.Time{}
	}
	return later(f.behind, f.excused).Add(f.patience)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (f *feed) swapLaggard(now time.Time) {
	laggard, waited := f.source, f.patience
	limit := maxPatience
	if f.progress.After(f.swapped) {
		limit = busyPatience
	}
	f.patience, f.swapped, f.excused = min(2*f.patience, limit), now, now
	if laggard == nil {
		f.nominate(f.nominee)
		return
	}
	f.client.doubt(laggard.slot)
	// Any source trails while it sends a long history, since vouches are so much smaller. That is not news.
	if f.nominate(laggard.slot) && laggard.voucher != nil && (laggard.keptUp || !laggard.delivered) {
		f.notify(about(Lagged, laggard.voucher, fmt.Sprintf("it trailed the others by %v, so slot %d is the source now", waited, f.nominee)))
	}
}

// supervise runs the links, swaps a lagging source and gives notices.
func (f *feed) supervise(ctx context.Context) {
	var links sync.WaitGroup
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	defer f.client.enrol(f)()
	for started := 0; ctx.Err() == nil; {
		for slots := f.client.slots(); started < slots; started++ {
			slot := started + 1
			links.Go(func() { f.attend(ctx, slot) })
		}
		roster, raised := f.client.trust.current()
		now := time.Now()
		f.mu.Lock()
		f.follow(roster)
		if due := f.swapDue(); !due.IsZero() && !now.Before(due) {
			f.swapLaggard(now)
		}
		if f.alarm = f.swapDue(); f.alarm.IsZero() {
			f.alarm = now.Add(time.Hour)
		}
		timer.Reset(f.alarm.Sub(now))
		f.mu.Unlock()
		f.giveNotices()
		select {
		case <-timer.C:
		case <-raised:
		case <-f.attention:
		case <-ctx.Done():
		}
	}
	f.mu.Lock()
	f.finish(ErrClosed)
	for _, l := range f.links {
		f.drop(l)
	}
	f.mu.Unlock()
	links.Wait()
	f.giveNotices()
	close(f.done)
}

func (f *feed) giveNotices() {
	f.mu.Lock()
	notices := f.notices
	f.notices = nil
	f.mu.Unlock()
	for _, notice := range notices {
		f.query.OnNotice(notice)
	}
}
