package client

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/reading"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

func vector(t testing.TB, name string) []byte {
	var all map[string]string
	text, err := os.ReadFile("../signing/testdata/vectors.json")
	if err == nil {
		err = json.Unmarshal(text, &all)
	}
	if err == nil {
		text, err = hex.DecodeString(all[name])
	}
	testkit.Check(t, err)
	return text
}

func vectorCluster(t testing.TB) *signing.Cluster {
	return &signing.Cluster{ID: signing.ClusterID(vector(t, "cluster_id")), RootKey: signing.PublicKey(vector(t, "root_key"))}
}

func verified(verifier *Verifier, line []byte) (receipt Receipt, err error) {
	if err = receipt.UnmarshalJSON(line); err == nil {
		err = verifier.Verify(&receipt)
	}
	return receipt, err
}

func TestReceiptVector(t *testing.T) {
	line := vector(t, "receipt_line")
	receipt, err := verified(NewVerifier(vectorCluster(t)), line)
	testkit.Check(t, err)
	if again, err := receipt.MarshalJSON(); err != nil || !bytes.Equal(again, line) {
		t.Errorf("it is written as %s: %v", again, err)
	}
	stranger := vectorCluster(t)
	stranger.RootKey = signing.GenerateKey().Public()
	if err := receipt.Verify(stranger); !errors.Is(err, signing.ErrInvalid) {
		t.Errorf("under another root: %v", err)
	}
}

// One verifier serves throughout, so what it remembers of a good receipt must not help a bad one.
func TestNoByteOfAReceiptsContentCanChange(t *testing.T) {
	line, verifier := vector(t, "receipt_line"), NewVerifier(vectorCluster(t))
	testkit.Got(verified(verifier, line))(t)
	content := bytes.Index(line, []byte(`"proof"`))
	for at := range line {
		changes := []byte{1}
		if at < content {
			changes = []byte{1, 2, 4, 8, 16, 32, 64, 128}
		}
		for _, change := range changes {
			altered := slices.Clone(line)
			altered[at] ^= change
			if _, err := verified(verifier, altered); err == nil {
				t.Errorf("byte %d may change: %s", at, altered)
			}
		}
	}
	for _, added := range []string{`"value":0`, `"Value":0`, `"id":"1"`, `"attributes":{"a":1}`, `"reason":"x"`, `"note":"forged"`, `"value_json":"0.75"`} {
		if _, err := verified(verifier, slices.Concat(line[:content], []byte(added+","), line[content:])); err == nil {
			t.Errorf("%s may be added", added)
		}
	}
}

func FuzzReceipt(f *testing.F) {
	line, verifier := vector(f, "receipt_line"), NewVerifier(vectorCluster(f))
	genuine, _ := verified(verifier, line)
	f.Add(line)
	f.Fuzz(func(t *testing.T, text []byte) {
		receipt, err := verified(verifier, text)
		receipt.ledger, receipt.Notification.Channel = genuine.ledger, receipt.Notification.channel()
		if err == nil && receipt.item == genuine.item && !reflect.DeepEqual(receipt, genuine) {
			t.Errorf("%s verifies", text)
		}
	})
}

func anyNotification(t *rapid.T) Notification {
	text := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"007", "null", "<&>\u2028", `\ud800`, "\ufffd"}))
	simple := rapid.OneOf(rapid.Map(text, Text), rapid.Map(rapid.Float64Range(-1e300, 1e300), Number))
	document := rapid.Map(rapid.SampledFrom([]string{"null", "true", "1.0", `"a"`, ` [1e2, "<\u0041>"]`, `{"a":1,"a":2}`}), JSON)
	n := Notification{
		Channel: "c", Service: "s" + text.Draw(t, "service"), Type: ContextChange, Subtype: text.Draw(t, "subtype"), ID: text.Draw(t, "id"),
		Value: rapid.OneOf(simple, document).Draw(t, "value"),
	}
	if rapid.Bool().Draw(t, "more") {
		n.Attributes = rapid.MapOfN(rapid.StringN(1, 5, -1), rapid.OneOf(simple, rapid.Map(rapid.Bool(), Bool)), 1, 4).Draw(t, "attributes")
		n.Occurred = time.Unix(0, rapid.Int64().Draw(t, "occurred")).UTC()
		n.Sealed = &Sealed{[]byte("x" + text.Draw(t, "ciphertext")), []string{text.Draw(t, "recipient")}}
	}
	return n
}

func TestNotificationsSurviveTheWireAndJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := anyNotification(t)
		encoded, err := n.appendChecked(nil)
		if err != nil || proto.Unmarshal(encoded, new(api.Notification)) != nil {
			t.Fatalf("%x: %v", encoded, err)
		}
		if decoded, err := decodeNotification("c", encoded); err != nil || !reflect.DeepEqual(decoded, n) {
			t.Fatalf("from the wire: %+v, %v", decoded, err)
		}
		sent, read := Delivery{Notification: n, Offset: 1, Cursor: CursorAtRecord(0)}, Delivery{}
		line, err := json.Marshal(sent)
		if err == nil {
			err = json.Unmarshal(line, &read)
		}
		if err != nil || !reflect.DeepEqual(read, sent) {
			t.Fatalf("from %s: %+v, %v", line, read, err)
		}
	})
}

func TestCursorTextCatchesDamage(t *testing.T) {
	first := Cursor{at: reading.Cursor{Generation: 1, Record: 14, Item: 1}}
	if parsed, err := ParseCursor("c1_AQ4BAIp9pDI"); err != nil || parsed != first {
		t.Fatalf("a cursor of the first format gave %v, %v", parsed, err)
	}
	cursor := Cursor{reading.Cursor{Generation: 2, Record: 1 << 40, Item: 8191, Replay: 3}, 1<<32 - 1}
	text := cursor.String()
	if parsed, err := ParseCursor(text); err != nil || parsed != cursor {
		t.Fatalf("got %v, %v", parsed, err)
	}
	for at := range text {
		for _, damaged := range []string{text[:at], text[:at] + text[at+1:], text[:at] + string(text[at]^1) + text[at+1:]} {
			if _, err := ParseCursor(damaged); !errors.Is(err, ErrInvalid) {
				t.Errorf("%q passes for %q", damaged, text)
			}
		}
	}
}

func TestPositions(t *testing.T) {
	cursor := CursorAtRecord(5)
	for text, want := range map[string]Position{
		" Beginning": Beginning(), "now": Now(), "17": AtOffset(17), "90m": Ago(90 * time.Minute), "7d": Ago(168 * time.Hour), cursor.String(): AtCursor(cursor),
		"2026-01-31": AtTime(time.Date(2026, 1, 31, 0, 0, 0, 0, time.UTC)), "2026-01-31 09:30:00z": AtTime(time.Date(2026, 1, 31, 9, 30, 0, 0, time.UTC)),
	} {
		if got, err := ParsePosition(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"-1", "-2h", "1.5", "01/02/2026", "2026-01-31T09:30:00", "c1_", "yesterday"} {
		if _, err := ParsePosition(text); !errors.Is(err, ErrInvalid) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestTopics(t *testing.T) {
	for topic, want := range map[string]string{
		"pub": "pub|||", "pub.*": "pub|||", "pub.a.b.*": "pub|a.b||", "pub.a.b.ServiceChange": "pub|a.b|ServiceChange|",
		"pub.a.ServiceChange.v1.2": "pub|a|ServiceChange|v1.2", "pub.ServiceChange.ContextChange.*": "pub|ServiceChange|ContextChange|",
		"": "", "*": "", "pub.a": "", "pub.*.ServiceChange": "", "pub.a*": "", "pub..ServiceChange": "", "pub.a.ServiceChange.ContextChange": "",
	} {
		q, err := ParseTopic(topic)
		if got := strings.Join([]string{q.Channel, q.Service, q.Type, q.Subtype}, "|"); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q: %s, %v", topic, got, err)
		}
	}
}

func FuzzTextForms(f *testing.F) {
	for _, seed := range []string{CursorAtRecord(2).String(), "pub.a.ServiceChange.*", `{"service":"s","value":[1],"attributes":{"a":true}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseTopic(text)
		if p, err := ParsePosition(text); err == nil && p.kind == atCursor && p.cursor.String() != strings.TrimSpace(text) {
			t.Errorf("%q is a second spelling of %s", text, p.cursor)
		}
		var n, again Notification
		if n.UnmarshalJSON([]byte(text)) != nil || n.Validate() != nil {
			return
		}
		if line, err := n.MarshalJSON(); err != nil || again.UnmarshalJSON(line) != nil || !bytes.Equal(n.appendWire(nil, sortedAttributes(nil, n.Attributes)), again.appendWire(nil, sortedAttributes(nil, again.Attributes))) {
			t.Errorf("%s is written as %s: %v", text, line, err)
		}
	})
}

func FuzzDeliveries(f *testing.F) {
	f.Add(vector(f, "output"))
	f.Fuzz(func(t *testing.T, output []byte) {
		if delivery, err := (&decoder{proofs: new(reading.ProofChecker)}).decode(output); err == nil && !delivery.Transformed && delivery.SignedBy == nil {
			t.Errorf("%x passes without a proof", output)
		}
	})
}
