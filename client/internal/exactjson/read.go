// Package exactjson reads and writes JSON without changing what it says. The standard
// library forgives repeated keys, other letter cases, broken UTF-8 and rounded integers.
package exactjson

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// ErrUnknownField is what a visitor returns for a name that it does not know.
var ErrUnknownField = errors.New("is not a known field")

// Object visits each member of an object. Errors name the member.
func Object(text []byte, visit func(name string, value []byte) error) error {
	if !utf8.Valid(text) {
		return errors.New("is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	if first, err := decoder.Token(); err != nil || first != json.Delim('{') {
		return errors.New("must be a JSON object")
	}
	seen := map[string]bool{}
	for decoder.More() {
		start := decoder.InputOffset()
		if _, err := decoder.Token(); err != nil {
			return err
		}
		name, err := String(bytes.TrimLeft(text[start:decoder.InputOffset()], ", \t\r\n"))
		if err != nil {
			return fmt.Errorf("a field's name %w", err)
		}
		var value json.RawMessage
		if err = decoder.Decode(&value); err == nil && seen[name] {
			err = errors.New("is given twice")
		} else if err == nil {
			err = visit(name, value)
		}
		if err != nil {
			return fmt.Errorf("%.80q %w", name, err)
		}
		seen[name] = true
	}
	if _, err := decoder.Token(); err != nil || len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
		return errors.New("must be one whole JSON object")
	}
	return nil
}

// String reads a string.
func String(value []byte) (string, error) {
	var text string
	if len(value) == 0 || value[0] != '"' || json.Unmarshal(value, &text) != nil {
		return "", errors.New("must be a string")
	}
	// The library turns half a surrogate pair into U+FFFD, so any more of those than were written are damage.
	if found := strings.Count(text, "\uFFFD"); found > 0 {
		escapes := bytes.ToLower(bytes.ReplaceAll(value, []byte(`\\`), []byte("  ")))
		if found > bytes.Count(value, []byte("\uFFFD"))+bytes.Count(escapes, []byte(`\ufffd`)) {
			return "", errors.New("is not valid Unicode")
		}
	}
	return text, nil
}

// Number reads a number. It refuses a whole number that a float64 would round.
func Number(value []byte) (float64, error) {
	number, err := strconv.ParseFloat(string(value), 64)
	if err != nil {
		return 0, errors.New("is not a number that fits in 64 bits")
	}
	if !bytes.ContainsAny(value, ".eE") && strconv.FormatFloat(number, 'f', -1, 64) != string(value) &&
		strconv.FormatFloat(number, 'f', 0, 64) != string(value) {
		return 0, errors.New("has more digits than a number can keep: write it as a string")
	}
	return number, nil
}

// Count reads a whole number from 0 up.
func Count(value []byte) (uint64, error) {
	count, err := strconv.ParseUint(string(value), 10, 64)
	if err != nil {
		return 0, errors.New("must be a whole number from 0 up")
	}
	return count, nil
}

// Bool reads true or false.
func Bool(value []byte) (bool, error) {
	if string(value) != "true" && string(value) != "false" {
		return false, errors.New("must be true or false")
	}
	return string(value) == "true", nil
}

// Time reads an RFC 3339 time, and returns it in UTC.
func Time(value []byte) (time.Time, error) {
	text, _ := String(value)
	t, err := time.Parse(time.RFC3339Nano, text)
	if err != nil || strings.Contains(text, ",") {
		return time.Time{}, errors.New("must be an RFC 3339 time with its zone, such as 2026-01-31T09:30:00Z")
	}
	return t.UTC(), nil
}

// Bytes reads base64 in its one canonical spelling.
func Bytes(value []byte) ([]byte, error) {
	text, err := String(value)
	if err != nil {
		return nil, err
	}
	data, err := base64.StdEncoding.Strict().DecodeString(text)
	if err != nil {
		return nil, errors.New("must be base64")
	}
	return data, nil
}

// Array reads each element of an array.
func Array[T any](value []byte, read func([]byte) (T, error)) ([]T, error) {
	var elements []json.RawMessage
	if json.Unmarshal(value, &elements) != nil {
		return nil, errors.New("must be an array")
	}
	var all []T
	for i, element := range elements {
		one, err := read(element)
		if err != nil {
			return nil, fmt.Errorf("element %d %w", i+1, err)
		}
		all = append(all, one)
	}
	return all, nil
}
