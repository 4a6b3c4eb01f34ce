package refresh

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/internal/fleet"
	"github.com/tocsin/tocsin/refresh/internal/judge"
	"github.com/tocsin/tocsin/refresh/schedule"
	"github.com/tocsin/tocsin/signing"
)

const (
	tokenBytes = 32
	// imageStrikes is how many brokers in a row must fail on an image for it to be given up.
	imageStrikes = 3
)

// plan is the standing of the next replacement.
type plan struct {
	// retry is when a boot may follow a failed one.
	retry time.Duration
	// failures steers boots away from what has failed since the last that succeeded. A restart keeps only the latest.
	failures map[schedule.Placement]int
	// next is when the planner wants to be asked again, and blocked says why a replacement that is due has not begun.
	next    time.Time
	blocked string
	// free is when no unwell broker was last seen to hold a replacement up.
	free time.Duration
}

// spareOf returns the newcomer that is to take a member's slot, or nil.
func (r *Refresher) spareOf(member *broker) *broker {
	for _, b := range r.brokers {
		if b.Role == journal.Candidate && b.Replaces == member.Name {
			return b
		}
	}
	return nil
}

// spares returns the replacements under way, in the order in which they began.
func (r *Refresher) spares() []*broker {
	return slices.DeleteFunc(r.withRole(journal.Candidate), func(b *broker) bool { return b.Replaces == "" || !r.hasPlace(b) })
}

// nextSpare returns the one to list in the next roster, or nil if none is ready.
func (r *Refresher) nextSpare() *broker {
	if slot := schedule.NextHandover(r.plannerState(r.members)); slot != 0 {
		return r.spareOf(r.members[slot-1])
	}
	return nil
}

func (r *Refresher) plannerState(brokers []*broker) schedule.State {
	state := schedule.State{Now: r.now(), Turn: r.state.Turn, Paused: r.state.Paused, GivenUp: r.state.GivenUp, Failures: r.plan.failures}
	for _, b := range brokers {
		entry := schedule.Broker{Slot: b.Slot, Born: b.Born, Image: b.Image, Zone: b.Zone, Health: b.verdict.Health, Requested: b.Requested}
		switch {
		case b.Suspicion >= journal.Suspected:
			entry.Suspicion = schedule.Suspected
		case b.Suspicion != journal.Clear:
			entry.Suspicion = schedule.Doubted
		}
		if spare := r.spareOf(b); spare != nil && b.Role == journal.Member {
			entry.Spare = &schedule.Spare{Placement: schedule.Placement{Image: spare.Image, Zone: spare.Zone}, Ready: r.maySwap(spare)}
		}
		state.Brokers = append(state.Brokers, entry)
	}
	return state
}

// settling is true while health says little: at the start of an epoch, and before the members have been asked.
func (r *Refresher) settling() bool {
	return r.state.Change != nil || r.awake-r.epoch.began < r.timeouts.Stall && (!r.state.Certified ||
		slices.ContainsFunc(r.members, func(b *broker) bool { return b.verdict.Passing || b.reply == nil && b.problem == "" && !b.Quarantined }))
}

func (r *Refresher) planReplacement() {
	spares, atOnce := len(r.spares()), r.config.Schedule.AtOnce(len(r.members))
	if spares >= atOnce || r.settling() {
		r.plan.free = r.awake
		return
	}
	state := r.plannerState(r.members)
	decision := schedule.Plan(r.config.Schedule, state, r.random)
	r.plan.next, r.plan.blocked = decision.Wake, ""
	if wait := decision.Wake.Sub(state.Now); wait > 0 {
		r.wakeAt(r.awake + min(wait, longestTimeout))
	}
	if decision.Slot == 0 && !decision.Turn.Equal(r.state.Turn) {
		r.state.Turn = decision.Turn
		r.commit()
	}
	if !decision.Held && decision.Reason != schedule.ReasonUnwell {
		r.plan.free = r.awake
	}
	switch held := r.watch.since(r.plan.free); {
	case decision.Slot == 0 && !decision.Held:
		return
	case !r.watch.inTouch:
		r.plan.blocked = "fewer than a quorum of brokers answer the refresher"
		return
	case decision.Held || decision.Reason == schedule.ReasonUnwell && held < r.deadAfter():
		// A broker that is only slow recovers before it is taken for the obstacle.
		if held > r.timeouts.Stall {
			r.plan.blocked = "the cluster cannot spare a broker"
		}
		return
	case !r.mayBoot(spares, atOnce) || !r.upToDate():
		return
	}
	old, priorTurn := r.members[decision.Slot-1], r.state.Turn
	r.state.Turn = decision.Turn
	r.intend(journal.Instance{Slot: old.Slot, Image: decision.Image, Zone: decision.Zone, Replaces: old.Name, Reason: string(decision.Reason), PriorTurn: priorTurn})
}

