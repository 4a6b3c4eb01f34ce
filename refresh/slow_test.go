package refresh_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/refresh"
)

// This runs in real time, as virtual time stands still while one goroutine waits for a lock that another holds through a sync.
func TestDisksSlowerThanTheElectionTimeoutStillElectALeader(t *testing.T) {
	t.Parallel()
	r := newRig(t, 4).start()
	finish := r.load()
	old := r.member(1)
	set(&r.onEvent, func(e refresh.Event) bool {
		if e.Kind == refresh.Wedging {
			r.syncDelay.Store(int64(3 * election))
		}
		return false
	})
	r.ask(1)
	r.await(refresh.Evicted, old)
	finish()
	r.expectNone(refresh.Suspected, "")
}

// delayCalls holds up the refresher's calls of one type until the given time.
func delayCalls[Request any](r *rig, until time.Time) {
	set(&r.meddle, func(_ string, request, _ any, send func() error) error {
		if _, chosen := request.(Request); chosen {
			time.Sleep(time.Until(until))
		}
		return send()
	})
}

func TestWithoutViewsABreakInTheNetworkDoesNotShieldAStall(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).withoutViews().start()
		stall := r.config.Timeouts.Stall
		delayCalls[*peerapi.PollRequest](r, time.Now().Add(stall))
		time.Sleep(stall)
		mended := time.Now()
		r.swallowCanaries.Store(true)
		if took := r.await(refresh.EpochFailed, "canary").Time.Sub(mended); took > 3*stall {
			t.Errorf("the stall was noticed after %v", took)
		}
	})
}

func TestWithoutViewsAStallBringsAnotherLeaderForAWhileAndBlamesNobody(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).hasty().withoutViews().start()
		leader := int(r.report().Leader)
		r.swallowCanaries.Store(true)
		failed := r.await(refresh.EpochFailed, "canary")
		r.swallowCanaries.Store(false)
		r.eventually("the next epoch has begun", func() bool { return r.roster().Epoch > failed.Epoch })
		if roster := r.roster(); !roster.SingleLeader || roster.Leader == leader {
			t.Errorf("slot %d is followed by slot %d (single: %v)", leader, roster.Leader, roster.SingleLeader)
		}
		r.await(refresh.Wedging, "no epoch has failed")
		r.settle()
		r.expectNone(refresh.Suspected, "")
	})
}

func TestWithViewsALostCanaryOnlyWarns(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).hasty().start()
		r.swallowCanaries.Store(true)
		r.eventually("there is a warning", func() bool { return strings.Contains(fmt.Sprint(r.report().Warnings), "canary") })
		r.expectNone(refresh.Wedging, "")
	})
}

func TestComplaintsMadeDuringABreakStayExcusedAfterIt(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		r.config.Timeouts.Stall = 5 * election
		r.start()
		roster, accused := r.roster(), r.follower(0)
		complaints := map[string]*api.Attestation{}
		for slot := 1; slot <= 4; slot++ {
			if slot != accused {
				complaints[r.member(slot)] = complaint(roster, slot, &peerapi.Complaint{Kind: peerapi.Complaint_KIND_SILENCE, Accused: uint32(accused)})
			}
		}
		mended := time.Now().Add(8 * election)
		set(&r.meddle, func(instance string, _, reply any, send func() error) error {
			time.Sleep(time.Until(mended))
			err := send()
			if poll, ok := reply.(*peerapi.PollReply); ok && complaints[instance] != nil {
				poll.Complaints = append(poll.Complaints, complaints[instance])
			}
			return err
		})
		time.Sleep(50 * election)
		if heard := len(r.report().Evidence); heard != 3 {
			t.Errorf("%d complaints were heard", heard)
		}
		r.expectNone(refresh.Suspected, "")
	})
}
