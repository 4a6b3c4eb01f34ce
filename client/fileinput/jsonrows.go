package fileinput

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/internal/spelling"
)

// deliveryKeys are what delivery adds. A row that has both a cursor and an offset loses them.
var deliveryKeys = []string{"offset", "time", "publisher", "cursor", "replayed", "transformed", "opened", "signed_by"}

// jsonRows makes a row of each object. It uses jsontext because encoding/json
// would let a repeated key win, and replace broken text, without a word.
type jsonRows struct {
	builder *builder
	pieces  pieces
	decoder jsontext.Decoder
	// plan serves while rows have the same keys.
	plan *layout
	// unseen are the keys that the options name and no object has had yet.
	unseen []string
	// objects counts all that were read, and passed those of another kind.
	objects, passed int
	// dottedKeys is set once a mapped name with a dot has turned out to be a plain key.
	dottedKeys bool
	// current is the piece of the latest row.
	current     piece
	row, nested object
}

// An object is the members of a JSON object, in order.
type object struct {
	names []string
	cells []cell
}

func (j *jsonRows) next() (row Row, err error) {
	for {
		if j.current, err = j.pieces.nextPiece(); errors.Is(err, io.EOF) && j.objects > 0 && len(j.unseen) > 0 {
			return Row{}, &Error{Err: fmt.Errorf("no row has the key %s", spelling.Quote(j.unseen[0]))}
		} else if err != nil {
			return Row{}, err
		}
		j.objects++
		if err = j.readObject(j.current.text, &j.row, 0); err == nil && j.ofAnotherKind() {
			j.passed++
			continue
		} else if err == nil {
			row, err = j.build()
		}
		if err != nil {
			return Row{}, j.current.refuse(err)
		}
		return row, nil
	}
}

func (j *jsonRows) refuse(err error) error { return j.current.refuse(err) }

func (j *jsonRows) origin() (place piece, size int) {
	return piece{line: j.current.line, made: true, result: j.current.result}, len(j.current.text)
}

func (j *jsonRows) build() (row Row, err error) {
	delivered := slices.Contains(j.row.names, "cursor") && slices.Contains(j.row.names, "offset")
	if err := j.settleValue(delivered); err != nil {
		return Row{}, err
	}
	if delivered {
		for _, key := range deliveryKeys {
			if !j.builder.maps(key) {
				j.row.take(key)
			}
		}
	}
	attributes, sealed := j.take("attributes"), j.take("sealed")
	if err := j.flatten(&j.row, fields); err != nil {
		return Row{}, err
	}
	if j.plan == nil || !slices.Equal(j.plan.names, j.row.names) {
		if slices.Contains(j.row.names, "") {
			return Row{}, &Error{Err: errors.New("a key is empty")}
		}
		if j.plan, err = j.builder.planKeys(j.row.names); err != nil {
			return Row{}, &Error{Err: err}
		}
		j.unseen = slices.DeleteFunc(j.unseen, func(name string) bool { return len(find(j.row.names, name)) > 0 })
	}
	if row, err = j.builder.build(j.plan, j.row.cells, j.current.line); err != nil {
		return Row{}, j.suggestProgram(err)
	}
	if sealed.kind == client.KindJSON {
		var holder client.Notification
		if err := holder.UnmarshalJSON([]byte(`{"sealed":` + sealed.text + `}`)); err != nil {
			return Row{}, &Error{Column: sealed.column, Name: "sealed", Err: err}
		}
		row.Notification.Sealed = holder.Sealed
	}
	if attributes.kind == client.KindJSON {
		err = j.addAttributes(&row.Notification, attributes)
	}
	return row, err
}

// suggestProgram is for a feed that keeps its rows in a list within one object.
func (j *jsonRows) suggestProgram(err error) error {
	list := slices.IndexFunc(j.row.cells, func(c cell) bool { return c.kind == client.KindJSON && strings.HasPrefix(c.text, "[{") })
	if fault := (*Error)(nil); list >= 0 && j.objects == 1 && !j.current.made && errors.As(err, &fault) {
		fault.Err = fmt.Errorf("%w; if the rows are in %s, select them with --jq or --preset", fault.Err, spelling.Quote(j.row.names[list]))
	}
	return err
}

// settleValue reads "value_json", the exact text that the client prints beside some JSON values.
// A null value is a missing one, except in a delivery or under [Options.NullValue].
func (j *jsonRows) settleValue(delivered bool) error {
	exact, index := j.row.take("value_json"), slices.Index(j.row.names, "value")
	if index >= 0 && (delivered || j.builder.NullValue) && j.row.cells[index].null {
		j.row.cells[index] = cell{text: "null", kind: client.KindJSON, column: j.row.cells[index].column}
	}
	if exact.raw == nil {
		return nil
	}
	object := `{"value_json":` + string(exact.raw)
	if index < 0 {
		index, j.row.names, j.row.cells = len(j.row.names), append(j.row.names, "value"), append(j.row.cells, cell{})
	} else if shown := j.row.cells[index].raw; shown != nil {
		object += `,"value":` + string(shown)
	}
	var holder client.Notification
	if err := holder.UnmarshalJSON([]byte(object + "}")); err != nil {
		return &Error{Column: exact.column, Name: "value_json", Err: err}
	}
	j.row.cells[index] = cell{text: holder.Value.String(), kind: client.KindJSON, column: exact.column}
	return nil
}

