package fileinput_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/fileinput"
	"github.com/tocsin/tocsin/internal/testkit"
)

func checkEach(t *testing.T, input io.Reader, options fileinput.Options) (rows []string, err error) {
	reader, err := fileinput.NewReader(input, options)
	testkit.Check(t, err)
	count, err := reader.CheckEach(func(line int, checked client.Checked) {
		rows = append(rows, describeRow(line, checked.Notification()))
	})
	if _, after := reader.Next(); count != len(rows) || after == nil {
		t.Errorf("it counted %d of %d rows, and then Next gave %v", count, len(rows), after)
	}
	return rows, err
}

func describeRow(line int, n client.Notification) string {
	text, err := n.MarshalJSON()
	return fmt.Sprint(line, string(text), err)
}

func TestACheckNamesTheFirstFaultThoughItReadsAhead(t *testing.T) {
	good, tooLong := strings.Repeat("a,b,c,\n", 3000), strings.Repeat("x", 5000)+",b,c,\n"
	for rest, want := range map[string]string{
		tooLong + "a,\"\n":                   "line 3002: service takes 5000 bytes",
		tooLong + good + good + tooLong:      "line 3002: service takes 5000 bytes",
		",b,c,\n" + tooLong:                  "line 3002, column 1",
		"a,b,c,7\n" + good + "a,b,d,7\n,,,1": `line 6003: the id "7" is also on line 3002`,
	} {
		if _, err := checkEach(t, strings.NewReader("service,type,value,id\n"+good+rest), fileinput.Options{}); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// Input that trickles leaves no runs of bytes to take at once.
func FuzzACheckGivesWhatReadingByteByByteGives(f *testing.F) {
	long := strings.Repeat("x", 600)
	f.Add("service,type,value,occurred,n\r\n\"a\r\n\"\"b\",ThreatLevelChange,0.5,2026-01-31,\""+long+"\"\"\r"+long+"\"\r\nc,d,,,\xff\n", false)
	f.Add(`{"service":"a\"\\`+long+`","type":"b","value":true,"k":[1,"2"],"sealed":{"ciphertext":"AA==","recipients":[]}}`+"\r\n"+`{"service":"é", "type":1e}`, false)
	f.Add("[{\"service\":\"a\r\nb\"},\r\n{\"service\":\"a", false)
	f.Add(`[{"service":"a","type":"b","value":1},{"service":"`+strings.Repeat(long, 9)+`","type":"b","value":1}]`, true)
	f.Fuzz(func(t *testing.T, text string, shaped bool) {
		options := fileinput.Options{Map: texts{"id": ""}}
		if shaped {
			options.Program = ".[]"
		}
		var want []string
		found, lines, wantErr := read(iotest.OneByteReader(strings.NewReader(text)), options)
		for i, n := range found {
			want = append(want, describeRow(lines[i], n))
		}
		if got, err := checkEach(t, strings.NewReader(text), options); fmt.Sprint(got, err) != fmt.Sprint(want, wantErr) {
			t.Errorf("got %q, %v; want %q, %v", got, err, want, wantErr)
		}
	})
}
