package reactor

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/reactor/internal/decide"
)

// DryRun plays the rules over history, by default all of it, and yields what a reactor would have done. It does
// none of it. History does not say where the service was in its tasks, so a rule with a phase applies at all times.
func DryRun(ctx context.Context, c *client.Client, rules *Rules, from, to client.Position) iter.Seq2[Event, error] {
	file := *rules.file
	file.Rules = slices.Clone(file.Rules)
	for i := range file.Rules {
		file.Rules[i].Phase = ""
	}
	query := file.Query()
	query.From, query.To, query.MaxStale = cmp.Or(from, client.Beginning()), cmp.Or(to, client.Now()), catchUpPatience
	return func(yield func(Event, error) bool) {
		subscription, err := c.Subscribe(ctx, query)
		if err != nil {
			yield(Event{}, err)
			return
		}
		defer subscription.Close()
		core, wanted := decide.New(&file, decide.State{}), true
		report := func() {
			core.Decide()
			for _, job := range core.Drain() {
				wanted = wanted && yield(Event{job}, nil)
			}
		}
		runUntil := func(end time.Time) {
			for next := core.NextChange(); !next.IsZero() && !next.After(end); next = core.NextChange() {
				core.Advance(next)
				report()
			}
			core.Advance(end)
			report()
		}
		for d, err := range subscription.All(ctx) {
			if err != nil {
				yield(Event{}, err)
				return
			}
			runUntil(d.Time)
			core.Observe(d)
			if report(); !wanted {
				return
			}
		}
		if query.To == client.Now() {
			runUntil(time.Now())
		}
	}
}
