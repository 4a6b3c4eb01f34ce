package intake

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/tap"
)

type callKey struct{}

// ServerOptions tie a server's calls to their accounts. connOf finds the connection of a call, or nil if it has no meter.
// The replies of the method feed are not charged: its readers may be slow, and its handler bounds what waits for them.
func ServerOptions(connOf func(context.Context) *Conn, feed string) []grpc.ServerOption {
	return []grpc.ServerOption{
		// A read ends with its frame, so a buffer would only add a copy to the one that TLS has.
		grpc.ReadBufferSize(0),
		grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
			call := connOf(ctx).newestCall()
			// Headers are compressed on the wire, so only here does their size show.
			size := 0
			for name, values := range info.Header {
				for _, value := range values {
					size += len(name) + len(value) + pieceBytes
				}
			}
			call.Hold(size)
			return context.WithValue(ctx, callKey{}, call), nil
		}),
		grpc.ChainStreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			return handler(server, &meteredStream{ServerStream: stream, call: CallOf(stream.Context()), feed: info.FullMethod == feed})
		}),
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			reply, err := handler(ctx, request)
			CallOf(ctx).queueReply(reply)
			return reply, err
		}),
	}
}

// CallOf returns the account of a handler's call, or nil.
func CallOf(ctx context.Context) *Call {
	call, _ := ctx.Value(callKey{}).(*Call)
	return call
}

func (c *Conn) newestCall() *Call {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calls[c.newest]
}

// A meteredStream takes a handler to have finished with a message when it asks for the next.
// A unary call has none, so its request is charged until it ends.
type meteredStream struct {
	grpc.ServerStream
	call          *Call
	feed, holding bool
}

func (s *meteredStream) SendMsg(message any) error {
	if !s.feed {
		s.call.queueReply(message)
	}
	return s.ServerStream.SendMsg(message)
}

func (s *meteredStream) RecvMsg(message any) error {
	if s.holding && s.call != nil {
		s.call.finishMessage()
	}
	err := s.ServerStream.RecvMsg(message)
	s.holding = err == nil
	return err
}
