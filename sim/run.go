package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"sync"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/internal/history"
	"github.com/tocsin/tocsin/sim/internal/simnet"
	"github.com/tocsin/tocsin/sim/internal/tap"
	"github.com/tocsin/tocsin/sim/internal/world"
)

// Options apply to one run.
type Options struct {
	// Seed fixes the run's own choices, such as which follower a step means.
	Seed uint64
	// Behaviours are added to those of [fault.Builtin], under the names that the scenario uses.
	Behaviours map[string]func() fault.Behaviour
	// virtualTime says that the run is in a testing/synctest bubble. Only then is it held to bounds on time,
	// which on a real clock would judge the machine.
	virtualTime bool
}

// A run is one scenario in progress. Steps are taken by one goroutine.
type run struct {
	scenario   *Scenario
	seed       uint64
	random     *rand.Rand
	behaviours map[string]func() fault.Behaviour

	// retention is nil for the default.
	retention *api.Retention

	clock   clock
	log     *logBuffer
	record  *recorder
	losses  losses
	outages outageLog
	world   *world.World
	load    *load
	// background counts what ends with the run's context.
	background sync.WaitGroup

	aimed  []aimedFault
	ghosts []*world.Server
	// badLeaders led when they were compromised.
	badLeaders []*world.Server
	// unstarted holds twins.
	unstarted []*world.Server
	newcomers int
}

// Run plays a scenario on a new cluster. Any number may run at once. The error is for a scenario
// that is not valid, or a context that ended; whatever the cluster does wrong is in the result.
func Run(ctx context.Context, scenario *Scenario, options Options) (*Result, error) {
	r, err := newRun(scenario, options)
	if err != nil {
		return nil, err
	}
	result, err := r.play(ctx, func(ctx context.Context) error { return r.take(ctx, scenario.Steps...) })
	if err == nil {
		result.Predicted, err = r.predict(ctx)
	}
	return result, err
}

func seeded(seed uint64) *rand.Rand {
	return rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // A run must be repeatable.
}

func newRun(scenario *Scenario, options Options) (*run, error) {
	if err := scenario.validate(); err != nil {
		return nil, err
	}
	r := &run{scenario: scenario.withDefaults(), seed: options.Seed, random: seeded(options.Seed), behaviours: fault.Builtin(), log: new(logBuffer)}
	maps.Copy(r.behaviours, options.Behaviours)
	for i, step := range scenario.Steps {
		known := keys(r.behaviours)
		if step.Do == "abuse" {
			known = keys(abuses)
		}
		if err := checkNames("with", step.With, known); err != nil {
			return nil, step.place(i, err)
		}
	}
	r.record = newRecorder(r.scenario, slog.New(slog.NewTextHandler(r.log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	r.record.history.Bounds.Slow = scenario.Delay.Slow
	if options.virtualTime {
		r.record.history.Bounds = scenario.Delay.bounds()
	}
	return r, nil
}

// play runs a script between the start of the cluster and its recovery.
func (r *run) play(outer context.Context, script func(context.Context) error) (*Result, error) {
	ctx, stop := context.WithCancel(outer)
	r.background.Go(func() { r.clock.run(ctx) })
	err := r.begin(ctx)
	if err == nil {
		err = script(ctx)
	}
	if err == nil {
		err = r.recover(ctx)
	}
	if errors.Is(err, errDecided) {
		err = nil
	} else if unfired := r.unfired(); err == nil && unfired != "" && !r.scenario.Unaimed {
		err = fmt.Errorf("%s never took effect, so the run shows nothing", unfired)
	}
	stop()
	r.background.Wait()
	if r.world != nil {
		err = cmp.Or(r.world.Close(), err)
	}
	if outer.Err() != nil {
		return nil, context.Cause(outer)
	}
	return r.result(err), nil
}

func (r *run) begin(ctx context.Context) (err error) {
	config := world.Config{
		Timeouts: refresh.Timeouts{Election: r.scenario.Election}, Schedule: r.scenario.schedule(), BootTime: r.bootTimes(),
		Jitter: r.scenario.Jitter, Logger: r.record.logger, OnEvent: r.record.onEvent, OnDelete: r.record.onDelete,
		Wire: func(server *world.Server, wiretap *tap.Tap, message *fault.Message) {
			r.record.onWire(server, wiretap, message)
			r.record.watchChallenges(server, message)
			r.losses.apply(server, message)
		},
	}
	r.load, config.Genesis = newLoad(r)
	for slot := 1; slot <= r.scenario.Brokers; slot++ {
		config.Slots = append(config.Slots, fmt.Sprintf("slot%d.invalid:7443", slot))
	}
	starting, cancel := r.bounded(ctx, "the first certificate")
	defer cancel()
	if r.world, err = world.Start(starting, config); err != nil {
		return err
	}
	if err := r.load.start(ctx); err != nil {
		return err
	}
	return r.await(ctx, "the cluster to get under way", conditions["progress"](r, Step{Count: r.scenario.warmUp()}))
}

func (r *run) take(ctx context.Context, steps ...Step) error {
	for i, step := range steps {
		err := r.takeStep(ctx, step)
		r.outages.observe(r.world, 2*r.scenario.faults()+1, r.record.now())
		if err != nil {
			return step.place(i, fmt.Errorf("%s: %w", step.Do, err))
		}
	}
	return nil
}

func (r *run) takeStep(ctx context.Context, step Step) error {
	action := actions[step.Do]
	if action.disturbs {
		r.record.update(func(h *history.History) { h.Disturbed = cmp.Or(h.Disturbed, r.record.now()) })
	}
	if step.Do != "twin" && step.Do != "partition" {
		if err := r.startTwins(); err != nil {
			return err
		}
	}
	return action.do(r, ctx, step)
}

// recover undoes every fault but the intruders. Each publisher must then get through, each
// subscriber catch up, and a new client find everything in the ledger.
func (r *run) recover(outer context.Context) error {
	err := r.take(outer, Step{Do: "heal"}, Step{Do: "restart", On: Names{allBrokers, theRefresher}}, Step{Do: "resume-load"})
	if err != nil {
		return err
	}
	r.record.update(func(h *history.History) { h.Calm = r.record.now() })
	ctx, cancel := r.bounded(outer, "recovery")
	defer cancel()
	err = r.take(ctx, Step{Do: "await", Until: "progress", Count: 1}, Step{Do: "pause-load"}, Step{Do: "await", Until: "settled"})
	if err == nil {
		err = r.audit(ctx)
	}
	if errors.Is(err, errDecided) {
		return err
	}
	r.record.update(func(h *history.History) { h.Ended, h.Recovered = r.record.now(), err == nil })
	return nil
}

func (r *run) audit(ctx context.Context) error {
	auditor, err := r.connect(ctx, r.world.Network.Host("auditor", simnet.Link{}), nil)
	if err != nil {
		return err
	}
	index := r.startReader(ctx, auditor, history.Reader{Name: "the auditor", Role: history.Auditor, Began: r.record.now()})
	return r.await(ctx, "the audit", func() bool {
		return locked(r.record, func() bool { return r.record.history.Readers[index].Finished })
	})
}
