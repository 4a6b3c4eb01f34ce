package refresh

import (
	"fmt"
	"slices"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/internal/handover"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/schedule"
	"github.com/tocsin/tocsin/signing"
)

// nextMembers returns the present members, with one replaced or with the size changed, if that is safe now.
func (r *Refresher) nextMembers(ending handover.Ending) []*broker {
	next := r.resized()
	if spare := r.nextSpare(); spare != nil {
		next = slices.Clone(r.members)
		next[spare.Slot-1] = spare
	}
	if next == nil || !ending.MayList(namesOf(next), handover.Anchor(r.roster, r.state.Anchor, ending.Base)) {
		return r.members
	}
	// A candidate that became ready after the journal was written waits for the next handover.
	if r.state.Change.Handover && slices.ContainsFunc(next, func(b *broker) bool { return b.Role == journal.Candidate && !b.Offered }) {
		return r.members
	}
	return next
}

// sign returns nil if it has had to stop the refresher.
func (r *Refresher) sign(draft *api.Roster) *signing.Roster {
	roster, err := r.config.Credentials.SignRoster(draft)
	if err != nil {
		r.fail(fmt.Errorf("signing the roster of epoch %d: %w", draft.Epoch, err))
	}
	return roster
}

func (r *Refresher) draft(next []*broker, base signing.Tree) *api.Roster {
	draft := &api.Roster{Epoch: r.nextEpoch(), Leader: 1, BaseSize: base.Size, BaseRoot: base.Root[:], Issued: r.now().UnixNano()}
	for _, b := range next {
		draft.Members = append(draft.Members, &api.Member{
			Instance: b.Name, PublicAddress: r.slots()[b.Slot-1], PeerAddress: b.PeerAddress,
			TlsKey: b.TLSKey[:], SigningKey: b.keyFor(draft.Epoch),
		})
	}
	if draft.Semantics = r.semantics(next); draft.Semantics >= agreement.ViewSemantics {
		draft.Lease = r.lease()
	}
	if r.roster == nil {
		return draft
	}
	fitness := make([]handover.Fitness, len(next))
	for i, b := range next {
		fitness[i] = r.fitness(b)
	}
	change := r.state.Change
	draft.Leader = uint32(handover.Leader(fitness, change.Leader, change.Failed))
	// Members without views cannot get past a bad leader, nor allow for a slow machine, by themselves.
	if draft.Semantics < agreement.ViewSemantics {
		draft.SingleLeader, draft.ElectionDoublings = change.Failed, uint32(min(r.recentFailures(), signing.MaxElectionDoublings))
	}
	return draft
}

func (r *Refresher) semantics(members []*broker) uint32 {
	current := max(1, r.origin().Semantics)
	if r.roster != nil {
		current = r.roster.Semantics
	}
	supported := make([]uint32, len(members))
	for i, b := range members {
		supported[i] = min(b.reply.GetSemantics(), highestSemantics)
	}
	return handover.Semantics(current, supported)
}

func (r *Refresher) fitness(b *broker) handover.Fitness {
	answered := b.Role == journal.Member && r.epoch.ending.answers.Has(b.Slot)
	switch {
	case b.keyFor(r.nextEpoch()) == nil || !answered && !r.answering(b):
		return handover.Absent
	case b.Suspicion >= journal.Suspected || b.verdict.Health == schedule.Dead:
		return handover.Suspect
	case b.Suspicion != journal.Clear:
		return handover.Doubtful
	case !answered || b.verdict.Health != schedule.Healthy:
		return handover.Untried
	}
	return handover.Fit
}
