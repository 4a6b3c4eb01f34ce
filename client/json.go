package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/internal/exactjson"
	"github.com/tocsin/tocsin/signing"
)

// MarshalJSON writes a number, string or boolean as such, JSON as itself, and an absent value as null.
func (v Value) MarshalJSON() ([]byte, error) {
	switch {
	case !utf8.ValidString(v.text):
		return nil, failure.New(ErrInvalid, "a value is not UTF-8")
	case math.IsNaN(v.number) || math.IsInf(v.number, 0):
		return nil, failure.New(ErrInvalid, "a value is not a finite number")
	case v.kind == KindAbsent:
		return []byte("null"), nil
	case v.kind == KindText:
		return exactjson.AppendString(nil, v.text), nil
	case v.kind == KindJSON, v.kind == KindList:
		return exactjson.Settle([]byte(v.text))
	}
	return []byte(v.String()), nil
}

func (v Value) writeJSON(w *exactjson.Writer, name string) error {
	if v.kind == KindText && utf8.ValidString(v.text) {
		w.AnyString(name, v.text)
		return nil
	}
	text, err := v.MarshalJSON()
	if err == nil {
		w.Raw(name, text)
	}
	return err
}

// UnmarshalJSON reads a number, string or boolean as such, and anything else as JSON without its spacing.
func (v *Value) UnmarshalJSON(text []byte) (err error) {
	if *v, err = readValue(text); err != nil {
		return failure.New(ErrInvalid, "the value %v", err)
	}
	return nil
}

func readValue(text []byte) (Value, error) {
	var compact bytes.Buffer
	if json.Compact(&compact, text) != nil || !utf8.Valid(text) {
		return Value{}, errors.New("is not valid JSON")
	}
	switch text = compact.Bytes(); text[0] {
	case '"':
		s, err := exactjson.String(text)
		return Text(s), err
	case 't', 'f':
		return Bool(text[0] == 't'), nil
	case '{', '[', 'n':
		return JSON(string(text)), nil
	}
	number, err := exactjson.Number(text)
	return Number(number), err
}

// MarshalJSON writes one line. If the value is JSON that would not be read back
// byte for byte from "value", its exact text follows as the string "value_json".
func (n Notification) MarshalJSON() ([]byte, error) {
	var w exactjson.Writer
	err := n.writeJSON(&w)
	return w.Close(), err
}

func (n *Notification) writeJSON(w *exactjson.Writer) error {
	for _, text := range [...]string{n.Channel, n.Service, n.Type, n.Subtype, n.ID} {
		if !utf8.ValidString(text) {
			return failure.New(ErrInvalid, "%.80q is not UTF-8", text)
		}
	}
	w.String("channel", n.Channel)
	w.String("service", n.Service)
	w.String("type", n.Type)
	w.String("subtype", n.Subtype)
	if n.Value.kind != KindAbsent {
		value, err := n.Value.MarshalJSON()
		if err != nil {
			return err
		}
		w.Raw("value", value)
		if n.Value.kind == KindJSON && (string(value) != n.Value.text || bytes.IndexAny(value[:1], "{[tfn") != 0) {
			w.String("value_json", n.Value.text)
		}
	}
	if len(n.Attributes) > 0 {
		w.Begin("attributes")
		var few [fewAttributes]attribute
		for _, a := range sortedAttributes(few[:0], n.Attributes) {
			if !utf8.ValidString(a.name) || a.value.writeJSON(w, a.name) != nil {
				return failure.New(ErrInvalid, "attribute %.80q is not UTF-8, or not a finite number", a.name)
			}
		}
		w.End()
	}
	w.Time("occurred", n.Occurred)
	w.String("id", n.ID)
	if n.Sealed != nil {
		w.Begin("sealed")
		w.Bytes("ciphertext", n.Sealed.Ciphertext)
		w.Raw("recipients", exactjson.List(n.Sealed.Recipients, exactjson.AppendString))
		w.End()
	}
	return nil
}

// UnmarshalJSON is strict: an unknown or repeated field, broken Unicode or a whole number that would
// be rounded is an [ErrInvalid]. Null leaves a field out, except "value", where it is the JSON null.
func (n *Notification) UnmarshalJSON(text []byte) error {
	return n.readJSON(text, func(string, []byte) error { return exactjson.ErrUnknownField })
}

