package renew

import (
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/tocsin/tocsin/internal/refresh/guest"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/schedule"
)

const (
	reasonFounding = "founding"
	reasonVacant   = "vacant"
	// mostLeftOver is how many old servers may be refusing to go while more are booted.
	mostLeftOver = 2
)

func (r *renewer) plannerState() schedule.State {
	state := schedule.State{Now: time.Now(), Turn: r.state.Turn, Failures: r.failures}
	for image, strikes := range r.strikes {
		if strikes >= imageStrikes {
			state.GivenUp = append(state.GivenUp, image)
		}
	}
	for _, member := range r.withRole(journal.Member) {
		entry := schedule.Broker{Slot: member.Slot, Born: member.Born, Image: member.Image, Zone: member.Zone}
		if s := r.sight(member); s.health.down() && time.Since(s.downSince) > r.Timeouts.Dead {
			entry.Health = schedule.Dead
		} else if s.health != healthy {
			entry.Health = schedule.Unwell
		}
		state.Brokers = append(state.Brokers, entry)
	}
	return state
}

// plan journals the next candidate, if one is due and may begin.
func (r *renewer) plan() bool {
	switch leftOver := len(r.withRole(journal.Retired, journal.Discarded)); {
	case len(r.withRole(journal.Candidate)) > 0:
		return false
	case leftOver > mostLeftOver:
		return r.wait(fmt.Sprintf("%d old servers are not gone yet", leftOver))
	case !r.listed:
		return r.wait("the cloud does not answer")
	case time.Now().Before(r.nextBoot):
		return r.wait("the last boot failed")
	case !r.census().mayJoin():
		return r.wait("too few members are healthy")
	}
	state := r.plannerState()
	for slot := 1; slot <= r.Members; slot++ {
		if r.member(slot) == nil {
			candidate := &journal.Instance{Slot: slot, Reason: reasonVacant}
			if r.state.Since.IsZero() {
				candidate.Reason = reasonFounding
			}
			candidate.Image, candidate.Zone = schedule.Place(r.Schedule, state, slot)
			return r.intend(candidate)
		}
	}
	return r.replace(state)
}

func (r *renewer) replace(state schedule.State) bool {
	decision := schedule.Plan(r.Schedule, state, r.random)
	if decision.Slot == 0 && !decision.Held {
		moved := !decision.Turn.Equal(r.state.Turn)
		r.state.Turn = decision.Turn
		return moved
	}
	// The planner would let a large service lose several, and take a member that is merely in doubt. Neither is known to be safe here.
	if decision.Reason != schedule.ReasonDead && (r.census().healthy < r.Members || len(r.withRole(journal.Retired)) > 0) {
		return r.wait("the service cannot spare a member")
	}
	old := r.member(decision.Slot)
	if r.DeleteFirst && r.whole && r.sight(old).health != lost {
		old.Role = journal.Retired
	}
	candidate := &journal.Instance{
		Slot: old.Slot, Image: decision.Image, Zone: decision.Zone, Replaces: old.Name, Reason: string(decision.Reason), PriorTurn: r.state.Turn,
	}
	r.state.Turn = decision.Turn
	return r.intend(candidate)
}

func (r *renewer) wait(reason string) bool {
	r.status.Waiting = reason
	return false
}

func (r *renewer) intend(candidate *journal.Instance) bool {
	candidate.Name = fmt.Sprintf("%ss%d-%s", guest.Prefix(r.state.Cluster), candidate.Slot, strings.ToLower(rand.Text()[:8]))
	candidate.Role, candidate.Born = journal.Candidate, time.Now()
	r.state.Instances = append(r.state.Instances, candidate)
	r.emit("planned", candidate, candidate.Reason)
	return true
}
