package reactor

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/tocsin/tocsin/client/reactor/internal/decide"
)

// An Event is an action that has come due, or a change of plan.
type Event struct{ job decide.Job }

// MarshalJSON writes what commands and webhooks are sent.
func (e Event) MarshalJSON() ([]byte, error) { return json.Marshal(e.job.Event) }

// String is one line for people. It quotes alerts, so escape it for a terminal.
func (e Event) String() string {
	event, action := e.job.Event, e.job.Action
	var what string
	switch {
	case event.Cause != decide.Changed:
		what = fmt.Sprintf("%s %s on %s (offset %d): %s", event.Rule, event.Cause, event.Alert.Service, event.Alert.Offset, event.Action)
		if action.Command != nil {
			what += " " + strings.Join(action.Command, " ")
		}
	case event.Plan.Stopped:
		what = "stopped: " + event.Plan.Reason
	default:
		what = fmt.Sprintf("plan %s: %s", event.Plan.Name, event.Plan.Reason)
	}
	return event.Time.Format(time.RFC3339) + "  " + what
}
