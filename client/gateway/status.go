package gateway

import (
	"net/http"
	"time"
)

type clusterStatus struct {
	Epoch     uint64           `json:"epoch"`
	Leader    int              `json:"leader"`
	Time      time.Time        `json:"time"`
	Brokers   []brokerStatus   `json:"brokers"`
	Refresher *refresherStatus `json:"refresher,omitempty"`
}

type brokerStatus struct {
	Slot        int      `json:"slot"`
	Instance    string   `json:"instance"`
	AgeSeconds  *float64 `json:"age_seconds,omitempty"`
	Healthy     bool     `json:"healthy"`
	Problem     string   `json:"problem,omitempty"`
	Suspicion   string   `json:"suspicion,omitempty"`
	Replacement string   `json:"replacement,omitempty"`
}

type refresherStatus struct {
	Heard        time.Time `json:"heard"`
	Stale        bool      `json:"stale"`
	Activity     string    `json:"activity,omitempty"`
	Paused       bool      `json:"paused"`
	NextRefresh  time.Time `json:"next_refresh,omitzero"`
	Overdue      string    `json:"overdue,omitempty"`
	Replacements uint64    `json:"replacements"`
	Warnings     []string  `json:"warnings,omitempty"`
}

// A heartbeat of the refresher is stale after this many of its intervals, and no sooner than staleReportFloor.
const (
	staleReportIntervals = 5
	staleReportFloor     = 5 * time.Second
)

func (g *Gateway) getStatus(w http.ResponseWriter, r *http.Request) error {
	status, err := g.client.Status(r.Context())
	if err != nil {
		return err
	}
	shown := clusterStatus{Epoch: status.Roster.Epoch, Leader: status.Leader, Time: status.Time.UTC()}
	if report := status.Report; report != nil {
		heard := time.Unix(0, report.Time).UTC()
		shown.Refresher = &refresherStatus{
			Heard: heard, Stale: status.Time.Sub(heard) > max(staleReportFloor, staleReportIntervals*time.Duration(report.Interval)),
			Activity: report.Activity, Paused: report.Paused, Overdue: report.Overdue, Replacements: report.Replacements, Warnings: report.Warnings,
		}
		if report.NextRefresh != 0 {
			shown.Refresher.NextRefresh = time.Unix(0, report.NextRefresh).UTC()
		}
	}
	for i, answer := range status.Brokers {
		broker := brokerStatus{Slot: answer.Slot, Instance: status.Roster.Members[i].Instance, Problem: answer.Head.GetFault()}
		if answer.Err != nil {
			broker.Problem = answer.Err.Error()
		}
		for _, slot := range status.Report.GetSlots() {
			if slot.Instance != broker.Instance {
				continue
			}
			if age := max(0, status.Time.Sub(time.Unix(0, slot.Created)).Seconds()); slot.Created != 0 {
				broker.AgeSeconds = &age
			}
			broker.Suspicion, broker.Replacement = slot.Suspicion, slot.Replacement
			if broker.Problem == "" && !shown.Refresher.Stale {
				broker.Problem = slot.Problem
			}
		}
		broker.Healthy = broker.Problem == ""
		shown.Brokers = append(shown.Brokers, broker)
	}
	return writeJSON(w, http.StatusOK, shown)
}
