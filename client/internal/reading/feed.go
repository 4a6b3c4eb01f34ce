package reading

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/client/internal/tally"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

const (
	// The source is not read while so much waits for the reader, or for a quorum.
	maxReadyBytes   = 4 << 20
	maxPendingBytes = 16 << 20
)

// A Plan is a subscription with its bounds resolved, the same for every broker, and how to read it.
type Plan struct {
	Subscription *api.Subscription
	Generation   uint64
	// Start is the cursor that resumes at the subscription's start, if that is known.
	Start Cursor
	// Receipt is that of the Subscribe request. It is nil for an open channel.
	Receipt *api.Receipt

	// These are as in client.Query.
	Source   int
	MaxStale time.Duration
	OnNotice func(Notice)
}

// A Feed reads one subscription from every slot, and queues what a quorum vouches for.
type Feed struct {
	hub          *Hub
	plan         Plan
	subscription []byte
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
	nominee    int
	lagAllowed time.Duration
	// behind is when the source began to trail, or zero. Delays before excused are not its fault.
	behind, excused time.Time
	swapped         time.Time
	// lateness adds up how far the source has trailed, as of charged. unforgiven is what that was after the last outputs.
	lateness, unforgiven time.Duration
	charged              time.Time
	// trailed adds up, by slot, the lateness of earlier sources.
	trailed map[int]time.Duration
	// slowSources counts those that were swapped for their lateness, the last at slowSourceAt.
	slowSources  int
	slowSourceAt time.Time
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
	// replaying holds, by slot, when the latest nonce was made that its broker echoed while working through history.
	// It outlasts the link, since each change of source replaces two links, and a new one is slow to echo.
	replaying map[int]time.Time
	// staleSince is zero while the feed is fresh.
	staleSince time.Time
	// lastFresh is when the latest nonce that a quorum has echoed was made.
	lastFresh time.Time
	// stuckSince is when f+1 brokers first claimed more than is verified, with no progress since.
	stuckSince time.Time
	// unvouched is a count of outputs that has been here since unvouchedSince, and lacks only a quorum. It outlasts the source.
	unvouched      uint64
	unvouchedSince time.Time
	// readerBack is when a slow reader last made room.
	readerBack time.Time
	notices    []Notice
	// end is why nothing will follow ready.
	end error
}

// Start attaches to every slot. The caller closes the feed.
func (c *Hub) Start(p Plan) (*Feed, error) {
	encoded, err := failure.Marshal(p.Subscription)
	if err != nil {
		return nil, err
	}
	f := &Feed{
		hub: c, plan: p, subscription: encoded,
		begun: make(chan struct{}), done: make(chan struct{}), readable: make(chan struct{}, 1), attention: make(chan struct{}, 1),
		tally: tally.New(signing.NewChain(encoded, nil)), links: map[int]*link{}, troubles: map[int]string{}, liars: map[int]signing.Hash{},
		replaying: map[int]time.Time{}, trailed: map[int]time.Duration{},
		nominee: p.Source, lagAllowed: minLagAllowed, excused: time.Now(), lastFresh: time.Now(),
	}
	if f.nominee < 1 || f.nominee > c.Slots() {
		f.nominee = 1 + rand.IntN(c.Slots()) //nolint:gosec // It only spreads load.
	}
	f.drained.L = &f.mu
	f.tally.Ordered = !p.Subscription.Latest && p.Subscription.Interval == 0
	var ctx context.Context
	ctx, f.cancel = context.WithCancel(c.Context())
	if !c.Spawn(func() { f.supervise(ctx) }) {
		return nil, failure.ErrClosed
	}
	return f, nil
}

// The methods below need the lock.

// finish ends the feed after what is ready.
func (f *Feed) finish(err error) {
	if f.end == nil {
		f.end = err
	}
	f.cancel()
}

// follow drops the links of older rosters: a quorum is of one roster, and the client never goes back.
func (f *Feed) follow(roster *signing.Roster) {
	if roster == nil || (f.roster != nil && roster.Rank().Compare(f.roster.Rank()) <= 0) {
		return
	}
	f.roster = roster
	clear(f.replaying)
	for _, l := range f.links {
		if l.voucher != nil {
			f.drop(l)
		}
	}
}

