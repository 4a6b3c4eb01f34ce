package client

import (
	"context"
	"errors"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

// Status is the cluster as its brokers describe it.
type Status struct {
	// Roster is the highest that the client has verified.
	Roster *signing.Roster
	// Brokers[i] is slot i+1.
	Brokers []BrokerStatus
	// Leader is the slot that f+1 brokers name, or 0.
	Leader int
	// Time is the median of the brokers' clocks.
	Time time.Time
	// Report is the refresher's latest verified heartbeat, or nil.
	Report *api.Report
}

// BrokerStatus is one slot's answer.
type BrokerStatus struct {
	Slot int
	// Head is nil, and Err says why, unless the broker signed it under the status's roster.
	Head *api.Head
	Err  error
}

// Status asks every broker once, and waits a few seconds for those that are silent.
// It fails only if none shows a valid roster.
func (c *Client) Status(ctx context.Context) (*Status, error) {
	found := c.survey(ctx, min(c.options.Timeout, 2*surveyPatience), surveyPatience/2, func(*survey) bool { return false })
	status := &Status{Roster: found.roster, Leader: found.leader(), Time: found.clock()}
	reached, reportSerial := false, uint64(0)
	for _, got := range found.answers {
		broker := BrokerStatus{Slot: got.slot, Head: got.head}
		if got.err != nil {
			broker.Err = errors.New(brief(got.err))
		}
		status.Brokers = append(status.Brokers, broker)
		reached = reached || got.roster != nil
		if got.report == nil || found.roster == nil {
			continue
		}
		report, delegation, err := c.cluster.VerifyReport(got.report)
		if err != nil || delegation.Serial < max(reportSerial, found.roster.Delegation.Serial) {
			continue
		}
		if delegation.Serial > reportSerial || report.Time > status.Report.GetTime() {
			status.Report, reportSerial = report, delegation.Serial
		}
	}
	if !reached {
		return nil, c.unavailable(ctx, "", found.trouble())
	}
	return status, nil
}

// unavailable is the error for too few answers, unless the caller has stopped the work.
func (c *Client) unavailable(ctx context.Context, reason, detail string) error {
	if c.ctx.Err() != nil {
		return ErrClosed
	}
	return withContext(ctx, &Error{ErrUnavailable, reason, detail})
}
