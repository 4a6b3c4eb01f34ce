package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"

	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/node/internal/gossip"
	"github.com/tocsin/tocsin/node/internal/serve"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

// A Node is a running broker.
type Node struct {
	config  Config
	replica *consensus.Replica
	service *serve.Service

	stop    context.CancelFunc
	stopped chan struct{}
	err     error
}

// Start recovers the broker in config.Dir, or makes an empty one, and returns once its
// peer port is open. The public port opens when a roster lists the broker.
func Start(config Config) (*Node, error) {
	cluster, err := config.complete()
	if err != nil {
		return nil, err
	}
	n := &Node{config: config, stopped: make(chan struct{})}
	var metricsListener net.Listener
	if address := config.Broker.MetricsListen; address != "" {
		if metricsListener, err = config.Seams.Listen(address); err != nil {
			return nil, fmt.Errorf("metrics_listen: %w", err)
		}
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	gossiper := gossip.NewSupervisor(gossip.Config{
		Command: config.Gossip, Instance: config.Broker.Instance, PeerListen: config.Broker.PeerListen, Slot: int(config.Broker.Slot), Logger: config.Logger,
	})
	if err := n.open(cluster, registry, gossiper); err != nil {
		if metricsListener != nil {
			metricsListener.Close()
		}
		return nil, err
	}

	ctx, stop := context.WithCancel(context.Background())
	n.stop = stop
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { n.service.Run(ctx); return nil })
	group.Go(func() error { return n.servePublic(ctx) })
	group.Go(func() error { return n.watchFaults(ctx) })
	if len(config.Gossip) > 0 {
		group.Go(func() error { gossiper.Run(ctx, n.membership); return nil })
	}
	if metricsListener != nil {
		group.Go(func() error { return serveMetrics(ctx, metricsListener, registry) })
	}
	go func() {
		defer close(n.stopped)
		n.err = errors.Join(group.Wait(), n.replica.Close())
		config.Logger.Info("broker stopped", "error", n.err)
	}()
	config.Logger.Info("broker started", "instance", config.Broker.Instance, "peer_listen", config.Broker.PeerListen, "dir", config.Dir)
	return n, nil
}

// complete checks the configuration and fills in its defaults.
func (c *Config) complete() (*signing.Cluster, error) {
	broker := c.Broker
	if broker.GetVersion() != configVersion {
		return nil, fmt.Errorf("the broker's configuration has version %d, and this program reads %d", broker.GetVersion(), configVersion)
	}
	cluster, err := signing.ParseCluster([]byte(broker.ClusterFile))
	switch {
	case err != nil:
		return nil, fmt.Errorf("cluster_file: %w", err)
	case broker.Slot < 1 || int(broker.Slot) > len(cluster.Slots):
		return nil, fmt.Errorf("slot is %d, and the cluster has slots 1 to %d", broker.Slot, len(cluster.Slots))
	case broker.Instance == "" || len(broker.Token) == 0:
		return nil, errors.New("instance and token are required")
	case c.Dir == "":
		return nil, errors.New("a broker needs a folder")
	}
	if _, _, err := net.SplitHostPort(broker.PeerListen); err != nil {
		return nil, fmt.Errorf("peer_listen needs a host:port: %w", err)
	}
	if _, _, err := net.SplitHostPort(broker.PublicListen); err != nil {
		return nil, fmt.Errorf("public_listen needs a host:port: %w", err)
	}
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler)).With("slot", broker.Slot)
	if c.Seams.Listen == nil {
		c.Seams.Listen = func(address string) (net.Listener, error) { return net.Listen("tcp", address) }
	}
	if c.Seams.Consensus.Now == nil {
		c.Seams.Consensus.Now = time.Now
	}
	return cluster, nil
}

func (n *Node) open(cluster *signing.Cluster, registry *prometheus.Registry, gossiper *gossip.Supervisor) error {
	broker, seams := n.config.Broker, n.config.Seams
	listener, err := seams.Listen(broker.PeerListen)
	if err != nil {
		return fmt.Errorf("peer_listen: %w", err)
	}
	machine := state.NewMachine(cluster.ID, seams.Consensus.Now)
	n.replica, err = consensus.Open(consensus.Config{
		Cluster: cluster, Slot: int(broker.Slot), Instance: broker.Instance, Token: broker.Token, Dir: n.config.Dir,
		Listener: listener, Machine: machine, Semantics: state.Semantics, Down: gossiper.Down,
		ElectionTimeout: cmp.Or(time.Duration(broker.ElectionTimeoutMs)*time.Millisecond, consensus.DefaultElectionTimeout),
		Logger:          n.config.Logger, Metrics: registry, Seams: seams.Consensus,
	})
	if err != nil {
		listener.Close()
		return err
	}
	n.service = serve.New(serve.Config{
		Cluster: cluster, Slot: int(broker.Slot), Replica: n.replica, Machine: machine,
		Now: seams.Consensus.Now, Logger: n.config.Logger, Metrics: registry,
	})
	return nil
}

// membership goes by the end of the epoch where it can, since the view changes with every block.
func (n *Node) membership() (*signing.Roster, <-chan struct{}) {
	view := n.replica.View()
	if wait.Closed(view.EpochEnded) {
		return view.Roster, view.Changed
	}
	return view.Roster, view.EpochEnded
}

// watchFaults stops the broker at a fault that a restart may cure. With a full or damaged disk it stays up to say so.
func (n *Node) watchFaults(ctx context.Context) error {
	for {
		view := n.replica.View()
		if fault := view.Fault; fault != nil && !errors.Is(fault, consensus.ErrDiskFull) && !errors.Is(fault, consensus.ErrDamaged) {
			return fault
		}
		select {
		case <-ctx.Done():
			return nil
		case <-view.Changed:
		}
	}
}

func serveMetrics(ctx context.Context, listener net.Listener, registry *prometheus.Registry) error {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return fmt.Errorf("metrics port: %w", err)
	}
	return nil
}

// View returns where the broker's replica stands.
func (n *Node) View() *consensus.View { return n.replica.View() }

// Wait returns once the broker has stopped: nil after [Node.Close], and otherwise the cause.
func (n *Node) Wait() error {
	<-n.stopped
	return n.err
}

// Close stops the broker and waits for it. It may be called more than once.
func (n *Node) Close() error {
	n.stop()
	return n.Wait()
}

// RunGossip is the main function of the child process that [Config.Gossip] starts. It puts
// limits on the whole process, and returns when its parent closes stdin or ends.
func RunGossip(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
	if err := gossip.Confine(); err != nil {
		return err
	}
	return gossip.RunChild(ctx, stdin, stdout)
}
