package refresh

import (
	"bytes"
	"context"
	"fmt"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/handover"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// wedge ends an epoch whose members cannot hand over: under semantics 1, under an older delegation, or with too few keys.
// From its first order until the next roster is installed, the cluster depends on this refresher.
func (r *Refresher) wedge(w *ending) {
	if w.order == nil {
		w.order = r.config.Credentials.Wedge(r.roster)
		w.order.AnnounceEpoch, w.order.Lease = r.nextEpoch(), r.lease()
		r.drain(w)
	}
	if w.draining.running() {
		return
	}
	for _, b := range r.members {
		if !w.answers.Has(b.Slot) && !b.Quarantined && r.due(&w.calls[b.Slot-1]) {
			r.sendWedge(w, b)
		}
	}
	ending, enough := w.answers.Ending()
	if !enough {
		r.retakeIfStuck()
		return
	}
	if ending.Taken && !r.overrule(ending) {
		return
	}
	if next := r.awaitKeys(w, ending); next != nil {
		if roster := r.sign(r.draft(next, ending.Base)); roster != nil {
			r.enter(roster)
		}
	}
}

// overrule deals with a handover that may have been confirmed before the wedge, and reports whether another roster may follow.
// Under the same delegation none may, so it carries that one through.
func (r *Refresher) overrule(ending handover.Ending) bool {
	var successor api.Roster
	if ending.Successor == nil || proto.Unmarshal(ending.Successor.Body, &successor) != nil {
		return false
	}
	if r.roster.Delegation.Serial != r.state.Delegation {
		return ending.Stops(len(successor.Members))
	}
	if roster := r.sign(&successor); roster != nil && bytes.Equal(roster.Signed.Body, ending.Successor.Body) {
		r.enter(roster)
	} else {
		r.fail(fmt.Errorf("epoch %d was handed over by another version of the refresher: use new credentials from `tocsin delegate`", r.roster.Epoch))
	}
	return false
}

// drain lets the leader certify what it has ordered, so that no member has to roll back. Failure costs only that.
func (r *Refresher) drain(w *ending) {
	if r.state.Change.Failed || r.watch.leader == 0 {
		return
	}
	leader := r.members[r.watch.leader-1]
	if !r.answering(leader) || leader.Suspicion == journal.Proven {
		return
	}
	request := &peerapi.DrainRequest{Delegation: w.order.Delegation, RosterHash: r.roster.Hash[:]}
	limit := r.timeouts.grace()
	r.call(leader, &w.draining, func(ctx context.Context, control controlClient) error {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		// Running out of time here is no reason to drop the connection that the wedge is about to use.
		_, _ = control.Drain(ctx, request)
		return nil
	}, func(error) {})
}

func (r *Refresher) sendWedge(w *ending, b *broker) {
	var reply *peerapi.WedgeReply
	call := &w.calls[b.Slot-1]
	r.call(b, call, func(ctx context.Context, control controlClient) (err error) {
		reply, err = control.Wedge(ctx, w.order)
		return err
	}, func(err error) {
		if w == r.epoch.ending && status.Code(err) == codes.FailedPrecondition && call.failures > 1 {
			r.epoch.refusal = words(err)
		}
		if err != nil || w != r.epoch.ending {
			return
		}
		b.takeKey(w.order.AnnounceEpoch, reply.AnnouncedKey)
		if err := w.answers.AddWedged(b.Slot, reply); err != nil {
			call.notBefore = r.awake + r.timeouts.Poll
			r.suspect(b, journal.Suspected, "it answered a wedge with a false lock")
		}
	})
}
