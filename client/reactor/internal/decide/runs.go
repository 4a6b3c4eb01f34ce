package decide

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tocsin/tocsin/client/reactor/internal/rules"
)

const (
	// MaxRuns bounds those in progress at once.
	MaxRuns = 1024
	// RunTimeout ends a run that the service has not mentioned for so long.
	RunTimeout = time.Hour
)

// ErrTooManyRuns is the one error of [Core.Progress].
var ErrTooManyRuns = fmt.Errorf("%d runs are already in progress: report each as finished when it ends", MaxRuns)

// A Run is one execution of the service.
type Run struct {
	ID    string    `json:"id"`
	Heard time.Time `json:"heard"`
	// Tasks holds the phase of each that has started.
	Tasks map[string]rules.Phase `json:"tasks"`
}

func (r *Run) abandoned() time.Time { return r.Heard.Add(RunTimeout) }

// Progress records that a task of a run has started or finished, or with no task the run itself.
func (c *Core) Progress(id, task string, finished bool) error {
	at := slices.IndexFunc(c.Runs, func(run *Run) bool { return run.ID == id })
	if task == "" && finished {
		if at >= 0 {
			c.Runs = slices.Delete(c.Runs, at, at+1)
		}
		return nil
	}
	if at < 0 {
		if len(c.Runs) == MaxRuns {
			return ErrTooManyRuns
		}
		at, c.Runs = len(c.Runs), append(c.Runs, &Run{ID: id})
	}
	tasks := map[string]rules.Phase{}
	if task != "" {
		maps.Copy(tasks, c.Runs[at].Tasks)
		if tasks[task] = rules.During; finished {
			tasks[task] = rules.After
		}
	}
	c.Runs[at].Heard, c.Runs[at].Tasks = c.Clock, tasks
	return nil
}

// inPhase reports whether any run is in the rule's phase. A service with no run is before every task.
func (c *Core) inPhase(rule *rules.Rule) bool {
	if rule.Phase == "" || len(c.Runs) == 0 {
		return rule.Phase == "" || rule.Phase == rules.Before
	}
	return slices.ContainsFunc(c.Runs, func(run *Run) bool {
		phase, started := run.Tasks[rule.PhaseTask]
		return phase == rule.Phase || !started && rule.Phase == rules.Before
	})
}
