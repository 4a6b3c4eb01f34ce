package fileinput

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tocsin/tocsin/internal/textfile"
)

// maxRowBytes bounds one row. It leaves room for the largest notification with every byte escaped.
const maxRowBytes = 2 << 20

var errRowTooLong = fmt.Errorf("the row is longer than the limit of %d bytes: is a closing quote missing?", maxRowBytes)

// lines reads text whose lines end in LF, CRLF or CR, and never waits for more than it returns.
type lines struct {
	*bufio.Reader
	// number is that of the last line returned.
	number  int
	afterCR bool
	buffer  []byte
}

func newLines(input io.Reader) *lines {
	return &lines{Reader: bufio.NewReaderSize(textfile.NewReader(input), 16<<10)}
}

func (l *lines) reset(input io.Reader) {
	l.Reset(textfile.NewReader(input))
	l.number, l.afterCR = 0, false
}

// startsAsJSON looks for an object, perhaps in an array, without taking any input. A header may well start with "[".
func (l *lines) startsAsJSON() bool {
	for size := 1; ; size++ {
		start, err := l.Peek(size)
		if err != nil {
			return true
		} else if c := start[size-1]; !strings.ContainsRune(" \t\r\n[", rune(c)) {
			return c == '{' || c == ']'
		}
	}
}

// available waits for input and returns what has arrived.
func (l *lines) available() ([]byte, error) {
	for {
		first, err := l.Peek(1)
		if err != nil {
			return nil, err
		}
		finishesCRLF := l.afterCR && first[0] == '\n'
		l.afterCR = false
		if !finishesCRLF {
			return l.Peek(l.Buffered())
		}
		_, _ = l.Discard(1)
	}
}

// next returns a line without its end. The next call overwrites it.
func (l *lines) next() ([]byte, error) {
	l.buffer = l.buffer[:0]
	for {
		chunk, err := l.available()
		if errors.Is(err, io.EOF) && len(l.buffer) > 0 {
			l.number++
			return l.buffer, nil
		} else if err != nil {
			return nil, err
		}
		part, _, ended := bytes.Cut(chunk, []byte{'\n'})
		part, _, l.afterCR = bytes.Cut(part, []byte{'\r'})
		if l.buffer = append(l.buffer, part...); len(l.buffer) > maxRowBytes {
			return nil, &Error{Line: l.number + 1, Err: errRowTooLong}
		}
		if ended || l.afterCR {
			_, _ = l.Discard(len(part) + 1)
			l.number++
			return l.buffer, nil
		}
		_, _ = l.Discard(len(part))
	}
}

// nextFilled is next, passing over blank lines.
func (l *lines) nextFilled() ([]byte, error) {
	for {
		if line, err := l.next(); err != nil || len(bytes.TrimSpace(line)) > 0 {
			return line, err
		}
	}
}

// Neither byte can occur in UTF-8.
const (
	hiddenCR    = "\xff"
	invalidByte = 0xfe
)

// quotedLineEnds feeds encoding/csv, which would otherwise turn CRLF inside a cell into LF, take a lone CR
// for text, and buffer a row of any length. It ends rows with LF and replaces a CR in a cell with hiddenCR.
type quotedLineEnds struct {
	lines    *lines
	quoted   bool
	rowBytes int
}

func (q *quotedLineEnds) Read(out []byte) (int, error) {
	chunk, err := q.lines.available()
	if err != nil {
		return 0, err
	}
	chunk = chunk[:min(len(chunk), len(out))]
	count := 0
	for count < len(chunk) && !q.lines.afterCR {
		run := runBefore(chunk[count:min(len(chunk), count+max(maxRowBytes-q.rowBytes, 0))], "\n\r"+hiddenCR)
		q.quoted, q.rowBytes = q.quoted != (bytes.Count(run, []byte{'"'})%2 == 1), q.rowBytes+len(run)
		if count += copy(out[count:], run); count == len(chunk) {
			break
		}
		c := chunk[count]
		switch {
		case c == '"':
			q.quoted = !q.quoted
		case c == hiddenCR[0]:
			c = invalidByte
		case c == '\r' && q.quoted:
			c = hiddenCR[0]
		case c == '\r':
			c, q.lines.afterCR = '\n', true
		}
		if q.rowBytes++; q.rowBytes > maxRowBytes {
			return count, errRowTooLong
		}
		if c == '\n' && !q.quoted {
			q.rowBytes = 0
		}
		out[count] = c
		count++
	}
	return q.lines.Discard(count)
}

// runBefore returns a start of text that holds none of some bytes. For a few, a search for each is far quicker
// than a look at every byte. Runs are short, or text that is full of one would be searched to its end for another each time.
func runBefore(text []byte, stops string) []byte {
	text = text[:min(len(text), 512)]
	for i := range len(stops) {
		if at := bytes.IndexByte(text, stops[i]); at >= 0 {
			text = text[:at]
		}
	}
	return text
}
