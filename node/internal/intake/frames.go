package intake

import (
	"encoding/binary"

	"golang.org/x/net/http2"
)

const frameHeaderBytes = 9

// A frameCursor keeps its place in one direction of an HTTP/2 connection. Unlike an [http2.Framer], it copies no payload.
type frameCursor struct {
	// FrameHeader is the latest whole one, and left is how much of its payload is still to come.
	http2.FrameHeader
	left int

	header [frameHeaderBytes]byte
	filled int
}

// atPreface is where a client's bytes start. The preface passes for a frame that means nothing here.
func atPreface() frameCursor {
	return frameCursor{FrameHeader: http2.FrameHeader{Type: http2.FrameSettings}, left: len(http2.ClientPreface)}
}

// wanted is how many bytes complete the header or the payload that is under way.
func (f *frameCursor) wanted() int {
	if f.left > 0 {
		return f.left
	}
	return frameHeaderBytes - f.filled
}

// advance takes no more than is wanted. It reports whether that completed a header, or else returns it if it was payload.
func (f *frameCursor) advance(piece []byte) (began bool, payload []byte) {
	if f.left > 0 {
		f.left -= len(piece)
		return false, piece
	}
	if f.filled += copy(f.header[f.filled:], piece); f.filled < frameHeaderBytes {
		return false, nil
	}
	f.FrameHeader = http2.FrameHeader{
		Length: binary.BigEndian.Uint32(f.header[:]) >> 8, Type: http2.FrameType(f.header[3]), Flags: http2.Flags(f.header[4]),
		StreamID: binary.BigEndian.Uint32(f.header[5:]) &^ (1 << 31),
	}
	f.filled, f.left = 0, int(f.Length)
	return true, nil
}
