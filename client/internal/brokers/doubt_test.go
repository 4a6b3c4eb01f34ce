package brokers

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// A network leads every slot to one broker, over connections that a test can spoil.
type network struct {
	api.UnimplementedBrokerServer
	*Set
	t *testing.T
	// thinking is how long the broker takes to answer.
	thinking atomic.Int64

	mu    sync.Mutex
	wires []*wire
}

// A wire loses all that is written if it is cut. If it is slow, each byte takes 20 ms to be read.
type wire struct {
	net.Conn
	cut, slow atomic.Bool
}

func (w *wire) Write(data []byte) (int, error) {
	if w.cut.Load() {
		return len(data), nil
	}
	return w.Conn.Write(data)
}

func (w *wire) Read(buffer []byte) (int, error) {
	n, err := w.Conn.Read(buffer[:1])
	if w.slow.Load() {
		time.Sleep(20 * time.Millisecond)
	}
	return n, err
}

func (n *network) Status(ctx context.Context, _ *api.StatusRequest) (*api.StatusReply, error) {
	wait.Sleep(ctx, time.Duration(n.thinking.Load()))
	return new(api.StatusReply), nil
}

func onNetwork(t *testing.T, test func(*testing.T, *network)) {
	synctest.Test(t, func(t *testing.T) {
		// With a static window, as brokers have, the server sends no pings of its own.
		n, listener, server := &network{t: t}, bufconn.Listen(1<<16), grpc.NewServer(grpc.StaticStreamWindowSize(windowBytes))
		api.RegisterBrokerServer(server, n)
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		var err error
		n.Set, err = New(&signing.Cluster{}, time.Minute, []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := listener.DialContext(ctx)
			n.mu.Lock()
			defer n.mu.Unlock()
			n.wires = append(n.wires, &wire{Conn: conn})
			return n.wires[len(n.wires)-1], err
		})})
		testkit.Check(t, err)
		defer time.Sleep(time.Minute)
		defer n.Close()
		n.Cluster.Slots, n.credentials = []string{"a:1", "b:1", "c:1", "d:1"}, insecure.NewCredentials()
		for slot := 1; slot <= 4; slot++ {
			if !n.answers(slot) {
				t.Fatal("a new connection does not answer")
			}
		}
		synctest.Wait()
		test(t, n)
	})
}

func (n *network) at(slot int) *Connection {
	connection, err := n.Connection(slot)
	testkit.Check(n.t, err)
	return connection
}

func (n *network) answers(slot int) bool {
	ctx, cancel := context.WithTimeout(n.t.Context(), time.Millisecond)
	defer cancel()
	_, err := n.at(slot).Status(ctx, new(api.StatusRequest))
	return err == nil
}

// spoil changes the wires that there are, and returns their number.
func (n *network) spoil(change func(*wire)) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, w := range n.wires {
		change(w)
	}
	return len(n.wires)
}

func cut(w *wire) { w.cut.Store(true) }

func TestOneDoubtSoonReplacesEveryDeadConnection(t *testing.T) {
	onNetwork(t, func(t *testing.T, n *network) {
		n.spoil(cut)
		n.Doubt(2)
		time.Sleep(250 * time.Millisecond)
		for slot := 1; slot <= 4; slot++ {
			if !n.answers(slot) {
				t.Errorf("slot %d does not answer", slot)
			}
		}
	})
}

func TestASlotLosesOneRaceInAWhile(t *testing.T) {
	onNetwork(t, func(t *testing.T, n *network) {
		n.spoil(cut)
		n.Doubt(1)
		time.Sleep(2 * time.Second)
		n.spoil(cut)
		second := n.at(1)
		n.Doubt(1)
		if time.Sleep(probeTimeout - time.Millisecond); n.at(1) != second {
			t.Error("the second connection was not given the whole timeout")
		}
		if time.Sleep(2 * time.Millisecond); !n.answers(1) {
			t.Error("the second connection was not replaced")
		}
	})
}

func TestASlowConnectionIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		thinking time.Duration
		slowWire bool
		rivals   int
	}{
		"a slow broker":                        {thinking: time.Second, rivals: 1},
		"a slow link":                          {slowWire: true},
		"a slow link that is silent for a bit": {thinking: 2 * rivalAfter, slowWire: true, rivals: 1},
	} {
		t.Run(name, func(t *testing.T) {
			onNetwork(t, func(t *testing.T, n *network) {
				n.thinking.Store(int64(c.thinking))
				first, wires := n.at(1), n.spoil(func(w *wire) { w.slow.Store(c.slowWire) })
				n.Doubt(1)
				time.Sleep(2 * probeTimeout)
				if rivals := n.spoil(func(*wire) {}) - wires; n.at(1) != first || rivals != c.rivals {
					t.Errorf("kept: %v, after %d rivals", n.at(1) == first, rivals)
				}
			})
		})
	}
}
