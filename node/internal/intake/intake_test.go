package intake

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/tocsin/tocsin/internal/testkit"
)

const (
	patience = time.Minute
	frameMax = 16 << 10
	kiB      = 1 << 10
)

// A server is real gRPC on loopback, whose methods do as they are named.
type server struct {
	*Budget
	t       *testing.T
	address string
	evicted chan string
	// returned gets a token when a handler that replies by itself has returned.
	returned chan struct{}
}

type meteringListener struct {
	net.Listener
	budget *Budget
}

// meteredAddress lets a call find its connection.
type meteredAddress struct {
	net.Addr
	conn *Conn
}

type addressedConn struct{ *Conn }

func (c addressedConn) LocalAddr() net.Addr { return meteredAddress{c.Conn.LocalAddr(), c.Conn} }

func (l meteringListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return addressedConn{l.budget.Meter(conn, conn)}, nil
}

func newServer(t *testing.T, limits Limits) *server {
	s := &server{t: t, evicted: make(chan string, 100), returned: make(chan struct{}, 100)}
	s.Budget = NewBudget(limits, func(client net.Addr, _ int64) { s.evicted <- client.String() })
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.check(err)
	s.address = listener.Addr().String()
	options := ServerOptions(func(ctx context.Context) *Conn {
		client, _ := peer.FromContext(ctx)
		return client.LocalAddr.(meteredAddress).conn
	}, "/test/feed")
	served := grpc.NewServer(append(options, grpc.StaticStreamWindowSize(4<<20), grpc.UnknownServiceHandler(s.handle))...)
	served.RegisterService(&grpc.ServiceDesc{ServiceName: "test", Methods: []grpc.MethodDesc{{MethodName: "unary", Handler: s.handleUnary}}}, nil)
	go served.Serve(meteringListener{listener, s.Budget}) //nolint:errcheck // It returns only once it is stopped.
	t.Cleanup(served.Stop)
	return s
}

var largeReply = wrapperspb.Bytes(make([]byte, 64*kiB))

func (s *server) handleUnary(_ any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC fixes the order.
	defer func() { s.returned <- struct{}{} }()
	return intercept(ctx, nil, new(grpc.UnaryServerInfo), func(context.Context, any) (any, error) { return largeReply, nil })
}

func (s *server) handle(_ any, stream grpc.ServerStream) error {
	switch method, _ := grpc.MethodFromServerStream(stream); method {
	case "/test/echo":
		for stream.RecvMsg(new(emptypb.Empty)) == nil {
			if err := stream.SendMsg(new(emptypb.Empty)); err != nil {
				return err
			}
		}
	case "/test/quit":
		context.AfterFunc(stream.Context(), func() { s.returned <- struct{}{} })
		return stream.SendMsg(new(emptypb.Empty))
	case "/test/reply", "/test/feed":
		defer func() { s.returned <- struct{}{} }()
		return stream.SendMsg(largeReply)
	case "/test/ignore":
		<-stream.Context().Done()
	}
	return nil
}

func (s *server) check(err error) {
	s.t.Helper()
	testkit.Check(s.t, err)
}

func (s *server) awaitHeld(want int64) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); s.Held() != want; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("%d bytes are charged, not %d", s.Held(), want)
		}
	}
}

// A client writes its own frames. It ignores a failed write, which shows in the next [client.alive].
type client struct {
	*server
	conn   net.Conn
	framer *http2.Framer
	next   uint32
}

func (s *server) dial(settings ...http2.Setting) *client {
	conn, err := net.Dial("tcp", s.address)
	s.check(err)
	s.t.Cleanup(func() { conn.Close() })
	s.check(conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, http2.ClientPreface)
	s.check(err)
	c := &client{server: s, conn: conn, framer: http2.NewFramer(conn, conn), next: 1}
	s.check(c.framer.WriteSettings(settings...))
	return c
}

func (c *client) open(method string, extra ...string) (stream uint32) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	fields := append([]string{":method", "POST", ":scheme", "http", ":authority", "test", ":path", "/test/" + method, "content-type", "application/grpc"}, extra...)
	for field := range slices.Chunk(fields, 2) {
		c.check(encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}))
	}
	stream, c.next = c.next, c.next+2
	_ = c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block.Bytes(), EndHeaders: true})
	return stream
}

func (c *client) send(stream uint32, data []byte, frameSize int, padding []byte) {
	for piece := range slices.Chunk(data, frameSize) {
		_ = c.framer.WriteDataPadded(stream, false, piece, padding)
	}
}

func (c *client) leaveUnread(method string) {
	_ = c.framer.WriteData(c.open(method), true, message(0))
	<-c.returned
}

// await reports false if the server closes the connection first.
func (c *client) await(wanted func(http2.Frame) bool) bool {
	for {
		frame, err := c.framer.ReadFrame()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.t.Fatal(err)
		}
		if err != nil || wanted(frame) {
			return err == nil
		}
	}
}

// alive returns once the server has read all that was sent. It does without pings, which gRPC rations.
func (c *client) alive() bool {
	// The answer to an unknown stream's bad frame comes in order, and changes nothing.
	const unused = 1<<31 - 1
	c.framer.AllowIllegalWrites = true
	_ = c.framer.WriteWindowUpdate(unused, 0)
	return c.await(func(frame http2.Frame) bool { return frame.Header().StreamID == unused })
}