// drop ends a link. Its slot's goroutine makes another.
func (f *Feed) drop(l *link) {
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

func (f *Feed) notify(notice Notice) {
	if f.plan.OnNotice != nil && len(f.notices) < 64 {
		f.notices = append(f.notices, notice)
		wait.Signal(f.attention)
	}
}

func about(kind string, v *tally.Voucher, detail string) Notice {
	return Notice{kind, v.Member.Slot, v.Member.Instance, v.Epoch, detail}
}

// settle acts on whatever the latest reply has decided.
func (f *Feed) settle() {
	verdict := f.tally.Settle()
	before := f.readyBytes
	f.release(verdict.Released)
	for _, l := range f.links {
		l.confirm(f.tally.Verified().Count)
	}
	if place := (Cursor{Generation: f.plan.Generation, Record: verdict.Position}); verdict.Agreed && f.end == nil &&
		verdict.Position > 0 && place.Compare(f.cursor) > 0 && place.Compare(f.plan.Start) > 0 {
		f.cursor = place
	}
	if !f.hasBegun && (verdict.Agreed || len(verdict.Released) > 0) {
		f.hasBegun = true
		close(f.begun)
	}
	if len(verdict.Released) > 0 || (verdict.Agreed && !verdict.Ahead) {
		f.stuckSince = time.Time{}
	}
	if f.unvouched <= f.tally.Verified().Count {
		f.unvouched, f.unvouchedSince = verdict.Confirmed, time.Now()
	}
	if verdict.Ahead && f.stuckSince.IsZero() {
		f.stuckSince = time.Now()
	}
	if !f.staleSince.IsZero() && f.trouble(time.Now(), false) == "" {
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
	if f.chargeSource(time.Now(), f.readyBytes-before) && f.nominate(f.source.slot) {
		f.slowSources, f.slowSourceAt = min(f.slowSources+1, mostLagDoublings), time.Now()
		return
	}
	f.behind = verdict.Behind
	if f.behind.IsZero() && f.source != nil {
		f.source.keptUp = f.source.keptUp || verdict.Agreed
	} else if due := f.swapDue(); !due.IsZero() && due.Before(f.alarm) {
		f.alarm = due
		wait.Signal(f.attention)
	}
}

func (f *Feed) release(outputs []tally.Output) {
	if len(outputs) == 0 || f.end != nil {
		return
	}
	var last Output
	for i, released := range outputs {
		if released.End {
			_ = last.Parse(released.Raw) // linkOutputs has parsed it before.
			f.finish(endError(last.end))
			outputs = outputs[:i]
			break
		}
		f.readyBytes += tally.Cost(released.Raw)
	}
	if len(outputs) > 0 {
		_ = last.Parse(outputs[len(outputs)-1].Raw) // As above.
		f.cursor = last.Cursor
		f.cursor.Generation = f.plan.Generation
		f.ready, f.readyCount = append(f.ready, outputs), f.readyCount+len(outputs)
	}
	f.progress = time.Now()
	wait.Signal(f.readable)
	f.drained.Broadcast()
}

// readerIsSlow reports whether the feed waits for its reader, which is no broker's fault.
func (f *Feed) readerIsSlow() bool { return f.readyBytes > maxReadyBytes }

// supervise runs the links, swaps a lagging source and gives notices.
func (f *Feed) supervise(ctx context.Context) {
	var links sync.WaitGroup
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	defer f.hub.enrol(f)()
	for started := 0; ctx.Err() == nil; {
		for slots := f.hub.Slots(); started < slots; started++ {
			slot := started + 1
			links.Go(func() { f.attend(ctx, slot) })
		}
		roster, raised := f.hub.Trust.Current()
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
	f.finish(failure.ErrClosed)
	for _, l := range f.links {
		f.drop(l)
	}
	f.mu.Unlock()
	links.Wait()
	f.giveNotices()
	close(f.done)
}

func (f *Feed) giveNotices() {
	f.mu.Lock()
	notices := f.notices
	f.notices = nil
	f.mu.Unlock()
	for _, notice := range notices {
		f.plan.OnNotice(notice)
	}
}
