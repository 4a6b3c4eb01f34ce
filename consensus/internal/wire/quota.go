package wire

import (
	"context"
	"net"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

// A TLS key costs nothing to make, and a message takes memory before anyone can ask whose it is. So
// these go by the caller's address. They leave room for a whole cluster on one machine.
const (
	connectionsPerHost = 64
	callsPerHost       = 64
)

var errTooManyCalls = status.Error(codes.ResourceExhausted, "too many calls from this address")

// A quota counts something that is in use, by host.
type quota struct {
	limit int
	mu    sync.Mutex
	used  map[string]int
}

func newQuota(limit int) *quota { return &quota{limit: limit, used: map[string]int{}} }

// take returns nil if the host has used up its share.
func (q *quota) take(address net.Addr) (release func()) {
	// An address without a port is a test's, and all those count as one.
	host, _, _ := net.SplitHostPort(address.String())
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used[host] == q.limit {
		return nil
	}
	q.used[host]++
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.used[host]--; q.used[host] == 0 {
			delete(q.used, host)
		}
	}
}

// admitCall runs before any message of a call is read.
func (q *quota) admitCall(ctx context.Context, _ *tap.Info) (context.Context, error) {
	if caller, ok := peer.FromContext(ctx); ok {
		if release := q.take(caller.Addr); release != nil {
			context.AfterFunc(ctx, release)
			return ctx, nil
		}
	}
	return ctx, errTooManyCalls
}

// Ration returns a listener that hangs up on a host that has too many connections.
func Ration(listener net.Listener) net.Listener {
	return rationed{listener, newQuota(connectionsPerHost)}
}

type rationed struct {
	net.Listener
	quota *quota
}

func (l rationed) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if release := l.quota.take(conn.RemoteAddr()); release != nil {
			return countedConn{conn, sync.OnceFunc(release)}, nil
		}
		conn.Close()
	}
}

type countedConn struct {
	net.Conn
	release func()
}

func (c countedConn) Close() error {
	c.release()
	return c.Conn.Close()
}
