package client

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/signing/notification"
)

// Validate checks all that does not depend on the cluster's policy. Its errors are [ErrInvalid].
func (n Notification) Validate() error {
	return n.withEncoding(func([]byte) {})
}

var encodingBuffers = sync.Pool{New: func() any { return new([]byte) }}

// withEncoding lends use the serialized notification, if it is valid.
func (n *Notification) withEncoding(use func(encoded []byte)) (err error) {
	buffer := encodingBuffers.Get().(*[]byte)
	defer encodingBuffers.Put(buffer)
	if *buffer, err = n.appendChecked((*buffer)[:0]); err == nil {
		use(*buffer)
	}
	return err
}

func (n *Notification) channel() string { return cmp.Or(n.Channel, DefaultChannel) }

// appendChecked serializes the notification and checks the bytes with the brokers' own code.
func (n *Notification) appendChecked(buffer []byte) ([]byte, error) {
	if len(n.Channel) > notification.MaxNameBytes || !utf8.ValidString(n.Channel) {
		return buffer, failure.New(ErrInvalid, "a channel is UTF-8 of at most %d bytes", notification.MaxNameBytes)
	}
	if !n.Occurred.IsZero() && (n.Occurred.Before(earliestTime) || n.Occurred.After(latestTime)) {
		return buffer, failure.New(ErrInvalid, "occurred must lie between the years 1678 and 2261, not in %d", n.Occurred.Year())
	}
	var few [fewAttributes]attribute
	attributes := sortedAttributes(few[:0], n.Attributes)
	for i := range attributes {
		if attributes[i].value.kind == KindJSON {
			return buffer, failure.New(ErrInvalid, "attribute %.80q must be text, a number, a boolean or a list, not JSON", attributes[i].name)
		}
	}
	encoded := n.appendWire(buffer, attributes)
	var view notification.View
	err := view.Parse(encoded[len(buffer):])
	if err == nil {
		err = view.Validate()
	}
	if err != nil {
		return buffer, failure.New(ErrInvalid, "%v", err)
	}
	return encoded, nil
}

// appendWire appends the canonical api.Notification: fields by number, attributes by name, nothing empty.
// Receipts and duplicate detection both rely on equal content giving equal bytes.
func (n *Notification) appendWire(b []byte, sorted []attribute) []byte {
	b = appendIfSet(appendIfSet(appendIfSet(b, 1, n.Service), 2, n.Type), 3, n.Subtype)
	switch n.Value.kind {
	case KindNumber:
		b = appendDouble(b, 4, n.Value.number)
	case KindText:
		b = appendString(b, 5, n.Value.text)
	case KindJSON, KindBool, KindList:
		b = appendString(b, 6, n.Value.text)
	}
	for _, a := range sorted {
		if a.value.kind == KindList {
			b = appendAttribute(b, a.name, Bool(true))
		}
		b = appendAttribute(b, a.name, a.value)
	}
	if !n.Occurred.IsZero() {
		b = protowire.AppendVarint(protowire.AppendTag(b, 8, protowire.VarintType), uint64(n.Occurred.UnixNano()))
	}
	b = appendIfSet(b, 9, n.ID)
	if n.Sealed != nil {
		var scratch [1024]byte
		b = appendBytes(b, 10, n.Sealed.appendWire(scratch[:0]))
	}
	return b
}

func (s *Sealed) appendWire(b []byte) []byte {
	if len(s.Ciphertext) > 0 {
		b = appendBytes(b, 1, s.Ciphertext)
	}
	for _, recipient := range s.Recipients {
		b = appendString(b, 2, recipient)
	}
	return b
}

type attribute struct {
	name  string
	value Value
}

// fewAttributes are sorted without an allocation.
const fewAttributes = 16

func sortedAttributes(room []attribute, attributes map[string]Value) []attribute {
	sorted := slices.Grow(room, len(attributes))
	for name, value := range attributes {
		sorted = append(sorted, attribute{name, value})
	}
	slices.SortFunc(sorted, func(a, b attribute) int { return strings.Compare(a.name, b.name) })
	return sorted
}

