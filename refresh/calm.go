package refresh

import (
	"slices"
	"time"

	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/schedule"
)

// assessCalm decides whether the refresher may ask seldom. Any one member can end the calm, and none can bring it about.
func (r *Refresher) assessCalm() {
	w := &r.watch
	settled := r.reporter.ready && r.epoch.progressed && r.state.Change == nil && !r.roster.SingleLeader && w.reachable && w.leader != 0
	replacing := len(r.brokers) > len(r.members)+len(r.withRole(journal.Kept))
	canaryIsLate := r.canary.waiting && r.reached(r.canary.sent+r.timeouts.Poll)
	complaining := w.complained != 0 && r.awake-w.complained < r.complaintLapse()
	w.calm = settled && !replacing && !canaryIsLate && !w.wantsNews &&
		!complaining && !slices.ContainsFunc(r.members, r.needsWatching)
	if w.calm {
		w.lastCalm = r.awake
	}
}

// upToDate reports whether a quorum has answered since the last calm, and otherwise has them asked. A change
// to the cloud waits for it, since another refresher may have taken over while this one did not ask.
func (r *Refresher) upToDate() bool {
	w := &r.watch
	heard := w.lastCalm == 0 || w.quorumHeard > w.lastCalm
	w.wantsNews = w.wantsNews || !heard
	return heard
}

// stayAlert keeps the loop looking at the clock while an answer could become overdue.
func (r *Refresher) stayAlert() {
	if !r.watch.calm || slices.ContainsFunc(r.members, func(b *broker) bool { return b.polling.running() }) {
		r.wakeAt(r.awake + r.timeouts.Poll)
	}
}

func (r *Refresher) needsWatching(b *broker) bool {
	if b.verdict.Health != schedule.Healthy || b.keyFor(r.nextEpoch()) == nil || b.progress.certified < b.progress.target {
		return true
	}
	return b.reply.GetWaiting() || b.reply.GetSize() > b.reply.GetCertified()
}

// spare reports whether a member's poll can wait for the next heartbeat, which it is to carry.
func (r *Refresher) spare(b *broker) bool {
	if r.watch.calm && !b.askAgain && b.reported == r.reporter.signed {
		b.spared = r.nextHeartbeat()
		return true
	}
	b.spared = min(b.spared, r.awake)
	return false
}

// silentSince leaves out the time in which a broker was not asked.
func (r *Refresher) silentSince(b *broker) time.Duration {
	return max(b.heard, b.spared-r.timeouts.Poll)
}

// pause is how long a routine check waits: briskly, or longer while all is calm.
func (r *Refresher) pause(brisk, calm time.Duration) time.Duration {
	if r.watch.calm {
		return calm
	}
	return brisk
}
