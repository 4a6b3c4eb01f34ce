// Package rules reads a reactor's rules file.
package rules

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tocsin/tocsin/client"
)

// Stopped is announced in place of a plan's name, so no plan may have it.
const Stopped = "stopped"

// maxWhereBytes is the most that brokers take for a subscription's condition.
const maxWhereBytes = 4096

// A File describes one composite service.
type File struct {
	// Dir is where commands run.
	Dir string
	// Service is what announcements concern.
	Service string
	// Channel is read for alerts, and Announce is written to.
	Channel, Announce string
	Publishers        []string
	// Settle is how long an alert must stay clear before the reactor goes back.
	Settle time.Duration
	Tasks  []Task
	// Plans are in order of preference.
	Plans []Plan
	Rules []Rule
}

// A Task is a step of the service. One from a BPMN file also answers to its label there.
type Task struct{ ID, Label string }

// A Plan binds every task to a component.
type Plan struct {
	Name string
	Bind map[string]string
}

// A Phase is a part of a run of the service, relative to one task.
type Phase string

// The phases. A rule without one always applies.
const (
	Before Phase = "before"
	During Phase = "during"
	After  Phase = "after"
)

// A Rule says what to do about alerts on the components of some tasks.
type Rule struct {
	Name          string
	Tasks         []string
	Type, Subtype string
	When          Condition
	// Per names an attribute whose values are raised and cleared apart.
	Per string
	// Expire ends an alert that has not been repeated for so long. Zero never does.
	Expire    time.Duration
	Phase     Phase
	PhaseTask string

	Recompose, Stop bool
	Do, Cleared     []Action
}

// An Action is an effect outside the reactor. It is stored with pending work, so its JSON is part of the state file.
type Action struct {
	Command    []string             `json:"command,omitempty"`
	Webhook    string               `json:"webhook,omitempty"`
	SecretFile string               `json:"secret_file,omitempty"`
	Notify     *client.Notification `json:"notify,omitempty"`
	Attempts   int                  `json:"attempts"`
	Timeout    time.Duration        `json:"timeout_ns"`
}

// Kind is the action's name in a rules file.
func (a Action) Kind() string {
	switch {
	case a.Command != nil:
		return "command"
	case a.Notify != nil:
		return "notify"
	}
	return "webhook"
}

// Task finds a task by its id, or else by a label that only it has.
func (f *File) Task(name string) (string, error) {
	var labelled, all []string
	for _, task := range f.Tasks {
		if task.ID == name {
			return name, nil
		} else if task.Label != "" && task.Label == tidy(name) {
			labelled = append(labelled, task.ID)
		}
		all = append(all, task.ID)
	}
	switch len(labelled) {
	case 0:
		return "", fmt.Errorf("there is no task %.80q; there are %.400q", name, all)
	case 1:
		return labelled[0], nil
	}
	return "", fmt.Errorf("several tasks are labelled %.80q: name one of %q", name, labelled)
}

// tidy undoes the line breaks that modellers put in a label to fit its box.
func tidy(label string) string { return strings.Join(strings.Fields(label), " ") }

// Uses reports whether a plan binds one of the rule's tasks to the component.
func (r *Rule) Uses(plan *Plan, component string) bool {
	return slices.ContainsFunc(r.Tasks, func(task string) bool { return plan.Bind[task] == component })
}

// Concerns reports whether a notification raises or clears an alert of a rule, under any plan.
func (f *File) Concerns(r *Rule, n *client.Notification) bool {
	return n.Type == r.Type && (r.Subtype == "" || n.Subtype == r.Subtype) &&
		slices.ContainsFunc(f.Plans, func(plan Plan) bool { return r.Uses(&plan, n.Service) })
}

// Query is the one subscription that the plans and rules need. Where brokers could not take so
// long a condition it selects more, and the reactor ignores the rest.
func (f *File) Query() client.Query {
	services, types := map[string]bool{}, map[string]bool{}
	for _, rule := range f.Rules {
		types[strconv.Quote(rule.Type)] = true
		for _, plan := range f.Plans {
			for _, task := range rule.Tasks {
				services[strconv.Quote(plan.Bind[task])] = true
			}
		}
	}
	list := func(set map[string]bool) string { return "[" + strings.Join(slices.Sorted(maps.Keys(set)), ",") + "]" }
	query := client.Query{Channel: f.Channel, Publishers: f.Publishers}
	for _, where := range []string{"e.type in " + list(types) + " && e.service in " + list(services), "e.type in " + list(types)} {
		if len(where) <= maxWhereBytes {
			query.Where = where
			break
		}
	}
	return query
}

// Fingerprint changes when the same history would leave other alerts standing.
func (f *File) Fingerprint() string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q %q %q\n", f.Service, f.Channel, f.Publishers, f.Plans)
	for _, r := range f.Rules {
		fmt.Fprintf(hash, "%q %q %q %q %q %q %d\n", r.Name, r.Tasks, r.Type, r.Subtype, r.When, r.Per, r.Expire)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}
