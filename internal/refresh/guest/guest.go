// Package guest holds what the clouds agree on about a server: its name, and its broker's configuration.
package guest

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

// MostSlots is the size to which a cluster can grow. Settings may name slots up to it before the cluster has them.
const MostSlots = 7

// LogBytes is how much of the end of a log is worth reading. It has room for the stack of a panic.
const LogBytes = 16 << 10

var plainName = regexp.MustCompile(`^[a-z0-9-]{1,63}$`)

// Prefix starts the name of each of a cluster's instances.
func Prefix(cluster signing.ClusterID) string { return fmt.Sprintf("tocsin-%.8s-", cluster) }

// Owns reports whether the name is one that the cluster could have given. Such a name is safe in a path or a command.
func Owns(cluster signing.ClusterID, instance string) bool {
	return strings.HasPrefix(instance, Prefix(cluster)) && plainName.MatchString(instance)
}

// A Cluster is the one that a cloud serves. It may grow while calls are under way.
type Cluster struct {
	ID    signing.ClusterID
	slots atomic.Pointer[[]string]
}

// NewCluster starts from the cluster file.
func NewCluster(file *signing.Cluster) *Cluster {
	c := &Cluster{ID: file.ID}
	c.Resize(file.Slots)
	return c
}

// Slots returns the public addresses, which the caller must not change.
func (c *Cluster) Slots() []string { return *c.slots.Load() }

// Resize sets the public addresses.
func (c *Cluster) Resize(addresses []string) {
	addresses = slices.Clone(addresses)
	c.slots.Store(&addresses)
}

// Address returns a slot's public address, or "" if there is no such slot.
func (c *Cluster) Address(slot int) string {
	if slots := c.Slots(); slot >= 1 && slot <= len(slots) {
		return slots[slot-1]
	}
	return ""
}

// Config returns the file for `tocsin node`, for a broker that listens on all of its server's addresses.
// A metricsPort of 0 serves no metrics.
func Config(cluster *Cluster, broker *peerapi.BrokerConfig, peerPort, metricsPort int) ([]byte, error) {
	address := cluster.Address(int(broker.Slot))
	if address == "" {
		return nil, fmt.Errorf("the cluster has no slot %d", broker.Slot)
	}
	_, publicPort, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	broker = proto.CloneOf(broker)
	broker.PublicListen, broker.PeerListen = "0.0.0.0:"+publicPort, "0.0.0.0:"+strconv.Itoa(peerPort)
	if metricsPort != 0 {
		broker.MetricsListen = "0.0.0.0:" + strconv.Itoa(metricsPort)
	}
	return protojson.MarshalOptions{UseProtoNames: true}.Marshal(broker)
}
