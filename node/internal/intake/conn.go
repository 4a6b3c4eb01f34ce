package intake

import (
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http2"
)

// A Conn is a connection whose calls are charged to a [Budget]. One goroutine may read while one writes.
type Conn struct {
	net.Conn
	raw    net.Conn
	budget *Budget

	in, out frameCursor
	// padding is how many bytes at the end of the incoming frame are no part of a message.
	padding int

	// mu guards the calls, and every change of held.
	mu   sync.Mutex
	held atomic.Int64
	// calls is nil once the connection is closed.
	calls map[uint32]*Call
	// newest is the highest stream that the client has opened.
	newest uint32
}

// Meter wraps a connection that has just been secured. The one below it is what an eviction closes.
func (b *Budget) Meter(secured, raw net.Conn) *Conn {
	c := &Conn{Conn: secured, raw: raw, budget: b, in: atPreface(), calls: map[uint32]*Call{}}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.conns[c] = struct{}{}
	return c
}

// Read stops at the end of a frame, so that when gRPC starts a call, it is the newest that has been seen here.
func (c *Conn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer[:min(len(buffer), c.in.wanted())])
	began, payload := c.in.advance(buffer[:n])
	c.mu.Lock()
	switch {
	case c.calls == nil:
		n, err = 0, net.ErrClosed
	case began:
		c.beginFrame()
	case len(payload) > 0 && c.in.Type == http2.FrameData:
		c.receive(payload)
	}
	c.mu.Unlock()
	c.budget.enforce(c)
	return n, err
}

func (c *Conn) beginFrame() {
	switch stream := c.in.StreamID; {
	case c.in.Type == http2.FrameHeaders && stream > c.newest:
		c.newest, c.calls[stream] = stream, &Call{conn: c}
		c.calls[stream].charge(callBytes)
	case c.in.Type == http2.FrameRSTStream:
		c.end(stream)
	case c.in.Type == http2.FrameData && c.calls[stream] != nil:
		c.padding = 0
		c.calls[stream].chargeArriving(pieceBytes)
	}
}

func (c *Conn) receive(payload []byte) {
	call := c.calls[c.in.StreamID]
	if call == nil {
		return
	}
	if first := c.in.left+len(payload) == int(c.in.Length); first && c.in.Flags.Has(http2.FlagDataPadded) {
		c.padding, payload = int(payload[0]), payload[1:]
		call.chargeArriving(c.padding)
	}
	padded := min(max(c.padding-c.in.left, 0), len(payload))
	call.receive(payload[:len(payload)-padded])
}

// Write ends a call when its status leaves, not when its handler returns: gRPC buffers for it until then.
func (c *Conn) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := min(len(rest), c.out.wanted())
		if began, _ := c.out.advance(rest[:n]); began {
			c.beginOutgoingFrame()
		}
		rest = rest[n:]
	}
	return c.Conn.Write(data)
}

func (c *Conn) beginOutgoingFrame() {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch stream := c.out.StreamID; {
	case c.out.Type == http2.FrameRSTStream, c.out.Type == http2.FrameHeaders && c.out.Flags.Has(http2.FlagHeadersEndStream):
		c.end(stream)
	case c.out.Type == http2.FrameData && c.calls[stream] != nil:
		c.calls[stream].sent(int(c.out.Length))
	}
}

// Close gives back all that the connection is charged.
func (c *Conn) Close() error {
	c.budget.mu.Lock()
	c.budget.drop(c)
	c.budget.mu.Unlock()
	return c.Conn.Close()
}

func (c *Conn) end(stream uint32) {
	if call := c.calls[stream]; call != nil {
		call.charge(-call.held)
		call.ended = true
		delete(c.calls, stream)
	}
}

func (c *Conn) charge(bytes int64) {
	c.held.Add(bytes)
	c.budget.held.Add(bytes)
}
