package renew

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/schedule"
)

// imageStrikes is how many servers in a row must fail on an image for it to be given up.
const imageStrikes = 3

// step does the most urgent thing that can be done, and reports whether there was any. The caller saves the journal.
//
// Leaving and deleting come before booting. That order is all there is to deleting first, and it
// means that a successor is booted after all if its predecessor turns out not to be removable.
func (r *renewer) step(ctx context.Context) (bool, error) {
	if len(r.state.Instances) == 0 {
		if !r.whole {
			r.status.Waiting = "the cloud has not listed all its servers"
			return false, nil
		} else if r.state.Cluster = Identity(r.Name).ID; len(r.listing) > 0 {
			return true, r.adopt()
		}
	}
	for _, duty := range []struct {
		role journal.Role
		do   func(context.Context, *journal.Instance) bool
	}{{journal.Member, r.announce}, {journal.Discarded, r.delete}, {journal.Retired, r.leave}, {journal.Candidate, r.prepare}} {
		for _, server := range r.withRole(duty.role) {
			if !time.Now().Before(r.sight(server).retry) && duty.do(ctx, server) {
				return true, nil
			}
		}
	}
	return r.retireStray() || r.plan(), nil
}

// succeeded backs off from a server's step if it has failed.
func (r *renewer) succeeded(server *journal.Instance, err error) bool {
	if s := r.sight(server); err == nil {
		s.failures = 0
	} else {
		s.retry = time.Now().Add(r.pause(s.failures))
		s.failures++
	}
	return err == nil
}

func (r *renewer) hook(ctx context.Context, name string, command []string, server *journal.Instance) bool {
	_, err := r.run(r.call(command, server), ctx)
	if err != nil && ctx.Err() == nil {
		r.metrics.hookErrors.WithLabelValues(name).Inc()
		r.noteError(name+" of "+server.Name, err)
	}
	return r.succeeded(server, err)
}

// prepare takes a candidate one step towards being a member.
func (r *renewer) prepare(ctx context.Context, candidate *journal.Instance) bool {
	s := r.sight(candidate)
	switch {
	case candidate.PeerAddress == "" && r.census().mayJoin():
		r.boot(ctx, candidate)
	case s.health == healthy:
		r.admit(candidate)
	case time.Since(s.since) > r.Timeouts.Boot:
		r.abandon(candidate, fmt.Sprintf("it was not healthy after %v", r.Timeouts.Boot))
	case !r.census().mayJoin():
		r.status.Waiting = "too few members are healthy for another to join"
		return false
	case candidate.Joined.IsZero():
		if r.hook(ctx, "join", r.Join, candidate) {
			candidate.Joined = time.Now()
			r.emit("joined", candidate, "")
		}
	default:
		r.status.Waiting = candidate.Name + " is not healthy yet"
		return false
	}
	return true
}

func (r *renewer) boot(ctx context.Context, candidate *journal.Instance) {
	err := r.inCloud(ctx, "booting "+candidate.Name, func(ctx context.Context) error {
		server, err := r.Cloud.Boot(ctx, cloud.Spec{
			Broker:   &peerapi.BrokerConfig{Instance: candidate.Name, Slot: uint32(candidate.Slot)},
			UserData: r.userData(candidate), Image: candidate.Image, Zone: candidate.Zone, Replaces: candidate.Replaces,
		})
		if err != nil {
			return err
		} else if candidate.PeerAddress = server.PeerAddress; server.PeerAddress == "" {
			return errors.New("the cloud gave the server no address")
		}
		return nil
	})
	if err == nil {
		r.sight(candidate).since = time.Now()
		r.emit("booted", candidate, "")
	} else if ctx.Err() == nil {
		r.abandon(candidate, err.Error())
	}
}

func (r *renewer) admit(candidate *journal.Instance) {
	if old := r.member(candidate.Slot); old != nil {
		old.Role = journal.Retired
	}
	candidate.Role, candidate.Served, r.state.BootFailures = journal.Member, true, 0
	delete(r.strikes, candidate.Image)
	clear(r.failures)
	if candidate.Reason != reasonFounding {
		r.state.Replacements++
	} else if candidate.Reason = ""; len(r.withRole(journal.Member)) == r.Members {
		r.state.Since = time.Now()
	}
	r.emit("healthy", candidate, "")
}

