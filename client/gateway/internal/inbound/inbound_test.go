package inbound

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/testkit"
)

const eventStart = `{"specversion":"1.0","id":"1","source":"/café","type":"com.example.a"`

var structured = http.Header{"Content-Type": {"Application/CloudEvents+JSON; charset=utf-8"}}

func oneEvent(t *testing.T, header http.Header, body string) client.Notification {
	t.Helper()
	got, err := CloudEvents(header, []byte(body))
	if err != nil || len(got) != 1 {
		t.Fatalf("%.200s: %+v, %v", body, got, err)
	}
	return got[0]
}

func TestEveryModeGivesTheSameNotification(t *testing.T) {
	event := eventStart + `,"time":"2026-01-31T11:00:00+01:00","subject":"50%","unset":null,"datacontenttype":"application/json","data":{"a": 1}}`
	binary := http.Header{
		"Ce-Specversion": {"1.0"}, "Ce-Id": {`"1"`}, "Ce-Source": {"/caf%C3%A9"}, "Ce-Type": {"com.example.a"}, "Ce-Subject": {"50%25"},
		"Ce-Time": {"2026-01-31t10:00:00z"}, "Content-Type": {"application/json"},
	}
	want := client.Notification{
		Service: "/café", Type: client.ContextChange, Subtype: "com.example.a", Value: client.JSON(`{"a":1}`), ID: hashedID("cloudevent", "/café", "1"),
		Occurred:   time.Date(2026, 1, 31, 10, 0, 0, 0, time.UTC),
		Attributes: map[string]client.Value{"event_id": client.Text("1"), "subject": client.Text("50%"), "datacontenttype": client.Text("application/json")},
	}
	for _, got := range []client.Notification{
		oneEvent(t, structured, event), oneEvent(t, binary, `{"a":1}`),
		oneEvent(t, http.Header{"Content-Type": {"application/cloudevents-batch+json"}}, "["+event+"]"),
	} {
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%+v", got)
		}
	}
	if hashedID("k", "ab", "c") == hashedID("k", "a", "bc") {
		t.Error("two sources share an id")
	}
}

func TestAnyDataBecomesAValue(t *testing.T) {
	deep := strings.Repeat("[", 101) + strings.Repeat("]", 101)
	for members, want := range map[string]client.Value{
		``: client.JSON("null"), `,"data":null`: client.JSON("null"), `,"data":0.5`: client.Number(0.5), `,"data":""`: client.Text(""),
		`,"data":"<a/>","datacontenttype":"text/xml"`: client.Text("<a/>"), `,"data":12345678901234567891`: client.JSON("12345678901234567891"),
		`,"data_base64":"aGk="`: client.Text("hi"), `,"data_base64":"/w=="`: client.Text("/w=="), `,"data":` + deep: client.Text(deep),
		`,"time":"2016-12-31T23:59:60Z"`: client.JSON("null"), `,"time":"0001-01-01T00:00:00Z"`: client.JSON("null"),
	} {
		got := oneEvent(t, structured, eventStart+members+"}")
		if _, marked := got.Attributes["data_encoding"]; got.Value != want || marked != strings.Contains(members, "/w==") {
			t.Errorf("%s: %+v", members, got)
		}
	}
	threat := strings.Replace(eventStart, "com.example.a", client.ThreatLevelChange, 1) + `,"subject":"DDoS attack","data":`
	if got := oneEvent(t, structured, threat+"1}"); got.Type != client.ThreatLevelChange || got.Subtype != "DDoS attack" {
		t.Errorf("%+v", got)
	}
	if got := oneEvent(t, structured, threat+"7}"); got.Type != client.ContextChange || got.Subtype != client.ThreatLevelChange {
		t.Errorf("%+v", got)
	}
}

func TestInvalidEventsAreNamed(t *testing.T) {
	for body, want := range map[string]string{
		`[` + eventStart + `},{"specversion":"1.0"}]`: "event 2: id is required", strings.Replace(eventStart, "1.0", "0.3", 1) + "}": "specversion",
		eventStart + `,"data":1,"data_base64":""}`: "data_base64", eventStart + `,"ext":[]}`: `"ext"`, eventStart + `,"time":"noon"}`: "RFC 3339",
		eventStart + `,"id":"2"}`: "duplicate", "": "not a JSON object",
	} {
		if _, err := CloudEvents(structured, []byte(body)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", body, err)
		}
	}
}

