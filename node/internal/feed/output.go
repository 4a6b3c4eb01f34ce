package feed

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

// An Output is an api.Output before it is serialized. It is valid only during [Host.Deliver].
type Output struct {
	After                 Place
	Offset                uint64
	Time                  int64
	Publisher             string
	Notification          []byte
	Replayed, Transformed bool
	// Proof is a serialized api.PublisherProof.
	Proof []byte
	End   *api.End

	// author is the publisher, even if a transform hides it.
	author string
	// salted is the notification as published, unless it is transformed or no publisher wrote it. hash, if set, is its hash.
	salted []byte
	hash   *signing.Hash
}

// appendHead writes the fields before the salt in order, and leaves out zeros. It is spelt
// out because every broker must give the same bytes, which no protobuf library promises.
func (o *Output) appendHead(b []byte) []byte {
	if o.End != nil {
		return appendBytes(b, 10, appendBytes(appendBytes(nil, 1, o.End.Reason), 2, o.End.Detail))
	}
	b = appendNumber(b, 1, o.After.Record)
	b = appendNumber(b, 2, uint64(o.After.Item))
	b = appendNumber(b, 3, o.After.Replay)
	b = appendNumber(b, 4, o.Offset)
	b = appendNumber(b, 5, uint64(o.Time))
	b = appendBytes(b, 6, o.Publisher)
	b = appendNumber(b, 7, protowire.EncodeBool(o.Replayed))
	b = appendNumber(b, 8, protowire.EncodeBool(o.Transformed))
	return appendBytes(b, 9, o.Proof)
}

// item returns the salt followed by the notification, or nothing for an end.
func (o *Output) item() []byte {
	if o.salted != nil || o.End != nil {
		return o.salted
	}
	return append(make([]byte, signing.SaltSize, signing.SaltSize+len(o.Notification)), o.Notification...)
}

// appendNumber and appendBytes are for fields below 16, whose tag is one byte.
func appendNumber(b []byte, field protowire.Number, value uint64) []byte {
	if value == 0 {
		return b
	}
	return binary.AppendUvarint(append(b, byte(protowire.EncodeTag(field, protowire.VarintType))), value)
}

func appendBytes[T string | []byte](b []byte, field protowire.Number, value T) []byte {
	if len(value) == 0 {
		return b
	}
	return append(binary.AppendUvarint(append(b, byte(protowire.EncodeTag(field, protowire.BytesType))), uint64(len(value))), value...)
}

// A Writer links outputs into a chain and, for a source, gathers them as a serialized api.Outputs.
type Writer struct {
	Chain  signing.Chain
	Source bool

	outputs, scratch []byte
	weight           int
}

const (
	// outputOverhead is roughly what an output takes beside its notification and proof.
	outputOverhead = 64
	largestGrowth  = 192 << 10
)

// Add links one output.
func (w *Writer) Add(output *Output) {
	w.weight += outputOverhead + len(output.Publisher) + len(output.Notification) + len(output.Proof)
	head, item := output.appendHead(w.scratch[:0]), output.item()
	w.scratch = head
	if output.hash != nil {
		w.Chain.Link(head, *output.hash)
	} else {
		w.Chain.Link(head, signing.HashItem(item))
	}
	if w.Source {
		w.gather(head, item[:min(len(item), signing.SaltSize)], output.Notification)
	}
}

func (w *Writer) gather(head, salt, notification []byte) {
	size := len(head) + fieldSize(salt) + fieldSize(notification)
	// Left to itself, append would copy a full reply five times over as it grew.
	if need := size + outputOverhead; cap(w.outputs)-len(w.outputs) < need {
		w.outputs = slices.Grow(w.outputs, max(need, min(3*len(w.outputs), largestGrowth)))
	}
	w.outputs = protowire.AppendVarint(protowire.AppendTag(w.outputs, 1, protowire.BytesType), uint64(size))
	w.outputs = appendBytes(appendBytes(append(w.outputs, head...), 14, salt), 15, notification)
}

// fieldSize is how much appendBytes adds.
func fieldSize(value []byte) int {
	if len(value) == 0 {
		return 0
	}
	return 1 + protowire.SizeBytes(len(value))
}

// Weight is about the size of the outputs since the last Take. It is the same for a source and a witness.
func (w *Writer) Weight() int { return w.weight }

// Take returns the gathered outputs, which are then the caller's. If more are
// about to follow it makes room for as many, and otherwise it holds no large buffer.
func (w *Writer) Take(more bool) []byte {
	outputs := w.outputs
	w.outputs, w.weight = nil, 0
	if more {
		w.outputs = make([]byte, 0, len(outputs)+len(outputs)/16)
	} else if cap(w.scratch) > 4<<10 {
		w.scratch = nil
	}
	return outputs
}
