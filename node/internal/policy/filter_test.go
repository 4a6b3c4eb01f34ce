package policy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/node/internal/policy"
)

func text(name, value string) *api.Attribute {
	return &api.Attribute{Name: name, Value: &api.Attribute_Text{Text: value}}
}

func number(name string, value float64) *api.Attribute {
	return &api.Attribute{Name: name, Value: &api.Attribute_Number{Number: value}}
}

func sample() *api.Notification {
	return &api.Notification{
		Service: "https://maps.example/v1", Type: "ContextChange", Subtype: "DDoS attack", Id: "n1", Occurred: new(int64(time.Hour)),
		Value:  &api.Notification_Json{Json: `{"hosts": ["a", "b"], "load": {"cpu": 3}}`},
		Sealed: &api.Sealed{Ciphertext: []byte("x"), Recipients: []string{"r"}},
		Attributes: []*api.Attribute{
			text("threat_id", "CVE-2014-0160"), number("score", 7), text("count", "12"), text("time", "noon"), text("due date", "soon"),
			{Name: "patched", Value: &api.Attribute_Flag{Flag: true}},
		},
	}
}

func eventOf(t testing.TB, channel string, n *api.Notification) *policy.Event {
	data, err := proto.Marshal(n)
	testkit.Check(t, err)
	return &policy.Event{Position: policy.Position{Record: 9}, Time: int64(2 * time.Hour), Channel: channel, Publisher: "ann", Notification: data}
}

// where reports whether an anonymous reader is given a notification, and how the condition failed.
func where(t testing.TB, condition string, n *api.Notification) (delivered bool, failure error) {
	state := policy.NewState()
	state.OnError = func(_ int, err error) { failure = err }
	reader, refusal := state.Reader(policy.Request{Subscription: &api.Subscription{Channel: "pub", Where: condition}, Future: true})
	if refusal != nil {
		t.Fatalf("%s: %v", condition, refusal)
	}
	_, delivered = reader.Deliver(eventOf(t, "pub", n))
	return delivered, failure
}

var trueOfSample = []string{
	"e.score == 7 && e.score == 7.0 && e.score > 6 && 7.5 > e.score && e.score in [6, 7] && e.score != 8",
	"e.score * 2 + 1 == 15 && e.score / 2 == 3.5 && 10 - e.score == 3 && -e.score + 1 < 0 && e['score'] * 2 == 14",
	"size(e.id) + 1 == 3 && 7 / 2 == 3 && int(e.score) % 2 == 1 && size(e.id) < 2.5",
	"double(e.count) / 5 == 2.4 && double(e.count) == 12 && e.count == '12'",
	"e.service.startsWith('https://') && e.subtype.matches('(?i)^ddos') && e.type == 'ContextChange' && e.publisher == 'ann'",
	"e.value.load.cpu + 1 == 4 && 'b' in e.value.hosts && e.value.hosts.exists(h, h == 'a') && e.value.all(k, k != '')",
	"e.patched && bool(e.patched) && e.sealed && has(e.score) && !has(e.absent) && 'score' in e && !('absent' in e.attributes)",
	"e.time - e.occurred == duration('1h') && e.time.getHours() == 2 && e.time.getHours('+01:00') == 3",
	"e.attributes.time == 'noon' && e['due date'] == 'soon'",
	"e.absent == 1 || e.score == 7",
}

func TestWhere(t *testing.T) {
	for _, condition := range trueOfSample {
		if delivered, err := where(t, condition, sample()); !delivered {
			t.Errorf("%s is not true: %v", condition, err)
		}
		if delivered, err := where(t, "!("+condition+")", sample()); delivered || err != nil {
			t.Errorf("the opposite of %s gives %t, %v", condition, delivered, err)
		}
	}
	for _, condition := range []string{"e.absent == 1", "e.absent != 1", "e.count > 5", "e.id", "!(1 / (size(e.id) - 2) == 0)"} {
		if delivered, err := where(t, condition, sample()); delivered || err == nil {
			t.Errorf("%s should fail and withhold, and gives %t, %v", condition, delivered, err)
		}
	}
}

