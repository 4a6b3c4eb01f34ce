package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/fileinput"
	"github.com/tocsin/tocsin/internal/exactjson"
	"github.com/tocsin/tocsin/internal/textfile"
	"github.com/tocsin/tocsin/internal/wait"
)

const (
	lookEvery    = 200 * time.Millisecond
	maxLineBytes = 2 << 20
	// markBytes, at the start of a file and before the offset, tell it from any other.
	markBytes = 1024
)

var compressed = []string{".gz", ".bz2", ".xz", ".zst", ".zip"}

// A Follow reads a log line by line, through its rotations.
//
// It knows a file by its content, not its name or inode. That finds the place again whether the log was
// renamed or copied and emptied, and whether or not the gateway was running then.
type Follow struct {
	Path string
	// FromStart reads what the log holds at the first start. PlainText hands the program each line as {"line": TEXT}.
	FromStart, PlainText bool

	// spool is set if the files are the gateway's own. Each is deleted when it has been read.
	spool bool
	place followPlace
	// file is kept open, so that it can be finished even if it is compressed away.
	file   *os.File
	buffer []byte
}

type followPlace struct {
	// Serial counts the files, to keep their ids apart.
	Serial uint64 `json:"serial"`
	Offset int64  `json:"offset"`
	Mark   string `json:"mark"`
	// Rotated files that were last written by this time have been read, or are older than the input.
	Written time.Time `json:"written"`
	// Overlong is set while the offset lies within a line that was set aside for its length.
	Overlong bool `json:"overlong,omitempty"`
}

