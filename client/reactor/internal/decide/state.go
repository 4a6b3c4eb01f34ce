// Package decide is the reactor's judgement, with no clock, disk or network of its own.
//
// The caller feeds a [Core] notifications in the ledger's order, the passing of time and the service's
// progress. It then stores the [State] together with the jobs from [Core.Drain], and only after
// that shows the plan or starts a job. So what a crash forgets has had no effect.
package decide

import (
	"slices"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/reactor/internal/rules"
)

// State is all that a core remembers. Its JSON is part of the state file.
type State struct {
	// Clock never goes back.
	Clock time.Time `json:"clock"`
	// Plan is the one in use, or last in use. It is empty before the first decision.
	Plan    string `json:"plan"`
	Stopped bool   `json:"stopped"`
	Reason  string `json:"reason"`
	// Since is when the plan last changed.
	Since  time.Time `json:"since"`
	Alerts []*Alert  `json:"alerts"`
	Runs   []*Run    `json:"runs"`
	// Jobs counts those that were ever made.
	Jobs uint64 `json:"jobs"`
	// Forgotten counts the alerts that were dropped at the limit.
	Forgotten uint64 `json:"forgotten"`
}

// An Alert is a rule's condition that holds on a component, or did until lately.
type Alert struct {
	Rule string `json:"rule"`
	// Raised is the latest notification that met the condition.
	Raised client.Delivery `json:"raised"`
	// Cleared is the first after it that did not. The alert is then settling, until Lifts.
	Cleared *client.Delivery `json:"cleared,omitempty"`
	// Lifts is when the alert is over, if that is known.
	Lifts time.Time `json:"lifts,omitzero"`
	// InForce is set once the rule's phase has come. It stays, so that the plan does not follow each run back and forth.
	InForce bool `json:"in_force"`
	// Acted is set once the rule has applied to the plan in use, and Answered while that was for Raised itself.
	Acted    bool `json:"acted"`
	Answered bool `json:"answered"`
}

func (a *Alert) standing() bool { return a.Cleared == nil }

// A Core applies one rules file.
type Core struct {
	State
	file *rules.File
	due  []Job
}

// New resumes from a state, which may have been made under other rules.
func New(file *rules.File, state State) *Core {
	c := &Core{State: state, file: file}
	c.Alerts = nil
	for _, old := range state.Alerts {
		rule := file.Rule(old.Rule)
		if rule == nil || !c.heeds(rule, &old.Raised) || c.find(rule, &old.Raised) != nil {
			continue
		}
		if holds, _ := rule.When.Holds(old.Raised.Value); holds {
			if old.standing() {
				old.Lifts = expiry(rule, &old.Raised)
			}
			c.Alerts = append(c.Alerts, old)
		}
	}
	// The cluster may have erased what still stands, so new and renamed rules hear of it here.
	for _, old := range state.Alerts {
		if old.standing() {
			c.record(old.Raised, func(rule *rules.Rule) bool {
				return !slices.ContainsFunc(state.Alerts, func(a *Alert) bool { return a.Rule == rule.Name })
			})
		}
	}
	return c
}

// Clone returns a core that shares nothing that changes, and has no jobs due.
func (c *Core) Clone() *Core {
	clone := &Core{State: c.State, file: c.file}
	clone.Alerts, clone.Runs = copies(c.Alerts), copies(c.Runs)
	return clone
}

func copies[T any](originals []*T) (all []*T) {
	for _, original := range originals {
		all = append(all, new(*original))
	}
	return all
}

// A Plan is what the running service is told.
type Plan struct {
	Service string `json:"service"`
	// Name and Tasks are empty while the service is stopped.
	Name    string            `json:"plan"`
	Stopped bool              `json:"stopped"`
	Tasks   map[string]string `json:"tasks"`
	Reason  string            `json:"reason"`
	Since   time.Time         `json:"since"`
}

// Current returns false until a plan of this file has been chosen.
func (c *Core) Current() (Plan, bool) {
	current := Plan{Service: c.file.Service, Stopped: c.Stopped, Tasks: map[string]string{}, Reason: c.Reason, Since: c.Since}
	plan := c.file.Plan(c.Plan)
	if plan != nil && !c.Stopped {
		current.Name, current.Tasks = plan.Name, plan.Bind
	}
	return current, plan != nil
}

// inUse is the best plan until one has been chosen.
func (c *Core) inUse() *rules.Plan {
	if plan := c.file.Plan(c.Plan); plan != nil {
		return plan
	}
	return &c.file.Plans[0]
}
