package consensus

import (
	"fmt"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

// A tick is half an election timeout. These are counted in ticks, so that a broker
// that was itself frozen or starved does not blame others for the time that it lost.
const (
	reofferTicks    = 4
	censorshipTicks = 12
	silenceTicks    = 20
	withholdTicks   = 50
	// lagTicks is how long a broker that still makes progress may trail a certificate before it fetches.
	lagTicks = 10
)

// A watcher holds what the epoch looked like on earlier ticks.
type watcher struct {
	*epoch
	tick     int
	interval time.Duration
	// heardAt and quiet are indexed by slot.
	heardAt []time.Time
	quiet   []int
	// owed is a size that has been certified since tick owedSince. Every member should come to witness it.
	owed      uint64
	owedSince int
	// chased is a certified size that the ledger has been short of since tick chasedSince.
	chased      uint64
	chasedSince int
	// lastHeld is the size of the ledger on the last tick.
	lastHeld uint64
	// stalled counts the ticks on which records waited and no certificate came.
	stalled       int
	lastCertified uint64
	// excused counts the ticks that this broker spent on one block from start to end.
	excused     int
	lastApplied uint64
	wasBehind   bool
}

// watch does an epoch's timed work: resending, catching up, and complaining of what did not happen.
func (e *epoch) watch() {
	w := &watcher{epoch: e, interval: e.timeout / 2, heardAt: make([]time.Time, len(e.peers)), quiet: make([]int, len(e.peers))}
	for sleepToMultiple(e.ctx, w.interval) {
		w.tick++
		e.r.mu.Lock()
		e.remindPeers(w.tick%heartbeatTicks == 0)
		w.checkLedger()
		w.checkPeers()
		e.review()
		e.r.mu.Unlock()
		w.checkPool()
		// These may be waiting for the clock, or for room on the disk.
		if committed, _ := e.sequencer.CommitIndex(); committed > e.applied.Load() || !e.entered.Load() {
			e.toApply.raise()
		}
		if e.sequencer.Leader() == e.slot {
			e.toPropose.raise()
		}
	}
}

func (w *watcher) checkLedger() {
	certified := w.tally.Highest(signing.Commit).Size
	if w.held.Size >= w.chased {
		w.chased, w.chasedSince = certified, w.tick
	} else if w.held.Size == w.lastHeld || w.tick-w.chasedSince >= lagTicks {
		w.toFetch.raise()
	}
	w.lastHeld = w.held.Size

	if w.stalled++; certified > w.lastCertified || certified >= w.held.Size {
		w.stalled = 0
	}
	w.lastCertified = certified
	for _, end := range w.unsettled[:min(len(w.unsettled), votesLogged)] {
		if w.tally.Contradicted(end.Tree) {
			w.forked("more than f members hold another ledger than this broker's")
		}
	}
}

func (w *watcher) checkPeers() {
	audible := 1
	for slot, client := range w.peers {
		if client == nil {
			continue
		}
		if w.quiet[slot]++; w.contacts[slot].heard != w.heardAt[slot] {
			w.heardAt[slot], w.quiet[slot] = w.contacts[slot].heard, 0
		}
		if w.quiet[slot] <= 2*heartbeatTicks {
			audible++
		}
	}
	overdue := w.tick-w.owedSince >= withholdTicks
	for _, member := range w.roster.Members {
		silence := grievance{kind: peerapi.Complaint_KIND_SILENCE, accused: member.Slot}
		switch {
		case member.Slot == w.slot:
		case w.tally.Forged(member.Slot):
			w.file(grievance{kind: peerapi.Complaint_KIND_GUARD, accused: member.Slot}, "sent a vote, lock or certificate that does not verify")
		case audible < w.roster.Quorum():
			// This broker may be the one that is cut off.
		case w.quiet[member.Slot] >= silenceTicks:
			w.file(silence, fmt.Sprintf("has said nothing for %v", time.Duration(w.quiet[member.Slot])*w.interval))
		case overdue && member.SigningKey != nil && w.tally.Witnessed(member.Slot) < w.owed:
			w.file(silence, fmt.Sprintf("has not witnessed record %d, certified %v ago", w.owed, withholdTicks*w.interval))
		}
	}
	if overdue || w.owed == 0 {
		w.owed, w.owedSince = w.lastCertified, w.tick
	}
}

func (w *watcher) checkPool() {
	// While this broker is held up on one block, as by a large checkpoint, the leader is likely to be too.
	committed, _ := w.sequencer.CommitIndex()
	applied := w.applied.Load()
	if committed > applied && applied == w.lastApplied && w.wasBehind {
		w.excused++
	}
	w.lastApplied, w.wasBehind = applied, committed > applied
	now := time.Time{}.Add(time.Duration(w.tick-w.excused) * w.interval)
	waited := int(w.r.pool.Review(now, w.r.standing, w.r.ledger.Reach, w.r.View().Certified) / w.interval)
	if waited > 0 && waited%reofferTicks == 0 {
		w.r.mu.Lock()
		w.stopOffering()
		w.r.mu.Unlock()
	}
	// A leader cannot go on while its blocks lack a certificate, and that may be others' fault.
	leader := w.sequencer.Leader()
	if waited >= censorshipTicks && w.stalled < reofferTicks && leader != 0 && w.keepsUp() {
		w.complain(grievance{kind: peerapi.Complaint_KIND_CENSORSHIP, accused: leader},
			fmt.Sprintf("has not ordered a request that has been next for %v", time.Duration(waited)*w.interval))
	}
}

// keepsUp reports whether this broker is in touch with a quorum and holds all that it knows to be certified.
func (e *epoch) keepsUp() bool {
	e.r.mu.Lock()
	defer e.r.mu.Unlock()
	inTouch := 1
	for _, peer := range e.contacts {
		if time.Since(peer.heard) < (heartbeatTicks+2)*e.timeout/2 {
			inTouch++
		}
	}
	return inTouch >= e.roster.Quorum() && e.held.Size > 0 && e.held.Size >= e.tally.Highest(signing.Commit).Size
}
