package state_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/ledgertest"
	"github.com/tocsin/tocsin/node/internal/state"
)

func TestTheStateAndItsSnapshotsFollowTheRosterInForce(t *testing.T) {
	l := ledgertest.NewUnder(t, state.Semantics1)
	l.Checkpoint(0)
	before := l.Last().Index
	if l.Machine.State().Follows(state.Semantics2) {
		t.Fatal("semantics 2 holds before a roster has named it")
	}
	l.Upgrade(state.Semantics2)
	l.Checkpoint(0)
	if !l.Machine.State().Follows(state.Semantics2) || !l.Restored(l.Last().Index).State().Follows(state.Semantics2) {
		t.Fatal("semantics 2 does not hold after the roster that names it")
	}
	if l.Restored(before).State().Follows(state.Semantics2) {
		t.Fatal("a snapshot from before the upgrade follows semantics 2")
	}
}

func TestARefusalIsBoundedFromTheUpgradeOn(t *testing.T) {
	l := ledgertest.NewUnder(t, state.Semantics1)
	reader := l.As("reader")
	if detail := reader.Publish(strings.Repeat("\x01", 1000), note("maps", 1)).Detail; len(detail) < 4000 {
		t.Fatalf("under semantics 1 the detail has only %d bytes", len(detail))
	}
	l.Upgrade(state.Semantics2)
	for padding := range 4 {
		outcome := reader.Publish("pub", note(strings.Repeat("x", padding)+strings.Repeat("😀", 1000)+strings.Repeat("x", padding), 1))
		expect(t, outcome, "not_permitted", `"reader" may not publish`, "😀[...]😀", `on channel "pub"`)
		if len(outcome.Detail) > state.MaxDetailBytes || !utf8.ValidString(outcome.Detail) {
			t.Fatalf("the detail is %q", outcome.Detail)
		}
	}
}

func TestListsAndSealedRetriesBeginWithTheUpgrade(t *testing.T) {
	l := ledgertest.NewUnder(t, state.Semantics1)
	publisher, listed := l.As("publisher"), note("maps", 1)
	listed.Attributes = []*api.Attribute{{Name: "tags", Value: &api.Attribute_Flag{Flag: true}}, {Name: "tags", Value: &api.Attribute_Text{Text: `["a"]`}}}
	sealed := func(id, tag, rest string) *api.Notification {
		n := note("maps", 1)
		n.Id, n.Sealed = id, &api.Sealed{Ciphertext: []byte("age-encryption.org/v1\n-> tocsin-content-v1 " + tag + "\n" + rest)}
		return n
	}
	expect(t, publisher.Publish("pub", listed), "invalid_notification", `notification 1: attribute "tags" is given twice`)
	if outcome := publisher.Publish("pub", sealed("old", "A", "1"), sealed("old", "A", "2")); len(outcome.Conflicts) != 1 {
		t.Errorf("under semantics 1: %v", outcome)
	}
	l.Upgrade(state.Semantics2)
	expect(t, publisher.Publish("pub", listed, sealed("new", "A", "1")), "accepted")
	moved := sealed("new", "A", "1")
	moved.Subtype = "another"
	if outcome := publisher.Publish("pub", sealed("new", "A", "2"), sealed("new", "B", "1"), moved); len(outcome.Duplicates) != 1 || outcome.Duplicates[0] != 0 || len(outcome.Conflicts) != 2 {
		t.Errorf("under semantics 2: %v", outcome)
	}
}

func TestAPackedBatchIsRefusedOnlyWhereOrderMatters(t *testing.T) {
	l := ledgertest.NewUnder(t, state.Semantics1)
	expect(t, l.As("admin").Apply(`
version: 1
fluents:
  claimed: {channel: claims, type: ContextChange, key: [service], holds: "true"}
  seen: {channel: sightings, type: ContextChange, key: [service], holds: "true"}
channels:
  claims: {publish: {allow: "!claimed(e.service)"}}
  sightings: {publish: {allow: "true"}}
  follows: {publish: {allow: "claimed(e.service)"}}
`), "accepted")
	publisher := l.As("publisher")
	packed := func(channel string) *api.Outcome {
		body, items := l.Batch(channel, note("maps", 1), note("maps", 2))
		body.GetPublish().Packed = true
		return publisher.Send(body, items)
	}
	expect(t, packed("claims"), "accepted")
	l.Upgrade(state.Semantics2)
	expect(t, packed("claims"), "order_matters")
	expect(t, packed("sightings"), "accepted")
	expect(t, packed("follows"), "accepted")
	expect(t, publisher.Publish("claims", note("roads", 1), note("roads", 2)), "accepted")
}
