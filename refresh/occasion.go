package refresh

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/internal/judge"
)

// longestLog is the size of Raft log, in bytes, at which an epoch without views is ended to drop it.
const longestLog = 256 << 20

// judgeEpoch ends the epoch if there is cause.
func (r *Refresher) judgeEpoch() {
	// A wedge that only some members obey would stop a cluster that may be working.
	if r.state.Change != nil || !r.watch.inTouch || r.faulty() > r.faults() {
		return
	}
	r.weighComplaints()
	if reason := r.obstruction(); reason != "" {
		r.failEpoch(reason)
	} else if reason := r.occasion(); reason != "" && r.reached(r.epoch.retry) {
		r.endEpoch(reason, false)
	} else if !r.watch.reachable && r.state.Certified && r.watch.since(r.epoch.began) > r.stallTimeout() {
		// The canary cannot get through, so a certificate is all the progress that can be seen.
		r.noteProgress()
	}
}

// faulty counts members that say they cannot work, as on a full disk. No new epoch cures that.
func (r *Refresher) faulty() (count int) {
	for _, b := range r.members {
		if r.answering(b) && b.reply.Fault != "" {
			count++
		}
	}
	return count
}

// recentFailures is how many times the timeouts are doubled. Epochs that keep failing
// after a little progress count too, for they suggest a slow cluster rather than a liar.
func (r *Refresher) recentFailures() int {
	r.failures = slices.DeleteFunc(r.failures, func(at time.Duration) bool { return r.awake-at > r.timeouts.memory() })
	return max(r.state.FailedEpochs, len(r.failures)-1)
}

func (r *Refresher) stallTimeout() time.Duration {
	pace := r.pace()
	pace.Failures = max(r.recentFailures(), r.roster.ElectionDoublings)
	return pace.Stall(r.timeouts.Stall)
}

// obstruction says why the epoch has failed, if it has. Once an epoch with views has begun, its members look after it.
func (r *Refresher) obstruction() string {
	w, allowed := &r.watch, r.stallTimeout()
	waited := w.since(max(r.epoch.began, r.canary.sent, w.reachableSince))
	sinceBegun := func(_ judge.Charge, heard judge.Heard) bool { return heard.Latest > r.epoch.began }
	switch leader := r.leading(); {
	case !r.state.Certified && w.since(r.epoch.began) > allowed:
		return fmt.Sprintf("no certificate came within %v", allowed.Round(time.Millisecond))
	case r.wedgedByAnother() && w.since(r.epoch.began) > allowed:
		return "another refresher has wedged it"
	case !r.state.Certified || r.hasViews():
	case r.canary.waiting && w.reachable && judge.Stalled(waited, w.since(w.grew), allowed):
		return fmt.Sprintf("the canary was not certified within %v", waited.Round(time.Millisecond))
	case leader != 0 && w.since(r.epoch.began) > allowed/2 && r.members[leader-1].charges.Agreed(namesOf(r.members), sinceBegun):
		return fmt.Sprintf("more than %d of the brokers complain of the leader", r.faults())
	}
	return ""
}

// wedgedByAnother reports whether too many members hold the roster, and yet do not run it, for the rest to make a quorum.
func (r *Refresher) wedgedByAnother() bool {
	stopped := 0
	for _, b := range r.members {
		if r.answering(b) && !b.reply.Running && b.reply.Fault == "" && bytes.Equal(b.reply.RosterHash, r.roster.Hash[:]) {
			stopped++
		}
	}
	return stopped > r.faults()
}

// failEpoch blames nobody. The next epoch has another leader, and more time.
func (r *Refresher) failEpoch(reason string) {
	if !r.epoch.progressed {
		r.state.FailedEpochs++
	}
	r.failures = append(r.failures, r.awake)
	r.emit(Event{Kind: EpochFailed, Epoch: r.roster.Epoch, Reason: reason})
	r.endEpoch(reason, true)
}

func (r *Refresher) noteProgress() {
	r.epoch.progressed = true
	if r.state.FailedEpochs != 0 {
		r.state.FailedEpochs = 0
		r.commit()
	}
}

// occasion returns a reason to end an epoch that has not failed, or "".
func (r *Refresher) occasion() string {
	next := r.nextEpoch()
	var logs []uint64
	var returned *broker
	keysKnown := true
	for _, b := range r.members {
		listed := r.roster.Member(b.Slot).SigningKey != nil
		switch {
		case b.Suspicion == journal.Proven && listed:
			return fmt.Sprintf("slot %d is proven to lie", b.Slot)
		case !r.answering(b):
			continue
		case b.keyFor(next) == nil:
			keysKnown = keysKnown && b.Suspicion == journal.Proven
		case !listed:
			returned = b
		}
		if r.runs(b) {
			logs = append(logs, b.reply.LogBytes)
		}
	}
	// What follows can wait for the epoch to get going, and for its members' next keys.
	if !r.state.Certified || !keysKnown && r.watch.since(r.epoch.began) < r.timeouts.Stall {
		return ""
	}
	switch spare := r.nextSpare(); {
	case spare != nil:
		return fmt.Sprintf("slot %d is being replaced (%s)", spare.Slot, cmp.Or(spare.Reason, "unknown"))
	case r.resized() != nil && r.reached(r.resizing.retry):
		return fmt.Sprintf("the cluster goes from %d to %d slots", len(r.members), len(r.state.Resize))
	case returned != nil:
		return fmt.Sprintf("slot %d is back with a key", returned.Slot)
	case r.semantics(r.members) > r.roster.Semantics:
		return "every member supports newer semantics"
	case r.hasViews():
	case (r.roster.SingleLeader || r.roster.ElectionDoublings > 0) && r.epoch.progressed && r.watch.since(r.epoch.began) > r.timeouts.memory():
		return "no epoch has failed for a while"
	case judge.Reached(logs, r.faults()+1) >= longestLog:
		return "the Raft log is long"
	}
	return ""
}
