package fileinput

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/internal/jq"
	"github.com/tocsin/tocsin/client/internal/spelling"
)

// A cell is a CSV cell, the value of a JSON key, or a flag.
type cell struct {
	text string
	// kind is what JSON says the cell is. Elsewhere it is absent.
	kind client.Kind
	null bool
	// raw is a JSON value as it was written.
	raw []byte
	// column is where the cell is, for messages.
	column int
}

func (c cell) empty() bool { return c.null || c.kind == client.KindAbsent && c.text == "" }

// A layout says what each column of a row is for.
type layout struct {
	names      []string
	fields     map[string]int
	attributes []attributeColumn
	valueKind  client.Kind
}

type attributeColumn struct {
	name  string
	index int
	kind  client.Kind
}

// A builder turns cells into notifications.
type builder struct {
	Options
	attributes map[string]client.Value
	decimal    spelling.Decimal
	order      spelling.Order
	// named are the columns that the options mention.
	named   []string
	program *jq.Program
	// lastKeys outlasts an input, since a stream of messages mostly has the same keys in each.
	lastKeys *layout
}

// planKeys is plan for the keys of a JSON object, which the caller may overwrite.
func (b *builder) planKeys(names []string) (_ *layout, err error) {
	if b.lastKeys == nil || !slices.Equal(b.lastKeys.names, names) {
		b.lastKeys, err = b.plan(slices.Clone(names))
	}
	return b.lastKeys, err
}

// plan gives each named column its use.
func (b *builder) plan(names []string) (*layout, error) {
	plan := &layout{names: names, fields: map[string]int{}}
	taken, kinds := make([]bool, len(names)), make([]client.Kind, len(names))
	for name, kind := range b.Kinds {
		for _, index := range find(names, name) {
			kinds[index] = kind
		}
	}
	for _, name := range b.Ignore {
		for _, index := range find(names, name) {
			taken[index] = true
		}
	}
	seen := make(map[string]bool, len(names))
	for i, name := range names {
		if name != "" && seen[name] && !taken[i] {
			return nil, fmt.Errorf("two columns are named %s: rename one, or leave both out with --ignore", spelling.Quote(name))
		}
		seen[name] = true
	}
	// Mapped columns go first, so that a field never takes one that the user gave another use.
	for _, target := range append(slices.Sorted(maps.Keys(b.Map)), fields...) {
		column, mapped := b.Map[target]
		if _, done := plan.fields[target]; done || mapped && column == "" {
			continue
		}
		places := find(names, cmp.Or(column, target))
		if len(places) > 1 {
			return nil, fmt.Errorf("both %s and %s could be the %s: choose with --map",
				spelling.Quote(names[places[0]]), spelling.Quote(names[places[1]]), target)
		}
		if len(places) == 0 || !mapped && taken[places[0]] {
			continue
		}
		taken[places[0]] = true
		if name, isAttribute := strings.CutPrefix(target, attributePrefix); isAttribute {
			plan.attributes = append(plan.attributes, attributeColumn{name, places[0], kinds[places[0]]})
		} else if plan.fields[target] = places[0]; target == "value" {
			plan.valueKind = kinds[places[0]]
		}
	}
	for index, name := range names {
		if taken[index] || name == "" {
			continue
		}
		if b.Map[attributePrefix+name] != "" {
			return nil, fmt.Errorf("a column and --map both make the attribute %s: leave one out with --ignore", spelling.Quote(name))
		}
		plan.attributes = append(plan.attributes, attributeColumn{name, index, kinds[index]})
	}
	return plan, nil
}

func (b *builder) build(plan *layout, cells []cell, line int) (Row, error) {
	fault := func(index int, err error) (Row, error) {
		return Row{}, &Error{Line: line, Column: cells[index].column, Name: plan.names[index], Err: err}
	}
	var n client.Notification
	for _, field := range fields {
		index, present := plan.fields[field]
		switch {
		case present && !cells[index].empty() && (cells[index].text != "" || field == "value"):
			if err := b.set(&n, field, cells[index], plan); err != nil {
				return fault(index, err)
			}
		case b.hasDefault(field) && field != "id":
			if err := b.set(&n, field, cell{text: b.Defaults[field]}, plan); err != nil {
				return Row{}, &Error{Line: line, Err: fmt.Errorf("--%s: %w", field, err)}
			}
		case !slices.Contains(requiredFields, field):
		case present:
			return fault(index, fmt.Errorf("the %s is empty: fill it in, or give a default with --%[1]s", field))
		default:
			return Row{}, &Error{Line: line, Err: fmt.Errorf("there is no %s: name its key with --map %[1]s=KEY, or give --%[1]s", field)}
		}
	}
	if count := len(b.attributes) + len(plan.attributes); count > 0 {
		n.Attributes = make(map[string]client.Value, count)
		maps.Copy(n.Attributes, b.attributes)
	}
	for _, column := range plan.attributes {
		if _, hasDefault := b.attributes[column.name]; hasDefault && cells[column.index].empty() {
			continue
		}
		value, err := b.attribute(cells[column.index], column.kind)
		if err != nil {
			return fault(column.index, err)
		}
		if value.Kind() != client.KindAbsent {
			n.Attributes[column.name] = value
		}
	}
	return Row{Line: line, Notification: n}, nil
}

