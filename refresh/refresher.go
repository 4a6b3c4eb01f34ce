package refresh

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/internal/judge"
	"github.com/tocsin/tocsin/refresh/internal/link"
	"github.com/tocsin/tocsin/refresh/schedule"
	"github.com/tocsin/tocsin/signing"
)

// ErrLocked is returned by [Refresher.Run] if another refresher has the journal.
var ErrLocked = journal.ErrLocked

// A Refresher looks after one cluster.
type Refresher struct {
	config   Config
	timeouts Timeouts
	dialer   *link.Dialer
	random   *rand.Rand
	metrics  *metrics

	started      atomic.Bool
	ready        chan struct{}
	stopped      chan struct{}
	latestReport atomic.Pointer[api.Report]

	// All that follows belongs to the goroutine of Run.
	loop
	journal *journal.Journal
	state   *journal.State
	// roster is state.Roster, or nil before the cluster is founded.
	roster *signing.Roster
	// brokers has one entry for each of state.Instances, and members those of roster by slot.
	brokers, members []*broker

	inventory inventory
	takeover  takeover
	tenure    tenure
	resizing  resizing
	epoch     epoch
	watch     watch
	// failures holds when epochs failed lately.
	failures []time.Duration
	canary   canary
	plan     plan
	reporter reporter
	waiters  []waiter
}

