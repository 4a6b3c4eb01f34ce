package brokers

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/wait"
)

// When a floating address moves or a router forgets, nothing resets the old connection, and gRPC's keepalive takes ten
// seconds at least. No short timeout can tell such a connection from a slow one, but a race can. A second connection,
// the rival, needs three round trips to answer, and the old one needs one. If the rival answers while not a byte has
// come on the old one, that is dead.

const (
	// probeTimeout is how long a doubted connection has to answer before it is replaced, with or without a rival.
	probeTimeout = 3 * time.Second
	// rivalAfter is the silence after which a rival is dialled.
	rivalAfter = 100 * time.Millisecond
	// rivalEvery spares a slow broker the handshakes. It also lets a long upload through, behind which a probe loses every race.
	rivalEvery = 10 * time.Second
)

// Doubt replaces a slot's connection unless it answers a probe.
func (c *Set) Doubt(slot int) {
	doubted, err := c.Connection(slot)
	if err != nil || !doubted.probing.CompareAndSwap(false, true) {
		return
	}
	c.Spawn(func() {
		winner := c.race(doubted)
		if winner == doubted {
			// The pause bounds the rate of probes.
			wait.Sleep(c.ctx, probeTimeout/3)
			doubted.probing.Store(false)
			return
		}
		c.replace(slot, doubted, winner)
		if winner != nil {
			// The broker is there, so the fault is on the way, and may have struck the other connections too.
			for other := 1; other <= c.Slots(); other++ {
				if other != slot {
					c.Doubt(other)
				}
			}
		}
	})
}

// race returns the doubted connection if it lives, or else a rival that has answered, or nil.
func (c *Set) race(doubted *Connection) (winner *Connection) {
	ctx, cancel := context.WithTimeout(c.ctx, probeTimeout)
	defer cancel()
	before := doubted.received.Load()
	silent := func() bool { return doubted.received.Load() == before }

	var rival *Connection
	var rivalAnswer <-chan error
	defer func() {
		if rival != nil && rival != winner {
			_ = rival.grpc.Close() // It fails only if it was closed before.
		}
	}()
	for answer, overdue := c.probe(ctx, doubted), time.After(rivalAfter); ; {
		select {
		case err := <-answer:
			if status.Code(err) == codes.DeadlineExceeded {
				return nil
			}
			return doubted
		case <-overdue:
			if !silent() || time.Since(doubted.lastRival) < rivalEvery {
				continue
			}
			if dialled, err := c.dial(doubted.address); err == nil {
				doubted.lastRival, dialled.lastRival = time.Now(), time.Now()
				rival, rivalAnswer = dialled, c.probe(ctx, dialled)
			}
		case err := <-rivalAnswer:
			if err == nil && silent() {
				return rival
			}
		}
	}
}

func (c *Set) probe(ctx context.Context, connection *Connection) <-chan error {
	answer := make(chan error, 1)
	if !c.Spawn(func() {
		_, err := connection.Status(ctx, &api.StatusRequest{})
		answer <- err
	}) {
		answer <- context.Canceled
	}
	return answer
}

// replace closes a slot's connection, which makes its streams begin again. If next is nil, they dial.
func (c *Set) replace(slot int, old, next *Connection) {
	c.mu.Lock()
	switch {
	case c.connections[slot] == old && next == nil:
		delete(c.connections, slot)
	case c.connections[slot] == old:
		c.connections[slot] = next
	case next != nil:
		defer next.grpc.Close()
	}
	c.mu.Unlock()
	_ = old.grpc.Close() // It fails only if it was closed before.
}

// countingCredentials count below TLS, since on a slow link even one record takes long.
type countingCredentials struct {
	credentials.TransportCredentials
	received *atomic.Int64
}

func (c countingCredentials) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return c.TransportCredentials.ClientHandshake(ctx, authority, countingConn{raw, c.received})
}

func (c countingCredentials) Clone() credentials.TransportCredentials {
	return countingCredentials{c.TransportCredentials.Clone(), c.received}
}

type countingConn struct {
	net.Conn
	received *atomic.Int64
}

func (c countingConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.received.Add(int64(n))
	return n, err
}