// message is of an even size, and parses as unknown fields.
func message(size int) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(size)), bytes.Repeat([]byte{8, 1}, size/2)...)
}

func unfinished(size int) []byte { return message(size + 2)[:size] }

func TestAConnectionThatHoldsTooMuchIsClosed(t *testing.T) {
	// Each step takes at least 64 KiB of the server's memory.
	for name, step := range map[string]func(*client){
		"unfinished messages": func(c *client) { c.send(c.open("echo"), unfinished(64*kiB), frameMax, nil) },
		"unread messages":     func(c *client) { c.send(c.open("ignore"), message(64*kiB), frameMax, nil) },
		"frames of one byte":  func(c *client) { c.send(c.open("echo"), unfinished(kiB), 1, nil) },
		"padding":             func(c *client) { c.send(c.open("echo"), unfinished(256), 1, make([]byte, 255)) },
		"compressed headers": func(c *client) {
			c.open("ignore", slices.Repeat([]string{"filler", string(bytes.Repeat([]byte{'x'}, kiB))}, 64)...)
		},
		"unread replies":       func(c *client) { c.leaveUnread("reply") },
		"unread unary replies": func(c *client) { c.leaveUnread("unary") },
		"idle calls": func(c *client) {
			for range 8 {
				c.open("ignore")
			}
		},
		"calls whose status cannot be sent": func(c *client) {
			stream := c.open("quit")
			if c.alive() {
				<-c.returned
			}
			c.send(stream, message(64*kiB), frameMax, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t, Limits{Connection: 1024 * kiB, Total: 1 << 30})
			bystander, c := s.dial(), s.dial(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
			steps := 0
			for ; c.alive(); steps++ {
				if steps > 16 {
					t.Fatalf("the connection is still open, and is charged %d bytes", s.Held())
				}
				step(c)
			}
			if evicted := <-s.evicted; steps < 8 || evicted != c.conn.LocalAddr().String() || !bystander.alive() {
				t.Errorf("%s was closed after %d steps of %s", evicted, steps, c.conn.LocalAddr())
			}
			s.awaitHeld(0)
		})
	}
}

func TestAFeedsUnreadRepliesAreNotCharged(t *testing.T) {
	s := newServer(t, Limits{Connection: 1 << 30, Total: 1 << 30})
	if s.dial(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0}).leaveUnread("feed"); s.Held() >= 64*kiB {
		t.Errorf("%d bytes are charged", s.Held())
	}
}

func TestTheLargestHolderMakesRoomWhenAllHoldTooMuch(t *testing.T) {
	s := newServer(t, Limits{Connection: 1024 * kiB, Total: 2048 * kiB})
	var clients []*client
	for _, size := range []int{600, 900, 400, 300} {
		c := s.dial()
		if c.send(c.open("echo"), unfinished(size*kiB), frameMax, nil); !c.alive() {
			t.Fatalf("the connection that holds %d KiB was closed", size)
		}
		clients = append(clients, c)
	}
	for i, c := range clients {
		if c.alive() != (i != 1) {
			t.Errorf("connection %d is open: %v", i, i == 1)
		}
	}
}

func TestMessagesThatWereHandledCostNothing(t *testing.T) {
	s := newServer(t, Limits{Connection: 256 * kiB, Total: 256 * kiB})
	c := s.dial()
	stream := c.open("echo")
	c.alive()
	idle := s.Held()
	for _, padding := range [][]byte{nil, {}, make([]byte, 200)} {
		for _, frameSize := range []int{3, 7, 1000, frameMax - 256} {
			sizes := []int{0, 2, 0, 10 * frameSize, 100, 0}
			var data []byte
			for _, size := range sizes {
				data = append(data, message(size)...)
			}
			c.send(stream, data, frameSize, padding)
			for range sizes {
				if !c.await(func(frame http2.Frame) bool { return frame.Header().Type == http2.FrameData }) {
					t.Fatalf("closed with frames of %d bytes and %d of padding", frameSize, len(padding))
				}
			}
			s.awaitHeld(idle)
		}
	}
}

func TestACallCostsNothingOnceItHasEnded(t *testing.T) {
	for name, end := range map[string]func(*client, uint32){
		"the client resets it":  func(c *client, stream uint32) { c.check(c.framer.WriteRSTStream(stream, http2.ErrCodeCancel)) },
		"its handler returns":   func(c *client, stream uint32) { c.check(c.framer.WriteData(stream, true, nil)) },
		"the server resets it":  func(c *client, stream uint32) { c.check(c.framer.WriteWindowUpdate(stream, 0)) },
		"its connection closes": func(c *client, _ uint32) { c.conn.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t, Limits{Connection: 1 << 30, Total: 1 << 30})
			c := s.dial()
			stream := c.open("echo")
			if c.send(stream, unfinished(100*kiB), frameMax, nil); !c.alive() || s.Held() < 100*kiB {
				t.Fatalf("%d bytes are charged", s.Held())
			}
			end(c, stream)
			s.awaitHeld(0)
		})
	}
}
