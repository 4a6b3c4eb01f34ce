//go:build linux

package hypervisor

import (
	"context"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tocsin/tocsin/internal/wait"
)

// A target is where a floating IP leads. The zero value is nowhere.
type target struct{ server, address string }

// A route is one floating IP. When it moves, its connections go silent: nothing more passes either
// way, and the client sees no reset. The kernel still acknowledges what the client sends, so this is
// harsher than a real network: only a check above TCP can notice.
type route struct {
	listener net.Listener
	port     uint16
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu     sync.Mutex
	target target
	flows  map[*flow]bool
}

// A flow is one connection.
type flow struct{ silent atomic.Bool }

func newRoute(public netip.AddrPort) (*route, error) {
	listener, err := net.Listen("tcp", public.String())
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	r := &route{listener: listener, port: public.Port(), stop: stop, flows: map[*flow]bool{}}
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.carry(ctx, client) })
		}
	})
	return r, nil
}

func (r *route) close() {
	r.listener.Close()
	r.stop()
	r.running.Wait()
}

func (r *route) leadTo(next target) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if next != r.target {
		r.target = next
		r.silenceLocked()
	}
}

func (r *route) silence() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.silenceLocked()
}

func (r *route) silenceLocked() int {
	count := len(r.flows)
	for f := range r.flows {
		f.silent.Store(true)
	}
	clear(r.flows)
	return count
}

// admit returns where the route leads, and follows the flow from then on, unless that is nowhere.
func (r *route) admit(f *flow) (address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.target.address != "" {
		r.flows[f] = true
	}
	return r.target.address
}

func (r *route) carry(ctx context.Context, client net.Conn) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	f := new(flow)
	address := r.admit(f)
	// On a real network the client would repeat its first packet until the address led somewhere.
	for ; address == ""; address = r.admit(f) {
		if !wait.Sleep(ctx, 100*time.Millisecond) {
			return
		}
	}
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.flows, f)
	}()
	server, err := net.Dial("tcp", net.JoinHostPort(address, strconv.Itoa(int(r.port))))
	if err != nil {
		return
	}
	defer server.Close()
	r.running.Go(func() {
		if f.pass(client, server); !f.silent.Load() {
			client.Close()
		}
	})
	f.pass(server, client)
}

// pass copies until the source ends. It reads on when the flow is silent, to learn of that end.
func (f *flow) pass(to io.Writer, from io.Reader) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if !f.silent.Load() {
			_, _ = to.Write(buffer[:n]) // a broken side ends the copy in the other direction
		}
		if err != nil {
			return
		}
	}
}
