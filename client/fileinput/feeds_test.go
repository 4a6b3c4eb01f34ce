package fileinput_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/fileinput"
	"github.com/tocsin/tocsin/internal/testkit"
)

// asLines returns each notification as JSON, and each bad row as its line of a set-aside file.
func asLines(t *testing.T, text string, options fileinput.Options) (good, bad []string) {
	t.Helper()
	options.SetAside = func(row fileinput.BadRow) error {
		line, err := json.Marshal(row)
		bad = append(bad, string(line))
		return err
	}
	found, _, err := read(strings.NewReader(text), options)
	testkit.Check(t, err)
	for _, n := range found {
		line, _ := n.MarshalJSON()
		good = append(good, string(line))
	}
	return good, bad
}

func expectLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %d lines, want %d:\n%s", len(got), len(want), strings.Join(got, "\n"))
	}
	for i := range got {
		if !strings.Contains(got[i], want[i]) {
			t.Errorf("line %d:\n got %s\nwant %s", i+1, got[i], want[i])
		}
	}
}

func TestEveryLayoutOfJSONGivesTheSameRows(t *testing.T) {
	text := rapid.StringOfN(rapid.OneOf(rapid.SampledFrom([]rune("{}[],:\"\\\r\n ")), rapid.Rune()), 1, 12, -1)
	rapid.Check(t, func(t *rapid.T) {
		var want []client.Notification
		var objects []string
		indent := rapid.SampledFrom([]string{"", " ", "\t"}).Draw(t, "indent")
		for range rapid.IntRange(1, 4).Draw(t, "rows") {
			n := client.Notification{Service: text.Draw(t, "service"), Type: "t", Value: client.JSON(`[{"a":[]},{}]`), Attributes: values{"note": client.Text(text.Draw(t, "note"))}}
			object, _ := json.Marshal(map[string]any{"service": n.Service, "type": "t", "value": n.Value, "attributes": n.Attributes})
			if indent != "" {
				var indented bytes.Buffer
				_ = json.Indent(&indented, object, "", indent)
				object = indented.Bytes()
			}
			want, objects = append(want, n), append(objects, string(object))
		}
		layout := rapid.SampledFrom([][4]string{
			{"", "\n", "\n", ""}, {"", "", "", ""}, {"[", ",", "]", ""}, {"\n[\n", ",\n", "\n]\n", ""}, {"[", "]\n[", "]", ""}, {`{"all":[`, ",\n", "]}", ".all[]"},
		}).Draw(t, "layout")
		file := layout[0] + strings.Join(objects, layout[1]) + layout[2]
		file = strings.ReplaceAll(file, "\n", rapid.SampledFrom([]string{"\n", "\r\n", "\r"}).Draw(t, "line end"))
		if got, _, err := read(iotest.OneByteReader(strings.NewReader(file)), fileinput.Options{Program: layout[3]}); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q gave %+v, %v", file, got, err)
		}
	})
}

const suricata = `{"timestamp":"2026-03-14T09:30:00.047170-0500","flow_id":12345678901234567891,"event_type":"alert","src_ip":"192.0.2.7","dest_ip":"198.51.100.20","alert":{"signature_id":9000001,"signature":"LOCAL login probe","severity":2}}
{"timestamp":"2026-03-14T09:30:08.000412-0500","event_type":"stats","stats":{"uptime":800,"capture":{"kernel_packets":5120}}}
{"timestamp":"2026-03-14T09:30:09.310022-0500","event_type":"alert","src_ip":"192.0.2.7","dest_ip":"198.51.100.21","alert":{"signature":"LOCAL repeated SSH attempts","severity":1}}
`

func TestNestedNamesSelectTheRowsThatHaveTheirObject(t *testing.T) {
	options := fileinput.Options{Map: texts{"subtype": "alert.signature", "service": "dest_ip"}, Defaults: texts{"type": "t", "value": "v"}, Ignore: []string{"flow_id"}}
	reader, _ := fileinput.NewReader(strings.NewReader(suricata), options)
	if rows, err := reader.Check(); rows != 2 || err != nil || reader.OtherRows() != 1 {
		t.Fatal(rows, err, reader.OtherRows())
	}
	good, _ := asLines(t, suricata, options)
	expectLines(t, good, `"subtype":"LOCAL login probe","value":"v","attributes":{"alert.severity":2,"alert.signature_id":9000001,`, "SSH")

	options.Ignore = append(options.Ignore, "alert")
	good, _ = asLines(t, suricata, options)
	expectLines(t, good, `"subtype":"LOCAL login probe","value":"v","attributes":{"event_type"`, "SSH")

	t.Log("a key that merely has a dot selects nothing")
	good, _ = asLines(t, `{"a.b":"x"}`+"\n{}", fileinput.Options{Map: texts{"subtype": "a.b"}, Defaults: texts{"service": "s", "type": "t", "value": "v"}})
	expectLines(t, good, `"subtype":"x"`, `"type":"t","value"`)
}

