package refresh

import (
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/signing"
)

// Config describes one refresher. Cluster, Credentials, Cloud and Dir are required.
type Config struct {
	Cluster     *signing.Cluster
	Credentials *signing.Credentials
	Cloud       cloud.Cloud
	// Dir holds the journal and the evidence. Only one refresher can have it open.
	Dir      string
	Timeouts Timeouts
	// KeepSuspects is how many evicted suspects to keep, cut off, for forensics. Beyond it the oldest is deleted.
	KeepSuspects int
	// Logger, Metrics and OnEvent may be nil.
	Logger  *slog.Logger
	Metrics prometheus.Registerer
	// OnEvent is called for one event at a time, and the refresher waits for it. If it cancels
	// the context of [Refresher.Run], no further step is taken, as if the process had been killed.
	OnEvent func(Event)
	Seams   Seams
}

// Timeouts say how patient the refresher is. A zero field takes its default.
type Timeouts struct {
	// Election is the brokers' election timeout, which the refresher gives to those that it boots.
	// The default is 500 ms.
	Election time.Duration `yaml:"election"`
	// Poll is the time between questions to each broker. The default is one Election.
	Poll time.Duration `yaml:"poll"`
	// Stall is how long the canary may take before the epoch has failed. It doubles
	// with each failed epoch, and grows on a slow cluster. The default is five Elections.
	Stall time.Duration `yaml:"stall"`
	// Dead is how long a broker whose server runs may be silent before it is replaced.
	// The default is twenty Elections.
	Dead time.Duration `yaml:"dead"`
	// Boot is how long a replacement may take to answer, and then go without
	// progress in copying the ledger. The default is ten minutes.
	Boot time.Duration `yaml:"boot"`
}

// Seams are where tests and the simulator stand in for the world. The zero value is the real world.
type Seams struct {
	// Now gives the time for ages, schedules, expiry and everything that is signed. Timeouts use real timers.
	Now func() time.Time
	// DialOptions apply to connections to peer ports and public ports, whose target is "passthrough:///" and the address.
	DialOptions []grpc.DialOption
}
