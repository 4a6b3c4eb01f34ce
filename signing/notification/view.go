// Package notification reads and checks a serialized api.Notification without
// copying it. Brokers and clients share it, so that they accept the same things.
package notification

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"math"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// A Kind is the type of a value or of an attribute.
type Kind uint8

// The kinds. Only a value can be JSON, and only an attribute a Flag or a List.
const (
	Absent Kind = iota
	Number
	Text
	JSON
	Flag
	List
)

// A Value is a notification's value or an attribute's.
type Value struct {
	Kind   Kind
	Flag   bool
	Number float64
	// Text holds Text, JSON, and a List as [FormatList] spells it.
	Text []byte
}

// An Attribute is a named value.
type Attribute struct {
	Name  []byte
	Value Value
}

// A View points into the bytes that it was parsed from.
type View struct {
	Service, Type, Subtype, ID []byte
	Value                      Value
	Occurred                   int64
	HasOccurred                bool
	// Sealed is a serialized api.Sealed, or nil.
	Sealed []byte
	// AttributeCount is the length of [View.Attributes].
	AttributeCount int
	// Encoded is the whole notification.
	Encoded []byte

	// Each list takes one more attribute on the wire.
	lists int
	// orderly is set if each attribute is valid and their names ascend, which leaves Validate nothing to find in them.
	orderly bool
}

// Field numbers of api.Notification.
const (
	fieldService = 1 + iota
	fieldType
	fieldSubtype
	fieldNumber
	fieldText
	fieldJSON
	fieldAttribute
	fieldOccurred
	fieldID
	fieldSealed
)

// A shape is how a field is written.
type shape uint8

const (
	unknown shape = iota
	text
	opaque
	double
	varint
)

// A rule describes one field. Fields that exclude each other share a name and a group.
type rule struct {
	name  string
	shape shape
	// group is 0 for a repeated field.
	group uint
}

var (
	notificationRules = []rule{
		fieldService: {"service", text, 1}, fieldType: {"type", text, 2}, fieldSubtype: {"subtype", text, 3},
		fieldNumber: {"value", double, 4}, fieldText: {"value", text, 4}, fieldJSON: {"value", text, 4},
		fieldAttribute: {"attributes", opaque, 0}, fieldOccurred: {"occurred", varint, 5},
		fieldID: {"id", text, 6}, fieldSealed: {"sealed", opaque, 7},
	}
	attributeRules = []rule{1: {"name", text, 1}, 2: {"value", text, 2}, 3: {"value", double, 2}, 4: {"value", varint, 2}}
	sealedRules    = []rule{1: {"ciphertext", opaque, 1}, 2: {"recipients", text, 0}}
	wireTypes      = [...]protowire.Type{text: protowire.BytesType, opaque: protowire.BytesType, double: protowire.Fixed64Type, varint: protowire.VarintType}

	errTruncated = errors.New("the encoding is cut short")
)

// scan visits each field. It refuses whatever two protobuf parsers could read differently.
func scan(encoded []byte, rules []rule, visit func(field protowire.Number, data []byte, bits uint64) error) error {
	var seen uint
	for len(encoded) > 0 {
		// Every known tag fits one byte.
		field, wireType := protowire.DecodeTag(uint64(encoded[0]))
		n := 1
		if encoded[0] >= 0x80 || field == 0 {
			if field, wireType, n = protowire.ConsumeTag(encoded); n < 0 {
				return errTruncated
			}
		}
		if int(field) >= len(rules) || rules[field].shape == unknown || wireType != wireTypes[rules[field].shape] {
			return fmt.Errorf("field %d is unknown", field)
		}
		rule := &rules[field]
		if rule.group != 0 && seen&(1<<rule.group) != 0 {
			return fmt.Errorf("%s is given twice", rule.name)
		}
		seen |= 1 << rule.group
		encoded = encoded[n:]
		var data []byte
		var bits uint64
		switch rule.shape {
		case double:
			bits, n = protowire.ConsumeFixed64(encoded)
		case varint:
			bits, n = protowire.ConsumeVarint(encoded)
		default:
			data, n = protowire.ConsumeBytes(encoded)
		}
		if n < 0 {
			return errTruncated
		}
		if rule.shape == text && !utf8.Valid(data) {
			return fmt.Errorf("%s is not UTF-8", rule.name)
		}
		if err := visit(field, data, bits); err != nil {
			return err
		}
		encoded = encoded[n:]
	}
	return nil
}