func TestARepeatedColumnCanBeIgnored(t *testing.T) {
	for _, program := range []string{"", "."} {
		good, _ := asLines(t, "Project,Description,CVE,Description\napp,a library,CVE-1,exploited\n", fileinput.Options{
			Program: program, Ignore: []string{"Description"}, Map: texts{"service": "Project"}, Defaults: texts{"type": "t", "value": "v"},
		})
		expectLines(t, good, `{"service":"app","type":"t","value":"v","attributes":{"CVE":"CVE-1"}}`)
	}
}

func TestBadRowsAreSetAsideAndTheRestKeepTheirIDs(t *testing.T) {
	options := fileinput.Options{Defaults: texts{"type": client.ThreatLevelChange, "id": "x"}}
	good, bad := asLines(t, "service,value\na,1\nb,high\nc,0,5\nd\xff,1\ne,0\n", options)
	expectLines(t, good, `"id":"x:1"`, `"id":"x:5"`)
	expectLines(t, bad, `not \"high\"","row":{"service":"b","value":"high"}}`, `"row":["c","0","5"]`, `"line":5,`)

	good, bad = asLines(t, `{"service":"a","value":1}
{"service":"cut in a str
{"service":"cut","tags":[
restarting`+"\xff"+`
{"service":"b","value":1}
stray
{"service":"c","value":2}
{"service":"d","value":1}
{"service":`, options)
	expectLines(t, good, `"a"`, `"b"`, `"d"`)
	expectLines(t, bad, `"line":2,`, `"base64":`, `"text":"stray"`, `"row":{"service":"c","value":2}`, "cut short")

	options.Program = `.[] | {service: .host, value: (.risk / 10)}`
	good, bad = asLines(t, `[{"host":"a","risk":5},{"host":"b","risk":"high"},{"host":"c","risk":50},{"host":"d","risk":0}]`, options)
	expectLines(t, good, `"value":0.5`, `"id":"x:4"`)
	expectLines(t, bad, "result 2 of the program: the program failed", `result 3 of the program: the value of`)
}

func TestAProgramSeesNoEnvironment(t *testing.T) {
	t.Setenv("TOCSIN_SECRET", "s")
	good, _ := asLines(t, "{}", fileinput.Options{Program: `{service: "s", type: "t", value: [$ENV, env]}`})
	expectLines(t, good, `"value":[{},{}]`)
	if _, err := fileinput.NewReader(io.MultiReader(), fileinput.Options{Preset: "kev", Program: ".a |\n ]"}); err == nil || !strings.Contains(err.Error(), "line 2, column 2") {
		t.Error(err)
	}
}

func TestPresets(t *testing.T) {
	good, bad := asLines(t, suricata+`{"other":1}`, fileinput.Options{Preset: "suricata"})
	expectLines(t, good, `"service":"198.51.100.20","type":"ThreatLevelChange","subtype":"LOCAL login probe","value":0.75,"attributes":{"dest_ip":"198.51.100.20","flow_id":"12345678901234567891"`, `"value":1`)
	expectLines(t, bad, "no Suricata event")
	good, _ = asLines(t, suricata, fileinput.Options{Preset: "Suricata", Program: "select(.value == 1) # the worst"})
	expectLines(t, good, "SSH")
	good, bad = asLines(t, `[{"event_type":" Alert","dest_port":"22","alert":{"severity":2.0}}] {"event_type":"alert."}`, fileinput.Options{Preset: "suricata"})
	expectLines(t, good, `"value":0.75,"attributes":{"dest_port":22,`)
	expectLines(t, bad, "is no event_type")

	const entry = `{"service":"Acme Mail Server","type":"ThreatLevelChange","subtype":"CVE-2026-0001","value":1,"attributes":{"cwes":["CWE-20","CWE-78"],` +
		`"product":"Mail Server","ransomware":true,"vendor":"Acme"},"occurred":"2026-01-31T00:00:00Z","id":"kev:CVE-2026-0001"}`
	for _, catalogue := range []string{
		`{"title":"KEV","vulnerabilities":[{"cveID":"CVE-2026-0001","vendorProject":"Acme","product":"Mail Server ","dateAdded":"2026-01-31","knownRansomwareCampaignUse":"Known","cwes":["CWE-20","CWE-78"]}]}`,
		"Catalogue\n\ncveID;vendorProject;product;dateAdded;knownRansomwareCampaignUse;cwes\nCVE-2026-0001;Acme;Mail Server;31.01.2026;Known;CWE-20, CWE-78\n",
	} {
		good, _ = asLines(t, catalogue, fileinput.Options{Preset: "kev"})
		expectLines(t, good, entry)
	}

	good, bad = asLines(t, `{"hostname":"node1","output":"a shell","priority":"Error","rule":"Shell","source":"syscall","tags":["shell","T1059"],"time":"2026-01-31T10:00:00.746609046Z",`+
		`"output_fields":{"evt.time":1769853600746609046,"proc.pid":7,"user.name":null}}`+"\n"+`{"rule":"r","priority":"Dire"}`, fileinput.Options{Preset: "falco"})
	expectLines(t, good, `{"service":"node1","type":"ThreatLevelChange","subtype":"Shell","value":0.75,"attributes":{"evt.time":"1769853600746609046","output":"a shell","priority":"error","proc.pid":7,"source":"syscall","tags":["shell","T1059"]}`)
	expectLines(t, bad, "dire is no priority")
}

