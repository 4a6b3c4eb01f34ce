package decide

import (
	"fmt"

	"github.com/tocsin/tocsin/client/reactor/internal/rules"
)

// Decide chooses the plan. It leaves a plan at once, but returns to one only when its alerts have settled.
func (c *Core) Decide() {
	c.trigger()
	from := c.inUse()
	_, started := c.Current()
	to, reason := c.choose(from)
	if started && (to == nil && c.Stopped || to == from && !c.Stopped) {
		return
	}
	previous, change := c.label(), "recomposed"
	switch {
	case to == nil:
		change = "stopped"
	case !started:
		change = "started"
	case c.Stopped:
		change = "resumed"
	}
	c.Plan, c.Stopped, c.Reason, c.Since = from.Name, to == nil, reason, c.Clock
	if to != nil {
		c.Plan = to.Name
	}
	c.announce(change, previous)
	c.trigger()
}

// label is the plan as it is announced.
func (c *Core) label() string {
	if c.Stopped {
		return rules.Stopped
	}
	return c.Plan
}

// choose returns nil if the service must stop.
func (c *Core) choose(from *rules.Plan) (*rules.Plan, string) {
	for _, alert := range c.Alerts {
		if c.file.Rule(alert.Rule).Stop && alert.Acted && (alert.standing() || c.Stopped) {
			return nil, describe(alert)
		}
	}
	threat := c.affecting(from, false)
	for i := range c.file.Plans {
		plan := &c.file.Plans[i]
		stays := plan == from && threat == nil && !c.Stopped
		switch {
		case !stays && c.affecting(plan, true) != nil:
		case threat != nil && !c.Stopped:
			return plan, describe(threat)
		default:
			return plan, "no alert stands against this plan"
		}
	}
	if c.Stopped {
		return nil, c.Reason
	}
	// A plan whose alerts have only just cleared is still better than none.
	for i := range c.file.Plans {
		if plan := &c.file.Plans[i]; c.affecting(plan, false) == nil {
			return plan, describe(threat)
		}
	}
	return nil, describe(threat) + ", and no other plan is safe"
}

// affecting returns an alert that rules a plan out, or nil.
func (c *Core) affecting(plan *rules.Plan, settlingToo bool) *Alert {
	for _, alert := range c.Alerts {
		if !alert.InForce || !alert.standing() && !settlingToo {
			continue
		}
		if rule := c.file.Rule(alert.Rule); (rule.Recompose || rule.Stop) && rule.Uses(plan, alert.Raised.Service) {
			return alert
		}
	}
	return nil
}

func describe(alert *Alert) string {
	what := alert.Raised.Subtype
	if what == "" {
		what = alert.Raised.Type
	}
	return fmt.Sprintf("%.200s (%.80s) on %s", what, alert.Raised.Value, alert.Raised.Service)
}
