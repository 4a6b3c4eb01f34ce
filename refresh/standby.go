package refresh

import (
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/internal/judge"
	"github.com/tocsin/tocsin/refresh/internal/lease"
	"github.com/tocsin/tocsin/signing"
)

// tenure is how the refresher stands with the lease, beyond what the journal says.
type tenure struct {
	// undisputed is when the lease was last not contested.
	undisputed time.Duration
	// hesitation is how much longer than others this standby waits, so that two seldom claim one term.
	hesitation time.Duration
	// found is when a quorum of the members last answered. searches are by instance.
	found    time.Duration
	searches map[string]*job
}

// nameJournal gives a journal its name the first time. A new one is stored when it takes charge or stands by.
func (r *Refresher) nameJournal() {
	if r.state.Holder != "" {
		return
	}
	machine, _ := os.Hostname() // The random part is enough without it.
	r.state.Holder = fmt.Sprintf("%.63s-%s", printable(machine), strings.ToLower(rand.Text()[:8]))
	if r.state.Delegation != 0 {
		r.state.Term = 1
		r.commit()
	}
}

func (r *Refresher) lease() *api.Lease { return &api.Lease{Term: r.state.Term, Holder: r.state.Holder} }

// grants is true of every member under semantics 1, which has no standbys.
func (r *Refresher) grants(b *broker) bool {
	return !r.hasViews() || lease.Reply{Granted: b.reply.GetLease()}.Grants(r.lease())
}

// weighLease makes the refresher stand by or take over.
func (r *Refresher) weighLease() {
	if r.roster == nil || r.state.Delegation != r.config.Credentials.Delegation.Serial {
		return
	}
	t, replies := &r.tenure, lease.Replies{Faults: r.faults()}
	for _, b := range r.members {
		if r.answering(b) {
			replies.All = append(replies.All, lease.Reply{Granted: b.reply.Lease, Idle: time.Duration(b.reply.LeaseIdle)})
		}
	}
	if len(replies.All) >= r.quorum() {
		t.found = r.awake
	}
	// One rival's term is enough to tell a contest from a member that cannot store the lease.
	if !replies.Contested(r.lease()) || !(lease.Replies{All: replies.All}).Lost(r.lease()) {
		t.undisputed = r.awake
	}
	switch {
	case !r.hasViews():
	case r.state.Standby:
		if term := replies.Claim(r.state.Term, r.timeouts.lapse()+t.hesitation); term != 0 {
			r.activate(term)
		}
	case replies.Lost(r.lease()) || r.awake-t.undisputed > r.timeouts.lapse():
		r.standBy()
	}
}

func (r *Refresher) activate(term uint64) {
	// Commands that came since the last holder fell silent are carried out.
	r.state.Term, r.state.Standby, r.state.Since = term, false, r.now().Add(-r.timeouts.lapse())
	r.tenure.undisputed = r.awake
	r.commit()
	r.emit(Event{Kind: Activated, Epoch: r.roster.Epoch})
	for _, b := range r.members {
		b.hasNews()
	}
}

// standBy gives up every candidate for good, since the next holder may delete it.
func (r *Refresher) standBy() {
	for _, b := range r.withRole(journal.Candidate) {
		r.abandon(b)
	}
	if r.state.Change != nil && r.state.Change.Handover {
		r.state.Change = nil
	}
	r.state.Standby, r.state.Resize, r.epoch.ending, r.watch.inTouch = true, nil, nil, false
	r.tenure.hesitation = time.Duration(r.random.Int64N(int64(r.timeouts.heartbeat())))
	r.canary.reading.stop()
	r.canary.readingCommands.stop()
	r.latestReport.Store(nil)
	r.commit()
	r.emit(Event{Kind: StandingBy, Epoch: r.roster.Epoch})
}

// join makes the refresher a standby of the cluster that runs under its credentials.
func (r *Refresher) join(roster *signing.Roster) {
	delegation := r.config.Credentials.Delegation
	r.state.Cluster, r.state.Delegation, r.state.DelegationKey, r.state.Standby = r.config.Cluster.ID, delegation.Serial, delegation.Key, true
	r.enter(roster)
	r.standBy()
}

// forgetOthers leaves all servers but the members to the active refresher. To a standby that takes over they are strays.
func (r *Refresher) forgetOthers() {
	for _, b := range slices.Clone(r.brokers) {
		if b.Role != journal.Member && !b.inCloud.running() {
			r.hangUp(b)
			r.brokers = slices.DeleteFunc(r.brokers, func(other *broker) bool { return other == b })
			r.commit()
		}
	}
}

// search asks unknown servers for their roster while the known members do not answer. They may all have been replaced.
func (r *Refresher) search() {
	t := &r.tenure
	if r.awake-t.found < r.timeouts.Stall || t.searches == nil {
		t.searches = map[string]*job{}
		return
	}
	for name, server := range r.inventory.servers {
		if r.find(name) != nil || server.State != cloud.Running {
			continue
		}
		if t.searches[name] == nil {
			t.searches[name] = new(job)
		}
		call := t.searches[name]
		r.meet(server, call, func(met judge.Fenced, err error) {
			if call.notBefore = r.awake + r.timeouts.Stall; err == nil && met.Roster != nil && r.mayFollow(met.Roster) {
				r.enter(met.Roster)
			}
		})
	}
}

// standbys returns those that an honest member has heard lately.
func (r *Refresher) standbys() []string {
	const most = 8
	namings := map[string]int{}
	for _, b := range r.members {
		for _, name := range slices.Compact(slices.Sorted(slices.Values(first(b.reply.GetStandbys(), most)))) {
			namings[name]++
		}
	}
	maps.DeleteFunc(namings, func(name string, count int) bool { return count <= r.faults() || name == r.state.Holder })
	return slices.Sorted(maps.Keys(namings))
}