func TestSTIXTakesTheStrictestMarking(t *testing.T) {
	const green, amber = `"marking-definition--34098fce-860f-48ae-8e50-ebd3cc5e41da"`, `"marking-definition--55d920b0-5e8b-4f79-9ee9-91f868d9b421"`
	indicator := func(more string) string {
		return fmt.Sprintf(`{"type":"indicator","id":"indicator--1","modified":"2026-01-31T10:00:00.000Z","pattern":"[ipv4-addr:value = '192.0.2.7']"%s}`, more)
	}
	good, _ := asLines(t, `{"type":"bundle","objects":[{"type":"marking-definition","id":"marking-definition--c","definition_type":"statement"},`+strings.Join([]string{
		indicator(`,"confidence":80,"object_marking_refs":[` + green + `,"marking-definition--c"]`),
		indicator(`,"object_marking_refs":[` + green + `],"granular_markings":[{"lang":"de"},{"marking_ref":` + amber + `}]`),
		indicator(`,"object_marking_refs":[` + green + `,"marking-definition--unknown"]`),
		indicator(`,"revoked":true`),
	}, ",")+"]}", fileinput.Options{Preset: "stix", Attributes: texts{"tlp": "unmarked"}})
	expectLines(t, good, `"tlp":"green"`, `"tlp":"amber"`, `"tlp":"red"`, `"tlp":"unmarked"`)
	expectLines(t, good, `"value":0.8`, `"value":1`, `"id":"stix:indicator--1:2026-01-31T10:00:00.000Z"`, `"value":0,`)

	t.Log("a marking that is written in another way does not fall back to the default")
	good, _ = asLines(t, `[{"type":"marking-definition","id":"m","definition_type":"statement","definition":{"statement":"TLP:RED"}},`+strings.Join([]string{
		indicator(`,"object_marking_refs":` + amber),
		indicator(`,"granular_markings":{"marking_ref":` + amber + `}`),
		indicator(`,"object_marking_refs":["m"]`),
		indicator(`,"object_marking_refs":[` + green + `],"labels":["phishing","TLP:AMBER+STRICT"]`),
	}, ",")+"]", fileinput.Options{Preset: "stix", Attributes: texts{"tlp": "clear"}})
	expectLines(t, good, `"tlp":"amber"`, `"tlp":"amber"`, `"tlp":"red"`, `"tlp":"amber+strict"`)
}

func TestTheKEVPresetReadsTheRealCatalogue(t *testing.T) {
	file, err := os.ReadFile("../../../shared/data/kev-200.csv")
	if err != nil {
		t.Skip("the sample is absent")
	}
	if good, bad := asLines(t, string(file), fileinput.Options{Preset: "kev"}); len(good) != 200 || len(bad) != 0 {
		t.Fatal(len(good), bad)
	}
}

func FuzzSettingAsideEndsAndSplitsAlike(f *testing.F) {
	f.Add(suricata + "{\"a\":[\r\n[1,\"]\"]\n[{},{\"a\":{\"b\":{}}}")
	f.Fuzz(func(t *testing.T, text string) {
		var bad [2][]fileinput.BadRow
		var good [2][]client.Notification
		for i, input := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			good[i], _, _ = read(input, fileinput.Options{Format: fileinput.JSON, Defaults: texts{"service": "s", "type": "t", "value": "v"}, SetAside: func(row fileinput.BadRow) error {
				if bad[i] = append(bad[i], row); len(bad[i]) > len(text) {
					t.Fatal("more bad rows than bytes")
				}
				return nil
			}})
		}
		if !reflect.DeepEqual(good[0], good[1]) || !reflect.DeepEqual(bad[0], bad[1]) {
			t.Fatalf("%+v %+v", good, bad)
		}
	})
}
