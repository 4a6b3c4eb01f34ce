// Package intake bounds the memory that clients' calls and messages take at a gRPC server.
//
// gRPC bounds only each call: it reopens a connection's window as soon as bytes arrive, and shows a
// message to no hook until it is whole. So this package follows the HTTP/2 frames, between TLS and gRPC.
package intake

import (
	"net"
	"sync"
	"sync/atomic"
)

// Limits are in bytes.
type Limits struct{ Connection, Total int64 }

// A Budget is shared by the connections of one server. A connection that passes its limit is closed.
// When all pass theirs together, the one that holds most is closed, so hoarders cannot keep others out.
type Budget struct {
	limits  Limits
	evicted func(client net.Addr, held int64)
	held    atomic.Int64

	// mu is taken before that of a connection.
	mu    sync.Mutex
	conns map[*Conn]struct{}
}

// NewBudget returns a budget that reports each connection that it closes.
func NewBudget(limits Limits, evicted func(client net.Addr, held int64)) *Budget {
	return &Budget{limits: limits, evicted: evicted, conns: map[*Conn]struct{}{}}
}

// Held returns what all connections are charged now.
func (b *Budget) Held() int64 { return b.held.Load() }

// enforce follows each charge to a connection.
func (b *Budget) enforce(charged *Conn) {
	if charged.held.Load() <= b.limits.Connection && b.held.Load() <= b.limits.Total {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if charged.held.Load() > b.limits.Connection {
		b.evict(charged)
	}
	for b.held.Load() > b.limits.Total {
		b.evict(b.largest())
	}
}

func (b *Budget) largest() (largest *Conn) {
	for c := range b.conns {
		if largest == nil || c.held.Load() > largest.held.Load() {
			largest = c
		}
	}
	return largest
}

// evict closes the whole connection, because gRPC keeps what a failed call was sent until its client has read the status.
func (b *Budget) evict(c *Conn) {
	b.evicted(c.RemoteAddr(), b.drop(c))
	// Closing TLS would wait for the client to take an alert.
	_ = c.raw.Close() // It fails only if it was closed before.
}

func (b *Budget) drop(c *Conn) (held int64) {
	delete(b.conns, c)
	c.mu.Lock()
	defer c.mu.Unlock()
	held, c.calls = c.held.Load(), nil
	c.charge(-held)
	return held
}
