package refresh

import (
	"context"
	"slices"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/internal/handover"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/signing"
	"google.golang.org/protobuf/proto"
)

// highestSemantics is the highest version whose epochs this refresher can end.
const highestSemantics = agreement.ViewSemantics

// epoch is what the refresher has seen of the current roster's epoch.
type epoch struct {
	// previous is the roster before, against which late proofs are checked.
	previous *signing.Roster
	// began is when the roster was signed, and later when it was first certified.
	began time.Duration
	// leader is the last that f+1 members named.
	leader     int
	installed  bool
	progressed bool
	// ending is set while members are being asked to leave the epoch. refusal is why one has turned a wedge down.
	ending  *ending
	refusal string
	// dropped counts the handovers that came to nothing, since firstDrop. The next waits for retry.
	dropped          int
	firstDrop, retry time.Duration
}

func (r *Refresher) beginEpoch(roster *signing.Roster) {
	r.epoch = epoch{previous: r.roster, began: r.awake}
	r.roster = roster
	r.members = make([]*broker, len(roster.Members))
	for i, member := range roster.Members {
		r.members[i] = r.find(member.Instance)
	}
	for _, b := range r.brokers {
		b.installing.failures, b.installing.notBefore, b.settled = 0, 0, 0
	}
}

func (r *Refresher) hasViews() bool { return agreement.RosterOf(r.roster).HasViews() }

// election is the members' election timeout in this epoch.
func (r *Refresher) election() time.Duration {
	return r.timeouts.Election << r.roster.ElectionDoublings
}

// mayFollow reports whether a roster is one that the members, or a refresher with the same credentials, have gone on to.
func (r *Refresher) mayFollow(roster *signing.Roster) bool {
	own := r.config.Credentials.Delegation
	return roster.Delegation.Serial == own.Serial && roster.Delegation.Key == own.Key && agreement.RosterOf(roster).HasViews() &&
		(r.roster == nil || roster.Rank().Compare(r.roster.Rank()) > 0)
}

// seat makes a roster the journal's, and its members the only ones. It returns those who leave. The caller commits.
func (r *Refresher) seat(roster *signing.Roster) (leaving []*broker) {
	var err error
	if r.state.Roster, err = proto.Marshal(roster.Signed); err != nil {
		r.fail(err)
	}
	for _, b := range r.withRole(journal.Member) {
		if !slices.ContainsFunc(roster.Members, func(member signing.Member) bool { return member.Instance == b.Name }) {
			b.Role, leaving = journal.Retired, append(leaving, b)
		}
	}
	for _, member := range roster.Members {
		b := r.find(member.Instance)
		if b == nil {
			b = &broker{Instance: &journal.Instance{Name: member.Instance, Born: roster.Issued, Served: true}, tracked: r.awake}
			r.brokers = append(r.brokers, b)
		}
		if b.Role == journal.Member {
			continue
		}
		b.Role, b.Slot, b.PeerAddress, b.TLSKey, b.Token, b.Offered = journal.Member, member.Slot, member.PeerAddress, member.TLSKey, nil, false
		b.addressed, b.progress = r.inventory.servers[b.Name].HoldsAddress, progress{}
		if b.learnOrigin(r.inventory.servers[b.Name]); b.Joined.IsZero() {
			b.Joined = r.now()
		}
	}
	return leaving
}

// enter moves on to a later roster. One that comes of a wedge is shown to nobody before this has
// journalled it, and the journal's roster is only ever replaced by a higher, so there are never two for one epoch.
func (r *Refresher) enter(roster *signing.Roster) {
	state := r.state
	if r.roster != nil && roster.Epoch == r.roster.Epoch+1 {
		state.Anchor = handover.Anchor(r.roster, state.Anchor, roster.Base)
	} else {
		state.Anchor = nil
	}
	leaving := r.seat(roster)
	var evicted []Event
	for _, old := range leaving {
		reason := resizeReason
		if successor := roster.Member(old.Slot); successor != nil {
			reason = r.find(successor.Instance).Reason
			state.Replacements++
		}
		evicted = append(evicted, Event{Kind: Evicted, Epoch: roster.Epoch, Slot: old.Slot, Instance: old.Name, Reason: reason})
	}
	if state.Certified, state.Change = false, nil; len(state.Resize) == len(roster.Members) {
		state.Resize = nil
	} else if len(state.Resize) > 0 && len(leaving) == 0 {
		r.putOffResize()
	}
	r.commit()
	r.beginEpoch(roster)
	r.emit(Event{Kind: Chosen, Epoch: roster.Epoch, Slot: roster.Leader})
	for _, event := range evicted {
		r.emit(event)
	}
	if !state.Standby {
		r.assess()
	}
}

// leading returns the slot that leads or last led, or 0 if none has.
func (r *Refresher) leading() int {
	if r.roster.SingleLeader {
		return r.roster.Leader
	}
	return r.epoch.leader
}

// install sends the roster to every member that lacks it, and to the retired, who then release their address.
func (r *Refresher) install() {
	if r.state.Change != nil {
		return
	}
	epoch, holders := r.roster.Epoch, 0
	for _, b := range r.members {
		if b.installed == epoch {
			holders++
		}
	}
	if holders >= r.quorum() && !r.epoch.installed {
		r.markInstalled()
	}
	for _, b := range r.brokers {
		if (b.Role == journal.Member || b.Role == journal.Retired && b.Enrolled()) && b.installed != epoch && !b.Quarantined && r.due(&b.installing) {
			request := &peerapi.InstallRequest{Delegation: r.config.Credentials.Delegation.Signed, Roster: r.roster.Signed}
			r.call(b, &b.installing, func(ctx context.Context, control controlClient) error {
				_, err := control.Install(ctx, request)
				return err
			}, func(err error) {
				if err == nil {
					b.installed = epoch
					b.hasNews()
				}
			})
		}
	}
}

func (r *Refresher) markInstalled() {
	r.epoch.installed = true
	if !r.state.Certified {
		r.emit(Event{Kind: Installed, Epoch: r.roster.Epoch})
	}
}

func (r *Refresher) epochCertified() {
	if !r.epoch.installed {
		r.markInstalled()
	}
	r.state.Certified, r.epoch.began = true, r.awake
	for _, b := range r.withRole(journal.Retired) {
		r.letGo(b)
	}
	r.commit()
	r.emit(Event{Kind: Certified, Epoch: r.roster.Epoch})
	for _, b := range r.brokers {
		b.hasNews()
	}
}
