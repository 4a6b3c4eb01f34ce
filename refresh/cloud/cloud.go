// Package cloud is what the refresher needs of a place that runs brokers.
package cloud

import (
	"context"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
)

// A Cloud runs the servers of one cluster, and touches nothing else.
//
// The refresher may be killed during any call and will repeat it, so every method
// is idempotent by instance name. Calls for different instances may be concurrent.
type Cloud interface {
	// Boot returns once the instance's server runs; its broker may not answer yet. A failed
	// Boot may leave parts behind, which List shows and Delete removes.
	Boot(ctx context.Context, spec Spec) (Server, error)
	// List returns every instance of which any part exists.
	List(ctx context.Context) ([]Server, error)
	// MoveAddress makes a slot's public address lead to the instance, and to no other.
	MoveAddress(ctx context.Context, slot int, instance string) error
	// Quarantine cuts the instance off from the network and keeps its disk.
	Quarantine(ctx context.Context, instance string) error
	// Delete returns once no part of the instance is left. It never releases a public address.
	Delete(ctx context.Context, instance string) error
}

// A Checker is a [Cloud] that can tell, without booting anything, what would keep it from running the cluster.
type Checker interface {
	Check(ctx context.Context, images, zones []string) error
}

// A Resumer is a [Cloud] whose servers stop with the refresher's own machine. The refresher calls Resume when it starts,
// since without a quorum it could replace none of them.
type Resumer interface {
	// Resume starts every stopped server again on its own disk, but for those in quarantine.
	Resume() error
}

// A Resizer is a Cloud that must know the slots' public addresses beforehand.
type Resizer interface {
	Resize(ctx context.Context, addresses []string) error
}

// A LogReader is a [Cloud] that can read what a broker has logged, even after it has stopped.
type LogReader interface {
	// ReadLog returns about the last 16 KiB of it, or "" if there is nothing to read.
	ReadLog(ctx context.Context, instance string) (string, error)
}

// A Spec asks for one server.
type Spec struct {
	// Broker names the slot and the instance. The cloud adds the addresses to listen
	// on, and runs `tocsin node --config FILE --dir DIR` with it as JSON in FILE.
	Broker *peerapi.BrokerConfig
	// UserData, if not empty, is what the server runs instead of a broker. Broker then has only the slot and the instance.
	UserData string
	// Image and Zone are empty for the cloud's default.
	Image, Zone string
	// Replaces is the instance whose host to avoid, or empty.
	Replaces string
}

// A State is how a server is doing, as far as the cloud knows.
type State string

// The states of a server.
const (
	Booting State = "booting"
	Running State = "running"
	// Stopped servers have failed, exited, or exist only in part.
	Stopped     State = "stopped"
	Quarantined State = "quarantined"
	// Unreachable servers are in a part of the cloud that does not answer. They may run, or not exist at all.
	Unreachable State = "unreachable"
)

// A Server is one instance.
type Server struct {
	Instance string
	Slot     int
	State    State
	// PeerAddress is the host:port at which peers and the refresher reach its broker.
	PeerAddress string
	// HoldsAddress is true if its slot's public address leads to it.
	HoldsAddress      bool
	Host, Image, Zone string
	Created           time.Time
	// Problem says why it is Unreachable.
	Problem string
	// PID and Dir are set for a local process.
	PID int
	Dir string
}