func alertText(status, mount, startsAt string) string {
	return fmt.Sprintf(`{"status":%q,"labels":{"alertname":"DiskFull","instance":"db","mount":%q},"annotations":{"mount":"note"},`+
		`"startsAt":%q,"endsAt":"2026-02-01T00:00:00Z"}`, status, mount, startsAt)
}

func TestAlerts(t *testing.T) {
	const start = "2026-01-31T10:00:00Z"
	read := func(label string, alerts ...string) []client.Notification {
		got, _, err := Alertmanager([]byte(`{"status":"firing","alerts":[`+strings.Join(alerts, ",")+`]}`), label)
		testkit.Check(t, err)
		return got
	}
	firing, resolved := read("", alertText("", "/a", start))[0], read("", alertText("resolved", "/a", start))[0]
	if firing.Service != "db" || firing.Subtype != "DiskFull" || firing.Value != client.Number(1) || firing.Occurred.Day() != 31 ||
		firing.Attributes["mount"] != client.Text("/a") || firing.Attributes["annotation_mount"] != client.Text("note") {
		t.Errorf("firing: %+v", firing)
	}
	if resolved.Value != client.Number(0) || resolved.Occurred.Day() != 1 || resolved.ID == firing.ID {
		t.Errorf("resolved: %+v", resolved)
	}
	again := read("", alertText("firing", "/a", "2026-01-31T11:00:00+01:00"), alertText("firing", "/b", start), alertText("firing", "/a", "2026-01-31T12:00:00Z"))
	if again[0].ID != firing.ID || again[1].ID == firing.ID || again[2].ID == firing.ID {
		t.Error("an id must follow the labels and the instant of the start")
	}
	pair := []string{alertText("firing", "/a", start), alertText("resolved", "/b", start)}
	if got := read("", pair...); len(got) != 1 || got[0].Value != client.Number(1) {
		t.Errorf("one disk's recovery cleared the other's alert: %+v", got)
	}
	if got := read("mount", pair...); len(got) != 2 || got[1].Service != "/b" {
		t.Errorf("%+v", got)
	}
	for _, body := range []string{`{}`, `{"alerts":[{"status":"firing"}]}`, `{"alerts":[` + alertText("pending", "", start) + `]}`} {
		if _, _, err := Alertmanager([]byte(body), ""); err == nil {
			t.Errorf("%s was read", body)
		}
	}
}

func TestABodyOfEmptyElementsIsRefusedCheaply(t *testing.T) {
	list := "[" + strings.Repeat("{},", 8<<20/3-10) + "{}]"
	alerts, events := []byte(`{"alerts":`+list+"}"), []byte(list)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _, alertsErr := Alertmanager(alerts, "")
	_, eventsErr := CloudEvents(structured, events)
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; alertsErr == nil || eventsErr == nil || spent > 64<<20 {
		t.Errorf("%v, %v, at a cost of %d bytes", alertsErr, eventsErr, spent)
	}
}

func TestOtherPeoplesSamples(t *testing.T) {
	for name, subjects := range map[string]int{
		"alertmanager/one-firing": 1, "alertmanager/three-firing": 3,
		"cloudevents/pubsub-message": 1, "cloudevents/spec-base64-data": 1, "cloudevents/spec-xml-data": 1,
	} {
		body, err := os.ReadFile(filepath.Join("../../../../../shared/data", name+".json"))
		if err != nil {
			t.Skip("the samples are absent")
		}
		got, err := CloudEvents(structured, body)
		if strings.HasPrefix(name, "alertmanager") {
			got, _, err = Alertmanager(body, "")
		}
		services := map[string]bool{}
		for _, n := range got {
			services[n.Service] = true
		}
		if err != nil || len(services) != subjects {
			t.Errorf("%s: %v, %v", name, services, err)
		}
	}
}

func FuzzInbound(f *testing.F) {
	f.Add(eventStart + `,"time":"2026-01-31T10:00:00Z","ext":5,"data_base64":"/w=="}`)
	f.Add(`{"alerts":[` + alertText("firing", "/a", "2026-01-31T10:00:00Z") + `]}`)
	f.Fuzz(func(t *testing.T, body string) {
		events, _ := CloudEvents(structured, []byte(body))
		alerts, _, _ := Alertmanager([]byte(body), "")
		for _, n := range append(events, alerts...) {
			if err := n.Validate(); err != nil || n.ID == "" {
				t.Fatalf("%+v: %v", n, err)
			}
		}
	})
}