// Parse points the view at a serialized api.Notification. It checks the encoding
// only: a transformed notification may lack fields that [View.Validate] requires.
func (v *View) Parse(encoded []byte) error {
	*v = View{Encoded: encoded, orderly: true}
	var previous, attribute Attribute
	return scan(encoded, notificationRules, func(field protowire.Number, data []byte, bits uint64) error {
		switch field {
		case fieldService:
			v.Service = data
		case fieldType:
			v.Type = data
		case fieldSubtype:
			v.Subtype = data
		case fieldNumber:
			v.Value = Value{Kind: Number, Number: math.Float64frombits(bits)}
		case fieldText:
			v.Value = Value{Kind: Text, Text: data}
		case fieldJSON:
			v.Value = Value{Kind: JSON, Text: data}
		case fieldAttribute:
			if !attribute.readUsual(data) || !utf8.Valid(attribute.Name) || !utf8.Valid(attribute.Value.Text) {
				if err := attribute.parse(data); err != nil {
					return fmt.Errorf("attribute %d: %w", v.AttributeCount+v.lists+1, err)
				}
			}
			v.orderly = v.orderly && len(attribute.Name) <= MaxNameBytes && bytes.Compare(previous.Name, attribute.Name) < 0 &&
				(attribute.Value.Kind == Text || attribute.Value.validate() == nil)
			if startsList(&previous, &attribute) {
				v.lists++
			} else {
				v.AttributeCount++
			}
			previous = attribute
		case fieldOccurred:
			v.Occurred, v.HasOccurred = int64(bits), true
		case fieldID:
			v.ID = data
		case fieldSealed:
			v.Sealed = data
			if err := scan(data, sealedRules, func(protowire.Number, []byte, uint64) error { return nil }); err != nil {
				return fmt.Errorf("sealed: %w", err)
			}
		}
		return nil
	})
}

// readUsual is a short cut for a name followed by text, as encoders write them. It checks no UTF-8, and reports false for all else.
func (a *Attribute) readUsual(encoded []byte) bool {
	name, rest, named := cutField(encoded, 1)
	text, rest, isText := cutField(rest, 2)
	a.Name, a.Value = name, Value{Kind: Text, Text: text}
	return named && isText && len(rest) == 0
}

// cutField takes a field of bytes off the front, if it is that field and its length is written in one or two bytes.
func cutField(encoded []byte, field byte) (data, rest []byte, ok bool) {
	if len(encoded) < 2 || encoded[0] != field<<3|byte(protowire.BytesType) {
		return nil, nil, false
	}
	size, rest := int(encoded[1]), encoded[2:]
	if size >= 0x80 {
		if len(rest) == 0 || rest[0] >= 0x80 {
			return nil, nil, false
		}
		size, rest = size&0x7f|int(rest[0])<<7, rest[1:]
	}
	if size > len(rest) {
		return nil, nil, false
	}
	return rest[:size], rest[size:], true
}

func (a *Attribute) parse(encoded []byte) error {
	*a = Attribute{}
	return scan(encoded, attributeRules, func(field protowire.Number, data []byte, bits uint64) error {
		switch field {
		case 1:
			a.Name = data
		case 2:
			a.Value = Value{Kind: Text, Text: data}
		case 3:
			a.Value = Value{Kind: Number, Number: math.Float64frombits(bits)}
		case 4:
			a.Value = Value{Kind: Flag, Flag: bits != 0}
		}
		return nil
	})
}

// wireAttributes yields both halves of each list.
func (v *View) wireAttributes() iter.Seq[Attribute] {
	return func(yield func(Attribute) bool) {
		var attribute Attribute
		for rest, left := v.Encoded, v.AttributeCount+v.lists; left > 0; {
			data, after, ok := cutField(rest, fieldAttribute)
			if !ok {
				field, wireType, tagSize := protowire.ConsumeTag(rest)
				after = rest[tagSize+protowire.ConsumeFieldValue(field, wireType, rest[tagSize:]):]
				if ok = field == fieldAttribute; ok {
					data, _ = protowire.ConsumeBytes(rest[tagSize:])
				}
			}
			if rest = after; !ok {
				continue
			}
			if !attribute.readUsual(data) {
				_ = attribute.parse(data) // Parse has checked it.
			}
			if left--; !yield(attribute) {
				return
			}
		}
	}
}
