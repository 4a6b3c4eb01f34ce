package serve

import (
	"fmt"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
)

const maxRequestsInMessage = 1024

// codec counts the requests of a message before it decodes them: an empty one takes two bytes on the wire, and over a hundred after.
type codec struct{ encoding.CodecV2 }

func (c codec) Unmarshal(data mem.BufferSlice, target any) error {
	requests, ok := target.(*api.Requests)
	if !ok {
		return c.CodecV2.Unmarshal(data, target)
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	for rest, count := buffer.ReadOnlyData(), 0; len(rest) > 0; count++ {
		_, _, size := protowire.ConsumeField(rest)
		if size < 0 {
			return protowire.ParseError(size)
		}
		if count == maxRequestsInMessage {
			return fmt.Errorf("a message holds at most %d requests", maxRequestsInMessage)
		}
		rest = rest[size:]
	}
	return proto.Unmarshal(buffer.ReadOnlyData(), requests)
}
