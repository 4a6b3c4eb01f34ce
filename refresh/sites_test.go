package refresh_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tocsin/tocsin/internal/refresh/spread"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/refresh/cloud"
)

// A site is the part of a world that has some of the slots.
type site struct {
	cloud.Cloud
	slots []int
	down  atomic.Bool
}

var errOutage = errors.New("the provider is down")

func (s *site) List(ctx context.Context) ([]cloud.Server, error) {
	if s.down.Load() {
		return nil, errOutage
	}
	servers, err := s.Cloud.List(ctx)
	return slices.DeleteFunc(servers, func(server cloud.Server) bool { return !slices.Contains(s.slots, server.Slot) }), err
}

func (s *site) Delete(ctx context.Context, instance string) error {
	if s.down.Load() {
		return errOutage
	}
	return s.Cloud.Delete(ctx, instance)
}

// spreadOver gives the rig a cloud that has seen nothing yet, as in a new process.
func (r *rig) spreadOver(home, away *site) {
	home.Cloud, away.Cloud = r.world, r.world
	r.config.Cloud = must(spread.New([]spread.Site{{Name: "home", Cloud: home, Slots: home.slots}, {Name: "away", Cloud: away, Slots: away.slots}}, 4))
}

func TestASiteThatIsDownHoldsUpNoRepairElsewhere(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r, home, away := newRig(t, 4), &site{slots: []int{1, 2, 3}}, &site{slots: []int{4}}
		r.spreadOver(home, away)
		r.start()
		dead, far := r.member(2), r.member(4)
		away.down.Store(true)
		r.ask(4)
		r.eventually("several boots have failed", func() bool { return len(r.eventsOf(refresh.BootFailed, "away")) > 4 })
		r.crash(dead, cloud.Stopped)
		r.await(refresh.Deleted, dead)
		r.expectNone(refresh.Evicted, far)
		away.down.Store(false)
		r.await(refresh.Deleted, far)
		r.settle()
	})
}

func TestASiteThatIsDownCountsAmongTheFaultsOfATakeover(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r, home, away := newRig(t, 4), &site{slots: []int{1, 2, 3}}, &site{slots: []int{4}}
		r.spreadOver(home, away)
		r.start().current.kill()
		away.down.Store(true)
		r.spreadOver(home, away)
		r.config.Dir, r.config.Credentials = t.TempDir(), r.delegate(2, nil)
		r.launch()
		r.await(refresh.Fenced, "")
		r.eventually("the outage is reported", func() bool { return strings.Contains(r.report().GetLastCloudError(), "away: the provider is down") })
		r.load()()
		r.expectNone(refresh.Deleted, "")
	})
}

func TestNoClusterIsFoundedWhileASiteMayHoldOne(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r, home, away := newRig(t, 4), &site{slots: []int{1, 2, 3}}, &site{slots: []int{4}}
		away.down.Store(true)
		r.spreadOver(home, away)
		r.launch()
		r.eventually("it says what it waits for", func() bool { return strings.Contains(r.report().GetActivity(), "slot 4 on away") })
		r.expectNone(refresh.Planned, "")
	})
}
