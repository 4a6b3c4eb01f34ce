package refresh_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/signing"
)

// A world is a cloud of real brokers, with their disks and their network in memory.
type world struct {
	cluster *signing.Cluster
	// before sees each call that changes the cloud, and may fail it.
	before func(call, instance string, spec cloud.Spec) error

	mu        sync.Mutex
	servers   map[string]*server
	listeners map[string]*listener
	wires     []wire
	// sides splits the network: parties on different sides cannot talk. Most are on side 0.
	sides map[string]int
	// unrouted is an address that takes no new connection.
	unrouted atomic.Pointer[string]
	// log is what every broker has logged.
	log atomic.Pointer[string]
	// syncDelay slows every disk.
	syncDelay atomic.Int64
}

type server struct {
	cloud.Server
	config *peerapi.BrokerConfig
	disk   *vfs.MemFS
	node   *node.Node
}

type wire struct {
	from, to string
	conn     net.Conn
}

type listener struct {
	*bufconn.Listener
	world          *world
	address, owner string
}

func (l *listener) Close() error {
	l.world.mu.Lock()
	defer l.world.mu.Unlock()
	if l.world.listeners[l.address] == l {
		delete(l.world.listeners, l.address)
	}
	return l.Listener.Close()
}

func (w *world) listen(owner, address string) (net.Listener, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.listeners[address] != nil {
		return nil, errors.New("address already in use")
	}
	w.listeners[address] = &listener{bufconn.Listen(64 << 10), w, address, owner}
	return w.listeners[address], nil
}

func (w *world) dialAs(from string) grpc.DialOption {
	return grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		w.mu.Lock()
		target := w.listeners[address]
		w.mu.Unlock()
		if unrouted := w.unrouted.Load(); target == nil || unrouted != nil && *unrouted == address {
			return nil, errors.New("connection refused")
		}
		conn, err := target.DialContext(ctx)
		if err != nil {
			return nil, err
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.sides[from] != w.sides[target.owner] {
			conn.Close()
			return nil, errors.New("no route to host")
		}
		w.wires = append(w.wires, wire{from, target.owner, conn})
		return conn, nil
	})
}

// moveTo puts parties on one side of the network. Side 0 heals.
func (w *world) moveTo(side int, parties ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, party := range parties {
		w.sides[party] = side
	}
	for _, wire := range w.wires {
		if w.sides[wire.from] != w.sides[wire.to] {
			wire.conn.Close()
		}
	}
}

// epochKey is known to tests, so that they can sign as an intruder would.
func epochKey(instance string, rank signing.Rank) *signing.PrivateKey {
	return signing.KeyFromSeed(sha256.Sum256(fmt.Append(nil, instance, rank)))
}

// brokenImage boots a server on which no broker ever answers.
const brokenImage = "broken"

func (w *world) Boot(_ context.Context, spec cloud.Spec) (cloud.Server, error) {
	name := spec.Broker.Instance
	err := w.before("boot", name, spec)
	w.mu.Lock()
	s := w.servers[name]
	if s == nil {
		config := proto.CloneOf(spec.Broker)
		config.PeerListen, config.PublicListen = name+":1", must(signing.ParseCluster([]byte(config.ClusterFile))).Slots[config.Slot-1]
		s = &server{config: config, disk: vfs.NewCrashableMem(), Server: cloud.Server{
			Instance: name, Slot: int(config.Slot), State: cloud.Stopped, PeerAddress: config.PeerListen, Image: spec.Image, Zone: spec.Zone, Created: time.Now(),
		}}
		w.servers[name] = s
	}
	stopped := s.State == cloud.Stopped
	w.mu.Unlock()
	if err == nil && stopped {
		err = w.start(name)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return s.Server, err
}

func (w *world) start(name string) (err error) {
	w.mu.Lock()
	s := w.servers[name]
	config := node.Config{Broker: s.config, Dir: "/data", Seams: node.Seams{
		Listen: func(address string) (net.Listener, error) { return w.listen(name, address) },
		Consensus: consensus.Seams{
			FS: errorfs.Wrap(s.disk, errorfs.InjectorFunc(w.slowSync)), DialOptions: []grpc.DialOption{w.dialAs(name)},
			NewEpochKey: func(rank signing.Rank) *signing.PrivateKey { return epochKey(name, rank) },
		},
	}}
	w.mu.Unlock()
	var running *node.Node
	if s.Image != brokenImage {
		running, err = node.Start(config)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	s.node, s.State = running, cloud.Running
	return err
}

func (w *world) slowSync(op errorfs.Op) error {
	if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
		time.Sleep(time.Duration(w.syncDelay.Load()))
	}
	return nil
}

// crash cuts a server's power: it keeps only what it had synced.
func (w *world) crash(name string, state cloud.State) {
	const nowhere = -1
	w.moveTo(nowhere, name)
	defer w.moveTo(0, name)
	w.mu.Lock()
	var running *node.Node
	if s := w.servers[name]; s != nil {
		running, s.node, s.State, s.disk = s.node, nil, state, s.disk.CrashClone(vfs.CrashCloneCfg{})
	}
	w.mu.Unlock()
	if running != nil {
		running.Close()
	}
}

func (w *world) List(context.Context) (servers []cloud.Server, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.servers {
		servers = append(servers, s.Server)
	}
	return servers, nil
}

func (w *world) MoveAddress(_ context.Context, slot int, instance string) error {
	if err := w.before("move", instance, cloud.Spec{}); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, s := range w.servers {
		if s.Slot == slot {
			s.HoldsAddress = name == instance
		}
	}
	return nil
}

// ReadLog has something to say only until the server is deleted.
func (w *world) ReadLog(_ context.Context, instance string) (string, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if log := w.log.Load(); log != nil && w.servers[instance] != nil {
		return *log, nil
	}
	return "", errors.New("there is no log")
}

func (w *world) Quarantine(_ context.Context, instance string) error {
	if err := w.before("quarantine", instance, cloud.Spec{}); err != nil {
		return err
	}
	w.crash(instance, cloud.Quarantined)
	return nil
}

func (w *world) Delete(_ context.Context, instance string) error {
	if err := w.before("delete", instance, cloud.Spec{}); err != nil {
		return err
	}
	w.crash(instance, cloud.Stopped)
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.servers, instance)
	return nil
}
