// Package renew replaces the members of any replicated service, one at a time and for ever.
//
// It shares the refresher's planner, journal and clouds, and knows the service only through three hooks. It believes
// them, and so gives the service no tolerance of lies.
//
// Each round looks at the cloud and the service, and then takes at most one step. A server goes from candidate (boot,
// join, become healthy) to member, to retired (leave), to discarded (delete). Its role is in the journal before the
// step that belongs to it, and every step may be repeated, so the process can be killed at any moment.
package renew

import (
	"cmp"
	"context"
	crand "crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tocsin/tocsin/internal/refresh/hook"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/schedule"
)

// longestPause is the most that failures put off the next attempt.
const longestPause = 5 * time.Minute

type renewer struct {
	Config
	// run is [hook.Call.Run] outside tests.
	run     func(hook.Call, context.Context) ([]byte, error)
	random  *rand.Rand
	journal *journal.Journal
	state   *journal.State
	metrics *metrics
	status  Status

	sights  map[string]*sight
	listing []cloud.Server
	// listed is true if the last listing succeeded, and whole if all of the cloud answered.
	listed, whole bool
	// nextBoot is when a boot may follow a failed one, and strikes counts each image's failures in a row.
	nextBoot time.Time
	strikes  map[string]int
	// failures steers boots away from what has failed since the last that succeeded.
	failures map[schedule.Placement]int
}

// Run founds the service if it has no servers, and renews it until ctx ends. It leaves the servers running.
func Run(ctx context.Context, config Config) error { return run(ctx, config, hook.Call.Run) }

func run(ctx context.Context, config Config, runHook func(hook.Call, context.Context) ([]byte, error)) (err error) {
	if err := config.Validate(); err != nil {
		return err
	}
	config.Timeouts, config.Logger = config.Timeouts.withDefaults(), cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	var seed [32]byte
	crand.Read(seed[:])
	r := &renewer{
		Config: config, run: runHook, random: rand.New(rand.NewChaCha8(seed)), //nolint:gosec // It is seeded from crypto/rand.
		metrics: newMetrics(config.Metrics), sights: map[string]*sight{}, strikes: map[string]int{}, failures: map[schedule.Placement]int{},
	}
	if r.journal, r.state, err = openJournal(config); err != nil {
		return err
	}
	defer r.journal.Close()
	if slices.ContainsFunc(r.withRole(journal.Member), func(member *journal.Instance) bool { return member.Slot > r.Members }) {
		return fmt.Errorf(`the service has more than %d members, and "members" cannot be lowered`, r.Members)
	}
	for {
		if r.look(ctx); ctx.Err() != nil {
			return nil
		}
		r.status.Waiting = ""
		stepped, err := r.step(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if stepped && err == nil {
			err = r.journal.Save(r.state)
		}
		if err = cmp.Or(err, r.report()); err != nil {
			return err
		}
		if !stepped {
			wait.Sleep(ctx, r.Timeouts.Poll)
		}
	}
}

func openJournal(config Config) (*journal.Journal, *journal.State, error) {
	opened, state, err := journal.Open(config.Dir)
	if err == nil && len(state.Instances) > 0 && state.Cluster != Identity(config.Name).ID {
		return nil, nil, errors.Join(fmt.Errorf("the journal in %s is not that of a service named %s", config.Dir, config.Name), opened.Close())
	}
	return opened, state, err
}

// TearDown deletes every server of the service, with its data, and empties the journal. It fails while [Run] runs.
func TearDown(ctx context.Context, config Config, deleted func(instance string)) error {
	opened, _, err := openJournal(config)
	if err != nil {
		return err
	}
	if err := cmp.Or(opened.Close(), refresh.TearDown(ctx, config.Cloud, config.Dir, deleted)); err != nil {
		return err
	}
	if opened, _, err = openJournal(config); err != nil {
		return err
	}
	return errors.Join(opened.Save(new(journal.State)), opened.Close())
}

func (r *renewer) withRole(roles ...journal.Role) []*journal.Instance {
	return slices.DeleteFunc(slices.Clone(r.state.Instances), func(server *journal.Instance) bool { return !slices.Contains(roles, server.Role) })
}

func (r *renewer) member(slot int) *journal.Instance {
	for _, member := range r.withRole(journal.Member) {
		if member.Slot == slot {
			return member
		}
	}
	return nil
}

func (r *renewer) inCloud(ctx context.Context, doing string, call func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, r.Timeouts.Boot)
	defer cancel()
	err := call(bounded)
	if err != nil && ctx.Err() == nil {
		r.metrics.cloudErrors.Inc()
		r.noteError(doing, err)
	}
	return err
}

func (r *renewer) noteError(doing string, err error) {
	r.status.LastError, r.status.LastErrorTime = doing+": "+err.Error(), time.Now()
	r.Logger.Warn("failed", "doing", doing, "error", err)
}

func (r *renewer) emit(kind string, server *journal.Instance, reason string) {
	r.metrics.events.WithLabelValues(kind).Inc()
	attributes := []any{"slot", server.Slot, "instance", server.Name}
	if reason != "" {
		attributes = append(attributes, "reason", reason)
	}
	r.Logger.Info(kind, attributes...)
}

func (r *renewer) pause(failures int) time.Duration {
	return min(min(r.Timeouts.Poll, longestPause)<<min(failures, 16), longestPause)
}
