package notification

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tocsin/tocsin/api"
)

// A verdict's words are in the ledger, so a short cut must change none of them.
func FuzzShortCutsChangeNoVerdict(f *testing.F) {
	text := func(name, text string) *api.Attribute {
		return &api.Attribute{Name: name, Value: &api.Attribute_Text{Text: text}}
	}
	for _, attributes := range [][]*api.Attribute{
		{text("a", ""), text("b", strings.Repeat("é", 100)), text("c", strings.Repeat("x", 20000))},
		{text("a", "1"), text("a", "2")},
		{text("b", "1"), text("a", "2"), text("b", "3")},
		{text("", "1")},
		{text(strings.Repeat("n", MaxNameBytes+1), "1")},
		{{Name: "a"}},
		{{Name: "a", Value: &api.Attribute_Number{Number: math.Inf(1)}}},
		listNamed("a", "[1]"),
	} {
		f.Add(sample(f, func(n *api.Notification) { n.Attributes = attributes }))
	}
	for _, attribute := range []string{
		"\x0a\x01\xff\x12\x00", "\x0a\x01a\x12\x01\xff", "\x0a\x01a\x12\x02b", "\x0a\x01a\x12\x00\x12\x00", "\x0a\x81\x00a\x12\x80\x80\x00", "\x12\x00\x0a\x01a", "\x0a\x80",
	} {
		f.Add(protowire.AppendString(append(sample(f, func(n *api.Notification) { n.Attributes = nil }), "\x3a"...), attribute))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var want []Attribute
		wantErr := scan(encoded, notificationRules, func(field protowire.Number, data []byte, _ uint64) error {
			var attribute Attribute
			if field == fieldAttribute {
				if err := attribute.parse(data); err != nil {
					return fmt.Errorf("attribute %d: %w", len(want)+1, err)
				}
				want = append(want, attribute)
			}
			return nil
		})
		var view View
		err := view.Parse(encoded)
		if err != nil && strings.HasPrefix(err.Error(), "sealed: ") {
			return
		} else if fmt.Sprint(err) != fmt.Sprint(wantErr) {
			t.Fatalf("got %v, want %v", err, wantErr)
		} else if err != nil {
			return
		}
		if got := slices.Collect(view.wireAttributes()); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("got %v, want %v", got, want)
		}
		thorough := view
		thorough.orderly = false
		if got, want := fmt.Sprint(view.Validate(), view.ValidateWithoutLists()), fmt.Sprint(thorough.Validate(), thorough.ValidateWithoutLists()); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}
