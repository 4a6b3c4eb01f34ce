package refresh

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tocsin/tocsin/internal/handover"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/internal/judge"
	"github.com/tocsin/tocsin/refresh/schedule"
	"github.com/tocsin/tocsin/signing"
)

const resizeReason = "resize"

// resizing is how far a change of size has come.
type resizing struct {
	// told is what the cloud has been told of slots that the cluster file lacks.
	telling job
	told    []string
	// misses counts the epochs that have begun with the same members since it was ordered. The next try waits for retry.
	misses int
	retry  time.Duration
}

// putOffResize follows an epoch change that left the members as they were. A faulty leader can bring that about every time, with a lock
// that too few of those who stay hold. No replacement begins while one epoch follows another, so the wait must grow to leave room for its own.
func (r *Refresher) putOffResize() {
	z := &r.resizing
	z.misses, z.retry = z.misses+1, r.awake+judge.Doubled(r.timeouts.Election, z.misses, r.timeouts.backOff())
}

// slots returns the public addresses of the members, and of those that are to join them.
func (r *Refresher) slots() []string {
	if len(r.state.Resize) > len(r.members) {
		return r.state.Resize
	}
	return r.presentSlots()
}

func (r *Refresher) presentSlots() []string {
	filed := r.config.Cluster.Slots
	if r.roster == nil {
		return filed
	}
	slots := slices.Clone(filed[:min(len(filed), len(r.members))])
	for _, member := range r.roster.Members[len(slots):] {
		slots = append(slots, member.PublicAddress)
	}
	return slots
}

func (r *Refresher) clusterWith(slots []string) *signing.Cluster {
	cluster := *r.config.Cluster
	cluster.Slots = slots
	return &cluster
}

// takeResize replaces any resize that is under way, so one to the present size calls that off. The caller commits.
func (r *Refresher) takeResize(wanted []string) {
	r.state.Resize, r.state.ResizeRefusal, r.plan.retry = nil, "", 0
	r.resizing.misses, r.resizing.retry = 0, 0
	// The newcomers of an earlier resize were booted for its addresses.
	for _, b := range r.withRole(journal.Candidate) {
		if b.Replaces == "" {
			r.abandon(b)
		}
	}
	if err := cmp.Or(handover.CheckResize(r.config.Cluster, r.presentSlots(), wanted), r.config.Schedule.Validate(len(wanted))); err != nil {
		r.state.ResizeRefusal = words(err)
	} else if len(wanted) != len(r.members) {
		r.state.Resize = wanted
	}
}

func (r *Refresher) cloudKnowsSlots() bool {
	_, mustKnow := r.config.Cloud.(cloud.Resizer)
	return !mustKnow || len(r.slots()) <= len(r.config.Cluster.Slots) || slices.Equal(r.resizing.told, r.slots())
}

// planResize boots a broker for each new slot, side by side and beside the replacements under way.
func (r *Refresher) planResize() {
	if !r.cloudKnowsSlots() {
		r.tellCloud()
		return
	}
	for slot := len(r.members) + 1; slot <= len(r.state.Resize); slot++ {
		if r.joiner(slot) == nil && r.watch.inTouch && !r.settling() && r.mayAddSlot() && r.upToDate() {
			state := r.plannerState(slices.Concat(r.members, r.withRole(journal.Candidate)))
			image, zone := schedule.Place(r.config.Schedule, state, slot)
			r.intend(journal.Instance{Slot: slot, Image: image, Zone: zone, Reason: resizeReason})
		}
	}
}

func (r *Refresher) tellCloud() {
	resizer, _ := r.config.Cloud.(cloud.Resizer)
	if slots := r.slots(); r.due(&r.resizing.telling) {
		r.inCloud(&r.resizing.telling, "adding slots", func(ctx context.Context) error { return resizer.Resize(ctx, slots) }, func(err error) {
			if err == nil {
				r.resizing.told = slots
			} else if slices.Equal(r.state.Resize, slots) {
				r.state.Resize, r.state.ResizeRefusal = nil, words(err)
				r.commit()
			}
		})
	}
}

func (r *Refresher) joiner(slot int) *broker {
	for _, b := range r.withRole(journal.Candidate) {
		if b.Slot == slot && b.Replaces == "" {
			return b
		}
	}
	return nil
}

// resized returns the members that the resize under way leads to, or nil until they are all ready and healthy.
func (r *Refresher) resized() (next []*broker) {
	for slot := 1; slot <= len(r.state.Resize); slot++ {
		if slot <= len(r.members) && r.watch.verdicts[slot-1].Health == schedule.Healthy {
			next = append(next, r.members[slot-1])
		} else if b := r.joiner(slot); b != nil && r.prepared(b) {
			next = append(next, b)
		} else {
			return nil
		}
	}
	return next
}
