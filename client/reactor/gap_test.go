package reactor_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/testbed"
)

func TestAnAlertOutlivesRetentionAndAGapIsShown(t *testing.T) {
	t.Parallel()
	s := newSite(t, testbed.Start(t, testbed.Options{Retention: &api.Retention{Bytes: 256 << 10}}))
	text := rulesFor("gap", "0s", "do: recompose")
	s.start(text)
	s.threat("gap/a", "DDoS", 1)
	s.awaitPlan("B")
	check(t, s.Close())

	// The reactor's place is before this notification, so it is erased no later.
	filler := client.Notification{Service: "filler", Type: client.ContextChange, Value: client.Text(strings.Repeat("x", 64<<10))}
	first, err := s.client.Publish(t.Context(), filler)
	check(t, err)
	await(t, true, func() bool {
		_, err := s.client.Publish(t.Context(), filler)
		check(t, err)
		_, err = s.client.Latest(t.Context(), client.Query{Service: "none", From: client.AtOffset(first.Offset)})
		return errors.Is(err, client.ErrGap)
	})
	s.threat("gap/b", "DDoS", 1)
	s.start(text)
	if got := s.status(); !got.Plan.Stopped || got.Gap.IsZero() {
		t.Fatalf("%+v", got)
	}
}