// abandon gives back the candidate's turn. It must leave even if no join succeeded, as one may have got half way.
func (r *renewer) abandon(candidate *journal.Instance, cause string) {
	candidate.Role, r.sight(candidate).failures = journal.Retired, 0
	if r.member(candidate.Slot) != nil {
		r.state.Turn = candidate.PriorTurn
	}
	if candidate.PeerAddress != "" && candidate.Image != "" {
		r.strikes[candidate.Image]++
	}
	r.nextBoot = time.Now().Add(r.pause(r.state.BootFailures))
	r.state.BootFailures++
	r.failures[schedule.Placement{Image: candidate.Image, Zone: candidate.Zone}]++
	r.emit("boot_failed", candidate, cause)
}

func (r *renewer) leave(ctx context.Context, server *journal.Instance) bool {
	census := r.census()
	if !census.mayRemove(server.Served, r.sight(server).health) {
		if server.Served && r.sight(server).health == healthy && server.Slot >= 1 && server.Slot <= r.Members && r.member(server.Slot) == nil {
			// Another member has failed since this one was retired ahead of its successor. Uncounted, it could cost the majority that any repair needs.
			server.Role = journal.Member
			r.emit("kept", server, "the service cannot spare it")
			return true
		}
		r.status.Waiting = "the service cannot spare " + server.Name
		return false
	}
	if census.members == 0 || r.hook(ctx, "leave", r.Leave, server) {
		server.Role = journal.Discarded
		r.emit("left", server, "")
	}
	return true
}

func (r *renewer) delete(ctx context.Context, server *journal.Instance) bool {
	if r.succeeded(server, r.inCloud(ctx, "deleting "+server.Name, func(ctx context.Context) error { return r.Cloud.Delete(ctx, server.Name) })) {
		r.state.Instances = slices.DeleteFunc(r.state.Instances, func(other *journal.Instance) bool { return other == server })
		delete(r.sights, server.Name)
		r.emit("deleted", server, "")
	}
	return true
}

// announce tells of a member that still has the reason for its boot.
func (r *renewer) announce(ctx context.Context, member *journal.Instance) bool {
	if member.Reason == "" {
		return false
	}
	if r.Announce != nil {
		ctx, cancel := context.WithTimeout(ctx, r.Timeouts.Hook)
		defer cancel()
		if err := r.Announce(ctx, Replacement{member.Slot, member.Name, member.Replaces, member.Reason}); !r.succeeded(member, err) {
			r.noteError("announcing "+member.Name, err)
			return true
		}
	}
	member.Reason = ""
	return true
}

func found(server cloud.Server, role journal.Role) *journal.Instance {
	born := server.Created
	if born.IsZero() {
		born = time.Now()
	}
	return &journal.Instance{
		Name: server.Instance, Slot: server.Slot, Role: role, Born: born, Joined: born,
		Image: server.Image, Zone: server.Zone, PeerAddress: server.PeerAddress, Served: true,
	}
}

// adopt takes the servers of a lost journal for the members, unless that would be a guess.
func (r *renewer) adopt() error {
	for _, server := range r.listing {
		if server.Slot < 1 || server.Slot > r.Members || server.PeerAddress == "" || r.member(server.Slot) != nil {
			return fmt.Errorf("there is no journal, and it is not clear whether %s is a member: leave one whole server for each slot, and start again", server.Instance)
		}
		r.state.Instances = append(r.state.Instances, found(server, journal.Member))
	}
	r.state.Since = time.Now()
	return nil
}

// retireStray takes on a server that the journal does not know, such as one whose boot outlasted its deletion.
// It waits for every member to be healthy: if the journal is out of date, the strays are the real members.
func (r *renewer) retireStray() bool {
	if !r.listed || r.census().healthy < r.Members {
		return false
	}
	for _, server := range r.listing {
		if server.State != cloud.Unreachable && !slices.ContainsFunc(r.state.Instances, func(known *journal.Instance) bool { return known.Name == server.Instance }) {
			r.state.Instances = append(r.state.Instances, found(server, journal.Retired))
			return true
		}
	}
	return false
}
