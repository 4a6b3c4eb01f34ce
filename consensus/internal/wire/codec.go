// Package wire is the gRPC plumbing of the peer port: connections, identities and message limits.
package wire

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api/peerapi"
)

const (
	// MaxMessageBytes bounds the largest message, a peerapi.Chunk. That is 2 MiB and the rest of the block
	// that passes it. From semantics 2 on a block's records take under 4 MiB. Before, a refusal could quote
	// its request at four times the size, and a name from the policy: 10 MiB a block, and 16 KiB a record.
	MaxMessageBytes = 32 << 20
	// MaxAppendEntries bounds the entries in one peerapi.AppendRequest.
	MaxAppendEntries = 256
	// MaxChunkEntries bounds the records in one peerapi.Chunk.
	MaxChunkEntries      = 8192
	maxSnapshotPartBytes = 2 << 20
	// maxSmallBytes bounds all other messages.
	maxSmallBytes = 256 << 10
	spareFields   = 256
)

// codec refuses a message before decoding it if that could take far more memory than
// the message itself: two bytes on the wire make an empty element of a hundred.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(protocodec.Name)} }

func (codec) Unmarshal(data mem.BufferSlice, target any) error {
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	return Decode(buffer.ReadOnlyData(), target.(proto.Message))
}

// Decode is proto.Unmarshal within the limits for a message from a peer.
func Decode(encoded []byte, target proto.Message) error {
	size, fields := maxSmallBytes, spareFields
	switch target.(type) {
	case *peerapi.AppendRequest:
		size, fields = maxRequestBytes, fields+MaxAppendEntries
	case *peerapi.Forwarded:
		size = maxRequestBytes
	case *peerapi.SnapshotPart:
		size = maxSnapshotPartBytes
	case *peerapi.Chunk:
		size, fields = MaxMessageBytes, fields+MaxChunkEntries
	}
	if len(encoded) > size {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", len(encoded), size)
	}
	for rest := encoded; len(rest) > 0; fields-- {
		_, _, n := protowire.ConsumeField(rest)
		if n < 0 || fields == 0 {
			return errors.New("the message is malformed or has too many fields")
		}
		rest = rest[n:]
	}
	return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, target)
}
