package refresh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/internal/fleet"
	"github.com/tocsin/tocsin/refresh/internal/judge"
	"github.com/tocsin/tocsin/refresh/schedule"
)

// inventory is what the cloud has said.
type inventory struct {
	listing job
	// servers is nil until the first listing. It was asked for at asOf, and came at received.
	servers        map[string]cloud.Server
	asOf, received time.Duration
	// changed is when a call that changes the cloud last returned. An earlier listing may not show its effect.
	changed time.Duration
	moves   map[int]*job

	lastError     string
	lastErrorTime time.Time
}

// inCloud runs a call that changes the cloud as a job.
func (r *Refresher) inCloud(j *job, doing string, work func(context.Context) error, done func(error)) {
	r.start(j, r.cloudPacing(), work, func(err error) {
		r.inventory.changed = r.awake
		r.noteCloudError(doing, err)
		done(err)
	})
}

func (r *Refresher) cloudPacing() pacing {
	return pacing{r.timeouts.Boot, r.timeouts.Election, r.timeouts.backOff() / 10}
}

func (r *Refresher) noteCloudError(doing string, err error) {
	if err != nil {
		r.inventory.lastError, r.inventory.lastErrorTime = doing+": "+words(err), r.now()
		r.metrics.cloudErrors.Inc()
		r.config.Logger.Warn("the cloud failed", "doing", doing, "error", words(err))
	}
}

// list asks the cloud now and then, and sooner when it may explain a silence or has been changed.
func (r *Refresher) list() {
	v := &r.inventory
	wait := r.timeouts.listing()
	if v.changed > v.asOf || slices.ContainsFunc(r.brokers, func(b *broker) bool {
		return b.problem != "" && (b.Role == journal.Member || b.Role == journal.Candidate) && !b.Quarantined
	}) {
		wait /= 10
	}
	if v.servers != nil && !r.reached(v.asOf+wait) || !r.due(&v.listing) {
		return
	}
	var servers []cloud.Server
	asked := r.awake
	r.start(&v.listing, r.cloudPacing(), func(ctx context.Context) (err error) {
		servers, err = r.config.Cloud.List(ctx)
		return err
	}, func(err error) {
		if r.noteCloudError("listing servers", err); err != nil {
			return
		}
		v.servers, v.asOf, v.received = map[string]cloud.Server{}, asked, r.awake
		for _, server := range servers {
			v.servers[server.Instance] = server
			if server.State == cloud.Unreachable {
				r.noteCloudError("listing servers", errors.New(server.Problem))
			}
			if b := r.find(server.Instance); b != nil && asked >= v.changed {
				b.addressed = server.HoldsAddress
				b.learnOrigin(server)
			}
		}
	})
}

func (r *Refresher) move(slot int) *job {
	if r.inventory.moves[slot] == nil {
		if r.inventory.moves == nil {
			r.inventory.moves = map[int]*job{}
		}
		r.inventory.moves[slot] = new(job)
	}
	return r.inventory.moves[slot]
}

func (r *Refresher) moveAddresses() {
	if !r.epoch.installed || !r.watch.inTouch || r.inventory.servers == nil {
		return
	}
	for _, b := range r.members {
		slot, name := b.Slot, b.Name
		if b.addressed || b.Quarantined || !r.answering(b) || !r.due(r.move(slot)) || !r.upToDate() {
			continue
		}
		r.inCloud(r.move(slot), fmt.Sprintf("moving the address of slot %d", slot), func(ctx context.Context) error {
			return r.config.Cloud.MoveAddress(ctx, slot, name)
		}, func(err error) {
			if b.addressed = err == nil; b.addressed {
				b.probing.failures, b.probing.notBefore, b.probed = 0, 0, 0
				r.emit(Event{Kind: AddressMoved, Slot: slot, Instance: name})
			}
		})
	}
}

// letGo decides the end of a retired broker that no base depends on any more. The caller commits.
func (r *Refresher) letGo(b *broker) { b.Role = fleet.LastRole(b.Instance, r.config.KeepSuspects > 0) }

