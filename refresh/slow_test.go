package refresh_test

import (
	"testing"
	"time"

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
