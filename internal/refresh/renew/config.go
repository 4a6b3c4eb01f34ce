package renew

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/schedule"
	"github.com/tocsin/tocsin/signing"
)

const (
	// fewestMembers is the smallest service that keeps a majority without one.
	fewestMembers = 3
	mostMembers   = 15
)

// Config describes one service. docs/renew.md explains each setting.
type Config struct {
	Name    string
	Members int
	// Cloud must have been opened for the [Identity] of Name.
	Cloud cloud.Cloud
	// Dir holds the journal and the status.
	Dir      string
	Schedule schedule.Settings
	// DeleteFirst takes a member out before its successor is booted.
	DeleteFirst bool
	// A new server gets either Start, a shell script that is told who it is, or UserData as it stands.
	Start, UserData string
	// The hooks are commands that run on this machine, in HookDir.
	Healthy, Join, Leave []string
	HookDir              string
	Timeouts             Timeouts

	// Announce, Logger and Metrics may be nil. Announce is called for each replacement until it succeeds,
	// and may be called once more after a crash.
	Announce func(context.Context, Replacement) error
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// A Replacement is a new member that has become healthy. Replaces is empty if its slot was vacant.
type Replacement struct {
	Slot                       int
	Instance, Replaces, Reason string
}

// Timeouts say how patient to be. A zero field takes its default.
type Timeouts struct {
	// Poll is the pause between looks at the service: 5 s.
	Poll time.Duration `yaml:"poll"`
	// Hook bounds one run of a hook: a minute.
	Hook time.Duration `yaml:"hook"`
	// Dead is how long a member may be down before it is replaced: a minute.
	Dead time.Duration `yaml:"dead"`
	// Boot bounds a call to the cloud, and then the time for a new server to join and become healthy: ten minutes.
	Boot time.Duration `yaml:"boot"`
}

// Identity stands for a service where a cloud expects a cluster. It has no slots, as a service has no public addresses.
// It follows from the name alone, so the servers are found again if the journal is lost.
func Identity(name string) *signing.Cluster {
	sum := sha256.Sum256([]byte("tocsin renew " + name))
	return &signing.Cluster{ID: signing.ClusterID(sum[:len(signing.ClusterID{})])}
}

var serviceName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,62}$`)

// Validate says what is wrong with the configuration, by the names that the file uses. It does not look at Cloud.
func (c Config) Validate() error {
	switch t := c.Timeouts; {
	case !serviceName.MatchString(c.Name):
		return fmt.Errorf(`the setting "name" needs up to 63 lower-case letters, digits, dots and dashes, not %q`, c.Name)
	case c.Members < fewestMembers || c.Members > mostMembers:
		return fmt.Errorf(`the setting "members" must be from %d to %d, not %d`, fewestMembers, mostMembers, c.Members)
	case c.Dir == "":
		return errors.New(`the setting "dir" is required`)
	case (c.Start == "") == (c.UserData == ""):
		return errors.New(`exactly one of the settings "start" and "user_data" is required`)
	case len(c.Healthy) == 0 || len(c.Join) == 0 || len(c.Leave) == 0:
		return errors.New(`the settings "healthy", "join" and "leave" are required; one with nothing to do can be ["true"]`)
	case c.Schedule.Spares > 1 || c.Schedule.SpareMaxAge != 0:
		return errors.New(`members are replaced one at a time, so leave out "schedule.spares" and "schedule.spare_max_age"`)
	case min(t.Poll, t.Hook, t.Dead, t.Boot) < 0:
		return errors.New("a timeout cannot be negative")
	}
	return c.Schedule.Validate(c.Members)
}

func (t Timeouts) withDefaults() Timeouts {
	return Timeouts{cmp.Or(t.Poll, 5*time.Second), cmp.Or(t.Hook, time.Minute), cmp.Or(t.Dead, time.Minute), cmp.Or(t.Boot, 10*time.Minute)}
}

// FindHooks fails if the program of a hook is not there to be run. It runs none.
func (c Config) FindHooks() error {
	for _, command := range [][]string{c.Healthy, c.Join, c.Leave} {
		program := command[0]
		if strings.Contains(program, "/") && !filepath.IsAbs(program) {
			program = cmp.Or(c.HookDir, ".") + "/" + program
		}
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("a hook cannot be run: %w", err)
		}
	}
	return nil
}