// cleanUp cuts off proven liars and deletes what is no longer needed.
func (r *Refresher) cleanUp() {
	r.adoptStrays()
	for _, b := range r.withRole(journal.Retired) {
		// A newcomer that was retired in its turn before any lock holds nothing that others lack.
		if r.state.Anchor != nil && !slices.Contains(r.state.Anchor, b.Name) && b.Joined.After(r.state.Since) {
			r.letGo(b)
			r.commit()
		}
	}
	if kept := r.withRole(journal.Kept); len(kept) > r.config.KeepSuspects {
		kept[0].Role = journal.Discarded
		r.commit()
	}
	for _, b := range r.brokers {
		switch fleet.FateOf(b.Instance, fleet.Ties{Address: !r.addressHasLeft(b), Offer: b.Offered && r.settled() <= b.preparation.abandoned}) {
		case fleet.Delete:
			r.delete(b)
		case fleet.Quarantine:
			r.quarantine(b)
		}
	}
}

// addressHasLeft keeps a server from being taken apart while the first attempt to move its address is still to come.
func (r *Refresher) addressHasLeft(b *broker) bool {
	if b.Joined.IsZero() || b.Slot > len(r.members) {
		return true
	}
	successor, move := r.members[b.Slot-1], r.move(b.Slot)
	return !move.running() && (successor.addressed || move.failures > 0 || successor.problem != "" || successor.Quarantined)
}

// settled returns the latest time after which a quorum has run a view of the present roster, under this refresher's lease.
// Every handover that was offered before then has been dropped for good, and no refresher that held the lease before can offer another.
func (r *Refresher) settled() time.Duration {
	var times []time.Duration
	for _, b := range r.members {
		times = append(times, b.settled)
	}
	return judge.Reached(times, r.quorum())
}

// adoptStrays discards servers that the journal does not know: another refresher's, or one whose boot outlasted its deletion.
func (r *Refresher) adoptStrays() {
	if v := &r.inventory; v.asOf <= v.changed || !r.state.Certified || !r.watch.inTouch || r.settled() <= v.received {
		return
	}
	for name, server := range r.inventory.servers {
		if r.find(name) == nil && server.State != cloud.Unreachable {
			stray := &journal.Instance{Name: name, Slot: server.Slot, Role: journal.Discarded, Born: server.Created}
			if server.State == cloud.Quarantined && r.config.KeepSuspects > 0 {
				stray.Role, stray.Quarantined = journal.Kept, true
			}
			r.brokers = append(r.brokers, &broker{Instance: stray})
			r.commit()
		}
	}
}

// learnOrigin fills in what a roster does not say of a member that another refresher booted.
func (b *broker) learnOrigin(server cloud.Server) {
	if b.Reason == "" && server.State != cloud.Unreachable {
		b.Image, b.Zone = cmp.Or(b.Image, server.Image), cmp.Or(b.Zone, server.Zone)
		if !server.Created.IsZero() && server.Created.Before(b.Born) {
			b.Born = server.Created
		}
	}
}

func (r *Refresher) quarantine(b *broker) {
	if !r.due(&b.inCloud) {
		return
	}
	name := b.Name
	r.inCloud(&b.inCloud, "cutting off "+name, func(ctx context.Context) error { return r.config.Cloud.Quarantine(ctx, name) }, func(err error) {
		if err == nil {
			b.Quarantined, b.problem = true, "it is cut off"
			r.hangUp(b)
			r.commit()
			r.emit(Event{Kind: Quarantined, Slot: b.Slot, Instance: name, Reason: b.Grounds})
		}
	})
}

func (r *Refresher) delete(b *broker) {
	if !r.due(&b.inCloud) {
		return
	}
	name, slot := b.Name, b.Slot
	failed := (b.failed || b.verdict.Health == schedule.Dead) && b.inCloud.failures == 0
	r.hangUp(b)
	r.inCloud(&b.inCloud, "deleting "+name, func(ctx context.Context) error {
		if failed {
			r.hearLastWords(ctx, slot, name)
		}
		return r.config.Cloud.Delete(ctx, name)
	}, func(err error) {
		if err == nil {
			r.brokers = slices.DeleteFunc(r.brokers, func(other *broker) bool { return other == b })
			r.commit()
			r.emit(Event{Kind: Deleted, Slot: b.Slot, Instance: name})
		}
	})
}
