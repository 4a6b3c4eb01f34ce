package refresh

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/refresh/internal/journal"
	"github.com/tocsin/tocsin/refresh/internal/judge"
)

// longestLog is the size of Raft log, in bytes, at which an epoch is ended to drop it.
const longestLog = 256 << 20

// suspicion is what the refresher remembers of trouble beyond one epoch.
type suspicion struct {
	// failures holds when epochs failed lately, and unexplained when one last did with nobody to blame.
	failures    []time.Duration
	unexplained time.Duration
	// probation is when a single leader may end, if nobody is suspected by then.
	probation time.Duration
	// nextFavour is when a lone member's word may next end an epoch.
	nextFavour time.Duration
	// shortenings counts the epochs that were ended to shorten the election timeout since it was last undoubled.
	// Each doubles the wait for the next, since a slow wedge undoes it.
	shortenings int
}

// judgeEpoch ends the epoch if there is cause.
func (r *Refresher) judgeEpoch() {
	// A wedge that only some members obey would stop a cluster that may be working.
	if r.state.Change != nil || !r.watch.inTouch || r.faulty() > r.faults() {
		return
	}
	if reason, culprits := r.obstruction(); reason != "" {
		r.failEpoch(reason, culprits)
		return
	}
	r.suspectSilentFollowers()
	r.weighLoneComplaints()
	if reason := r.occasion(); reason != "" {
		r.endEpoch(reason, false)
	} else if !r.watch.reachable && r.state.Certified && r.watch.since(r.epoch.began) > r.patience() {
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
	s := &r.suspicion
	s.failures = slices.DeleteFunc(s.failures, func(at time.Duration) bool { return r.awake-at > r.timeouts.memory() })
	return max(r.state.FailedEpochs, len(s.failures)-1)
}

func (r *Refresher) patience() time.Duration {
	pace := r.pace()
	pace.Failures = max(r.recentFailures(), r.roster.ElectionDoublings)
	return pace.Stall(r.timeouts.Stall)
}

// obstruction says why the epoch has failed, if it has, and which slots are to blame.
func (r *Refresher) obstruction() (reason string, culprits []int) {
	w, patience := &r.watch, r.patience()
	upheld, culprits := judge.Weigh(slices.DeleteFunc(r.standingComplaints(), r.beyondNewEpoch), r.faults(), r.leading())
	// The brokers' own timeouts grow less far, so after failures their complaints wait for the refresher's.
	if upheld && (r.recentFailures() == 0 || w.since(r.epoch.began) > patience/2) {
		return fmt.Sprintf("more than %d of the brokers complain", r.faults()), culprits
	}
	switch waited := w.since(max(r.epoch.began, r.canary.sent, w.reachableSince)); {
	case !r.state.Certified && w.since(r.epoch.began) > patience:
		reason = fmt.Sprintf("no certificate came within %v", patience.Round(time.Millisecond))
	case r.state.Certified && r.canary.waiting && w.reachable && judge.Stalled(waited, w.since(w.grew), patience):
		reason = fmt.Sprintf("the canary was not certified within %v", waited.Round(time.Millisecond))
	default:
		return "", nil
	}
	// A leader that has been deposed is not blamed for the lack of a successor.
	if len(culprits) == 0 && (w.leader != 0 || r.roster.SingleLeader) {
		culprits = []int{r.leading()}
	}
	return reason, culprits
}

// beyondNewEpoch reports whether a complaint is of a follower that a new epoch would restrain no further.
// While its replacement boots, such complaints would otherwise end one working epoch after another.
func (r *Refresher) beyondNewEpoch(complaint judge.Complaint) bool {
	if complaint.Accused == 0 || complaint.Accused == r.leading() || complaint.Stuck {
		return false
	}
	return complaint.Kind == peerapi.Complaint_KIND_SILENCE || r.roster.SingleLeader && r.members[complaint.Accused-1].Suspicion >= journal.Suspected
}

// suspectSilentFollowers queues for replacement those that answer the refresher but not their peers. The
// rest are left to the rule for dead brokers.
func (r *Refresher) suspectSilentFollowers() {
	_, culprits := judge.Weigh(r.standingComplaints(), r.faults(), r.leading())
	for _, slot := range culprits {
		if b := r.members[slot-1]; r.answering(b) {
			r.suspect(b, journal.Suspected, fmt.Sprintf("in epoch %d more than %d of the brokers complain of it", r.roster.Epoch, r.faults()))
		}
	}
}

func (r *Refresher) failEpoch(reason string, culprits []int) {
	s := &r.suspicion
	if !r.epoch.progressed {
		r.state.FailedEpochs++
	}
	r.emit(Event{Kind: EpochFailed, Epoch: r.roster.Epoch, Reason: reason})
	grounds := fmt.Sprintf("in epoch %d %s", r.roster.Epoch, reason)
	if len(culprits) == 0 {
		// The first such failure may have been bad luck. If it recurs, only replacing everyone is sure to reach the culprit.
		if s.unexplained != 0 && r.awake-s.unexplained < r.timeouts.memory() {
			for _, b := range r.members {
				culprits = append(culprits, b.Slot)
			}
			grounds += ", again with nobody to blame"
		}
		s.unexplained, s.probation = r.awake, r.awake+r.timeouts.memory()/4
	}
	s.failures = append(s.failures, r.awake)
	for _, slot := range culprits {
		r.suspect(r.members[slot-1], journal.Suspected, grounds)
	}
	r.endEpoch(reason, true)
}

func (r *Refresher) noteProgress() {
	r.epoch.progressed = true
	if r.state.FailedEpochs != 0 {
		r.state.FailedEpochs = 0
		r.commit()
	}
}

func (r *Refresher) needsSingleLeader(members []*broker) bool {
	return !r.epoch.progressed || r.awake < r.suspicion.probation ||
		slices.ContainsFunc(members, func(b *broker) bool { return b.Suspicion >= journal.Suspected })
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
	switch candidate := r.candidate(); {
	case candidate != nil && r.maySwap(candidate):
		return fmt.Sprintf("slot %d is being replaced (%s)", candidate.Slot, cmp.Or(candidate.Reason, "unknown"))
	case returned != nil:
		return fmt.Sprintf("slot %d is back with a key", returned.Slot)
	case r.roster.SingleLeader && !r.needsSingleLeader(r.members):
		return "no suspect is left"
	case r.isQuickAgain():
		r.suspicion.shortenings++
		return "the cluster is quick again"
	case r.semantics(r.members) > r.roster.Semantics:
		return "every member supports newer semantics"
	case judge.Reached(logs, r.faults()+1) >= longestLog:
		return "the Raft log is long"
	}
	return r.favour()
}

// favour grants a new epoch to a member that alone says it is stuck. It may be lying,
// so favours are rare, and each that the same member gets doubles its wait.
func (r *Refresher) favour() string {
	for _, complaint := range r.standingComplaints() {
		b := r.members[complaint.Accuser-1]
		if rest := r.timeouts.memory() / 4; complaint.Stuck && r.epoch.complaints[complaint].lone && r.awake >= r.suspicion.nextFavour &&
			(b.stuckClaims == 0 || r.awake-r.epoch.began >= judge.Doubled(rest, b.stuckClaims, longestTimeout)) {
			b.stuckClaims++
			r.suspicion.nextFavour = r.awake + rest
			return fmt.Sprintf("slot %d says that it is stuck", b.Slot)
		}
	}
	return ""
}

// suspect raises the suspicion of a broker.
func (r *Refresher) suspect(b *broker, degree journal.Suspicion, grounds string) {
	if b.Suspicion >= degree {
		return
	}
	b.Suspicion, b.Grounds = degree, grounds
	r.commit()
	r.emit(Event{Kind: Suspected, Epoch: r.roster.Epoch, Slot: b.Slot, Instance: b.Name, Reason: grounds})
}