func TestBadFiltersAreRefused(t *testing.T) {
	for condition, message := range map[string]string{
		"value > 1":                                 "written e.value",
		"e.score >":                                 "Syntax error",
		"e.score + 1.0":                             "true or false",
		"user.name == 'x'":                          "cannot be used here",
		".user.name == 'x'":                         "cannot be used here",
		"e.time < now":                              "cannot be used here",
		"e.time.getHours('Europe/Paris') == 1":      "named zones",
		"e.time.getHours(e.zone) == 1":              "named zones",
		"e.id.matches(e.subtype)":                   "written out",
		"e.id.matches('(')":                         "invalid",
		"e.id.matches('a{900}')":                    "size",
		"e.value.map(k, k) == []":                   "not available",
		"[1].all(a, [[a, a]].all(b, b == b))":       "loop variable",
		"google.protobuf.Struct{} == {}":            "messages",
		"'" + strings.Repeat("x", 5000) + "' == ''": "limit is 4096",
	} {
		refusal := policy.CheckFilter(&api.Subscription{Where: condition})
		if refusal == nil || refusal.Reason != "bad_filter" || !strings.Contains(refusal.Detail, message) {
			t.Errorf("%.50s gave %v, want %q", condition, refusal, message)
		}
	}
	if policy.CheckFilter(&api.Subscription{Equals: []*api.Attribute{text("a", "1"), text("a", "2")}}) == nil {
		t.Error("an attribute can be given twice")
	}
}

func manyKeys(n int) *api.Notification {
	var keys []string
	for i := range n {
		keys = append(keys, fmt.Sprintf(`"k%d":%[1]d`, i))
	}
	return &api.Notification{Type: "t", Subtype: strings.Repeat("x", 4000), Value: &api.Notification_Json{Json: "{" + strings.Join(keys, ",") + "}"}}
}

var costly = []string{
	"e.value.all(a, e.value.all(b, true))",
	"e.value.all(a, e.value.exists(b, true))",
	"e.value.all(a, e.value == e.value)",
	"e.value.all(a, e.subtype + e.subtype != '')",
	"e.value.all(a, !e.subtype.matches('x{400}y'))",
}

func BenchmarkCostliestFilters(b *testing.B) {
	n := manyKeys(2000)
	for i, condition := range costly {
		b.Run(fmt.Sprint(i), func(b *testing.B) {
			for b.Loop() {
				_, _ = where(b, condition, n)
			}
		})
	}
}

func TestCostlyFiltersWithhold(t *testing.T) {
	for _, condition := range costly {
		if delivered, err := where(t, condition, manyKeys(2000)); delivered || err == nil || !strings.Contains(err.Error(), "cost limit") {
			t.Errorf("%s gives %t, %v", condition, delivered, err)
		}
	}
}

// In any order but the sorted one, some runs would reach the cost limit before they found k0.
func TestLoopsDoNotDependOnMapOrder(t *testing.T) {
	for range 20 {
		if delivered, err := where(t, "e.value.exists(a, a == 'k0' || e.value.all(b, e.value != e.value || true) && false)", manyKeys(400)); !delivered {
			t.Fatal(err)
		}
	}
}

func TestEqualityGoesByText(t *testing.T) {
	for attribute, want := range map[*api.Attribute]bool{
		text("score", "7"): true, number("count", 12): true, text("patched", "true"): true, text("time", "noon"): true,
		text("score", "007"): false, text("absent", ""): false,
	} {
		reader, _ := policy.NewState().Reader(policy.Request{Subscription: &api.Subscription{Channel: "pub", Equals: []*api.Attribute{attribute}}, Future: true})
		if _, got := reader.Deliver(eventOf(t, "pub", sample())); got != want {
			t.Errorf("%v gives %t", attribute, got)
		}
	}
}

func FuzzWhere(f *testing.F) {
	for _, condition := range trueOfSample {
		f.Add(condition)
	}
	f.Fuzz(func(t *testing.T, condition string) {
		if policy.CheckFilter(&api.Subscription{Where: condition}) != nil {
			return
		}
		first, _ := where(t, condition, sample())
		if second, _ := where(t, condition, sample()); first != second {
			t.Fatal("the result varies")
		}
	})
}
