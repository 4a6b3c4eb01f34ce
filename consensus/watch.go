package consensus

import (
	"fmt"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/backlog"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/internal/agreement"
)

// A tick is half an election timeout. These are counted in ticks, so that a broker
// that was itself frozen or starved does not blame others for the time that it lost.
const (
	// A request that is next in its stream is offered again after reofferTicks, and after each twice as many more.
	reofferTicks = 2
	// censorshipTicks is how long it waits before a broker without views complains.
	censorshipTicks = 12
	// logWorthDropping is the size of log for which a member with a full disk asks for a new view.
	logWorthDropping = 1 << 20
)

// A watcher holds what the epoch looked like on earlier ticks.
type watcher struct {
	*epoch
	tick     int
	interval time.Duration
	// stalled counts the ticks on which records waited and no certificate came.
	stalled       int
	lastCertified uint64
	// excused counts the ticks that this broker spent on one block from start to end.
	excused     int
	lastApplied uint64
	wasBehind   bool
	wasFull     bool
}

// watch does an epoch's timed work, and tells the rules how long requests have waited.
func (e *epoch) watch() {
	w := &watcher{epoch: e, interval: e.timeout / 2}
	timer := time.NewTimer(untilMultiple(w.interval))
	defer timer.Stop()
	for {
		select {
		case <-e.ctx.Done():
			return
		case <-e.toTime:
			e.timeRequests()
		case <-timer.C:
			w.onTick(e.ordering.Load())
			timer.Reset(untilMultiple(w.interval))
		}
	}
}

func (w *watcher) onTick(o *ordering) {
	w.tick++
	full := w.r.diskFull.Load()
	spareLog := full && o.logBytes() > logWorthDropping
	w.step(func(rules *agreement.Member) {
		if full {
			// It waits for its own disk, and not for the leader.
			rules.Working()
			if spareLog {
				rules.Object(agreement.LongLog)
			} else if rules.Leader() == w.slot && rules.Known().Size >= o.start.First {
				rules.Object(agreement.Unfit)
			}
		}
		rules.Tick()
		if rules.Lagging() {
			o.toFetch.raise()
		}
	})
	w.checkPool(o)
	w.timeRequests()
	// These may be waiting for the clock, or for room on the disk.
	if committed, _ := o.sequencer.CommitIndex(); committed > o.applied.Load() || !o.hasEntered() || w.wasFull {
		o.toApply.raise()
	}
	if w.wasFull = full; o.sequencer.Leader() == w.slot {
		o.toPropose.raise()
	}
}

// timeRequestsSoon costs nothing in the usual case, in which clients send to the leader.
func (e *epoch) timeRequestsSoon() {
	if view := e.r.View(); view != nil && view.Leader != e.slot && e.roster.HasViews() && e.r.pool.HasUnpassed() {
		e.toTime.raise()
	}
}

func (e *epoch) timeRequests() {
	if e.r.View() == nil || !e.roster.HasViews() || !e.ordering.Load().hasEntered() {
		return
	}
	var owed uint64
	e.step(func(rules *agreement.Member) { owed = rules.Owed() })
	// The step that brought a certificate wakes this before it publishes the view. An older view would keep a request waiting until the next tick.
	view := e.r.View()
	since, waits := e.r.pool.Oldest(e.r.standing, e.r.ledger.Reach, view.Certified, owed)
	e.step(func(rules *agreement.Member) { rules.Waiting(time.Since(since), waits) })
}

// excuseCrowding stops timing the requests of a key that has just had its part of a crowded block, since they wait behind each other.
// No other key's requests are excused, or a leader could delay everyone by keeping large ones of its own flowing.
func (o *ordering) excuseCrowding(yield ledger.Yield) {
	const share = 4
	filled := map[backlog.Line]int{}
	for _, request := range yield.Requests {
		filled[o.r.lineOf(request)] += max(request.Size(), blockBytes/ledger.MaxBlockRequests)
	}
	if yield.Recorded >= blockBytes/share || len(yield.Requests) >= ledger.MaxBlockRequests/share {
		for _, line := range backlog.Crowding(filled, blockBytes/share) {
			o.r.pool.Excuse(line)
			delete(filled, line)
		}
	}
	// A key that got less is timed again, or a leader could let its excused requests through one at a time.
	for line := range filled {
		o.r.pool.EndExcuse(line, time.Now())
	}
}

// checkPool sees to each key's first request, which is never excused.
func (w *watcher) checkPool(o *ordering) {
	view := w.r.View()
	if view == nil || !o.hasEntered() || o.ctx.Err() != nil {
		return
	}
	// While this broker is held up on one block, as by a large checkpoint, the leader is likely to be too.
	committed, _ := o.sequencer.CommitIndex()
	applied := o.applied.Load()
	if committed > applied && applied == w.lastApplied && w.wasBehind {
		w.excused++
	}
	w.lastApplied, w.wasBehind = applied, committed > applied
	if w.stalled++; view.Certified > w.lastCertified || view.Certified >= w.r.store.Head().Size {
		w.stalled = 0
	}
	w.lastCertified = view.Certified

	now := time.Time{}.Add(time.Duration(w.tick-w.excused) * w.interval)
	longest, waits := w.r.pool.Review(now, w.r.standing, w.r.ledger.Reach, view.Certified)
	waited := int(longest / w.interval)
	if waited%(2*reofferTicks) == reofferTicks {
		w.step(func(*agreement.Member) { o.stopOffering() })
	}
	w.step(func(rules *agreement.Member) {
		if w.roster.HasViews() {
			rules.PassedOver(longest, waits)
		} else if waited >= censorshipTicks && w.stalled < 2*reofferTicks && o.leader != 0 && rules.KeepsUp() {
			// A leader cannot go on while its blocks lack a certificate, and that may be others' fault.
			w.file(subject{kind: peerapi.Complaint_KIND_CENSORSHIP, accused: o.leader},
				fmt.Sprintf("has not ordered a request that has been next for %v", longest))
		}
	})
}
