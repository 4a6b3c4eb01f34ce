package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/client/fileinput"
)

// publishInput is the rows to publish.
type publishInput struct {
	// next returns io.EOF after the last row.
	next func() (fileinput.Row, error)
	// total is how many rows passed the check, or -1 for a pipe that is still open.
	total int
	// source describes the file, if it is one.
	source os.FileInfo
	// interrupt makes next fail, even if it is waiting for a pipe.
	interrupt func()
	close     func()
}

func (f *publishFlags) input(command *cobra.Command, options fileinput.Options) (*publishInput, error) {
	if f.file == "" {
		return singleInput(options)
	}
	input := &publishInput{close: func() {}}
	stream, name := command.InOrStdin(), "standard input"
	if f.file != "-" {
		file, err := os.Open(f.file)
		if err != nil {
			return nil, err
		}
		stream, name, input.close = file, f.file, func() { _ = file.Close() }
	}
	if err := input.check(command, stream, options, f.fromLine); err != nil {
		input.close()
		return nil, fmt.Errorf("%s: %w; nothing was published", name, err)
	}
	return input, nil
}

func singleInput(options fileinput.Options) (*publishInput, error) {
	for _, field := range []string{"service", "type", "value"} {
		if _, given := options.Defaults[field]; !given {
			return nil, usagef("give --%s, or a file with --file", field)
		}
	}
	notification, err := options.Single()
	if err != nil {
		return nil, err
	}
	var after error
	return &publishInput{total: 1, interrupt: func() {}, close: func() {}, next: func() (row fileinput.Row, err error) {
		err, after = after, io.EOF
		return fileinput.Row{Notification: notification}, err
	}}, nil
}

func (in *publishInput) check(command *cobra.Command, stream io.Reader, options fileinput.Options, fromLine int) error {
	ctx, cancel := context.WithCancel(command.Context())
	in.interrupt = cancel
	whole, rest, err := in.settle(ctx, stream)
	if err != nil {
		return err
	}
	open := func(stream io.Reader) (*fileinput.Reader, error) {
		return fileinput.NewReader(cancellableReader{ctx, stream}, options)
	}
	in.total = -1
	if whole != nil {
		checker, err := open(io.NewSectionReader(whole, 0, whole.Size()))
		if err != nil {
			return err
		}
		if in.total, err = checker.Check(); err != nil {
			return err
		}
		rest = whole
	}
	reader, err := open(rest)
	noted := false
	in.next = func() (row fileinput.Row, err error) {
		for row, err = reader.Next(); err == nil && row.Line < fromLine; {
			row, err = reader.Next()
		}
		if skipped := reader.SkippedLines(); skipped > 0 && !noted {
			noted = true
			fmt.Fprintf(command.ErrOrStderr(), "note: skipped %s above the header\n", counted(skipped, "line"))
		}
		return row, err
	}
	return err
}

// settle returns the whole input if that can be had, and otherwise a reader of it.
func (in *publishInput) settle(ctx context.Context, stream io.Reader) (whole *io.SectionReader, rest io.Reader, err error) {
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

func (in *publishInput) print(stdout io.Writer) error {
	out := bufio.NewWriter(stdout)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	for {
		row, err := in.next()
		if errors.Is(err, io.EOF) {
			return out.Flush()
		}
		if err == nil {
			err = encoder.Encode(row.Notification)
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

func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
