package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/reactor/internal/rules"
)

// MaxAlerts bounds those of one rule on one component, whose subtypes are the publishers' to choose.
const MaxAlerts = 256

// Observe takes a new notification, and makes the actions due that it calls for under the plan in use.
func (c *Core) Observe(d client.Delivery) {
	c.Recall(d)
	c.trigger()
}

// Recall takes a notification from before the reactor's time. It leads to actions only if it is left standing.
func (c *Core) Recall(d client.Delivery) {
	c.Advance(d.Time)
	c.record(d, func(*rules.Rule) bool { return true })
	c.Advance(c.Clock)
}

func (c *Core) record(d client.Delivery, wanted func(*rules.Rule) bool) {
	for i := range c.file.Rules {
		rule := &c.file.Rules[i]
		if !c.heeds(rule, &d) || !wanted(rule) {
			continue
		}
		holds, known := rule.When.Holds(d.Value)
		switch alert := c.find(rule, &d); {
		case !known:
		case alert != nil && !newer(&d, cmp.Or(alert.Cleared, &alert.Raised)):
		case holds:
			if alert == nil {
				alert = c.add(rule, d.Service)
			}
			alert.Raised, alert.Cleared, alert.Answered, alert.Lifts = d, nil, false, expiry(rule, &d)
		case alert != nil && alert.standing():
			alert.Cleared, alert.Lifts = &d, c.Clock.Add(c.file.Settle)
		}
	}
}

// heeds leaves out what this service's reactor published, which could otherwise feed on itself.
func (c *Core) heeds(rule *rules.Rule, d *client.Delivery) bool {
	return c.file.Concerns(rule, &d.Notification) && d.Attributes[ownAttribute] != client.Text(c.file.Service) &&
		(c.file.Publishers == nil || slices.Contains(c.file.Publishers, d.Publisher))
}

func expiry(rule *rules.Rule, d *client.Delivery) time.Time {
	if rule.Expire == 0 {
		return time.Time{}
	}
	return d.Time.Add(rule.Expire)
}

// newer goes by time first, since offsets can repeat after a cluster is restored.
func newer(d, than *client.Delivery) bool {
	return cmp.Or(d.Time.Compare(than.Time), cmp.Compare(d.Offset, than.Offset)) > 0
}

func (c *Core) find(rule *rules.Rule, d *client.Delivery) *Alert {
	for _, alert := range c.Alerts {
		if old := &alert.Raised; alert.Rule == rule.Name && old.Service == d.Service && old.Subtype == d.Subtype &&
			old.Attributes[rule.Per].String() == d.Attributes[rule.Per].String() {
			return alert
		}
	}
	return nil
}

// add makes room by forgetting the oldest alert of the rule on the component, which the others keep affected.
func (c *Core) add(rule *rules.Rule, component string) *Alert {
	count, oldest := 0, -1
	for i, alert := range c.Alerts {
		if alert.Rule == rule.Name && alert.Raised.Service == component {
			if count++; oldest < 0 || newer(&c.Alerts[oldest].Raised, &alert.Raised) {
				oldest = i
			}
		}
	}
	if count >= MaxAlerts {
		c.Alerts, c.Forgotten = slices.Delete(c.Alerts, oldest, oldest+1), c.Forgotten+1
	}
	alert := &Alert{Rule: rule.Name}
	c.Alerts = append(c.Alerts, alert)
	return alert
}

// Advance moves the clock on, and ends the alerts and runs whose time is over.
func (c *Core) Advance(now time.Time) {
	if now.After(c.Clock) {
		c.Clock = now.UTC()
	}
	c.Alerts = slices.DeleteFunc(c.Alerts, func(alert *Alert) bool {
		lifted := !alert.Lifts.IsZero() && !alert.Lifts.After(c.Clock)
		if lifted && alert.Acted {
			c.queue(alert, Cleared, c.file.Rule(alert.Rule).Cleared)
		}
		return lifted
	})
	c.Runs = slices.DeleteFunc(c.Runs, func(run *Run) bool { return !run.abandoned().After(c.Clock) })
}

// NextChange returns when time alone will next change something, or the zero time.
func (c *Core) NextChange() (next time.Time) {
	consider := func(at time.Time) {
		if !at.IsZero() && (next.IsZero() || at.Before(next)) {
			next = at
		}
	}
	for _, alert := range c.Alerts {
		consider(alert.Lifts)
	}
	for _, run := range c.Runs {
		consider(run.abandoned())
	}
	return next
}

// trigger applies each rule whose phase has come to its standing alerts.
func (c *Core) trigger() {
	plan := c.inUse()
	for _, alert := range c.Alerts {
		if !alert.standing() || alert.Answered {
			continue
		}
		if rule := c.file.Rule(alert.Rule); c.inPhase(rule) {
			if alert.InForce = true; rule.Uses(plan, alert.Raised.Service) {
				alert.Acted, alert.Answered = true, true
				c.queue(alert, Raised, rule.Do)
			}
		}
	}
}
