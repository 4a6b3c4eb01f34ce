package cli

import (
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/tocsin/tocsin/client"
)

// connect returns a client with the default timeout. The caller closes it.
func (f *identityFlags) connect(needKey bool) (*client.Client, error) {
	return f.connectWithin(needKey, 0)
}

func (f *identityFlags) connectWithin(needKey bool, timeout time.Duration) (*client.Client, error) {
	if timeout < 0 {
		return nil, usagef("--timeout cannot be negative")
	}
	cluster, err := f.cluster()
	if err != nil {
		return nil, err
	}
	load := f.optionalKey
	if needKey {
		load = f.key
	}
	key, err := load()
	if err != nil {
		return nil, err
	}
	return client.New(cluster, client.Options{Key: key, Timeout: timeout, Seal: f.box})
}

// printable escapes whatever a terminal would obey or hide, so that others' text stays text on one line.
func printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(text[:size])
		} else {
			quoted := strconv.Quote(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}

// A printableError may quote what a broker or a file said.
type printableError struct{ error }

func (e printableError) Error() string { return printable(e.error.Error()) }

func (e printableError) Unwrap() error { return e.error }
