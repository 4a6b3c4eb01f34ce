package fileinput

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tocsin/tocsin/client/internal/spelling"
)

// maxDocumentBytes bounds a JSON value that a program gets whole.
const maxDocumentBytes = 64 << 20

// A piece is the text of one JSON value, which has not been checked yet.
type piece struct {
	text []byte
	// line and indent say where the text starts.
	line, indent int
	// made is set if the text is not in the file as it is. result then counts a program's results for that line, if it made it.
	made   bool
	result int
}

// pieces returns io.EOF after the last. Each call may overwrite the text of the one before.
type pieces interface {
	nextPiece() (piece, error)
}

// refuse makes a bad row of a fault.
func (p piece) refuse(err error) error { return &badRow{p.fault(err), p.text} }

// fault gives an error its place. The Column of an [Error] counts bytes of the piece, and becomes a place in the file.
func (p piece) fault(err error) *Error {
	fault := &Error{Err: err}
	errors.As(err, &fault)
	fault.Line = p.line
	if p.result > 0 {
		fault.Err = fmt.Errorf("result %d of the program: %w", p.result, fault.Err)
	}
	if p.made {
		fault.Column = 0
	} else if fault.Column > 0 {
		passed := p.text[:min(fault.Column-1, len(p.text))]
		fault.Line += bytes.Count(passed, []byte{'\n'})
		if end := bytes.LastIndexByte(passed, '\n'); end >= 0 {
			fault.Column -= end + 1
		} else {
			fault.Column += p.indent
		}
	}
	return fault
}

// A scanner cuts JSON into values by its brackets alone, so that it can go on after one that is damaged.
// JSON Lines, indented objects and arrays are all the same to it.
type scanner struct {
	input *lines
	// whole keeps an outermost array in one piece. Otherwise each element is one.
	whole bool
	// column counts the bytes read of the current line.
	column               int
	inArray, wantsComma  bool
	afterComma, oneLiner bool
	text                 []byte
}

// peek gives every line end as LF.
func (s *scanner) peek() (byte, error) {
	chunk, err := s.input.available()
	if err != nil {
		return 0, err
	} else if chunk[0] == '\r' {
		return '\n', nil
	}
	return chunk[0], nil
}

// skip passes over the byte that peek gave.
func (s *scanner) skip() {
	c, _ := s.input.ReadByte()
	if s.column++; c == '\r' || c == '\n' {
		s.input.number, s.input.afterCR, s.column = s.input.number+1, c == '\r', 0
	}
}

func (s *scanner) fault(message string) error {
	return &Error{Line: s.input.number + 1, Column: s.column + 1, Err: errors.New(message)}
}

func (s *scanner) nextPiece() (piece, error) {
	for ; ; s.skip() {
		c, err := s.peek()
		switch {
		case errors.Is(err, io.EOF) && s.inArray:
			return piece{}, s.fault("the array is not closed: was the file cut short?")
		case err != nil:
			return piece{}, err
		case c == ' ' || c == '\t' || c == '\n':
		case c == '[' && !s.inArray && !s.whole:
			s.inArray, s.wantsComma, s.afterComma = true, false, false
		case c == ']' && s.inArray && !s.afterComma:
			s.inArray = false
		case c == ',' && s.inArray && s.wantsComma:
			s.wantsComma, s.afterComma = false, true
		case s.inArray && (s.wantsComma || c == ',' || c == ']'):
			return piece{}, s.fault("this is not valid JSON: one comma goes between the elements of an array")
		case s.inArray || c == '{' || c == '[':
			s.wantsComma, s.afterComma = true, false
			return s.value()
		default:
			return piece{}, s.stray()
		}
	}
}

// stray takes the rest of a line.
func (s *scanner) stray() error {
	p := piece{line: s.input.number + 1, indent: s.column}
	var err error
	if p.text, err = s.input.next(); err != nil {
		return err
	}
	s.column = 0
	return p.refuse(&Error{Column: 1, Err: fmt.Errorf("%s is stray text, not a JSON object: put objects on lines of their own with no commas, or in an array",
		spelling.Quote(strings.TrimSpace(string(p.text))))})
}

func (s *scanner) value() (piece, error) {
	p, limit := piece{line: s.input.number + 1, indent: s.column}, maxRowBytes
	if s.whole {
		limit = maxDocumentBytes
	}
	var nesting nesting
	for s.text = s.text[:0]; len(s.text) == 0 || !nesting.closed; s.skip() {
		if nesting.quoted && !nesting.escaped && !s.input.afterCR {
			s.takeText(limit)
		}
		c, err := s.peek()
		if err != nil && !errors.Is(err, io.EOF) {
			return piece{}, err
		} else if err != nil || len(s.text) > 0 && s.endsBefore(c, &nesting) {
			break
		} else if len(s.text) == limit {
			return piece{}, &Error{Line: p.line, Err: fmt.Errorf("the JSON value is longer than the limit of %d bytes", limit)}
		}
		s.text = append(s.text, c)
		nesting.pass(c)
	}
	s.oneLiner = s.oneLiner || nesting.closed && s.input.number+1 == p.line
	p.text = bytes.TrimRight(s.text, " \t\n")
	return p, nil
}

// takeText takes at once what has arrived of a string, up to a byte that may end it.
func (s *scanner) takeText(limit int) {
	arrived, _ := s.input.Peek(min(s.input.Buffered(), limit-len(s.text)))
	run := runBefore(arrived, "\"\\\n\r")
	s.text, s.column = append(s.text, run...), s.column+len(run)
	_, _ = s.input.Discard(len(run))
}

// endsBefore finds the end of a value that no bracket closes: a plain element, or a line that was cut short.
func (s *scanner) endsBefore(c byte, n *nesting) bool {
	if s.inArray {
		return n.depth == 0 && !n.quoted && (c == ',' || c == ']')
	}
	return c == '\n' && n.quoted || c == '{' && s.column == 0 && (s.oneLiner || !strings.ContainsRune("[,:", rune(n.last)))
}

// nesting follows the brackets and quotes of JSON.
type nesting struct {
	depth                   int
	quoted, escaped, closed bool
	// last is the latest byte that was no space.
	last byte
}

func (n *nesting) pass(c byte) {
	switch {
	case n.escaped:
		n.escaped = false
	case n.quoted:
		n.escaped, n.quoted = c == '\\', c != '"'
	case c == '"':
		n.quoted = true
	case c == '{' || c == '[':
		n.depth++
	case c == '}' || c == ']':
		n.depth--
		n.closed = n.depth <= 0
	}
	if c > ' ' {
		n.last = c
	}
}
