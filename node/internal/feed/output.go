package feed

import (
	"crypto/sha256"
	"slices"
	"sync/atomic"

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
	// shared is set if every reader that gets the notification as published gets these bytes.
	shared *sharedHash
}

// appendTo writes fields in order and leaves out zeros. It is spelt out because
// every broker must give the same bytes, which no protobuf library promises.
func (o *Output) appendTo(b []byte) []byte {
	if o.End != nil {
		return appendBytes(b, 11, appendBytes(appendBytes(nil, 1, o.End.Reason), 2, o.End.Detail))
	}
	b = appendNumber(b, 1, o.After.Record)
	b = appendNumber(b, 2, uint64(o.After.Item))
	b = appendNumber(b, 3, o.After.Replay)
	b = appendNumber(b, 4, o.Offset)
	b = appendNumber(b, 5, uint64(o.Time))
	b = appendBytes(b, 6, o.Publisher)
	b = appendBytes(b, 7, o.Notification)
	b = appendNumber(b, 8, protowire.EncodeBool(o.Replayed))
	b = appendNumber(b, 9, protowire.EncodeBool(o.Transformed))
	return appendBytes(b, 10, o.Proof)
}

func appendNumber(b []byte, field protowire.Number, value uint64) []byte {
	if value == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), value)
}

func appendBytes[T string | []byte](b []byte, field protowire.Number, value T) []byte {
	if len(value) == 0 {
		return b
	}
	return append(protowire.AppendVarint(protowire.AppendTag(b, field, protowire.BytesType), uint64(len(value))), value...)
}

// A sharedHash is filled in by the first reader that needs it.
type sharedHash struct {
	state atomic.Uint32
	hash  signing.Hash
}

const (
	hashMissing = iota
	hashClaimed
	hashKnown
)

func (s *sharedHash) known() bool { return s != nil && s.state.Load() == hashKnown }

func (s *sharedHash) offer(hash signing.Hash) {
	if s != nil && s.state.CompareAndSwap(hashMissing, hashClaimed) {
		s.hash = hash
		s.state.Store(hashKnown)
	}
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
	outputOverhead = 48
	largestGrowth  = 192 << 10
)

// Add links one output.
func (w *Writer) Add(output *Output) {
	w.weight += outputOverhead + len(output.Publisher) + len(output.Notification) + len(output.Proof)
	known := output.shared.known()
	if w.Source || !known {
		w.scratch = output.appendTo(w.scratch[:0])
	}
	if w.Source {
		// Left to itself, append would copy a full reply five times over as it grew.
		if need := len(w.scratch) + outputOverhead; cap(w.outputs)-len(w.outputs) < need {
			w.outputs = slices.Grow(w.outputs, max(need, min(3*len(w.outputs), largestGrowth)))
		}
		w.outputs = appendBytes(w.outputs, 1, w.scratch)
	}
	if known {
		w.Chain.Link(output.shared.hash)
		return
	}
	hash := sha256.Sum256(w.scratch)
	output.shared.offer(hash)
	w.Chain.Link(hash)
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
