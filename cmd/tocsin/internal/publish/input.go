// Package publish is the work of `tocsin publish`: it reads rows, sends them in order, and says what became of each.
//
// A file is checked whole before anything is sent. Sending stops at the first row that fails, and a receipt
// is written before its outcome is shown.
package publish

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/fileinput"
	"github.com/tocsin/tocsin/internal/display"
	"github.com/tocsin/tocsin/internal/exactjson"
)

// readAhead is how much of a file one system call fetches.
const readAhead = 64 << 10

// A row is a notification and the line that it starts on.
type row struct {
	line    int
	checked client.Checked
}

// An Input is the rows to publish.
type Input struct {
	// next returns io.EOF after the last row.
	next func() (row, error)
	// total is how many rows passed the check, or -1 for a pipe that is still open.
	total int
	// source describes the file, if it is one.
	source os.FileInfo
	// interrupt makes next fail, even if it is waiting for a pipe.
	interrupt func()
	close     func() error
}

// A Source says where rows come from.
type Source struct {
	// File is a path, "-" for Stdin, or empty for the one notification that the options' defaults make.
	File  string
	Stdin io.Reader
	// FromLine skips the rows that start before it.
	FromLine int
	// SetAside names a file for bad rows. Without it, the first ends the input.
	SetAside string
	// Notes takes remarks on how the file was read.
	Notes io.Writer
}

// Open checks all of the source that can be had. The caller closes the input.
func Open(ctx context.Context, source Source, options fileinput.Options) (*Input, error) {
	if source.File == "" {
		return singleInput(options)
	}
	input := &Input{close: func() error { return nil }}
	stream, name := source.Stdin, "standard input"
	if source.File != "-" {
		file, err := os.Open(source.File)
		if err != nil {
			return nil, err
		}
		stream, name, input.close = file, source.File, file.Close
	}
	if err := input.check(ctx, source, stream, options, maxKeptBytes); err != nil {
		_ = input.close() // The first error says more.
		return nil, fmt.Errorf("%s: %w; nothing was published", name, err)
	}
	return input, nil
}

// Close says how many rows were set aside, and fails if they could not be stored.
func (in *Input) Close() error { return in.close() }

func singleInput(options fileinput.Options) (*Input, error) {
	notification, err := options.Single()
	if err != nil {
		return nil, err
	}
	checked, after := notification.Checked()
	return &Input{total: 1, interrupt: func() {}, close: func() error { return nil }, next: func() (_ row, err error) {
		err, after = after, io.EOF
		return row{checked: checked}, err
	}}, nil
}

// check keeps the rows for sending if they fit in room, and none is set aside.
func (in *Input) check(ctx context.Context, source Source, stream io.Reader, options fileinput.Options, room int) error {
	ctx, cancel := context.WithCancel(ctx)
	in.interrupt = cancel
	whole, rest, err := in.settle(ctx, stream)
	if err != nil {
		return err
	}
	open := func(stream io.Reader) (*fileinput.Reader, error) {
		return fileinput.NewReader(bufio.NewReaderSize(cancellableReader{ctx, stream}, readAhead), options)
	}
	kept := &keptRows{room: room, dropped: whole == nil}
	if in.total = -1; source.SetAside != "" {
		// The check only passes over bad rows. They are stored when they are read again.
		options.SetAside = func(fileinput.BadRow) error { kept.drop(); return nil }
	}
	var reader *fileinput.Reader
	if whole != nil {
		if reader, err = open(io.NewSectionReader(whole, 0, whole.Size())); err != nil {
			return err
		}
		if in.total, err = reader.CheckEach(kept.add); err != nil {
			return err
		}
		rest = whole
	}
	bad := new(badRows)
	if source.SetAside != "" {
		if bad, err = openBadRows(source, in.source); err != nil {
			return err
		}
		closeSource := in.close
		options.SetAside, in.close = bad.add, func() error { return errors.Join(bad.close(source.Notes), closeSource()) }
	}
	read := func() (row, error) { return kept.take(ctx) }
	if kept.dropped {
		reader, err = open(rest)
		read = func() (row, error) { return readRow(reader) }
	}
	noted, rows := false, 0
	in.next = func() (next row, err error) {
		for next, err = read(); err == nil && next.line < source.FromLine; {
			next, err = read()
			rows++
		}
		if err == nil {
			rows++
		} else if errors.Is(err, io.EOF) {
			noteEnd(source.Notes, reader.OtherRows(), rows+bad.count == 0, whole != nil && whole.Size() == 0)
		}
		if skipped := reader.SkippedLines(); skipped > 0 && !noted {
			noted = true
			fmt.Fprintf(source.Notes, "note: skipped %s above the header\n", display.Count(skipped, "line"))
		}
		return next, err
	}
	return err
}

func readRow(reader *fileinput.Reader) (row, error) {
	next, err := reader.Next()
	if err != nil {
		return row{}, err
	}
	checked, err := next.Notification.Checked()
	return row{next.Line, checked}, err
}

// noteEnd keeps an export that failed, or a filter that matches nothing, from looking like success.
func noteEnd(notes io.Writer, others int, none, empty bool) {
	if others > 0 {
		fmt.Fprintf(notes, "note: passed over %s without the object that --map reaches into\n", display.Count(others, "row"))
	}
	if empty {
		fmt.Fprintln(notes, "warning: the input is empty")
	} else if none {
		fmt.Fprintln(notes, "warning: the input gave no rows")
	}
}

// settle returns the whole input if that can be had, and otherwise a reader of it.
func (in *Input) settle(ctx context.Context, stream io.Reader) (whole *io.SectionReader, rest io.Reader, err error) {
	if file, ok := stream.(*os.File); ok {
		if in.source, err = file.Stat(); err != nil {
			return nil, nil, err
		}
		if in.source.Mode().IsRegular() {
			start, err := file.Seek(0, io.SeekCurrent)
			return io.NewSectionReader(file, start, in.source.Size()-start), nil, err
		}
	}
	return newPipeReader(ctx, stream).settle()
}

// Print writes the rows as JSON Lines.
func (in *Input) Print(stdout io.Writer) error {
	out := bufio.NewWriter(stdout)
	for {
		row, err := in.next()
		if errors.Is(err, io.EOF) {
			return out.Flush()
		}
		if err == nil {
			err = exactjson.Print(out, row.checked.Notification())
		}
		if err != nil || in.total < 0 {
			if err := errors.Join(err, out.Flush()); err != nil {
				return err
			}
		}
	}
}

type cancellableReader struct {
	ctx context.Context
	io.Reader
}

func (r cancellableReader) Read(out []byte) (int, error) {
	if r.ctx.Err() != nil {
		return 0, context.Cause(r.ctx)
	}
	return r.Reader.Read(out)
}
