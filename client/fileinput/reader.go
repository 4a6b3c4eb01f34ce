// Package fileinput reads notifications from CSV and JSON, as spreadsheets and people save them.
//
// Text is never altered, and a cell is text unless the options say otherwise. Whatever
// could be read in two ways is an [Error] that names its line, its column and the cure.
package fileinput

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/internal/spelling"
)

// A Row is one notification and the line, from 1, that it starts on.
type Row struct {
	Line         int
	Notification client.Notification
}

// An Error is a fault in the input.
type Error struct {
	// Line counts from 1. It is 0 for a fault of the whole file.
	Line int
	// Column counts cells from 1 in CSV, and bytes in JSON. It is 0 if the fault is not in one place.
	Column int
	// Name is that of the column or key.
	Name string
	Err  error
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Err.Error()
	}
	place := "line " + strconv.Itoa(e.Line)
	switch {
	case e.Column > 0 && e.Name != "":
		place += fmt.Sprintf(", column %d (%s)", e.Column, spelling.Quote(e.Name))
	case e.Column > 0:
		place += fmt.Sprintf(", column %d", e.Column)
	case e.Name != "":
		place += fmt.Sprintf(" (%s)", spelling.Quote(e.Name))
	}
	return place + ": " + e.Err.Error()
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// A source is one format.
type source interface {
	next() (Row, error)
	// refuse makes a bad row of the one that next returned.
	refuse(error) error
	// origin returns the place of that row, without its text, and how many bytes it was made of.
	origin() (place piece, size int)
}

// A Reader reads rows one at a time, and waits for no more input than each needs.
type Reader struct {
	builder *builder
	lines   *lines
	source  source
	// title counts the lines with text above a header.
	rows, title int
	err         error
}

// NewReader fails only for options that are wrong whatever the input is.
func NewReader(input io.Reader, options Options) (*Reader, error) {
	builder, err := newBuilder(options)
	if err != nil {
		return nil, err
	}
	return &Reader{builder: builder, lines: newLines(input)}, nil
}

// Reset starts on another input, with the same options.
func (r *Reader) Reset(input io.Reader) {
	r.lines.reset(input)
	*r = Reader{builder: r.builder, lines: r.lines}
}

// Next returns the next valid row, or io.EOF. After an error it returns that error again.
func (r *Reader) Next() (Row, error) { return r.next(validate) }

func (r *Reader) next(judge func(client.Notification) error) (Row, error) {
	if r.err == nil && r.source == nil {
		r.source, r.err = r.open()
	}
	for r.err == nil {
		row, err := r.source.next()
		// A bad row keeps its number, so that mending it leaves the ids of the others alone.
		r.rows++
		if prefix := r.builder.Defaults["id"]; prefix != "" && row.Notification.ID == "" {
			row.Notification.ID = prefix + ":" + strconv.Itoa(r.rows)
		}
		if err == nil {
			if err = judge(row.Notification); err == nil {
				return row, nil
			}
			err = r.source.refuse(err)
		}
		r.err = r.setAside(err)
	}
	return Row{}, r.err
}

// setAside returns nil if reading can go on after an error.
func (r *Reader) setAside(err error) error {
	bad := (*badRow)(nil)
	switch {
	case !errors.As(err, &bad):
		return err
	case r.builder.SetAside == nil:
		return bad.fault
	}
	return r.builder.SetAside(BadRow{Line: bad.fault.Line, Reason: bad.fault.Error(), Text: string(bad.text)})
}

// SkippedLines returns how many lines above the header held text, such as a title.
func (r *Reader) SkippedLines() int { return r.title }

// OtherRows returns how many JSON rows were passed over, because they lack the object that a field is mapped into.
func (r *Reader) OtherRows() int {
	if rows, ok := r.source.(*jsonRows); ok {
		return rows.passed
	}
	return 0
}

func (r *Reader) open() (source, error) {
	var input pieces = &scanner{input: r.lines, whole: r.builder.program != nil}
	if format := r.builder.Format; format == CSV || format == "" && !r.lines.startsAsJSON() {
		first, err := r.lines.nextFilled()
		if err != nil {
			return nil, err
		}
		if bytes.HasPrefix(first, []byte("PK\x03\x04")) || bytes.HasPrefix(first, []byte("\xd0\xcf\x11\xe0")) {
			return nil, &Error{Err: errors.New(`this is a workbook or an archive, not text: save it as "CSV UTF-8"`)}
		}
		table, err := openTable(r.builder, r.lines, first)
		if err != nil {
			return nil, err
		}
		if r.title, input = table.skipped, table; r.builder.program == nil {
			return table, nil
		}
	}
	unseen := slices.Clone(r.builder.named)
	if table, ok := input.(*table); ok {
		unseen = slices.DeleteFunc(unseen, func(name string) bool { return table.repeated[name] })
	}
	if r.builder.program != nil {
		input = &shaped{program: r.builder.program, inputs: input}
	}
	return &jsonRows{builder: r.builder, pieces: input, unseen: unseen}, nil
}

func validate(n client.Notification) error { return withoutKind(n.Validate()) }

// withoutKind leaves out the word "invalid", since a fault in the input starts with its place.
func withoutKind(err error) error {
	if invalid, ok := errors.AsType[*client.Error](err); ok {
		return errors.New(invalid.Detail)
	}
	return err
}
