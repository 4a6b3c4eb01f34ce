package serve

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
)

const (
	// maxMessageBytes is well above the limit of a request, so that most oversized ones get a signed rejection.
	maxMessageBytes      = 4 << 20
	windowBytes          = 4 << 20
	bufferBytes          = 128 << 10
	maxCallsOnConnection = 4096
	// A rejection costs the broker a signature, and its sender nothing.
	rejectionsPerSecond = 100
	rejectionBurst      = 2000
)

// ServerOptions returns the options of a server for the service.
func ServerOptions(certificate func() (*tls.Certificate, error)) []grpc.ServerOption {
	config := &tls.Config{MinVersion: tls.VersionTLS13, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate() }}
	return []grpc.ServerOption{
		grpc.Creds(trackingCredentials{credentials.NewTLS(config)}),
		grpc.ConnectionTimeout(10 * time.Second),
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxHeaderListSize(16 << 10),
		grpc.MaxConcurrentStreams(maxCallsOnConnection),
		grpc.StaticStreamWindowSize(windowBytes),
		grpc.StaticConnWindowSize(4 * windowBytes),
		grpc.WriteBufferSize(bufferBytes),
		grpc.WaitForHandlers(true),
		// When a floating address moves, no reset arrives, so clients have to ping often.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 250 * time.Millisecond, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 30 * time.Second}),
	}
}

// A connection is what one client's calls share.
type connection struct {
	credentials.TLSInfo
	rejections *rate.Limiter
	seats      seats
	roll       roll
	// greetingBytes is the size of the Attaches whose readers are not counted yet.
	greetingBytes atomic.Int64

	// mu guards what its anonymous readers use.
	mu        sync.Mutex
	readers   int
	allowance allowance
}

func newConnection(info credentials.TLSInfo) *connection {
	return &connection{TLSInfo: info, rejections: rate.NewLimiter(rejectionsPerSecond, rejectionBurst), seats: newSeats(1, 1)}
}

func connectionOf(ctx context.Context) *connection {
	if client, ok := peer.FromContext(ctx); ok {
		if c, ok := client.AuthInfo.(*connection); ok {
			return c
		}
	}
	return newConnection(credentials.TLSInfo{})
}

func (c *connection) addReader(limit int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.readers >= limit {
		return false
	}
	c.readers++
	return true
}

func (c *connection) removeReader() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readers--
}

// trackingCredentials attach a [connection] to each handshake. A stats handler could too, at a cost for every message.
type trackingCredentials struct {
	credentials.TransportCredentials
}

func (t trackingCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, info, err := t.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	tlsInfo, _ := info.(credentials.TLSInfo)
	return secured, newConnection(tlsInfo), nil
}

func (t trackingCredentials) Clone() credentials.TransportCredentials {
	return trackingCredentials{t.TransportCredentials.Clone()}
}
