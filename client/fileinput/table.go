package fileinput

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tocsin/tocsin/client/internal/spelling"
)

// A table reads the rows below a CSV header.
type table struct {
	builder *builder
	header  header
	skipped int
	plan    *layout
	records *csv.Reader
	// lastLine is where the latest row started.
	lastLine int
	// sawBlank marks the columns that have had a blank cell.
	sawBlank []bool
	cells    []cell
	// repeated holds the names that several columns have. A program gets none of those, rather than any one.
	repeated map[string]bool
	// record is the latest row.
	record []string
}

func openTable(b *builder, input *lines, first []byte) (*table, error) {
	header, skipped, err := findHeader(b, input, first)
	if err != nil {
		return nil, err
	}
	use := b
	if b.program != nil {
		// The program gets every column, so this plan only finds a name that is repeated.
		use = &builder{Options: Options{Ignore: b.Ignore}}
	}
	plan, err := use.plan(header.names)
	if err != nil {
		return nil, &Error{Line: header.line, Err: err}
	}
	if b.Decimal == 0 && header.separator != ',' {
		// Spreadsheets choose another separator where the comma is the decimal mark.
		b.decimal = spelling.Unsure
	}
	records := csv.NewReader(&quotedLineEnds{lines: input})
	records.Comma, records.TrimLeadingSpace, records.FieldsPerRecord, records.ReuseRecord = header.separator, header.padded, -1, true
	repeated := map[string]bool{}
	for _, name := range header.names {
		_, repeated[name] = repeated[name]
	}
	return &table{
		builder: b, header: header, skipped: skipped, plan: plan, records: records, lastLine: header.line,
		sawBlank: make([]bool, len(header.names)), cells: make([]cell, len(header.names)), repeated: repeated,
	}, nil
}

func (t *table) next() (Row, error) {
	if err := t.read(); err != nil {
		return Row{}, err
	}
	for i := range t.cells {
		t.cells[i] = cell{column: i + 1}
		if i < len(t.record) {
			t.cells[i].text = t.record[i]
		}
	}
	row, err := t.builder.build(t.plan, t.cells, t.lastLine)
	if err != nil {
		return Row{}, t.refuse(err)
	}
	return row, nil
}

// nextPiece gives a program the next row as an object.
func (t *table) nextPiece() (piece, error) {
	if err := t.read(); err != nil {
		return piece{}, err
	}
	if i := slices.IndexFunc(t.record, func(text string) bool { return !utf8.ValidString(text) }); i >= 0 {
		return piece{}, t.refuse(&Error{Column: i + 1, Name: t.header.names[i], Err: errNotUTF8})
	}
	return piece{text: t.asJSON(), line: t.lastLine, made: true}, nil
}

// read finds the next record that is a row.
func (t *table) read() (err error) {
	for {
		if t.record, err = t.records.Read(); err != nil {
			return t.explain(t.record, err)
		}
		line, _ := t.records.FieldPos(0)
		t.lastLine = t.header.line + line
		if !slices.ContainsFunc(t.record, filled) || t.repeatsHeader(t.record) {
			continue
		}
		for i, text := range t.record {
			t.record[i] = strings.ReplaceAll(text, hiddenCR, "\r")
		}
		if err := t.checkShape(t.record); err != nil {
			return t.refuse(err)
		}
		for i := range t.sawBlank {
			t.sawBlank[i] = t.sawBlank[i] || i >= len(t.record) || t.record[i] == ""
		}
		return nil
	}
}

func (t *table) refuse(err error) error {
	fault := &Error{Err: err}
	errors.As(err, &fault)
	fault.Line = t.lastLine
	return &badRow{fault, t.asJSON()}
}

func (t *table) origin() (place piece, size int) {
	for _, text := range t.record {
		size += len(text) + 1
	}
	return piece{line: t.lastLine, made: true}, size
}

