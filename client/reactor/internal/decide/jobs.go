package decide

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/reactor/internal/rules"
)

// The causes of a job.
const (
	Raised  = "raised"
	Cleared = "cleared"
	Changed = "changed"
)

const (
	// ownAttribute marks what a reactor publishes with its service's name.
	ownAttribute = "reactor"
	planSubtype  = "Plan"
)

// An Event is what an action is told.
type Event struct {
	// Key is the same at every attempt, and differs for every other action.
	Key    string    `json:"key"`
	Time   time.Time `json:"time"`
	Cause  string    `json:"cause"`
	Action string    `json:"action"`
	Rule   string    `json:"rule,omitempty"`
	// Alert raised the rule, and Cleared cleared it unless it expired.
	Alert   *client.Delivery `json:"alert,omitempty"`
	Cleared *client.Delivery `json:"cleared,omitempty"`
	// Plan is the one that followed.
	Plan Plan `json:"plan"`
}

// A Job is one action that is due. Those of a lane must be done in order.
type Job struct {
	Lane   string       `json:"lane"`
	Action rules.Action `json:"action"`
	Event  Event        `json:"event"`
}

// queue gives a rule one lane for each destination, so that a receiver never hears "cleared" before "raised".
func (c *Core) queue(alert *Alert, cause string, actions []rules.Action) {
	raised := alert.Raised
	for _, action := range actions {
		destination := action.Webhook
		if action.Command != nil {
			destination = action.Command[0]
		} else if action.Notify != nil {
			notice := *action.Notify
			notice.Attributes = map[string]client.Value{"rule": client.Text(alert.Rule), "component": client.Text(raised.Service)}
			action.Notify = &notice
		}
		c.due = append(c.due, Job{
			Lane: digest(alert.Rule, destination), Action: action,
			Event: Event{Time: c.Clock, Cause: cause, Action: action.Kind(), Rule: alert.Rule, Alert: &raised, Cleared: alert.Cleared},
		})
	}
}

func (c *Core) announce(change, previous string) {
	n := &client.Notification{
		Channel: c.file.Announce, Service: c.file.Service, Type: client.ServiceChange, Subtype: planSubtype, Value: client.Text(c.label()),
		Attributes: map[string]client.Value{"change": client.Text(change), "reason": client.Text(c.Reason)},
	}
	if previous != "" {
		n.Attributes["previous"] = client.Text(previous)
	}
	c.due = append(c.due, Job{
		Lane: Changed, Action: rules.Action{Notify: n, Attempts: rules.DefaultAttempts, Timeout: rules.DefaultTimeout},
		Event: Event{Time: c.Clock, Cause: Changed, Action: "announce"},
	})
}

// Drain returns the jobs that have come due since it was last called.
func (c *Core) Drain() []Job {
	jobs := c.due
	c.due = nil
	plan, _ := c.Current()
	for i := range jobs {
		c.Jobs++
		event := &jobs[i].Event
		// The count alone would repeat after the state folder was lost or put back from a copy.
		event.Key = digest(c.file.Service, fmt.Sprint(c.Jobs, event.Time.UnixNano()), event.Rule, event.Cause,
			cmp.Or(event.Alert, new(client.Delivery)).Cursor.String())
		event.Plan = plan
		if n := jobs[i].Action.Notify; n != nil {
			n.ID, n.Attributes[ownAttribute] = event.Key, client.Text(c.file.Service)
		}
	}
	return jobs
}

func digest(parts ...string) string {
	hash := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%x", hash[:16])
}
