package refresh_test

import (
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
	if r.roster().ElectionDoublings == 0 {
		t.Error("the election timeout was not doubled")
	}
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

func TestBreakInTheNetworkDoesNotShieldAStall(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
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

func TestElectionTimeoutIsShortenedWithoutWaitingForARefresh(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		set(&r.onEvent, func(e refresh.Event) bool {
			if e.Kind == refresh.Wedging && e.Epoch == 1 {
				delayCalls[*peerapi.WedgeRequest](r, time.Now().Add(5*election))
			}
			return false
		})
		r.refresh(1)
		slowed := r.roster()
		if slowed.ElectionDoublings == 0 {
			t.Fatal("the election timeout was not doubled")
		}
		r.await(refresh.Wedging, "quick again")
		r.settle()
		time.Sleep(2 * patience)
		if roster := r.roster(); roster.ElectionDoublings != 0 || roster.Epoch != slowed.Epoch+1 {
			t.Errorf("after epoch %d, epoch %d has %d doublings", slowed.Epoch, roster.Epoch, roster.ElectionDoublings)
		}
	})
}

func TestRefreshesDoNotKeepAStallingLeaderInOffice(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		leader := int(r.report().Leader)
		// A leader that is not among the first to answer a wedge loses its office anyway.
		eager := r.member(leader)
		set(&r.meddle, func(instance string, request, _ any, send func() error) error {
			if _, wedge := request.(*peerapi.WedgeRequest); wedge && instance != eager {
				time.Sleep(time.Millisecond)
			}
			return send()
		})
		r.refresh(r.follower(2))
		if r.roster().Leader != leader {
			t.Fatal("a working leader lost its office")
		}
		r.swallowCanaries.Store(true)
		r.eventually("another slot leads", func() bool {
			r.refresh(leader%4 + 1)
			time.Sleep(r.config.Timeouts.Stall / 4)
			return r.roster().Leader != leader
		})
		r.expectNone(refresh.EpochFailed, "")
	})
}

func TestWedgesThatStaySlowEndEverFewerEpochs(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		r.config.Timeouts.Stall = 500 * time.Millisecond
		r.start()
		set(&r.meddle, func(_ string, request, _ any, send func() error) error {
			if _, wedge := request.(*peerapi.WedgeRequest); wedge {
				time.Sleep(election * 6 / 10)
			}
			return send()
		})
		r.refresh(1)
		time.Sleep(110 * r.config.Timeouts.Stall)
		if tries := r.eventsOf(refresh.Wedging, "quick again"); len(tries) != 2 {
			t.Errorf("%d epochs were ended, where waits of 20 and 40 stalls allow two", len(tries))
		}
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
