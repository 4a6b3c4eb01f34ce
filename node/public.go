package node

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"golang.org/x/net/netutil"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/node/internal/serve"
)

const (
	maxConnections = 16384
	// A newcomer's address is free the moment that its forerunner retires, and clients wait meanwhile.
	quickBindRetry = 2 * time.Millisecond
	slowBindRetry  = 50 * time.Millisecond
	quickBindTries = 1000
)

// servePublic holds the public address for as long as the broker is a member.
func (n *Node) servePublic(ctx context.Context) error {
	for {
		listener := n.bind(ctx)
		if listener == nil {
			return nil
		}
		n.config.Logger.Info("serving clients", "public_listen", n.config.Broker.PublicListen)
		if err := n.serveWhileMember(ctx, listener); err != nil {
			n.config.Logger.Error("the public port failed", "error", err)
			wait.Sleep(ctx, slowBindRetry)
		}
		n.config.Logger.Info("released the public address")
	}
}

// bind returns nil if ctx ends first.
func (n *Node) bind(ctx context.Context) net.Listener {
	for tries := 0; ctx.Err() == nil; {
		view := n.replica.View()
		changed, retry := view.Changed, (<-chan time.Time)(nil)
		if view.Member {
			listener, err := n.config.Seams.Listen(n.config.Broker.PublicListen)
			if err == nil {
				return listener
			}
			pause := quickBindRetry
			if tries++; tries == quickBindTries {
				n.config.Logger.Warn("cannot bind the public address yet", "error", err)
			} else if tries > quickBindTries {
				pause = slowBindRetry
			}
			changed, retry = nil, time.After(pause)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-retry:
		}
	}
	return nil
}

func (n *Node) serveWhileMember(ctx context.Context, listener net.Listener) error {
	server := grpc.NewServer(append(n.service.ServerOptions(n.certificate), n.config.Seams.ServerOptions...)...)
	checks := health.NewServer()
	api.RegisterBrokerServer(server, n.service)
	api.RegisterBackupServer(server, serve.NewBackups(n.service, n.replica))
	api.RegisterProverServer(server, serve.NewProver(n.service))
	grpc_health_v1.RegisterHealthServer(server, checks)
	reflection.Register(server)
	view := n.replica.View()
	healthy := setHealth(checks, isHealthy(view))

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(netutil.LimitListener(listener, maxConnections)) }()
	// Serve may not have taken the listener yet when the server is stopped.
	defer listener.Close()
	defer server.Stop()
	for ; view.Member; view = n.replica.View() {
		if healthy != isHealthy(view) {
			healthy = setHealth(checks, !healthy)
		}
		select {
		case <-view.Changed:
		case err := <-failed:
			return err
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

func isHealthy(view *consensus.View) bool { return view.Fault == nil && view.Certified > 0 }

func setHealth(checks *health.Server, healthy bool) bool {
	status := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if healthy {
		status = grpc_health_v1.HealthCheckResponse_SERVING
	}
	checks.SetServingStatus("", status)
	checks.SetServingStatus(api.Broker_ServiceDesc.ServiceName, status)
	return healthy
}

func (n *Node) certificate() (*tls.Certificate, error) {
	if certificate := n.replica.Certificate(); certificate != nil {
		return certificate, nil
	}
	return nil, errors.New("the refresher has not given this broker a certificate yet")
}
