package publish

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/client/fileinput"
	"github.com/tocsin/tocsin/internal/testkit"
)

func TestRowsAreReadOnceIfTheyFitAndOtherwiseAgain(t *testing.T) {
	const rows = 1000
	text := "title\nservice,type,value\n" + strings.Repeat("a,ContextChange,first\n", rows)
	for name, test := range map[string]struct {
		room      int
		bad, want string
	}{
		"they fit":           {maxKeptBytes, "", "first"},
		"half of them fit":   {rows / 2 * rowBytes, "", "again"},
		"a row is set aside": {maxKeptBytes, ",ContextChange,bad\n", "again"},
	} {
		path := filepath.Join(t.TempDir(), "rows.csv")
		write := func(text string) {
			testkit.Check(t, os.WriteFile(path, []byte(text+test.bad), 0o600))
		}
		write(text)
		file, err := os.Open(path)
		testkit.Check(t, err)
		var out, notes strings.Builder
		in := &Input{close: file.Close}
		testkit.Check(t, in.check(t.Context(), Source{FromLine: 13, SetAside: path + ".bad", Notes: &notes}, file, fileinput.Options{}, test.room))
		write(strings.ReplaceAll(text, "first", "again"))
		testkit.Check(t, errors.Join(in.Print(&out), in.Close()))
		if want := strings.Repeat(`{"service":"a","type":"ContextChange","value":"`+test.want+"\"}\n", rows-10); out.String() != want {
			t.Errorf("%s: %d bytes in place of %d, from %.80s", name, out.Len(), len(want), &out)
		}
		if got := notes.String(); !strings.Contains(got, "skipped 1 line") || strings.Contains(got, "set aside 1 bad row") != (test.bad != "") {
			t.Errorf("%s: the notes are %q", name, got)
		}
	}
}

func TestAnInterruptEndsTheKeptRows(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rows.csv")
	testkit.Check(t, os.WriteFile(path, []byte("service,type,value\na,b,c\n"), 0o600))
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	in, err := Open(ctx, Source{File: path, Notes: io.Discard}, fileinput.Options{})
	testkit.Check(t, err)
	defer in.Close()
	interrupt()
	if _, err := in.next(); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