func (b *builder) set(n *client.Notification, field string, c cell, plan *layout) (err error) {
	if !utf8.ValidString(c.text) {
		return errNotUTF8
	}
	if field != "value" && (c.kind == client.KindJSON || c.kind == client.KindBool) {
		return fmt.Errorf("the %s must be text, not %s", field, spelling.Quote(c.text))
	}
	switch field {
	case "channel":
		// A default would let a row's own channel silently send private text to a public one.
		if n.Channel = strings.TrimSpace(c.text); b.hasDefault(field) && n.Channel != strings.TrimSpace(b.Defaults[field]) {
			return fmt.Errorf("the row is for channel %s, but --channel says %q: to move it, add --ignore channel", spelling.Quote(n.Channel), b.Defaults[field])
		}
	case "service":
		n.Service = c.text
	case "type":
		n.Type = typeName(c.text)
	case "subtype":
		n.Subtype = c.text
	case "id":
		n.ID = c.text
	case "value":
		n.Value, err = b.value(c, n.Type, cmp.Or(b.Kinds["value"], plan.valueKind))
	case "occurred":
		n.Occurred, err = b.time(c.text)
	}
	return err
}

var errNotUTF8 = errors.New(`the text is not UTF-8: save the file as "CSV UTF-8", or convert it with iconv`)

var builtInTypes = []string{
	client.ThreatLevelChange, client.TrustLevelChange, client.SecurityPropertyChange,
	client.ContextChange, client.ContractViolation, client.ServiceChange,
}

func typeName(text string) string {
	bare := strings.ReplaceAll(strings.TrimSpace(text), " ", "")
	for _, name := range builtInTypes {
		if strings.EqualFold(name, bare) {
			return name
		}
	}
	return strings.TrimSpace(text)
}

func (b *builder) value(c cell, typeName string, kind client.Kind) (client.Value, error) {
	if typeName != client.ThreatLevelChange && typeName != client.TrustLevelChange {
		value, err := b.convert(c, kind)
		if value.Kind() == client.KindBool {
			value = client.JSON(value.String())
		}
		return value, err
	}
	level, err := spelling.Number(c.text, spelling.Fraction)
	if err != nil || level < 0 || level > 1 {
		return client.Value{}, fmt.Errorf("the value of a %s must be a number from 0 to 1, not %s", typeName, spelling.Quote(c.text))
	}
	return client.Number(level), nil
}

// attribute returns an absent value for null, and for an empty cell that is not meant as text.
func (b *builder) attribute(c cell, kind client.Kind) (client.Value, error) {
	switch {
	case c.null, kind != client.KindAbsent && kind != client.KindText && strings.TrimSpace(c.text) == "":
		return client.Value{}, nil
	case !utf8.ValidString(c.text):
		return client.Value{}, errNotUTF8
	case kind == client.KindList, kind == client.KindAbsent && c.kind == client.KindJSON:
		return readList(c)
	case kind == client.KindJSON:
		return client.Value{}, errNoAttribute
	}
	return b.convert(c, kind)
}

func (b *builder) convert(c cell, kind client.Kind) (client.Value, error) {
	switch cmp.Or(kind, c.kind) {
	case client.KindNumber:
		if c.kind == client.KindNumber {
			number, err := spelling.Literal(c.text)
			return client.Number(number), err
		}
		number, err := spelling.Number(c.text, b.decimal)
		if errors.Is(err, spelling.ErrAmbiguous) {
			err = fmt.Errorf("%w; say --decimal . or --decimal ,", err)
		}
		return client.Number(number), err
	case client.KindBool:
		switch strings.ToLower(strings.TrimSpace(c.text)) {
		case "true", "yes", "1":
			return client.Bool(true), nil
		case "false", "no", "0":
			return client.Bool(false), nil
		}
		return client.Value{}, fmt.Errorf("%s is not true, false, yes, no, 1 or 0", spelling.Quote(c.text))
	case client.KindList:
		list, err := readList(c)
		return client.JSON(list.String()), err
	case client.KindJSON:
		value := client.JSON(c.text)
		return value, validate(client.Notification{Service: "any", Type: client.ContextChange, Value: value})
	default:
		return client.Text(c.text), nil
	}
}

func (b *builder) time(text string) (time.Time, error) {
	if strings.TrimSpace(text) == "" {
		return time.Time{}, nil
	}
	instant, err := spelling.Time(text, b.order, b.Zone)
	if errors.Is(err, spelling.ErrAmbiguous) {
		err = fmt.Errorf("%w; say --date-order dmy or --date-order mdy", err)
	}
	return instant, err
}
