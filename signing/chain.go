package signing

import (
	"crypto/sha256"
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tocsin/tocsin/api"
)

// A Chain is a running digest of a subscription's outputs.
type Chain struct {
	Count  uint64
	Digest Hash
}

// NewChain seeds a chain with a serialized api.Subscription and the cursor that it starts from, if any.
func NewChain(subscription []byte, cursor *api.Cursor) Chain {
	var start []byte
	for _, field := range []uint64{cursor.GetGeneration(), cursor.GetRecord(), uint64(cursor.GetItem()), cursor.GetReplay()} {
		start = binary.BigEndian.AppendUint64(start, field)
	}
	return Chain{Digest: sha256.Sum256(labelChain.message(start, subscription))}
}

// Link adds one output, given as the serialized fields before its salt and the [HashItem] of its
// salt and notification. A broker has that hash from checking the batch, and need not hash the content again.
func (c *Chain) Link(head []byte, item Hash) {
	var room [192]byte
	c.Count, c.Digest = c.Count+1, sha256.Sum256(append(append(append(room[:0], c.Digest[:]...), item[:]...), head...))
}

// The last two fields of api.Output.
const (
	fieldSalt         = 14
	fieldNotification = 15
)

// LinkOutput adds a serialized api.Output.
func (c *Chain) LinkOutput(output []byte) error {
	rest := output
	for len(rest) > 0 {
		field, _, size := protowire.ConsumeField(rest)
		if size < 0 || field >= fieldSalt {
			break
		}
		rest = rest[size:]
	}
	head := output[:len(output)-len(rest)]
	salt, rest := cutField(rest, fieldSalt)
	notification, rest := cutField(rest, fieldNotification)
	// Only a salt of one size keeps a source from moving bytes between it and the notification.
	if len(rest) > 0 || len(head) < len(output) && len(salt) != SaltSize {
		return invalid("an output is malformed, or does not end with its salt and notification")
	}
	var room [512]byte
	c.Link(head, HashItem(append(append(room[:0], salt...), notification...)))
	return nil
}

// cutField splits off the first field of a message, if it has that number and holds bytes.
func cutField(message []byte, number protowire.Number) (value, rest []byte) {
	if field, kind, tagSize := protowire.ConsumeTag(message); tagSize > 0 && field == number && kind == protowire.BytesType {
		if value, size := protowire.ConsumeBytes(message[tagSize:]); size > 0 {
			return value, message[tagSize+size:]
		}
	}
	return nil, message
}