// appendAttribute appends a whole field of a notification. It works out the length first, so that text is copied once.
func appendAttribute(b []byte, name string, value Value) []byte {
	// head is the value's field, but for its text.
	head, text := make([]byte, 0, 16), ""
	switch value.kind {
	case KindText, KindList:
		head, text = protowire.AppendVarint(protowire.AppendTag(head, 2, protowire.BytesType), uint64(len(value.text))), value.text
	case KindNumber:
		head = appendDouble(head, 3, value.number)
	case KindBool:
		flag, _ := value.Bool()
		head = protowire.AppendVarint(protowire.AppendTag(head, 4, protowire.VarintType), protowire.EncodeBool(flag))
	}
	size := len(head) + len(text)
	if name != "" {
		size += 1 + protowire.SizeBytes(len(name))
	}
	b = protowire.AppendVarint(protowire.AppendTag(b, 7, protowire.BytesType), uint64(size))
	return append(append(appendIfSet(b, 1, name), head...), text...)
}

func appendIfSet(b []byte, field protowire.Number, text string) []byte {
	if text == "" {
		return b
	}
	return appendString(b, field, text)
}

func appendString(b []byte, field protowire.Number, text string) []byte {
	return protowire.AppendString(protowire.AppendTag(b, field, protowire.BytesType), text)
}

func appendBytes(b []byte, field protowire.Number, data []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, field, protowire.BytesType), data)
}

func appendDouble(b []byte, field protowire.Number, number float64) []byte {
	return protowire.AppendFixed64(protowire.AppendTag(b, field, protowire.Fixed64Type), math.Float64bits(number))
}

// decodeNotification reads a serialized api.Notification. All its text shares one allocation.
func decodeNotification(channel string, encoded []byte) (Notification, error) {
	var view notification.View
	if err := view.Parse(encoded); err != nil {
		return Notification{}, fmt.Errorf("notification: %w", err)
	}
	unsealed := encoded
	if view.Sealed != nil && cap(encoded)-cap(view.Sealed)+len(view.Sealed) == len(encoded) {
		unsealed = encoded[:len(encoded)-len(view.Sealed)]
	}
	whole := string(unsealed)
	// The view's fields are tails of encoded, cut to length, so capacity tells where they start.
	text := func(field []byte) string {
		if len(field) == 0 {
			return ""
		}
		start := cap(encoded) - cap(field)
		return whole[start : start+len(field)]
	}
	value := func(v notification.Value) Value {
		if v.Kind == KindBool {
			return Bool(v.Flag)
		}
		return Value{v.Kind, v.Number, text(v.Text)}
	}
	n := Notification{
		Channel: channel, Service: text(view.Service), Type: text(view.Type), Subtype: text(view.Subtype),
		Value: value(view.Value), ID: text(view.ID),
	}
	if view.HasOccurred {
		n.Occurred = time.Unix(0, view.Occurred).UTC()
	}
	if view.AttributeCount > 0 {
		n.Attributes = make(map[string]Value, view.AttributeCount)
		for attribute := range view.Attributes() {
			n.Attributes[text(attribute.Name)] = value(attribute.Value)
		}
	}
	if view.Sealed != nil {
		n.Sealed = decodeSealed(view.Sealed)
	}
	return n, nil
}

// decodeSealed reads a serialized api.Sealed that has been checked.
func decodeSealed(encoded []byte) *Sealed {
	sealed := new(Sealed)
	for len(encoded) > 0 {
		field, _, tagSize := protowire.ConsumeTag(encoded)
		data, size := protowire.ConsumeBytes(encoded[tagSize:])
		if encoded = encoded[tagSize+size:]; field == 2 {
			sealed.Recipients = append(sealed.Recipients, string(data))
		} else if len(data) > 0 {
			sealed.Ciphertext = bytes.Clone(data)
		}
	}
	return sealed
}
