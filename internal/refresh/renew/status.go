package renew

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tocsin/tocsin/internal/disk"
	"github.com/tocsin/tocsin/internal/refresh/journal"
)

const (
	statusFile    = "status.json"
	statusVersion = 1
)

// A Status is what the latest round found.
type Status struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	// Running is true if the service is being renewed now. If not, the rest may be old.
	Running bool `json:"running"`
	// Healthy is true if every slot has a healthy member.
	Healthy bool `json:"healthy"`
	// Overdue is true if a member has passed its maximum age.
	Overdue bool           `json:"overdue"`
	Servers []ServerStatus `json:"servers"`
	// Waiting says what holds up the next step, if anything does.
	Waiting       string    `json:"waiting,omitempty"`
	NextTurn      time.Time `json:"next_turn,omitzero"`
	Replacements  uint64    `json:"replacements"`
	LastError     string    `json:"last_error,omitempty"`
	LastErrorTime time.Time `json:"last_error_time,omitzero"`
}

// A ServerStatus is one server, whose role is candidate, member, retired or discarded.
type ServerStatus struct {
	Slot     int       `json:"slot"`
	Instance string    `json:"instance"`
	Address  string    `json:"address"`
	Role     string    `json:"role"`
	Born     time.Time `json:"born"`
	Health   string    `json:"health"`
	Problem  string    `json:"problem,omitempty"`
}

// ReadStatus returns the status in a service's folder.
func ReadStatus(dir string) (status Status, err error) {
	path := filepath.Join(dir, statusFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return status, fmt.Errorf("%s has no status: the service has not been started", dir)
	} else if err != nil {
		return status, err
	}
	if json.Unmarshal(text, &status) != nil || status.Version != statusVersion {
		return status, fmt.Errorf("%s is damaged, or not of version %d", path, statusVersion)
	}
	status.Running, err = disk.Locked(filepath.Join(dir, "lock"))
	return status, err
}

func (r *renewer) report() error {
	s, m := &r.status, r.metrics
	s.Version, s.Time, s.Running, s.Servers, s.Overdue = statusVersion, time.Now(), true, []ServerStatus{}, false
	s.Healthy, s.NextTurn, s.Replacements = r.census().healthy == r.Members, r.state.Turn, r.state.Replacements
	for _, server := range r.state.Instances {
		seen := r.sight(server)
		s.Servers = append(s.Servers, ServerStatus{server.Slot, server.Name, hostOf(server), string(server.Role), server.Born, string(seen.health), seen.problem})
		limit := r.Schedule.AgeLimit(r.Members)
		s.Overdue = s.Overdue || server.Role == journal.Member && limit != 0 && time.Since(server.Born) > limit
	}
	slices.SortStableFunc(s.Servers, func(a, b ServerStatus) int { return a.Slot - b.Slot })

	for slot := 1; slot <= r.Members; slot++ {
		member, label := r.member(slot), strconv.Itoa(slot)
		m.healthy.WithLabelValues(label).Set(number(member != nil && r.sight(member).health == healthy))
		if member != nil {
			m.born.WithLabelValues(label).Set(float64(member.Born.Unix()))
		}
	}
	m.heartbeat.SetToCurrentTime()
	m.overdue.Set(number(s.Overdue))
	m.replacements.Set(float64(s.Replacements))

	text, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return disk.Replace(filepath.Join(r.Dir, statusFile), append(text, '\n'), 0o600)
}

func number(truth bool) float64 {
	if truth {
		return 1
	}
	return 0
}

type metrics struct {
	heartbeat, overdue, replacements prometheus.Gauge
	healthy, born                    *prometheus.GaugeVec
	events, hookErrors               *prometheus.CounterVec
	cloudErrors                      prometheus.Counter
}

// newMetrics registers nothing if registry is nil.
func newMetrics(registry prometheus.Registerer) *metrics {
	factory := promauto.With(registry)
	gauge := func(name, help string) prometheus.GaugeOpts {
		return prometheus.GaugeOpts{Namespace: "tocsin_renew", Name: name, Help: help}
	}
	counter := func(name, help string) prometheus.CounterOpts { return prometheus.CounterOpts(gauge(name, help)) }
	return &metrics{
		heartbeat:    factory.NewGauge(gauge("heartbeat_timestamp_seconds", "When the last round ended.")),
		overdue:      factory.NewGauge(gauge("overdue", "1 if a member has passed its maximum age.")),
		replacements: factory.NewGauge(gauge("replacements", "Members replaced since the journal began.")),
		healthy:      factory.NewGaugeVec(gauge("member_healthy", "1 if the slot has a healthy member."), []string{"slot"}),
		born:         factory.NewGaugeVec(gauge("member_boot_timestamp_seconds", "When the boot of the slot's member began."), []string{"slot"}),
		events:       factory.NewCounterVec(counter("events_total", "Steps taken."), []string{"kind"}),
		hookErrors:   factory.NewCounterVec(counter("hook_errors_total", "Runs of a hook that failed, hung or printed nonsense."), []string{"hook"}),
		cloudErrors:  factory.NewCounter(counter("cloud_errors_total", "Calls to the cloud that failed.")),
	}
}