// mayBoot keeps so many replacements within their room, and backs off after failures.
func (r *Refresher) mayBoot(spares, atOnce int) bool {
	stock := fleet.Stock{Spares: spares}
	for _, b := range r.withRole(journal.Discarded) {
		if b.inCloud.failures == 0 {
			stock.Deleting++
		} else {
			stock.Stuck++
		}
	}
	if stock.Clogged(atOnce) && r.roster != nil {
		r.plan.blocked = fmt.Sprintf("%d old servers are not deleted yet", stock.Deleting+stock.Stuck)
		return false
	}
	return r.reached(r.plan.retry) && stock.HasRoom(atOnce)
}

// mayAddSlot reports whether a broker may boot that replaces none. Such brokers boot side by side, once nothing is being deleted.
func (r *Refresher) mayAddSlot() bool { return r.mayBoot(0, 1) }

// intend journals a candidate, so that its server is accounted for before it can exist.
func (r *Refresher) intend(instance journal.Instance) {
	instance.Name = fmt.Sprintf("tocsin-%.8s-s%d-%s", r.config.Cluster.ID, instance.Slot, strings.ToLower(rand.Text()[:8]))
	instance.Role, instance.Born, instance.Token = journal.Candidate, r.now(), make([]byte, tokenBytes)
	rand.Read(instance.Token)
	r.brokers = append(r.brokers, &broker{Instance: &instance})
	r.commit()
	r.emit(Event{Kind: Planned, Slot: instance.Slot, Instance: instance.Name, Reason: instance.Reason})
}

// found boots a broker for each slot, and signs the first roster once all are ready.
func (r *Refresher) found() {
	next := make([]*broker, len(r.config.Cluster.Slots))
	for _, b := range r.withRole(journal.Candidate) {
		next[b.Slot-1] = b
	}
	ready := true
	for i, b := range next {
		if b == nil && r.mayAddSlot() {
			image, zone := schedule.Place(r.config.Schedule, r.plannerState(r.withRole(journal.Candidate)), i+1)
			r.intend(journal.Instance{Slot: i + 1, Image: image, Zone: zone, Reason: "founding"})
		}
		ready = ready && b != nil && r.prepared(b)
	}
	if !ready {
		return
	}
	if roster := r.sign(r.draft(next, signing.Tree{Size: r.origin().Size, Root: r.origin().Root})); roster != nil {
		r.enter(roster)
	}
}

// maySwap reports whether the candidate may take its slot in the next roster.
func (r *Refresher) maySwap(candidate *broker) bool {
	return r.prepared(candidate) && judge.CanSpare(r.watch.verdicts, candidate.Slot)
}

// firstService clears the record of failures, now that a new broker has proved itself.
func (r *Refresher) firstService(b *broker) {
	b.Served = true
	r.state.BootFailures, r.state.LastFailure = 0, journal.Failure{}
	clear(r.plan.failures)
	delete(r.state.ImageFailures, b.Image)
	r.commit()
}

// bootFailed journals that a new broker came to nothing, and backs off.
func (r *Refresher) bootFailed(b *broker, cause string, blameImage bool) {
	state := r.state
	b.failed = true
	r.plan.retry = r.awake + judge.Doubled(r.timeouts.Election, state.BootFailures, r.timeouts.backOff())
	state.BootFailures++
	state.LastFailure = journal.Failure{Image: b.Image, Zone: b.Zone, Cause: cause}
	r.plan.failures[schedule.Placement{Image: b.Image, Zone: b.Zone}]++
	givenUp := false
	if blameImage && b.Image != "" && !slices.Contains(state.GivenUp, b.Image) {
		if state.ImageFailures == nil {
			state.ImageFailures = map[string]int{}
		}
		state.ImageFailures[b.Image]++
		if givenUp = state.ImageFailures[b.Image] >= imageStrikes; givenUp {
			delete(state.ImageFailures, b.Image)
			state.GivenUp = append(state.GivenUp, b.Image)
		}
	}
	r.commit()
	r.emit(Event{Kind: BootFailed, Slot: b.Slot, Instance: b.Name, Reason: cause})
	if givenUp {
		r.emit(Event{Kind: ImageGivenUp, Reason: b.Image})
	}
}

func (r *Refresher) forgetUnlistedImages() {
	r.state.GivenUp = slices.DeleteFunc(r.state.GivenUp, func(image string) bool { return !slices.Contains(r.config.Schedule.Images, image) })
}
