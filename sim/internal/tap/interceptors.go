package tap

import (
	"context"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
)

var errLost = status.Error(codes.Unavailable, "the message was lost")

// callerSlot returns the slot of the member that made a call, or 0.
func (t *Tap) callerSlot(ctx context.Context) int {
	caller, _ := peer.FromContext(ctx)
	info, _ := caller.AuthInfo.(credentials.TLSInfo)
	if roster := t.Roster(); roster != nil && len(info.State.PeerCertificates) > 0 {
		return roster.SlotOf(signing.TLSKeyOf(info.State.PeerCertificates[0]))
	}
	return 0
}

func (t *Tap) slotAt(address string) int {
	if roster := t.Roster(); roster != nil {
		for _, member := range roster.Members {
			if member.PeerAddress == address {
				return member.Slot
			}
		}
	}
	return 0
}

func (t *Tap) noteConn(conn *grpc.ClientConn) (address string) {
	address = strings.TrimPrefix(conn.Target(), "passthrough:///")
	t.mu.Lock()
	defer t.mu.Unlock()
	t.conns[address] = conn
	return address
}

// receive passes an incoming message, which its reader expects to find in place.
func (t *Tap) receive(message fault.Message) bool {
	passed := t.pass(message)
	if passed != nil && passed != message.Body {
		proto.Reset(message.Body)
		proto.Merge(message.Body, passed)
	}
	return passed != nil
}

func (t *Tap) serveUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	asked, slot := request.(proto.Message), t.callerSlot(ctx)
	if !t.receive(fault.Message{Body: asked, Peer: slot}) {
		return nil, errLost
	}
	reply, err := handler(ctx, asked)
	if err != nil {
		return nil, err
	}
	if passed := t.pass(fault.Message{Body: reply.(proto.Message), Request: asked, Outgoing: true, Peer: slot}); passed != nil {
		return passed, nil
	}
	return nil, errLost
}

func (t *Tap) callUnary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	slot := t.slotAt(t.noteConn(conn))
	asked := t.pass(fault.Message{Body: request.(proto.Message), Outgoing: true, Peer: slot})
	if asked == nil {
		return errLost
	}
	if err := invoke(ctx, method, asked, reply, conn, options...); err != nil {
		return err
	}
	if !t.receive(fault.Message{Body: reply.(proto.Message), Request: asked, Peer: slot}) {
		return errLost
	}
	return nil
}

type serverStream struct {
	grpc.ServerStream
	tap *Tap
}

func (t *Tap) serveStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if info.FullMethod == api.Broker_Pipeline_FullMethodName {
		return handler(server, &pipelineStream{stream, t})
	}
	stream = &serverStream{stream, t}
	if info.FullMethod == api.Broker_Read_FullMethodName {
		stream = &readStream{ServerStream: stream, tap: t}
	}
	return handler(server, stream)
}

func (s *serverStream) SendMsg(message any) error {
	if passed := s.tap.pass(fault.Message{Body: message.(proto.Message), Outgoing: true, Peer: s.tap.callerSlot(s.Context())}); passed != nil {
		return s.ServerStream.SendMsg(passed)
	}
	return nil
}

func (s *serverStream) RecvMsg(message any) error {
	for {
		err := s.ServerStream.RecvMsg(message)
		if err != nil || s.tap.receive(fault.Message{Body: message.(proto.Message), Peer: s.tap.callerSlot(s.Context())}) {
			return err
		}
	}
}

type clientStream struct {
	grpc.ClientStream
	tap     *Tap
	address string
	// sending is held because an intruder sends on the stream too.
	sending sync.Mutex
}

func (t *Tap) callStream(ctx context.Context, description *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	address := t.noteConn(conn)
	opened, err := open(ctx, description, conn, method, options...)
	if err != nil {
		return nil, err
	}
	stream := &clientStream{ClientStream: opened, tap: t, address: address}
	if method == peerapi.Peer_Exchange_FullMethodName {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.exchanges[address] = stream
	}
	return stream, nil
}

func (s *clientStream) send(message proto.Message) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.ClientStream.SendMsg(message)
}

func (s *clientStream) SendMsg(message any) error {
	if passed := s.tap.pass(fault.Message{Body: message.(proto.Message), Outgoing: true, Peer: s.tap.slotAt(s.address)}); passed != nil {
		return s.send(passed)
	}
	return nil
}

func (s *clientStream) RecvMsg(message any) error {
	for {
		err := s.ClientStream.RecvMsg(message)
		if err != nil || s.tap.receive(fault.Message{Body: message.(proto.Message), Peer: s.tap.slotAt(s.address)}) {
			return err
		}
	}
}
