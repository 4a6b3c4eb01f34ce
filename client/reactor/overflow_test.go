package reactor_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/client"
)

func fullQueueSetsTheNewestAside(t *testing.T, s *site) {
	const room = 1000
	hook, other := newReceiver(t), newReceiver(t)
	s.start(rulesFor("overflow", "0s", fmt.Sprintf(`do: {webhook: %q, timeout: 1h}
  - {name: other, type: ThreatLevelChange, subtype: "1002", do: {webhook: %q, timeout: 1h}}`, hook.url, other.url)))
	var alerts []client.Notification
	for i := range room + 3 {
		alerts = append(alerts, client.Notification{Service: "overflow/a", Type: client.ThreatLevelChange, Subtype: strconv.Itoa(i), Value: client.Number(1)})
	}
	_, err := s.client.PublishAll(t.Context(), alerts)
	check(t, err)
	first := hook.expect("raised", "0", 0)
	t.Log("another rule's queue has room of its own")
	other.expect("raised", "1002", http.StatusOK)
	counts := func() [2]int { found := s.status(); return [2]int{found.Pending, found.SetAside} }
	if got := counts(); got[1] != 3 {
		t.Fatalf("%d are pending and %d set aside", got[0], got[1])
	}
	await(t, [2]int{room, 3}, counts)

	text, err := os.ReadFile(s.path("state", "set-aside.jsonl"))
	check(t, err)
	var subtypes []string
	for line := range bytes.Lines(text) {
		var entry struct {
			Error string
			Event event
		}
		check(t, json.Unmarshal(line, &entry))
		if subtypes = append(subtypes, entry.Event.Alert.Subtype); !strings.Contains(entry.Error, "still waiting") {
			t.Errorf("set aside because %s", entry.Error)
		}
	}
	if !slices.Equal(subtypes, []string{"1000", "1001", "1002"}) {
		t.Errorf("set aside: %v", subtypes)
	}

	t.Log("the queue goes on in order, and takes more once it has room")
	first.answer <- http.StatusOK
	hook.expect("raised", "1", 0)
	s.threat("overflow/a", "later", 1)
	await(t, [2]int{room, 3}, counts)
}
