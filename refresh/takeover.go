package refresh

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/internal/judge"
	"github.com/tocsin/tocsin/signing"
)

// takeover is the first thing done under a delegation. Whether or not there is a
// journal, an earlier delegation may have signed rosters that it does not show.
type takeover struct {
	calls map[string]*job
	heard map[string]judge.Fenced
	// waiting says what for, and refusal is what a server that turned the credentials down last said.
	waiting, refusal string
	// lastHeard is when the latest answer came.
	lastHeard time.Duration
	// missed holds the answers, given after the takeover, that show a higher roster than the one it adopted.
	missed map[string]judge.Fenced
}

func (r *Refresher) takeOver() {
	t := &r.takeover
	if r.inventory.servers == nil {
		t.waiting = "the cloud has not listed its servers"
		return
	}
	if t.calls == nil {
		t.calls, t.heard = map[string]*job{}, map[string]judge.Fenced{}
	}
	var listed []string
	for name, server := range r.inventory.servers {
		if server.State != cloud.Quarantined {
			listed = append(listed, name)
			r.fence(server)
		}
	}
	slices.Sort(listed)
	highest, err := judge.TakeOver(listed, t.heard, r.roster)
	if err == nil && r.config.Standby && (highest == nil || highest.Delegation.Serial == r.config.Credentials.Delegation.Serial && !r.mayFollow(highest)) {
		err = errors.New("a standby waits until the brokers run semantics 2")
	}
	if err != nil {
		if t.refusal != "" {
			err = fmt.Errorf("%w; one says: %s", err, t.refusal)
		}
		if t.waiting != err.Error() && r.awake > r.timeouts.Stall {
			t.waiting = err.Error()
			r.config.Logger.Warn("cannot take over yet", "reason", t.waiting)
		}
		if r.config.Standby && r.awake-t.lastHeard > r.timeouts.Stall {
			// What they said may have been overtaken by the active refresher.
			clear(t.heard)
		}
		return
	}
	// Until they were fenced, those that answered could make a quorum with a server that an earlier listing does not show.
	if len(t.heard) > 0 && r.inventory.asOf < t.lastHeard {
		return
	}
	if err := r.adopt(highest); err != nil {
		r.fail(err)
	}
}

// noteMissed takes a roster of an earlier delegation that a member holds.
func (r *Refresher) noteMissed(b *broker, roster *signing.Roster) {
	if r.roster == nil || roster.Rank().Compare(r.roster.Rank()) <= 0 {
		return
	}
	if r.takeover.missed == nil {
		r.takeover.missed = map[string]judge.Fenced{}
	}
	r.takeover.missed[b.Name] = judge.Fenced{TLSKey: b.TLSKey, Roster: roster}
}

// retakeIfStuck starts the takeover again when its wedge finds no quorum because a member has gone past that roster.
func (r *Refresher) retakeIfStuck() {
	t := &r.takeover
	if len(t.missed) == 0 || r.roster.Delegation.Serial == r.state.Delegation || r.awake-r.epoch.began < r.timeouts.Stall {
		return
	}
	r.state.Delegation, r.inventory.changed = r.roster.Delegation.Serial, r.awake
	*t = takeover{calls: map[string]*job{}, heard: t.missed, lastHeard: r.awake}
}

func (r *Refresher) fence(server cloud.Server) {
	t := &r.takeover
	if t.calls[server.Instance] == nil {
		t.calls[server.Instance] = new(job)
	}
	if _, heard := t.heard[server.Instance]; heard {
		return
	}
	r.meet(server, t.calls[server.Instance], func(fenced judge.Fenced, err error) {
		switch {
		case err == nil && fenced.Roster != nil && r.mayFollow(fenced.Roster) && (r.config.Standby || r.state.Delegation != 0):
			r.join(fenced.Roster)
		case err == nil:
			t.heard[server.Instance], t.lastHeard, r.inventory.changed = fenced, r.awake, r.awake
		case status.Code(err) == codes.PermissionDenied:
			t.refusal = words(err)
		}
	})
}

// meet asks a server that the cloud lists for its roster, which also fences it.
func (r *Refresher) meet(server cloud.Server, call *job, done func(judge.Fenced, error)) {
	if server.PeerAddress == "" || !r.due(call) {
		return
	}
	var reply *peerapi.PollReply
	var fenced judge.Fenced
	r.start(call, r.brokerPacing(call), func(ctx context.Context) (err error) {
		if reply, fenced.TLSKey, err = r.dialer.Fence(ctx, server.PeerAddress); err != nil {
			return err
		}
		if reply.Instance != server.Instance {
			return errors.New("another server has its address")
		}
		if reply.Roster != nil {
			fenced.Roster, err = r.config.Cluster.VerifyRoster(reply.Roster)
		}
		return err
	}, func(err error) { done(fenced, err) })
}

// adopt journals the intent to wedge the highest roster, or with nil to found the cluster.
func (r *Refresher) adopt(highest *signing.Roster) error {
	credentials, state := r.config.Credentials, r.state
	if err := r.checkSuccession(highest); err != nil {
		return err
	}
	for name, server := range r.inventory.servers {
		if r.find(name) == nil && server.State != cloud.Unreachable {
			r.brokers = append(r.brokers, &broker{Instance: &journal.Instance{
				Name: name, Slot: server.Slot, Role: journal.Retired, Born: server.Created, Image: server.Image, Zone: server.Zone,
				Served: true, Quarantined: server.State == cloud.Quarantined,
			}})
		}
	}
	for _, b := range r.brokers {
		if highest == nil || b.Role == journal.Candidate && highest == r.roster {
			r.abandon(b)
		} else if b.Role == journal.Member || b.Role == journal.Candidate {
			b.Role = journal.Retired
		}
	}
	state.Cluster, state.Delegation, state.DelegationKey, state.Since = r.config.Cluster.ID, credentials.Delegation.Serial, credentials.Delegation.Key, r.now()
	state.Term, state.Standby = state.Term+1, false
	if highest == nil {
		r.commit()
		return nil
	}
	r.seat(highest)
	if highest != r.roster {
		state.Anchor = nil
	}
	state.Certified, state.Change = false, &journal.Change{Reason: "a new delegation takes over"}
	r.commit()
	r.beginEpoch(highest)
	r.emit(Event{Kind: Fenced, Epoch: highest.Epoch})
	r.emit(Event{Kind: Wedging, Epoch: highest.Epoch, Reason: state.Change.Reason})
	return nil
}

func (r *Refresher) checkSuccession(highest *signing.Roster) error {
	credentials := r.config.Credentials
	switch own := credentials.Delegation; {
	case highest == nil && credentials.Origin != nil:
		return r.checkBackup()
	case highest == nil && len(credentials.Genesis.GetPrincipals()) == 0:
		return errors.New("the cloud has no broker of this cluster, and only the credentials from `tocsin init` can found one: check the cloud's settings")
	case highest == nil:
	case highest.Delegation.Serial >= own.Serial:
		return fmt.Errorf("the brokers have run under delegation %d, and these credentials (serial %d) come without its journal. "+
			"If the journal is lost, start with --standby, or with new credentials from `tocsin delegate`", highest.Delegation.Serial, own.Serial)
	case highest.Delegation.Generation != own.Generation:
		return fmt.Errorf("the brokers are in generation %d, and the credentials are for generation %d: "+
			"for a restore, delete the old brokers first with `tocsin refresher --teardown`; otherwise use `tocsin delegate --generation %[1]d`", highest.Delegation.Generation, own.Generation)
	}
	return nil
}