// readJSON passes the fields that are not a notification's to other.
func (n *Notification) readJSON(text []byte, other func(name string, value []byte) error) error {
	*n = Notification{}
	texts := map[string]*string{"channel": &n.Channel, "service": &n.Service, "type": &n.Type, "subtype": &n.Subtype, "id": &n.ID}
	var shown, exact []byte
	err := exactjson.Object(text, func(name string, value []byte) (err error) {
		given := string(value) != "null"
		switch name {
		case "value":
			shown = value
		case "value_json":
			exact = value
		case "channel", "service", "type", "subtype", "id":
			if given {
				*texts[name], err = exactjson.String(value)
			}
		case "attributes":
			if given {
				n.Attributes, err = readAttributes(value)
			}
		case "occurred":
			if given {
				n.Occurred, err = exactjson.Time(value)
			}
		case "sealed":
			if given {
				n.Sealed, err = readSealed(value)
			}
		default:
			err = other(name, value)
		}
		return err
	})
	if err == nil {
		n.Value, err = readExactValue(shown, exact)
	}
	if err != nil {
		return failure.New(ErrInvalid, "%v", err)
	}
	return nil
}

func readExactValue(shown, exact []byte) (Value, error) {
	if exact == nil {
		if shown == nil {
			return Value{}, nil
		}
		value, err := readValue(shown)
		if err != nil {
			return Value{}, fmt.Errorf(`"value" %w`, err)
		}
		if value.kind == KindBool {
			value.kind = KindJSON
		}
		return value, nil
	}
	document, err := exactjson.String(exact)
	if err != nil {
		return Value{}, fmt.Errorf(`"value_json" %w`, err)
	}
	want, err := exactjson.Settle([]byte(document))
	if err != nil {
		return Value{}, errors.New(`"value_json" does not hold JSON`)
	}
	if got, _ := exactjson.Settle(shown); shown != nil && !bytes.Equal(got, want) {
		return Value{}, errors.New(`"value" and "value_json" differ`)
	}
	return JSON(document), nil
}

func readAttributes(text []byte) (attributes map[string]Value, err error) {
	err = exactjson.Object(text, func(name string, raw []byte) error {
		value, err := readValue(raw)
		if value.kind == KindJSON {
			items, err := exactjson.Array([]byte(value.text), exactjson.String)
			if err != nil || value.text[0] != '[' {
				return errors.New("must be a string, a number, a boolean or a list of strings")
			}
			value = List(items...)
		}
		if attributes == nil {
			attributes = map[string]Value{}
		}
		attributes[name] = value
		return err
	})
	return attributes, err
}

func readSealed(text []byte) (*Sealed, error) {
	sealed := new(Sealed)
	return sealed, exactjson.Object(text, func(name string, value []byte) (err error) {
		switch name {
		case "ciphertext":
			sealed.Ciphertext, err = exactjson.Bytes(value)
		case "recipients":
			sealed.Recipients, err = exactjson.Array(value, exactjson.String)
		default:
			err = exactjson.ErrUnknownField
		}
		return err
	})
}

// MarshalJSON writes the notification's fields and the delivery's as one object.
func (d Delivery) MarshalJSON() ([]byte, error) {
	var w exactjson.Writer
	w.Count("offset", d.Offset)
	w.Time("time", d.Time)
	w.String("publisher", d.Publisher)
	err := d.writeJSON(&w)
	w.Flag("replayed", d.Replayed)
	w.Flag("transformed", d.Transformed)
	w.Flag("opened", d.Opened)
	if d.SignedBy != nil {
		w.String("signed_by", d.SignedBy.String())
	}
	w.String("cursor", d.Cursor.String())
	return w.Close(), err
}

// UnmarshalJSON reads what MarshalJSON writes. It verifies nothing.
func (d *Delivery) UnmarshalJSON(text []byte) error {
	*d = Delivery{}
	return d.readJSON(text, func(name string, value []byte) (err error) {
		switch name {
		case "offset":
			d.Offset, err = exactjson.Count(value)
		case "time":
			d.Time, err = exactjson.Time(value)
		case "publisher":
			d.Publisher, err = exactjson.String(value)
		case "replayed":
			d.Replayed, err = exactjson.Bool(value)
		case "transformed":
			d.Transformed, err = exactjson.Bool(value)
		case "opened":
			d.Opened, err = exactjson.Bool(value)
		case "signed_by":
			d.SignedBy = new(signing.PublicKey)
			err = json.Unmarshal(value, d.SignedBy)
		case "cursor":
			err = json.Unmarshal(value, &d.Cursor)
		default:
			err = exactjson.ErrUnknownField
		}
		return err
	})
}
