package consensus

import (
	"log/slog"
	"net"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/signing"
)

// DefaultElectionTimeout suits brokers that are at most some tens of milliseconds apart.
const DefaultElectionTimeout = 500 * time.Millisecond

const minElectionTimeout = 10 * time.Millisecond

// Config describes one replica.
type Config struct {
	Cluster  *signing.Cluster
	Slot     int
	Instance string
	// Token is the one-time secret with which the refresher recognises this server.
	Token []byte
	Dir   string
	// Listener is the peer port. The replica closes it.
	Listener net.Listener
	Machine  Machine
	// Semantics is the highest semantics version that Machine implements.
	Semantics uint32
	// ElectionTimeout is how long followers wait for a silent leader. Other timeouts scale with it.
	ElectionTimeout time.Duration
	// Down, if set, returns the slots that gossip takes for down. It is passed to the refresher.
	Down func() []int
	// Logger and Metrics may be nil.
	Logger  *slog.Logger
	Metrics prometheus.Registerer
	Seams   Seams
}

// Seams are where tests and the simulator stand in for the world. The zero value is the real world.
type Seams struct {
	FS  vfs.FS
	Now func() time.Time
	// NewEpochKey makes the signing key for an epoch. It must return a key of its own, which the replica will erase.
	NewEpochKey func(signing.Rank) *signing.PrivateKey
	// ServerOptions apply to the peer port.
	ServerOptions []grpc.ServerOption
	// DialOptions apply to connections to peers, whose target is "passthrough:///" and the peer address.
	DialOptions []grpc.DialOption
}
