package refresh

import (
	"cmp"
	"context"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/internal/escrow"
	"github.com/tocsin/tocsin/internal/handover"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/internal/judge"
	"github.com/tocsin/tocsin/signing"
)

// mostDrops is how many handovers in a row must come to nothing, over Timeouts.Dead, for the epoch to be wedged instead.
const mostDrops = 4

// An ending is one attempt to get the members out of their epoch, by a handover or a wedge.
type ending struct {
	// calls is indexed by slot less one.
	calls   []job
	answers *handover.Answers
	// waitUntil is set by a quorum of answers, and ends the wait for the others' keys.
	waitUntil time.Duration

	// Of a handover: when it is given up, and whether the offers have gone out.
	deadline time.Duration
	offered  bool

	// Of a wedge.
	order    *peerapi.WedgeRequest
	draining job
}

// endEpoch journals the intent to end the epoch.
func (r *Refresher) endEpoch(reason string, failed bool) {
	stuck := r.epoch.dropped >= mostDrops && r.watch.since(r.epoch.firstDrop) > r.deadAfter()
	r.state.Change = &journal.Change{
		Reason: reason, Failed: failed, Handover: r.hasViews() && !failed && !stuck,
		// If nobody came to lead, the rotation goes on from the slot that was to.
		Leader: cmp.Or(r.leading(), r.roster.Leader),
	}
	for _, b := range r.withRole(journal.Candidate) {
		b.Offered = b.Offered || r.state.Change.Handover && b.Enrolled()
	}
	r.commit()
	r.emit(Event{Kind: Wedging, Epoch: r.roster.Epoch, Reason: reason})
	r.changeEpoch()
}

func (r *Refresher) changeEpoch() {
	// After a restart, the members first get the chance to show that this journal is out of date.
	if r.state.Change == nil || r.epoch.ending == nil && !r.watch.inTouch {
		return
	}
	if r.epoch.ending == nil {
		r.epoch.ending = &ending{calls: make([]job, len(r.members)), answers: handover.NewAnswers(agreement.RosterOf(r.roster))}
	}
	if r.state.Change.Handover {
		r.handOver(r.epoch.ending)
	} else {
		r.wedge(r.epoch.ending)
	}
}

// awaitKeys returns the next members once enough of their keys are known, and all that can be had soon. Until then it returns nil.
func (r *Refresher) awaitKeys(w *ending, ending handover.Ending) []*broker {
	if w.waitUntil == 0 {
		w.waitUntil = r.awake + r.timeouts.grace()
		r.emit(Event{Kind: Wedged, Epoch: r.roster.Epoch})
	}
	next := r.nextMembers(ending)
	keys, awaited := 0, len(r.resized()) > 0 && len(next) == len(r.members) && len(ending.Answered) < len(r.members)
	for _, b := range next {
		if b.keyFor(r.nextEpoch()) != nil {
			keys++
		} else if r.answering(b) && !w.answers.Has(b.Slot) && b.Suspicion != journal.Proven {
			awaited = true
		}
	}
	if keys < len(next)-(len(next)-1)/3 || awaited && !r.reached(w.waitUntil) {
		return nil
	}
	return next
}

// handOver pauses the members and offers them the next roster. The refresher learns that they have taken it as a standby does, by asking.
func (r *Refresher) handOver(w *ending) {
	if w.deadline == 0 {
		hold := judge.Doubled(r.timeouts.Election, r.epoch.dropped, 4*r.timeouts.Election)
		w.deadline = r.awake + hold + r.timeouts.Election
		for _, b := range r.members {
			if !b.Quarantined {
				r.sendPause(w, b, hold)
			}
		}
	}
	if r.reached(w.deadline) {
		r.dropHandover()
		return
	}
	// If an earlier handover stands, the members carry that through.
	ending, enough := w.answers.Ending()
	if w.offered || !enough || ending.Taken {
		return
	}
	if next := r.awaitKeys(w, ending); next != nil {
		if roster := r.sign(r.draft(next, ending.Base)); roster != nil {
			r.offer(w, roster, ending.Proposal)
		}
	}
}

func (r *Refresher) sendPause(w *ending, b *broker, hold time.Duration) {
	request := &peerapi.PauseRequest{
		Delegation: r.config.Credentials.Delegation.Signed, Lease: r.lease(), RosterHash: r.roster.Hash[:], AnnounceEpoch: r.nextEpoch(), Hold: int64(hold),
	}
	var reply *peerapi.PauseReply
	r.call(b, &w.calls[b.Slot-1], func(ctx context.Context, control controlClient) (err error) {
		reply, err = control.Pause(ctx, request)
		return err
	}, func(err error) {
		if err != nil || w != r.epoch.ending {
			return
		}
		b.takeKey(request.AnnounceEpoch, reply.AnnouncedKey)
		if reply.Answer != nil && w.answers.AddPaused(b.Slot, reply.Answer) != nil {
			r.suspect(b, journal.Suspected, "it answered a pause with a false lock")
		}
	})
}

// offer keeps no copy of the roster's signature, which must come to light only through the members.
func (r *Refresher) offer(w *ending, roster *signing.Roster, proposal *peerapi.Proposal) {
	escrows, err := escrow.Seal(roster.Signed, len(r.members))
	if err != nil {
		r.fail(err)
		return
	}
	w.offered, w.deadline = true, max(w.deadline, r.awake+r.timeouts.Stall)
	for i, b := range r.members {
		request := &peerapi.OfferRequest{
			Delegation: r.config.Credentials.Delegation.Signed, Lease: r.lease(), RosterHash: r.roster.Hash[:], Proposal: proposal, Escrow: escrows[i],
		}
		if !b.Quarantined {
			r.call(b, new(job), func(ctx context.Context, control controlClient) error {
				_, err := control.Offer(ctx, request)
				return err
			}, func(error) { b.hasNews() })
		}
	}
	r.emit(Event{Kind: Offered, Epoch: roster.Epoch})
}

func (r *Refresher) dropHandover() {
	e := &r.epoch
	for i := range e.ending.calls {
		e.ending.calls[i].stop()
	}
	if e.dropped == 0 {
		e.firstDrop = r.awake
	}
	e.ending, e.retry, e.dropped = nil, r.awake+judge.Doubled(r.timeouts.Election, e.dropped, r.timeouts.Stall), e.dropped+1
	r.state.Change = nil
	r.commit()
	r.emit(Event{Kind: Dropped, Epoch: r.roster.Epoch})
}
