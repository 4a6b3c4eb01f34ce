package feed_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/node/internal/feed"
	"github.com/tocsin/tocsin/node/internal/ledgertest"
	"github.com/tocsin/tocsin/node/internal/state"
)

func TestUsageShowsWhatRefusedRequestsLeaveInTheLedger(t *testing.T) {
	l := ledgertest.NewUnder(t, state.Semantics1)
	query := &api.Subscribe{Subscription: &api.Subscription{Channel: state.UsageChannel, Type: new(state.RefusalsType)}}
	if outcome := l.As("reader").Subscribe(query); outcome.Refusal != state.RefusedBadSubscription {
		t.Fatalf("under semantics 1 the query gives %v", outcome)
	}
	l.Upgrade(state.Semantics2)
	for range 2 {
		l.As("reader").Publish(strings.Repeat("x", 50_000), ledgertest.Note(strings.Repeat("x", 4000), 1))
	}
	rows := func(asker string) (rows []feed.Refusals) {
		record := l.Must(l.As(asker).Subscribe(query))
		host := newHost(l)
		testkit.Check(t, host.run(signed(l, record)))
		for _, output := range host.outputs[:len(host.outputs)-1] {
			row, n := feed.Refusals{}, new(api.Notification)
			if proto.Unmarshal(output.Notification, n) != nil || json.Unmarshal([]byte(n.GetJson()), &row) != nil {
				t.Fatal(output)
			}
			rows = append(rows, row)
		}
		return rows
	}
	all := rows("admin")
	if len(all) != 2 || all[0].Reason != "bad_subscription" || all[1].Principal != "reader" || all[1].Requests != 2 || all[1].Bytes/2000 != 50 {
		t.Fatalf("the rows are %+v", all)
	}
	if own, others := rows("reader"), rows("publisher"); !slices.Equal(own, all) || len(others) != 0 {
		t.Fatalf("the reader sees %+v, and another %+v", own, others)
	}
}
