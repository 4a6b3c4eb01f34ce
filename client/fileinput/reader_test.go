package fileinput_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/fileinput"
	"github.com/tocsin/tocsin/internal/testkit"
)

type (
	texts  = map[string]string
	values = map[string]client.Value
	kinds  = map[string]client.Kind
)

func read(input io.Reader, options fileinput.Options) (found []client.Notification, lines []int, err error) {
	reader, err := fileinput.NewReader(input, options)
	for err == nil {
		var row fileinput.Row
		if row, err = reader.Next(); err == nil {
			found, lines = append(found, row.Notification), append(lines, row.Line)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return found, lines, err
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const header, first, second = "service,type,value,occurred,note", "maps,ThreatLevelChange,0.5,2026-01-31,007", "né,ContextChange,007,2026-01-31T10:00:00Z,"
	const clean = header + "\n" + first + "\n" + second + "\n"
	const firstJSON = `{"service":"maps","type":"ThreatLevelChange","value":0.5,"occurred":"2026-01-31","note":"007"}`
	const secondJSON = `{"Value":"007","service":"n\u00e9","type":"ContextChange","occurred":"2026-01-31T15:30:00+05:30","subtype":null,"attributes":{"note":""}}`
	day := time.Date(2026, 1, 31, 0, 0, 0, 0, time.UTC)
	want := []client.Notification{
		{Service: "maps", Type: client.ThreatLevelChange, Value: client.Number(0.5), Occurred: day, Attributes: values{"note": client.Text("007")}},
		{Service: "né", Type: client.ContextChange, Value: client.Text("007"), Occurred: day.Add(10 * time.Hour), Attributes: values{"note": client.Text("")}},
	}
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(replace(",", "\t"))
	for name, c := range map[string]struct {
		text  string
		lines []int
	}{
		"clean":              {clean, []int{2, 3}},
		"BOM and CRLF":       {"\ufeff" + replace("\n", "\r\n"), []int{2, 3}},
		"CR":                 {replace("\n", "\r"), []int{2, 3}},
		"UTF-16 with tabs":   {utf16, []int{2, 3}},
		"German spreadsheet": {replace(",", ";", "0.5", "0,5", "2026-01-31,", "31.01.2026;"), []int{2, 3}},
		"sep line":           {"sep=^\n" + replace(",", "^"), []int{3, 4}},
		"title":              {"Alerts for 5\" disks,,,,\r\n\r\nExported,2026\n,,,,\n" + clean, []int{6, 7}},
		"empty rows":         {header + "\n\n" + first + "\n,,,,\n  \n" + second + "\n,,,,", []int{3, 6}},
		"header spelling":    {replace(header, `"SERVICE", Type ,Value,Oc_curred,note `), []int{2, 3}},
		"padding":            {replace(",", ", "), []int{2, 3}},
		"trailing separator": {replace("\n", ",\n"), []int{2, 3}},
		"joined files":       {header + "\n" + first + "\n\ufeff" + header + "\n" + second, []int{2, 4}},
		"type spelling":      {replace("ThreatLevelChange", "threat level change", "0.5", "50%"), []int{2, 3}},
		"JSON Lines":         {firstJSON + "\n" + secondJSON, []int{1, 2}},
		"JSON from Windows":  {"\ufeff\r\n" + firstJSON + "\r\n\r\n" + secondJSON + "\r\n", []int{2, 4}},
	} {
		for _, input := range []io.Reader{strings.NewReader(c.text), iotest.OneByteReader(strings.NewReader(c.text))} {
			got, lines, err := read(input, fileinput.Options{})
			if err != nil || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(lines, c.lines) {
				t.Errorf("%s: %+v on lines %v, %v", name, got, lines, err)
			}
		}
	}
}

func TestFaultsNameTheirPlaceAndCause(t *testing.T) {
	const head = "service,type,value,note\na,ContextChange,1,\"two\nlines\"\n"
	const object = `{"service":"a","type":"ContextChange","value":1`
	number := fileinput.Options{Kinds: kinds{"note": client.KindNumber}}
	level := texts{"type": client.ThreatLevelChange, "value": "1"}
	for _, c := range []struct {
		text    string
		options fileinput.Options
		want    string
	}{
		{text: head + "a,TrustLevelChange,1.5,", want: `line 4, column 3 ("value"): the value of a TrustLevelChange must be a number from 0 to 1, not "1.5"`},
		{text: head + ",ContextChange,1,", want: `line 4, column 1 ("service"): the service is empty`},
		{text: head + "a,ThreatLevelChange,0,5,", want: "line 4, column 5: the row has 5 cells"},
		{text: head + "a,ContextChange,1", want: "line 4, column 4: the row has 3 cells"},
		{text: head + "a,ContextChange,1,caf\xe9", want: `line 4, column 4 ("note"): the text is not UTF-8`},
		{text: head + "a,ContextChange,1,\"\xff\"", want: `line 4, column 4 ("note"): the text is not UTF-8`},
		{text: head + "a,ContextChange,5\" disk,", want: `line 4, column 3 ("value"): a cell that holds a quote`},
		{text: head + "a,\"ContextChange,1,\nb,c,d,e\n", want: `line 4, column 2 ("type"): a quoted cell is not closed`},
		{text: head + "a,\"" + strings.Repeat("x\n", 1<<20), want: "line 4: the row is longer than the limit"},
		{text: head + "a,ContextChange," + strings.Repeat("x", 300<<10) + ",", want: "line 4: the notification takes"},
		{text: head + "Total,,3,", want: "line 4: this looks like a row of totals"},
		{text: "service,type,value,\na,ContextChange,1,x", want: "line 2, column 4: the column holds \"x\" but has no name"},
		{text: "service,type,value,a,a\n", want: `line 1: two columns are named "a"`},
		{text: "Service,SERVICE,type,value\n", want: `both "Service" and "SERVICE" could be the service`},
		{text: "Title\nproduct;type;value\na;b;c", want: `line 2: in the header, there is no service (give --map service=COLUMN or --service); the columns are "product", "type", "value"`},
		{text: "product,note\na,b\nService,c\nd,e", options: fileinput.Options{Defaults: level}, want: "line 3: this line names the columns, but line 1"},
		{text: head, options: fileinput.Options{Map: texts{"subtype": "cve"}}, want: `line 1: in the header, there is no column "cve"`},
		{text: "service,type,value,note\na,b,c,\"1,234\"", options: number, want: "--decimal"},
		{text: "service;type;value;note\na;b;c;1.234", options: number, want: "--decimal"},
		{text: "service,type,value,occurred\na,b,c,01/02/2026", want: "--date-order"},
		{text: "service,type,value,channel\na,b,c,pub", options: fileinput.Options{Defaults: texts{"channel": "ward"}}, want: `the row is for channel "pub"`},
		{text: "service,type,value,id\na,b,c,1\na,b,c,1\na,b,d,1", want: `line 4: the id "1" is also on line 2`},
		{text: "Alerts\nnote;build\na;b", options: fileinput.Options{Defaults: texts{"service": "a", "type": "b", "value": "c"}}, want: "line 2: this looks like several cells"},
		{text: "# exported today\n" + object + "}", want: "line 1: line 2 is a JSON object"},
		{text: "PK\x03\x04\x14", want: "workbook"},
		{text: object + "}\n" + object + ",}", want: "line 2, column 48: this is not valid JSON"},
		{text: object + `,"value":2}`, want: "duplicate"},
		{text: object + `,"note":"\ud800"}`, want: "line 1, column 57: this is not valid JSON"},
		{text: object + `,"n":12345678901234567891}`, want: `line 1, column 53 ("n"): "12345678901234567891" has more digits`},
		{text: object + `,"attributes":{"tags":[[1]]}}`, want: `line 1, column 70 ("tags"): an attribute is text`},
		{text: object + `,"a":1,"attributes":{"a":2}}`, want: "also given as a key"},
		{text: object + "},", want: `line 1, column 49: "," is stray text`},
		{text: object + "}", options: fileinput.Options{Ignore: []string{"secert"}}, want: `no row has the key "secert"`},
		{text: "[\n" + object + "},\n" + object + "}", want: "line 3, column 49: the array is not closed"},
		{text: "[" + object + "}" + object + "}]", want: "one comma goes between"},
		{text: "[" + object + "},7]", want: `a row is a JSON object, not "7"`},
		{text: "\n {\n  \"service\": \"a\",\r\n  \"value\": ?\n}", want: "line 4, column 12: this is not valid JSON"},
		{text: `{"title":"a","entries":[{}]}`, want: `if the rows are in "entries", select them with --jq`},
		{text: object + `,"a":` + strings.Repeat(`{"a":`, 16) + "1" + strings.Repeat("}", 17), want: "nest deeper"},
		{text: object + `,"a.b":1,"a":{"b":2}}`, want: `two columns are named "a.b"`},
		{text: `{"a":1,"a":2}`, options: fileinput.Options{Program: "."}, want: "duplicate"},
		{text: `{"type":"a","value":1}`, want: "line 1: there is no service"},
	} {
		reader, err := fileinput.NewReader(strings.NewReader(c.text), c.options)
		if err == nil {
			_, err = reader.Check()
		}
		if !errors.As(err, new(*fileinput.Error)) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.90q:\n got %.300v\nwant %s", c.text, err, c.want)
		}
	}
}

func TestMapDefaultsAndKinds(t *testing.T) {
	got, _, err := read(strings.NewReader("Product Name,CVE,service,score,patched,secret,team\nnginx ,CVE-1,web,9.8,YES,x,\n,CVE-2,db,,no,y,red\n"), fileinput.Options{
		Map:        texts{"service": "product_name", "subtype": "cve", "attr.threat_id": "CVE"},
		Defaults:   texts{"service": "other", "type": client.ThreatLevelChange, "value": "1", "id": "scan"},
		Attributes: texts{"team": "blue"},
		Kinds:      kinds{"score": client.KindNumber, "patched": client.KindBool},
		Ignore:     []string{"secret"},
	})
	want := []client.Notification{
		{Service: "nginx ", Type: client.ThreatLevelChange, Subtype: "CVE-1", Value: client.Number(1), ID: "scan:1", Attributes: values{
			"threat_id": client.Text("CVE-1"), "service": client.Text("web"), "score": client.Number(9.8), "patched": client.Bool(true), "team": client.Text("blue"),
		}},
		{Service: "other", Type: client.ThreatLevelChange, Subtype: "CVE-2", Value: client.Number(1), ID: "scan:2", Attributes: values{
			"threat_id": client.Text("CVE-2"), "service": client.Text("db"), "patched": client.Bool(false), "team": client.Text("red"),
		}},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%+v, %v", got, err)
	}
}

func TestTextSurvivesCSVByteForByte(t *testing.T) {
	text := rapid.StringOfN(rapid.OneOf(rapid.SampledFrom([]rune("\r\n\",;\t =0\ufeff")), rapid.Rune()), 1, 20, -1)
	rapid.Check(t, func(t *rapid.T) {
		separator := rapid.SampledFrom([]string{",", ";", "\t", "|"}).Draw(t, "separator")
		end := rapid.SampledFrom([]string{"\n", "\r\n", "\r"}).Draw(t, "line end")
		file := strings.Join([]string{"service", "type", "value", "note"}, separator) + end
		var want []client.Notification
		for range rapid.IntRange(1, 5).Draw(t, "rows") {
			cells := []string{text.Draw(t, "service"), client.ContextChange, text.Draw(t, "value"), text.Draw(t, "note")}
			want = append(want, client.Notification{Service: cells[0], Type: cells[1], Value: client.Text(cells[2]), Attributes: values{"note": client.Text(cells[3])}})
			for i, cell := range cells {
				if strings.ContainsAny(cell, "\r\n\""+separator) {
					cells[i] = `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
				}
			}
			file += strings.Join(cells, separator) + end
		}
		if got, _, err := read(strings.NewReader(file), fileinput.Options{}); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q gave %+v, %v", file, got, err)
		}
	})
}

func TestDeliveriesCanBePublishedAgain(t *testing.T) {
	for _, value := range []client.Value{
		client.Number(1e21), client.Text(""), client.Text("007"), client.JSON(`{"a":[1.0,"<"]}`),
		client.JSON("{ \"a\" :\n1 }"), client.JSON(`"quoted"`), client.JSON("12345678901234567891"), client.JSON("null"), client.JSON("true"),
	} {
		want := client.Notification{
			Channel: "ward", Service: "a\u2028<b>", Type: "vital_signs", Subtype: " s ", Value: value, ID: "1", Occurred: time.Unix(1, 1).UTC(),
			Attributes: values{"time": client.Text("noon"), "type": client.Number(2), "on": client.Bool(true)},
			Sealed:     &client.Sealed{Ciphertext: []byte{1, 2}, Recipients: []string{"r"}},
		}
		line, err := json.Marshal(client.Delivery{Notification: want, Offset: 4, Time: time.Now(), Publisher: "p", Replayed: true})
		testkit.Check(t, err)
		line = append(line[:len(line)-1], `,"cursor":"c1_"}`...)
		if got, _, err := read(bytes.NewReader(line), fileinput.Options{}); err != nil || !reflect.DeepEqual(got, []client.Notification{want}) {
			t.Errorf("%s gave %+v, %v", line, got, err)
		}
	}
}

func TestARowIsReturnedWithoutWaitingForTheNext(t *testing.T) {
	for _, text := range []string{"service,type,value\ra,b,c\r", "service,type,value\r\na,b,c\r\n", `{"service":"a","type":"b","value":1}` + "\n"} {
		reader, _ := fileinput.NewReader(io.MultiReader(strings.NewReader(text), readerFunc(func() { t.Errorf("%q: read too far", text) })), fileinput.Options{})
		if row, err := reader.Next(); err != nil || row.Notification.Service != "a" {
			t.Errorf("%q: %+v, %v", text, row, err)
		}
	}
}

type readerFunc func()

func (f readerFunc) Read([]byte) (int, error) { f(); return 0, io.EOF }

func TestKnownExploitedVulnerabilities(t *testing.T) {
	file, err := os.ReadFile("../../../shared/data/kev-200.csv")
	if err != nil {
		t.Skip("the sample is absent")
	}
	records, _ := csv.NewReader(bytes.NewReader(file)).ReadAll()
	got, _, err := read(bytes.NewReader(file), fileinput.Options{
		Map: texts{"service": "product", "subtype": "cveID"}, Defaults: texts{"type": client.ThreatLevelChange, "value": "1"},
	})
	if err != nil || len(got) != 200 {
		t.Fatal(len(got), err)
	}
	for i, n := range got {
		n.Attributes["product"], n.Attributes["cveID"] = client.Text(n.Service), client.Text(n.Subtype)
		for column, name := range records[0] {
			if n.Attributes[name] != client.Text(records[i+1][column]) {
				t.Errorf("row %d, %s: %q", i+1, name, n.Attributes[name])
			}
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add("sep=;\nTitle\nservice;type;value;occurred;n\n\"a\r\nb\";ThreatLevelChange;0,5;1/31/2026 2:05 PM;1.234,5\n")
	f.Add(`{"service":"a","type":"b","value":{"x":[1]},"n":1,"attributes":{"k":true},"sealed":{"ciphertext":"AA==","recipients":["r"]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		options := fileinput.Options{Kinds: kinds{"n": client.KindNumber}}
		whole, _, err := read(strings.NewReader(text), options)
		if err != nil && !errors.As(err, new(*fileinput.Error)) {
			t.Fatalf("the error has no place: %v", err)
		}
		if trickled, _, _ := read(iotest.OneByteReader(strings.NewReader(text)), options); !reflect.DeepEqual(whole, trickled) {
			t.Fatalf("%+v at once, but %+v byte by byte", whole, trickled)
		}
	})
}
