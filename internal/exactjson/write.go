package exactjson

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"strconv"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// A Writer builds one object on one line. Its zero value is an empty object.
type Writer struct {
	text []byte
	// loan is where text goes back to, so that an object of any size costs one allocation.
	loan *[]byte
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// maxKeptBytes keeps one large object from holding its buffer for good.
const maxKeptBytes = 64 << 10

// Raw adds a member whose value is JSON already.
func (w *Writer) Raw(name string, value []byte) {
	w.start(name)
	w.text = append(w.text, value...)
}

// String adds a string, unless it is empty.
func (w *Writer) String(name, text string) {
	if text != "" {
		w.AnyString(name, text)
	}
}

// AnyString adds a string, even an empty one.
func (w *Writer) AnyString(name, text string) {
	w.start(name)
	w.text = AppendString(w.text, text)
}

// Count adds a whole number.
func (w *Writer) Count(name string, count uint64) {
	w.start(name)
	w.text = strconv.AppendUint(w.text, count, 10)
}

// Flag adds true, or nothing.
func (w *Writer) Flag(name string, flag bool) {
	if flag {
		w.Raw(name, []byte("true"))
	}
}

// Time adds a time in UTC, unless it is zero.
func (w *Writer) Time(name string, t time.Time) {
	if !t.IsZero() {
		w.start(name)
		w.text = append(t.UTC().AppendFormat(append(w.text, '"'), time.RFC3339Nano), '"')
	}
}

// Bytes adds base64.
func (w *Writer) Bytes(name string, data []byte) {
	w.start(name)
	w.text = AppendBytes(w.text, data)
}

// Begin adds an object, which takes all members up to the matching End.
func (w *Writer) Begin(name string) {
	w.start(name)
	w.text = append(w.text, '{')
}

// End follows the last member of an object that Begin added.
func (w *Writer) End() { w.text = append(w.text, '}') }

// Close returns the object, and leaves the writer empty.
func (w *Writer) Close() []byte {
	if w.loan == nil {
		return []byte("{}")
	}
	w.End()
	object := w.text
	if cap(w.text) <= maxKeptBytes {
		object, *w.loan = bytes.Clone(w.text), w.text
		buffers.Put(w.loan)
	}
	*w = Writer{}
	return object
}

func (w *Writer) start(name string) {
	if w.loan == nil {
		w.loan = buffers.Get().(*[]byte)
		w.text = append((*w.loan)[:0], '{')
	} else if w.text[len(w.text)-1] != '{' {
		w.text = append(w.text, ',')
	}
	w.text = append(AppendString(w.text, name), ':')
}

// AppendBytes appends base64 in quotes.
func AppendBytes(b, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(b, '"'), data), '"')
}

// List returns an array.
func List[T any](elements []T, appendOne func([]byte, T) []byte) []byte {
	b := append(make([]byte, 0, 2+48*len(elements)), '[')
	for i, element := range elements {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendOne(b, element)
	}
	return append(b, ']')
}

// AppendString appends a string. Beyond what JSON demands, it escapes whatever a terminal would obey.
// It is not jsontext.AppendQuote, which spells a tab and a carriage return differently.
func AppendString(b []byte, text string) []byte {
	b = append(slices.Grow(b, len(text)+2), '"')
	for {
		plain := plainRun(text)
		if b, text = append(b, text[:plain]...), text[plain:]; text == "" {
			return append(b, '"')
		}
		r, size := utf8.DecodeRuneInString(text)
		switch text = text[size:]; r {
		case '"', '\\':
			b = append(b, '\\', byte(r))
		case '\n':
			b = append(b, `\n`...)
		default:
			b = appendRune(b, r)
		}
	}
}

// plainRun counts the bytes at the start that stand for themselves in a string. Nearly all do, so it takes eight at a time.
func plainRun(text string) (count int) {
	const each = 0x0101010101010101
	for ; len(text)-count >= 8; count += 8 {
		word := binary.LittleEndian.Uint64([]byte(text[count : count+8]))
		// The terms set the top bit of a byte that is beyond ASCII, DEL, below a space, a quote and a backslash.
		// A carry can mark other bytes too, but only after the first of those.
		marks := word | (word + each) | (word - ' '*each) | ((word ^ '"'*each) - each) | ((word ^ '\\'*each) - each)
		if marks &= 0x80 * each; marks != 0 {
			return count + bits.TrailingZeros64(marks)/8
		}
	}
	for count < len(text) && isPlain[text[count]] {
		count++
	}
	return count
}

var isPlain = func() (plain [256]bool) {
	for c := ' '; c <= '~'; c++ {
		plain[c] = c != '"' && c != '\\'
	}
	return plain
}()

func appendRune(b []byte, r rune) []byte {
	if r >= ' ' && r <= '~' {
		return append(b, byte(r))
	}
	if unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
		return fmt.Appendf(b, `\u%04x`, r)
	}
	return utf8.AppendRune(b, r)
}

// Settle returns a document as it would be after any encoder had passed it on:
// compact, with everything escaped that encoding/json or [AppendString] would escape.
func Settle(document []byte) ([]byte, error) {
	compact, err := jsontext.AppendFormat(nil, document, jsontext.PreserveRawStrings(true), jsontext.AllowDuplicateNames(true),
		jsontext.AllowInvalidUTF8(true), jsontext.EscapeForHTML(true))
	if err != nil {
		return nil, err
	}
	return escape(compact), nil
}

// escape takes compact JSON, in which only a string can hold what needs escaping.
func escape(compact []byte) []byte {
	escaped := make([]byte, 0, len(compact)+1)
	for text := string(compact); ; {
		plain := plainRun(text)
		if escaped, text = append(escaped, text[:plain]...), text[plain:]; text == "" {
			return escaped
		}
		r, size := utf8.DecodeRuneInString(text)
		escaped, text = appendRune(escaped, r), text[size:]
	}
}

// Line returns what encoding/json makes of a value as one line, with its end, that is safe on a terminal.
func Line(value any) ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	return append(escape(line.Bytes()[:line.Len()-1]), '\n'), nil
}

// Print writes the [Line] of a value.
func Print(out io.Writer, value any) error {
	line, err := Line(value)
	if err == nil {
		_, err = out.Write(line)
	}
	return err
}