// take removes a field that is an object, unless the options give its key another use.
func (j *jsonRows) take(key string) cell {
	places := find(j.row.names, key)
	if len(places) != 1 || j.builder.maps(key) || len(find(j.builder.Ignore, key)) > 0 {
		return cell{}
	}
	if found := j.row.cells[places[0]]; found.kind != client.KindJSON {
		return cell{}
	}
	return j.row.take(j.row.names[places[0]])
}

func (o *object) take(key string) cell {
	index := slices.Index(o.names, key)
	if index < 0 {
		return cell{}
	}
	taken := o.cells[index]
	o.names, o.cells = slices.Delete(o.names, index, index+1), slices.Delete(o.cells, index, index+1)
	return taken
}

func (j *jsonRows) addAttributes(n *client.Notification, attributes cell) error {
	if attributes.text[0] != '{' {
		return &Error{Column: attributes.column, Name: "attributes", Err: errors.New("expected an object")}
	}
	if err := j.readObject(attributes.raw, &j.nested, attributes.column-1); err != nil {
		return err
	}
	if err := j.flatten(&j.nested, nil); err != nil {
		return err
	}
	if n.Attributes == nil && len(j.nested.names) > 0 {
		n.Attributes = make(map[string]client.Value, len(j.nested.names))
	}
	for i, name := range j.nested.names {
		j.unseen = slices.DeleteFunc(j.unseen, func(wanted string) bool { return wanted == name && !j.builder.maps(name) })
		if slices.Contains(j.builder.Ignore, name) {
			continue
		}
		value, err := j.builder.attribute(j.nested.cells[i], j.builder.Kinds[name])
		if slices.Contains(j.nested.names[:i], name) || slices.ContainsFunc(j.plan.attributes, func(column attributeColumn) bool { return column.name == name }) {
			err = errors.New("the attribute is also given as a key of the row")
		}
		if err != nil {
			return &Error{Column: j.nested.cells[i].column, Name: name, Err: err}
		}
		if value.Kind() != client.KindAbsent {
			n.Attributes[name] = value
		}
	}
	return nil
}

// syntaxFault explains an error of a decoder whose text starts after `indent` bytes of the piece.
func syntaxFault(text []byte, indent int, err error) error {
	var syntax *jsontext.SyntacticError
	if errors.As(err, &syntax) {
		indent, err = indent+int(syntax.ByteOffset), fmt.Errorf("this is not valid JSON: %w", syntax.Err)
	}
	switch {
	case !utf8.Valid(text):
		err = errors.New("the text is not UTF-8: save the file as UTF-8, or convert it with iconv")
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("the object is not closed: was it cut short?")
	}
	return &Error{Column: indent + 1, Err: err}
}

// buffered lets a decoder read text in place.
func buffered(text []byte) io.Reader { return bytes.NewBuffer(text) }

// readObject reads text that starts after `indent` bytes of the piece.
func (j *jsonRows) readObject(text []byte, into *object, indent int) error {
	fault := func(offset int64, err error) error { return syntaxFault(text, indent+int(offset), err) }
	j.decoder.Reset(buffered(text))
	into.names, into.cells = into.names[:0], into.cells[:0]
	if opening, err := j.decoder.ReadToken(); err != nil {
		return fault(0, err)
	} else if opening.Kind() != '{' {
		return fault(0, fmt.Errorf("a row is a JSON object, not %s", spelling.Quote(string(text))))
	}
	for {
		key, err := j.decoder.ReadToken()
		if err != nil {
			return fault(0, err)
		} else if key.Kind() == '}' {
			break
		} else if len(into.names) == maxKeys {
			return fault(j.decoder.InputOffset(), errTooManyKeys)
		}
		into.names = append(into.names, key.String())
		raw, err := j.decoder.ReadValue()
		if err != nil {
			return fault(0, err)
		}
		end := int(j.decoder.InputOffset())
		found := jsonCell(raw)
		found.raw, found.column = text[end-len(raw):end], indent+end-len(raw)+1
		into.cells = append(into.cells, found)
	}
	return nil
}

const maxKeys = 1024

var errTooManyKeys = fmt.Errorf("the object has more keys than the limit of %d", maxKeys)

func jsonCell(raw jsontext.Value) cell {
	switch raw.Kind() {
	case 'n':
		return cell{null: true}
	case '"':
		// The decoder has checked the string.
		text, _ := jsontext.AppendUnquote(nil, raw)
		return cell{text: string(text), kind: client.KindText}
	case '0':
		return cell{text: string(raw), kind: client.KindNumber}
	case 't', 'f':
		return cell{text: string(raw), kind: client.KindBool}
	default:
		var compact bytes.Buffer
		_ = json.Compact(&compact, raw)
		return cell{text: compact.String(), kind: client.KindJSON}
	}
}
