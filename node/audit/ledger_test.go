package audit

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/testbed"
)

const testPolicy = `
version: 1
channels:
  pub:
    publish: [{allow: "'publisher' in user.roles"}]
    read:
      - subscribe: user.name == 'reader'
        replay: user.name == 'reader' && has(req.service)
        restrict: e.subtype != 'hidden'
        transform: {when: "e.subtype == 'coarse'", keep: [service]}
`

func must[V any](value V, err error) func(testkit.T) V { return testkit.Got(value, err) }

// A history is a real cluster's ledger with a record of every kind.
type history struct {
	*testbed.Cluster
	admin, publisher, reader *client.Client
	revoked                  *signing.PrivateKey
	// whole is a backup from the first record. Retention has passed the start of trimmed.
	whole, trimmed []byte
	// wholeUsage is what the cluster said when whole was taken.
	wholeUsage []client.Usage
	began      time.Time
}

func alert(subtype string) client.Notification {
	return client.Notification{Service: "maps", Type: client.ServiceChange, Subtype: subtype, Value: client.Text("the content of an alert")}
}

func (h *history) administer(t *testing.T, command *api.Command) {
	t.Helper()
	must(h.admin.Administer(t.Context(), command))(t)
}

func (h *history) giveReader(t *testing.T, key *signing.PrivateKey) {
	t.Helper()
	public := key.Public()
	h.administer(t, &api.Command{Action: &api.Command_PutPrincipal{PutPrincipal: &api.Principal{Name: "reader", Keys: [][]byte{public[:]}}}})
	h.reader = h.Client(key)
}

// catchUp acknowledges all that a durable subscription has waiting.
func (h *history) catchUp(t *testing.T, query client.Query) {
	t.Helper()
	query.To = client.Now()
	subscription := must(h.reader.Subscribe(t.Context(), query))(t)
	for delivery, err := range subscription.All(t.Context()) {
		subscription.Ack(must(delivery, err)(t).Cursor)
	}
	must(0, subscription.Close())(t)
}

// backup publishes a filler of the given size, and returns a backup that holds it.
func (h *history) backup(t *testing.T, filler int) ([]byte, Summary) {
	t.Helper()
	n := alert("hidden")
	n.Value = client.Text(strings.Repeat("x", filler))
	through := must(h.publisher.Publish(t.Context(), n))(t).Time
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		var backup bytes.Buffer
		if h.admin.Export(t.Context(), 1, &backup) != nil {
			continue // Retention may overtake it.
		}
		if summary := must(h.open(t, backup.Bytes()))(t).Summary; !summary.To.Before(through) {
			return backup.Bytes(), summary
		}
	}
	t.Fatal("slot 1 gives no complete backup")
	return nil, Summary{}
}

func (h *history) open(t *testing.T, backup []byte) (*Ledger, error) {
	return Open(t.Context(), h.File, bytes.NewReader(backup))
}

func newHistory(t *testing.T) *history {
	h := &history{Cluster: testbed.Start(t, testbed.Options{Retention: &api.Retention{Bytes: 256 << 10}}), revoked: signing.GenerateKey(), began: time.Now()}
	h.admin, h.publisher = h.Client(h.AdminKey), h.Client(h.PublisherKey)
	h.administer(t, &api.Command{Action: &api.Command_ApplyPolicy{ApplyPolicy: testPolicy}})
	h.giveReader(t, h.revoked)
	h.catchUp(t, client.Query{Name: "pager"})

	repeated := alert("plain")
	repeated.ID = "once"
	must(h.publisher.PublishAll(t.Context(), []client.Notification{repeated, alert("hidden"), repeated, alert("coarse")}))(t)
	if _, err := h.reader.Publish(t.Context(), alert("plain")); err == nil {
		t.Fatal("the reader may publish")
	}
	h.Refresh(1)
	h.giveReader(t, signing.GenerateKey())
	h.catchUp(t, client.Query{Name: "pager"})
	must(h.reader.Latest(t.Context(), client.Query{Service: "maps", Attributes: map[string]client.Value{"ward": client.Number(7)}}))(t)
	if _, err := h.reader.Subscribe(t.Context(), client.Query{From: client.AtOffset(2), Where: "e.value != ''"}); err == nil {
		t.Fatal("the reader may replay everything")
	}
	// This much brings a checkpoint, and erases nothing.
	h.whole, _ = h.backup(t, 32<<10)
	h.wholeUsage = must(h.admin.Usage(t.Context(), time.Time{}, time.Time{}))(t)
	return h
}

// trim has retention erase what the reader is about to acknowledge.
func (h *history) trim(t *testing.T) {
	subscription := must(h.reader.Subscribe(t.Context(), client.Query{Name: "pager"}))(t)
	erased := must(h.publisher.Publish(t.Context(), alert("plain")))(t).Time
	must(subscription.Next(t.Context()))(t)
	for summary := (Summary{}); !summary.From.After(erased); {
		_, summary = h.backup(t, 64<<10)
	}
	must(h.publisher.Publish(t.Context(), alert("plain")))(t)
	subscription.Ack(must(subscription.Next(t.Context()))(t).Cursor)
	must(0, subscription.Close())(t)
	h.trimmed, _ = h.backup(t, 1)
}
