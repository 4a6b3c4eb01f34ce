package intake

import (
	"encoding/binary"

	"google.golang.org/protobuf/proto"
)

const (
	// callBytes stands for a call's goroutines and bookkeeping.
	callBytes = 8 << 10
	// pieceBytes stands for what is kept beside each frame, message and header, however short.
	pieceBytes = 64
	// prefixBytes precede each gRPC message: a flag, then its length.
	prefixBytes = 5
)

// A Call is the account of one stream. All that it is charged is given back when the stream closes.
type Call struct {
	conn *Conn
	// The connection's lock guards the rest.
	held  int
	ended bool
	// whole has the charge for each message that has arrived and that the handler has not finished with.
	whole []int
	// arriving is the charge so far for the message after those, and left is what it lacks once its prefix is filled.
	arriving, left int
	prefix         [prefixBytes]byte
	filled         int
	// unsent is the charge for replies that gRPC has taken and not yet written.
	unsent int
}

// Hold charges for something that the handler keeps on the client's behalf. A nil call is charged nothing.
func (c *Call) Hold(bytes int) {
	if c == nil {
		return
	}
	c.conn.mu.Lock()
	c.charge(bytes)
	c.conn.mu.Unlock()
	c.conn.budget.enforce(c.conn)
}

// Release undoes a [Call.Hold].
func (c *Call) Release(bytes int) { c.Hold(-bytes) }

func (c *Call) charge(bytes int) {
	if !c.ended && c.conn.calls != nil {
		c.held += bytes
		c.conn.charge(int64(bytes))
	}
}

func (c *Call) chargeArriving(bytes int) {
	c.arriving += bytes
	c.charge(bytes)
}

// receive charges for bytes that have come. A length that is merely announced takes no memory.
func (c *Call) receive(data []byte) {
	for len(data) > 0 {
		n := min(len(data), c.left)
		c.left -= n
		if c.filled < prefixBytes {
			n = copy(c.prefix[c.filled:], data)
			if c.filled += n; c.filled == prefixBytes {
				c.left = int(min(binary.BigEndian.Uint32(c.prefix[1:]), 1<<31-1))
			}
		}
		data = data[n:]
		if c.chargeArriving(n); c.filled == prefixBytes && c.left == 0 {
			c.chargeArriving(pieceBytes)
			c.whole, c.arriving, c.filled = append(c.whole, c.arriving), 0, 0
		}
	}
}

func (c *Call) finishMessage() {
	c.conn.mu.Lock()
	defer c.conn.mu.Unlock()
	if len(c.whole) > 0 {
		c.charge(-c.whole[0])
		c.whole = c.whole[1:]
	}
}

// queueReply charges for a reply until it leaves. gRPC takes a call's first at once, however large and whether or not the client reads.
func (c *Call) queueReply(reply any) {
	message, ok := reply.(proto.Message)
	if c == nil || !ok {
		return
	}
	size := prefixBytes + proto.Size(message)
	c.conn.mu.Lock()
	c.unsent += size
	c.charge(size)
	c.conn.mu.Unlock()
	c.conn.budget.enforce(c.conn)
}

func (c *Call) sent(bytes int) {
	bytes = min(bytes, c.unsent)
	c.unsent -= bytes
	c.charge(-bytes)
}
