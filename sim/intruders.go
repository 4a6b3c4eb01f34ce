package sim

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/refresh/schedule"
	"github.com/tocsin/tocsin/sim/exposure"
	"github.com/tocsin/tocsin/sim/internal/history"
	"github.com/tocsin/tocsin/sim/internal/world"
	"github.com/tocsin/tocsin/sim/report"
)

// This file gives a live run the cloud and the attacker of the exposure model, and asks the model about the same run.

const (
	intrusion = "intrude"
	silence   = "silent"
	// joinTimeouts is how many election timeouts the planner allows a booted server to catch up and take over.
	joinTimeouts = 5
	// predictedRuns makes the model's interval a twentieth as wide as that of one live run.
	predictedRuns = 400
)

func (s *Scenario) schedule() schedule.Settings {
	settings := schedule.Settings{Interval: s.Refresh, Spares: s.Spares}
	if s.Boot.Max != 0 {
		settings.ReplaceTime = s.Boot.Max + joinTimeouts*s.Election
	}
	return settings
}

// bootTimes has a generator of its own, so that the order of boots and steps changes no step's choice.
func (r *run) bootTimes() func() time.Duration {
	boot := r.scenario.Boot
	if boot.Max == 0 {
		return nil
	}
	var drawing sync.Mutex
	random := rand.New(rand.NewPCG(r.seed, 1)) //nolint:gosec // A run must be repeatable.
	return func() time.Duration {
		drawing.Lock()
		defer drawing.Unlock()
		return boot.Min + time.Duration(random.Int64N(int64(boot.Max-boot.Min)+1))
	}
}

func (s Step) isSilent() bool { return slices.Equal(s.With, Names{silence}) }

// intrude lets intruders in as a Poisson process, each on a random slot. It goes by the clock that the schedule goes by.
// A silent one is only noted: its broker behaves, and the checker holds it to that, so they may number more than f.
// Others may not, since they would break the guarantees, and the run would show nothing else.
func (r *run) intrude(ctx context.Context, step Step) error {
	began := time.Now()
	for at := time.Duration(0); ; {
		at += time.Duration(r.random.ExpFloat64() * float64(step.Every))
		slot := 1 + r.random.IntN(r.scenario.Brokers)
		if !wait.Sleep(ctx, time.Until(began.Add(min(at, step.For)))) {
			return context.Cause(ctx)
		}
		if at >= step.For {
			return nil
		}
		server := r.member(slot)
		if server == nil || r.record.holds(server) || !step.isSilent() && r.record.intruders() >= r.scenario.faults() {
			continue
		}
		r.record.update(func(*history.History) { r.record.onlyNoted[server.Name] = step.isSilent() })
		// One that is evicted before it has had a chance to act is a fair sample, so none has to fire.
		for _, name := range step.With {
			r.record.compromised(server, name)
			if !step.isSilent() {
				server.Compromise(r.behaviours[name]())
			}
		}
	}
}

// member goes by the latest roster, since the holder of a slot's address may already have been evicted. It may be nil.
func (r *run) member(slot int) *world.Server {
	name := locked(r.record, func() string {
		return slices.MaxFunc(r.record.history.Epochs, func(a, b history.Epoch) int { return cmp.Compare(a.Number, b.Number) }).Instances[slot-1]
	})
	if named := r.world.Named(name); len(named) > 0 {
		return named[0]
	}
	return nil
}

func (r *recorder) holds(server *world.Server) bool {
	return locked(r, func() bool { return r.compromiseOf(server.Name) != nil })
}

// behaves needs the lock. It is false once a later step has added a behaviour.
func (r *recorder) behaves(culprit *report.Compromise) bool {
	return r.onlyNoted[culprit.Instance] && culprit.Behaviour == silence
}

// intruders counts those whose servers still exist.
func (r *recorder) intruders() int {
	return locked(r, func() int {
		return len(slices.DeleteFunc(slices.Clone(r.compromises), func(c *report.Compromise) bool { return c.Deleted != nil }))
	})
}

// predict returns nil unless the scenario is one that the model covers: a schedule, silent intruders from the start, and no other fault.
// Of the run itself the model is told only how long a booted server took to join, on average.
func (r *run) predict(ctx context.Context) (*exposure.Result, error) {
	s, first := r.scenario, r.scenario.Steps[0]
	otherFaults := slices.ContainsFunc(s.Steps[1:], func(step Step) bool { return step.Do != "await" && step.Do != "wait" })
	if s.Refresh == 0 || first.Do != intrusion || !first.isSilent() || first.For < time.Second || otherFaults || len(r.record.joining) == 0 {
		return nil, nil
	}
	var joining time.Duration
	for _, span := range r.record.joining {
		joining += span
	}
	joining = max(time.Millisecond, (joining / time.Duration(len(r.record.joining))).Round(time.Millisecond))

	setup := exposure.Default()
	setup.Brokers, setup.Interval, setup.Spares = s.Brokers, s.Refresh, max(s.Spares, 1)
	setup.BootMin, setup.BootMax, setup.Handover = s.Boot.Min+joining, s.Boot.Max+joining, 0
	setup.AttackEvery, setup.BreakIn, setup.SpareReach = first.Every, 0, exposure.FromNowhere
	setup.Horizon, setup.Runs, setup.Seed = first.For, predictedRuns, r.seed
	predicted, err := exposure.Measure(ctx, setup, nil)
	return &predicted, err
}