// New checks the configuration. It touches neither the journal nor the cloud.
func New(config Config) (*Refresher, error) {
	config.Timeouts = config.Timeouts.withDefaults()
	if config.Seams.Now == nil {
		config.Seams.Now = time.Now
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	if err := config.validate(); err != nil {
		return nil, err
	}
	var seed [32]byte
	cryptorand.Read(seed[:])
	r := &Refresher{
		config: config, timeouts: config.Timeouts,
		random: rand.New(rand.NewChaCha8(seed)), //nolint:gosec // ChaCha8 with a secret seed cannot be predicted.
		ready:  make(chan struct{}), stopped: make(chan struct{}), loop: loop{inbox: make(chan func())},
	}
	var err error
	if r.dialer, err = link.NewDialer(config.Credentials, config.Seams.DialOptions); err != nil {
		return nil, err
	}
	r.metrics = newMetrics(r)
	return r, nil
}

// Run locks the journal, founds the cluster if there is none, and looks after it until ctx
// ends, when it returns nil. It leaves the brokers running. Call it once.
func (r *Refresher) Run(ctx context.Context) (err error) {
	if r.started.Swap(true) {
		return errors.New("this refresher has been run already")
	}
	defer close(r.stopped)
	if r.journal, r.state, err = journal.Open(r.config.Dir); err != nil {
		return err
	}
	defer r.journal.Close()
	if registry := r.config.Metrics; registry != nil {
		if err := registry.Register(r.metrics); err != nil {
			return err
		}
		defer registry.Unregister(r.metrics)
	}
	r.ctx, r.cancel = context.WithCancel(ctx)
	defer r.shutDown()
	if err := r.resume(); err != nil {
		return err
	}
	if resumer, ok := r.config.Cloud.(cloud.Resumer); ok {
		r.noteCloudError("starting stopped servers", resumer.Resume())
	}
	r.run(r.timeouts.heartbeat(), r.timeouts.Poll/2, r.reconcile)
	return r.failure
}

// checkJournal fails if the journal and the credentials do not belong together, and otherwise takes the journal's roster.
func (r *Refresher) checkJournal() error {
	delegation := r.config.Credentials.Delegation
	switch state := r.state; {
	case state.Delegation == 0:
	case state.Cluster != r.config.Cluster.ID:
		return fmt.Errorf("the journal in %s is that of another cluster, %s", r.config.Dir, state.Cluster)
	case state.Delegation > delegation.Serial || state.Delegation == delegation.Serial && state.DelegationKey != delegation.Key:
		return fmt.Errorf("the credentials have serial %d, and the journal has already run under other credentials with serial %d", delegation.Serial, state.Delegation)
	}
	if r.state.Roster != nil {
		signed := new(api.SignedRoster)
		err := proto.Unmarshal(r.state.Roster, signed)
		if err == nil {
			r.roster, err = r.config.Cluster.VerifyRoster(signed)
		}
		if err != nil {
			return fmt.Errorf("the journal's roster: %w", err)
		}
		// This comes before any call, as the first would make the brokers refuse the credentials that work.
		if generation := r.roster.Delegation.Generation; generation != delegation.Generation {
			return fmt.Errorf("the journal in %s is of generation %d, and the credentials are for generation %d: "+
				"a restore needs an empty folder, and a renewal needs `tocsin delegate --generation %[2]d`", r.config.Dir, generation, delegation.Generation)
		}
	}
	return nil
}

// resume takes up where the journal ends.
func (r *Refresher) resume() error {
	if err := r.checkJournal(); err != nil {
		return err
	}
	for _, instance := range r.state.Instances {
		r.brokers = append(r.brokers, &broker{Instance: instance})
	}
	r.canary.took.HalfLife = r.timeouts.memory() / 2
	r.watch.roundTrip = judge.RoundTrip{
		Lasting: judge.Peak{HalfLife: r.timeouts.memory() / 2}, Lone: judge.Peak{HalfLife: r.timeouts.Stall / 2}, Limit: r.timeouts.Dead,
	}
	r.forgetUnlistedImages()
	r.plan.failures = map[schedule.Placement]int{}
	if last := r.state.LastFailure; r.state.BootFailures > 0 {
		r.plan.failures[schedule.Placement{Image: last.Image, Zone: last.Zone}]++
	}
	r.nameJournal()
	if r.roster != nil {
		r.beginEpoch(r.roster)
	}
	return r.recallEvidence()
}

// reconcile compares the journal with what has been seen, and starts whatever closes the gap. It never waits for the network.
func (r *Refresher) reconcile() {
	steps := []func(){
		r.list, r.search, r.assess, r.changeEpoch, r.install, r.moveAddresses, r.judgeEpoch, r.planResize, r.planReplacement,
		r.prepareCandidates, r.cleanUp, r.assessCalm, r.sendCanary, r.report, r.pollAll, r.answerWaiters,
	}
	r.watch.calm, r.watch.wantsNews = false, false
	switch r.weighLease(); {
	case r.state.Delegation != r.config.Credentials.Delegation.Serial:
		steps = []func(){r.list, r.takeOver, r.report}
	case r.roster == nil:
		steps = []func(){r.list, r.prepareCandidates, r.cleanUp, r.report, r.pollAll, r.found}
	case r.state.Standby:
		steps = []func(){r.list, r.search, r.forgetOthers, r.pollAll}
	}
	if err := r.config.checkExpiry(); err != nil {
		r.fail(err)
	}
	for _, step := range steps {
		if r.ctx.Err() == nil {
			step()
		}
	}
	r.stayAlert()
}

func (r *Refresher) shutDown() {
	r.cancel()
	for _, b := range r.brokers {
		r.hangUp(b)
	}
	r.tasks.Wait()
	if r.canary.client != nil {
		r.canary.client.Close()
	}
}

// commit writes the journal. If it cannot, the refresher stops, so that nothing unrecorded is ever acted on.
func (r *Refresher) commit() {
	if r.ctx.Err() != nil {
		return
	}
	r.state.Instances = r.state.Instances[:0]
	for _, b := range r.brokers {
		r.state.Instances = append(r.state.Instances, b.Instance)
	}
	if err := r.journal.Save(r.state); err != nil {
		r.fail(fmt.Errorf("writing the journal: %w", err))
	}
	r.wakeAt(r.awake)
}

func (r *Refresher) now() time.Time { return r.config.Seams.Now() }

func (r *Refresher) faults() int { return (len(r.members) - 1) / 3 }
func (r *Refresher) quorum() int { return 2*r.faults() + 1 }

// Ready is closed once an epoch has a certificate and a quorum serves clients.
// It waits a little for the other brokers, so that a sound cluster is then wholly healthy.
func (r *Refresher) Ready() <-chan struct{} { return r.ready }

// Report returns the latest heartbeat, or nil before the first. Treat it as read-only.
func (r *Refresher) Report() *api.Report { return r.latestReport.Load() }
