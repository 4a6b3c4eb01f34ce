package wire

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
)

const (
	streamWindow     = 4 << 20
	connectionWindow = 16 << 20
	bufferBytes      = 128 << 10
	streamsPerPeer   = 32
	// streamWorkers spare each append the growing of a new stack. Every peer's two lasting streams take one each.
	streamWorkers = 16
	// maxRequestBytes has room for the largest append.
	maxRequestBytes    = 4<<20 + 64<<10
	keepaliveInterval  = 10 * time.Second
	handshakeTimeLimit = 10 * time.Second
)

// NewServer returns a server that admits any TLS key. Each handler decides by [Caller] what that key may do.
func NewServer(identity tls.Certificate, extra []grpc.ServerOption) *grpc.Server {
	config := &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{identity},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
	}
	return grpc.NewServer(append([]grpc.ServerOption{
		grpc.Creds(gathering{credentials.NewTLS(config)}),
		grpc.ForceServerCodecV2(newCodec()),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.InTapHandle(newQuota(callsPerHost).admitCall),
		grpc.MaxConcurrentStreams(streamsPerPeer),
		grpc.MaxHeaderListSize(8 << 10),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.WriteBufferSize(bufferBytes),
		grpc.ConnectionTimeout(handshakeTimeLimit),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: keepaliveInterval, Timeout: keepaliveInterval}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second / 2, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
		grpc.NumStreamWorkers(streamWorkers),
	}, extra...)...)
}

// Caller returns the certificate whose key the caller of a handler has proved to hold.
func Caller(ctx context.Context) *x509.Certificate {
	if caller, ok := peer.FromContext(ctx); ok {
		if info, ok := caller.AuthInfo.(credentials.TLSInfo); ok && len(info.State.PeerCertificates) > 0 {
			return info.State.PeerCertificates[0]
		}
	}
	return new(x509.Certificate)
}