// asJSON writes the latest row as an object, or as a list of cells if they do not fit the header.
func (t *table) asJSON() []byte {
	members := map[string]string{}
	for i, text := range t.record {
		if i >= len(t.header.names) || t.header.names[i] == "" && filled(text) {
			encoded, _ := json.Marshal(t.record)
			return encoded
		} else if name := t.header.names[i]; name != "" && (t.builder.program == nil || !t.repeated[name]) {
			members[name] = text
		}
	}
	encoded, _ := json.Marshal(members)
	return encoded
}

func filled(text string) bool { return strings.TrimSpace(text) != "" }

// repeatsHeader finds the seam of two files that were joined.
func (t *table) repeatsHeader(record []string) bool {
	return t.header.named > 1 && slices.EqualFunc(record, t.header.names, func(text, name string) bool {
		return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")) == name
	})
}

// checkShape is strict about even an empty extra cell, which may be the trace of an unquoted separator.
func (t *table) checkShape(record []string) error {
	names := t.header.names
	if len(record) > len(names) || slices.ContainsFunc(names[len(record):], filled) {
		return &Error{Line: t.lastLine, Column: min(len(record), len(names)) + 1, Err: fmt.Errorf(
			"the row has %d cells, but the header on line %d has %d: put quotes around a cell that holds %q, or correct the header with --header-line",
			len(record), t.header.line, len(names), t.header.separator)}
	}
	for i, text := range record {
		if names[i] == "" && filled(text) {
			return &Error{Line: t.lastLine, Column: i + 1, Err: fmt.Errorf(
				"the column holds %s but has no name on line %d: name it, or correct the header with --header-line", spelling.Quote(text), t.header.line)}
		}
	}
	if t.mayBeTitle() && strings.ContainsAny(record[0], ";\t|") {
		return &Error{Line: t.lastLine, Err: fmt.Errorf(
			"this looks like several cells, but the header on line %d has one: if that is a title, give --header-line, and otherwise --separator ,", t.header.line)}
	}
	if t.isTotals(record) {
		return &Error{Line: t.lastLine, Err: errors.New("this looks like a row of totals, not a notification: remove it")}
	}
	return nil
}

// mayBeTitle reports whether nothing but its place made a line of one cell the header.
func (t *table) mayBeTitle() bool {
	b := t.builder
	return len(t.header.names) == 1 && len(t.plan.fields) == 0 && b.Separator == 0 && b.HeaderLine == 0 && len(b.absent(nil)) == 0
}

// isTotals wants more than the word, because a service may well be called Total.
func (t *table) isTotals(record []string) bool {
	first := slices.IndexFunc(record, filled)
	if len(record[first]) > len("grand total: ") || !slices.Contains([]string{"total", "totals", "subtotal", "grandtotal", "sum"}, strings.TrimSuffix(fold(record[first]), ":")) {
		return false
	}
	newBlank := false
	for i, text := range record {
		if _, err := spelling.Number(text, spelling.Fraction); i != first && filled(text) && err != nil {
			return false
		}
		newBlank = newBlank || text == "" && !t.sawBlank[i]
	}
	return newBlank
}

// explain places an error of encoding/csv, whose partial record ends before the bad cell.
func (t *table) explain(partial []string, err error) error {
	if errors.Is(err, errRowTooLong) {
		fault := &Error{Line: t.lastLine + 1, Err: err}
		if len(partial) > 0 {
			line, _ := t.records.FieldPos(0)
			fault.Line = t.header.line + line
		}
		return fault
	}
	var syntax *csv.ParseError
	if !errors.As(err, &syntax) {
		return err
	}
	fault := &Error{Line: t.header.line + syntax.StartLine, Column: len(partial) + 1}
	if len(partial) < len(t.header.names) {
		fault.Name = t.header.names[len(partial)]
	}
	if errors.Is(err, csv.ErrBareQuote) {
		fault.Err = errors.New(`a cell that holds a quote must be in quotes itself, with its own doubled, like "5"" disk"`)
	} else {
		fault.Err = errors.New("a quoted cell is not closed, or text follows its closing quote")
	}
	return fault
}
