package simnet

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/tocsin/tocsin/internal/wait"
)

// A conn is one end of a connection. Writes never block: gRPC's flow control bounds what is queued.
type conn struct {
	host     *Host
	other    *conn
	address  string
	accepted bool

	arriving []segment
	deadline time.Time
	// failure is what every call returns once this end is closed or reset.
	failure error
	wake    chan struct{}
}

// A segment without data is the end of the stream.
type segment struct {
	data []byte
	due  time.Time
}

func newPair(from, to *Host, address string) (caller, callee *conn) {
	caller = &conn{host: from, address: address, wake: make(chan struct{}, 1)}
	callee = &conn{host: to, address: address, wake: make(chan struct{}, 1), accepted: true, other: caller}
	caller.other = callee
	from.network.conns[caller], from.network.conns[callee] = struct{}{}, struct{}{}
	return caller, callee
}

func (c *conn) Read(buffer []byte) (int, error) {
	network := c.host.network
	for {
		network.mu.Lock()
		n, err := c.take(buffer)
		changed, retry := network.changed, c.deadline
		if len(c.arriving) > 0 && c.host.reaches(c.other.host) && (retry.IsZero() || c.arriving[0].due.Before(retry)) {
			retry = c.arriving[0].due
		}
		network.mu.Unlock()
		if n > 0 || err != nil || len(buffer) == 0 {
			return n, err
		}
		var timeout <-chan time.Time
		if !retry.IsZero() {
			timeout = time.After(time.Until(retry))
		}
		select {
		case <-c.wake:
		case <-changed:
		case <-timeout:
		}
	}
}

func (c *conn) take(buffer []byte) (n int, err error) {
	now := time.Now()
	switch {
	case c.failure != nil:
		return 0, c.failure
	case !c.deadline.IsZero() && !now.Before(c.deadline):
		return 0, os.ErrDeadlineExceeded
	case !c.host.reaches(c.other.host):
		return 0, nil
	}
	for n < len(buffer) && len(c.arriving) > 0 && !c.arriving[0].due.After(now) {
		next := &c.arriving[0]
		if next.data == nil {
			if n == 0 {
				err = io.EOF
			}
			break
		}
		copied := copy(buffer[n:], next.data)
		n += copied
		if next.data = next.data[copied:]; len(next.data) == 0 {
			c.arriving = c.arriving[1:]
		}
	}
	return n, err
}

func (c *conn) Write(data []byte) (int, error) {
	c.host.network.mu.Lock()
	defer c.host.network.mu.Unlock()
	if c.failure != nil {
		return 0, c.failure
	}
	if len(data) > 0 {
		c.send(bytes.Clone(data))
	}
	return len(data), nil
}

func (c *conn) send(data []byte) {
	if c.other.failure == nil {
		due := time.Now().Add(c.host.link.Delay + c.other.host.link.Delay + rand.N(c.host.network.Jitter+1)) //nolint:gosec // It is only noise.
		c.other.arriving = append(c.other.arriving, segment{data, due})
		wait.Signal(c.other.wake)
	}
}

func (c *conn) fail(err error) {
	if c.failure == nil {
		c.failure, c.arriving = err, nil
		delete(c.host.network.conns, c)
		wait.Signal(c.wake)
	}
}

func (c *conn) abort() {
	c.fail(syscall.ECONNRESET)
	c.other.fail(syscall.ECONNRESET)
}

func (c *conn) Close() error {
	c.host.network.mu.Lock()
	defer c.host.network.mu.Unlock()
	c.send(nil)
	c.fail(net.ErrClosed)
	return nil
}

func (c *conn) SetReadDeadline(deadline time.Time) error {
	c.host.network.mu.Lock()
	defer c.host.network.mu.Unlock()
	c.deadline = deadline
	wait.Signal(c.wake)
	return nil
}

func (c *conn) SetDeadline(deadline time.Time) error { return c.SetReadDeadline(deadline) }
func (c *conn) SetWriteDeadline(time.Time) error     { return nil }
func (c *conn) LocalAddr() net.Addr                  { return addr(c.host.name + ":0") }
func (c *conn) RemoteAddr() net.Addr                 { return addr(c.other.host.name + ":0") }
