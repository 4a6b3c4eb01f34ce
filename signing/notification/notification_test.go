package notification

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
)

func sample(t testing.TB, change func(*api.Notification)) []byte {
	n := &api.Notification{
		Service: "maps", Type: ThreatLevelChange, Subtype: "DDoS", Value: &api.Notification_Number{Number: 1}, Id: "1", Occurred: proto.Int64(-1),
		Sealed: &api.Sealed{Ciphertext: []byte{0xff}, Recipients: []string{"a", "b"}},
		Attributes: []*api.Attribute{
			{Name: "z", Value: &api.Attribute_Text{}}, {Name: "y", Value: &api.Attribute_Flag{Flag: true}}, {Name: "x", Value: &api.Attribute_Number{Number: 2}},
		},
	}
	if change != nil {
		change(n)
	}
	encoded, err := proto.Marshal(n)
	testkit.Check(t, err)
	return encoded
}

func fault(encoded []byte) string {
	var view View
	err := view.Parse(encoded)
	if err == nil {
		err = view.Validate()
	}
	if err != nil {
		return err.Error()
	}
	return "valid"
}

func TestFaultsAreNamed(t *testing.T) {
	level := func(kind string, number float64) []byte {
		return sample(t, func(n *api.Notification) { n.Type, n.Value = kind, &api.Notification_Number{Number: number} })
	}
	document := func(text string) []byte {
		return sample(t, func(n *api.Notification) { n.Type, n.Value = ContextChange, &api.Notification_Json{Json: text} })
	}
	good := sample(t, nil)
	for i, test := range []struct {
		encoded []byte
		want    string
	}{
		{good, "valid"},
		{level(TrustLevelChange, 0), "valid"},
		{level(ContextChange, 7), "valid"},
		{level(ThreatLevelChange, 1.0000001), "ThreatLevelChange must be from 0 to 1"},
		{level(TrustLevelChange, -0.1), "TrustLevelChange must be from 0 to 1"},
		{level(ThreatLevelChange, math.NaN()), "not a finite number"},
		{sample(t, func(n *api.Notification) { n.Value = &api.Notification_Text{Text: "1"} }), "must be a number"},
		{sample(t, func(n *api.Notification) { n.Value = nil }), "value is required"},
		{sample(t, func(n *api.Notification) { n.Service = "" }), "service is required"},
		{sample(t, func(n *api.Notification) { n.Id = strings.Repeat("x", MaxNameBytes+1) }), "id takes"},
		{sample(t, func(n *api.Notification) { n.Sealed.Ciphertext = make([]byte, MaxBytes) }), "the limit is"},
		{sample(t, func(n *api.Notification) { n.Attributes[2].Name = "z" }), `"z" is given twice`},
		{sample(t, func(n *api.Notification) { n.Attributes[0].Value = nil }), `attribute "z" is required`},
		{sample(t, func(n *api.Notification) { n.Attributes = slices.Repeat(n.Attributes, MaxAttributes) }), "attributes, and the limit"},
		{document(`"` + strings.Repeat(`\"[`, 500) + `"`), "valid"},
		{document(strings.Repeat("[", maxJSONDepth+1) + strings.Repeat("]", maxJSONDepth+1)), "nests deeper"},
		{document("{"), "not valid JSON"},
		{slices.Concat(good, []byte("\x0a\x01x")), "service is given twice"},
		{slices.Concat(good, []byte("\x2a\x01x")), "value is given twice"},
		{slices.Concat(good, []byte("\x5a\x01x")), "field 11 is unknown"},
		{[]byte("\x0a\x01\xff"), "service is not UTF-8"},
		{good[:len(good)-1], "cut short"},
	} {
		if got := fault(test.encoded); !strings.Contains(got, test.want) || test.want == "valid" && got != "valid" {
			t.Errorf("case %d: got %q in place of %q", i+1, got, test.want)
		}
	}
}

// What brokers accept, a stock parser must read in the same way.
func FuzzParseAgreesWithProtobuf(f *testing.F) {
	f.Add(sample(f, nil))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var view View
		if view.Parse(encoded) != nil {
			return
		}
		_ = view.Validate()
		var n api.Notification
		testkit.Check(t, proto.Unmarshal(encoded, &n))
		const format = "%q %q %q %q %v %q %v"
		ours := fmt.Sprintf(format, view.Service, view.Type, view.Subtype, view.ID, view.Occurred, view.Value.Text, view.Value.Number)
		stock := fmt.Sprintf(format, n.Service, n.Type, n.Subtype, n.Id, n.GetOccurred(), n.GetText()+n.GetJson(), n.GetNumber())
		for attribute := range view.Attributes() {
			ours += fmt.Sprintf("%q %q %v %v", attribute.Name, attribute.Value.Text, attribute.Value.Number, attribute.Value.Flag)
		}
		for _, attribute := range n.Attributes {
			stock += fmt.Sprintf("%q %q %v %v", attribute.Name, attribute.GetText(), attribute.GetNumber(), attribute.GetFlag())
		}
		if ours != stock {
			t.Errorf("we read %s, and protobuf %s", ours, stock)
		}
	})
}