func (f *Follow) open(in *Input) error {
	f.place, f.buffer = followPlace{}, make([]byte, maxLineBytes)
	if err := in.load(&f.place); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if rotated := f.rotated(); len(rotated) > 0 && !f.spool {
		f.place.Written = rotated[len(rotated)-1].ModTime()
	}
	if file, err := os.Open(f.Path); err == nil && !f.FromStart {
		defer file.Close()
		size, _ := file.Seek(0, io.SeekEnd)
		start := max(0, size-maxLineBytes)
		count, _ := file.ReadAt(f.buffer[:size-start], start)
		f.place.Offset = start + int64(bytes.LastIndexByte(f.buffer[:count], '\n')+1)
		f.place.Mark = mark(file, f.place.Offset)
	} else if err == nil {
		_ = file.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return in.save(f.place)
}

func (f *Follow) close() {
	if f.file != nil {
		_ = f.file.Close()
		f.file = nil
	}
}

// mark is empty if the file does not reach the offset.
func mark(file *os.File, offset int64) string {
	size := min(offset, markBytes)
	ends := make([]byte, 2*size)
	if _, err := file.ReadAt(ends[:size], 0); err != nil {
		return ""
	} else if _, err := file.ReadAt(ends[size:], offset-size); err != nil {
		return ""
	}
	return digest(ends)
}

func (f *Follow) run(ctx context.Context, in *Input) error {
	for ctx.Err() == nil {
		if more, err := f.step(ctx, in); err != nil {
			return err
		} else if !more {
			in.caughtUp()
			wait.Sleep(ctx, lookEvery)
		}
	}
	return ctx.Err()
}

// step deals with one buffer of lines, or moves to the next file, and reports whether there may be more.
func (f *Follow) step(ctx context.Context, in *Input) (more bool, err error) {
	if err := f.locate(in); f.spool && errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	// Before the read, so that a file counts as finished only if it was read after its writer had moved on.
	info, finished := f.superseded()
	count, err := f.file.ReadAt(f.buffer, f.place.Offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	lines := wholeLines(f.buffer[:count], finished || count == len(f.buffer))
	next, err := f.past(lines)
	switch {
	case err != nil:
		return false, err
	case next.Mark == "", f.place.Offset > 0 && mark(f.file, f.place.Offset) != f.place.Mark:
		// It was emptied during the read.
		return true, nil
	case len(lines) > 0:
		return true, f.take(ctx, in, lines, next)
	case finished:
		return true, f.moveOn(in, info)
	}
	return false, nil
}

// wholeLines leaves out a last line that has no end yet, unless it is all there is and cannot get one.
func wholeLines(text []byte, final bool) []byte {
	if end := bytes.LastIndexByte(text, '\n') + 1; end > 0 || !final {
		return text[:end]
	}
	if hole := len(text) - len(bytes.TrimLeft(text, "\x00")); hole > 0 {
		return text[:hole]
	}
	return text
}

// past returns the place after lines that were just read. It is taken now, since the file may be emptied while they are published.
func (f *Follow) past(lines []byte) (followPlace, error) {
	next := f.place
	info, err := f.file.Stat()
	if err != nil {
		return next, err
	}
	if start := make([]byte, 2); len(lines) > 0 {
		if _, _ = f.file.ReadAt(start, 0); string(start) == "\xff\xfe" || string(start) == "\xfe\xff" {
			return next, fmt.Errorf("%s is UTF-16, and a followed log must be UTF-8", f.file.Name())
		}
	}
	// Lines can be read between a log's copying and its emptying. The place is then in neither file, and the copy must not pass for a new one.
	if info.ModTime().After(next.Written) {
		next.Written = info.ModTime()
	}
	next.Offset += int64(len(lines))
	next.Mark = mark(f.file, next.Offset)
	return next, nil
}

func (f *Follow) take(ctx context.Context, in *Input, lines []byte, next followPlace) error {
	in.Meter.Behind()
	var found []client.Notification
	offset := f.place.Offset
	for line := range bytes.Lines(lines) {
		// A writer that keeps its position when the log is emptied leaves a hole of zeros before its next line.
		at, text := fmt.Sprint(next.Serial, offset), bytes.TrimRight(bytes.TrimLeft(line, "\x00"), "\r\n")
		if offset == 0 {
			text = textfile.Decode(text)
		}
		switch offset += int64(len(line)); {
		case next.Overlong:
			next.Overlong = line[len(line)-1] != '\n'
		case len(text) == 0:
		case len(line) == maxLineBytes && line[len(line)-1] != '\n':
			in.bad = append(in.bad, fileinput.BadRow{Reason: fmt.Sprintf("the line is longer than the limit of %d bytes, and this is its start", maxLineBytes), Text: string(text)})
			next.Overlong = true
		case f.PlainText:
			var w exactjson.Writer
			w.String("line", strings.ToValidUTF8(string(text), "\ufffd"))
			found = append(found, in.readMessage(w.Close(), at)...)
		default:
			found = append(found, in.readMessage(text, at)...)
		}
	}
	if err := in.publish(ctx, found); err != nil {
		return err
	}
	f.place = next
	return in.save(f.place)
}

// locate opens the file that the place lies in.
func (f *Follow) locate(in *Input) (err error) {
	if f.place.Offset > 0 {
		if f.file != nil && mark(f.file, f.place.Offset) == f.place.Mark {
			return nil
		}
		paths := []string{f.Path}
		for _, info := range slices.Backward(f.rotated()) {
			paths = append(paths, f.beside(info))
		}
		for _, path := range paths {
			f.close()
			if f.file, err = os.Open(path); err == nil && mark(f.file, f.place.Offset) == f.place.Mark {
				return nil
			} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		in.Meter.Gaps.Add(1)
		in.Logger.Error("the file that was being read is gone or was emptied, and lines at its end may be lost; going on with the next", "file", f.Path)
		f.place = followPlace{Serial: f.place.Serial + 1, Written: f.place.Written}
		if err := in.save(f.place); err != nil {
			return err
		}
	}
	f.close()
	f.file, err = os.Open(f.after(f.place.Written, nil))
	return err
}

// superseded reports whether the open file has been rotated away, and its writer has begun another.
func (f *Follow) superseded() (fs.FileInfo, bool) {
	own, err := f.file.Stat()
	if current, _ := os.Stat(f.Path); err != nil || os.SameFile(own, current) {
		return nil, false
	}
	next, err := os.Stat(f.after(own.ModTime(), own))
	return own, err == nil && next.Size() > 0
}

func (f *Follow) moveOn(in *Input, finished fs.FileInfo) error {
	f.place = followPlace{Serial: f.place.Serial + 1, Written: finished.ModTime()}
	if f.spool {
		f.place.Written = time.Time{}
		for _, info := range f.rotated() {
			if os.SameFile(info, finished) {
				if err := os.Remove(f.beside(info)); err != nil {
					return err
				}
			}
		}
	}
	return in.save(f.place)
}

// after names the oldest rotated file that was written after a time, or else the log itself.
func (f *Follow) after(written time.Time, except fs.FileInfo) string {
	for _, info := range f.rotated() {
		if (f.spool || info.ModTime().After(written)) && !os.SameFile(info, except) {
			return f.beside(info)
		}
	}
	return f.Path
}

func (f *Follow) beside(info fs.FileInfo) string {
	return filepath.Join(filepath.Dir(f.Path), info.Name())
}

// rotated lists the files named as the log with a number or date after it, oldest first.
func (f *Follow) rotated() (files []fs.FileInfo) {
	entries, _ := os.ReadDir(filepath.Dir(f.Path))
	for _, entry := range entries {
		rest, found := strings.CutPrefix(entry.Name(), filepath.Base(f.Path))
		if !found || len(rest) < 2 || !strings.Contains(".-_", rest[:1]) || rest[1] < '0' || rest[1] > '9' || slices.Contains(compressed, filepath.Ext(rest)) {
			continue
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			files = append(files, info)
		}
	}
	slices.SortStableFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return files
}
