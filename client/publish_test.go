package client_test

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

func TestEveryFieldRoundTrips(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{})
		c := cluster.Client(cluster.PublisherKey)
		sent := []client.Notification{
			{Service: "a.b/*", Type: client.ThreatLevelChange, Subtype: "DDoS attack", Value: client.Number(0), ID: "1"},
			{Service: "\x00 é\r\n", Type: client.TrustLevelChange, Value: client.Number(1), Occurred: time.Unix(-5, 7).UTC()},
			{Service: "s", Type: client.SecurityPropertyChange, Value: client.JSON(` { "b":1.0, "a":[] } `)},
			{Service: "s", Type: client.ContextChange, Value: client.Text("")},
			{Service: "s", Type: client.ContractViolation, Value: client.Text(strings.Repeat("large ", 43000))},
			{Service: "s", Type: client.ServiceChange, Value: client.Number(-1e300), Attributes: map[string]client.Value{
				"code": client.Text("007"), "empty": client.Text(""), "score": client.Number(9.8), "patched": client.Bool(false),
			}},
		}
		results := must(c.PublishAll(patient(t), sent))(t)
		got := history(t, c, client.Query{Proofs: true})
		if len(got) != len(sent) {
			t.Fatalf("offsets %v were delivered", offsets(got))
		}
		for i, want := range sent {
			want.Channel = client.DefaultChannel
			if !reflect.DeepEqual(got[i].Notification, want) || got[i].Publisher != "publisher" || !got[i].Time.Equal(results[i].Time) {
				t.Errorf("notification %d came back as %.300v", i+1, got[i])
			}
			var receipt client.Receipt
			testkit.Check(t, receipt.UnmarshalJSON(must(must(results[i].Receipt())(t).MarshalJSON())(t)))
			if err := receipt.Verify(cluster.File); err != nil || !reflect.DeepEqual(receipt.Notification, want) {
				t.Errorf("receipt %d: %v", i+1, err)
			}
		}
	})
}

func TestOutcomes(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{})
		c := cluster.Client(cluster.PublisherKey)
		withID := func(id string, number int) client.Notification {
			n := numbered("maps", number)
			n.ID = id
			return n
		}
		must(c.Publish(patient(t), withID("a", 1)))(t)
		var said []string
		for _, result := range must(c.PublishAll(patient(t), []client.Notification{withID("a", 2), withID("b", 2), withID("a", 1), withID("c", 3)}))(t) {
			said = append(said, fmt.Sprint(result.Outcome, " ", result.Offset))
			if err := must(result.Receipt())(t).Verify(cluster.File); err != nil {
				t.Errorf("the receipt of a %s: %v", result.Outcome, err)
			}
		}
		if want := []string{"conflict 0", "accepted 2", "duplicate 1", "accepted 3"}; !slices.Equal(said, want) {
			t.Errorf("got %q, not %q", said, want)
		}

		for _, failing := range []struct {
			by      *client.Client
			n       client.Notification
			outcome client.Outcome
			kind    error
			reason  string
		}{
			{c, withID("a", 9), client.Conflict, client.ErrConflict, ""},
			{c, client.Notification{Service: "s", Type: client.TrustLevelChange, Value: client.Number(1.01)}, client.Unsent, client.ErrInvalid, ""},
			{c, client.Notification{Service: "s", Type: client.ContextChange, Value: client.Text(strings.Repeat("x", 256<<10))}, client.Unsent, client.ErrInvalid, ""},
			{c, client.Notification{Channel: "$canary", Service: "s", Type: client.ContextChange, Value: client.Number(1)}, client.Refused, client.ErrRefused, "not_permitted"},
			{cluster.Client(signing.GenerateKey()), numbered("maps", 4), client.Rejected, client.ErrRejected, "unknown_key"},
			{cluster.Client(nil), numbered("maps", 4), client.Unsent, client.ErrInvalid, ""},
		} {
			result, err := failing.by.Publish(patient(t), failing.n)
			if expectFailure(t, err, failing.kind, failing.reason); result.Outcome != failing.outcome {
				t.Errorf("%v came with %s, not %s", err, result.Outcome, failing.outcome)
			}
		}
		if got := offsets(history(t, c, client.Query{})); !slices.Equal(got, []uint64{1, 2, 3}) {
			t.Errorf("offsets %v were delivered", got)
		}
	})
}

func TestOneCallersRefusalDoesNotFailAnother(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{})
		c := cluster.Client(cluster.PublisherKey)
		var callers sync.WaitGroup
		for i := range 60 {
			callers.Go(func() {
				n := numbered("maps", i)
				if i%6 == 0 {
					n.Type = "Undeclared"
				}
				if _, err := c.Publish(patient(t), n); errors.Is(err, client.ErrRefused) != (i%6 == 0) || err != nil && i%6 != 0 {
					t.Errorf("call %d: %v", i, err)
				}
			})
		}
		callers.Wait()
		if got := history(t, c, client.Query{}); len(got) != 50 {
			t.Errorf("%d were delivered", len(got))
		}
	})
}

func TestPublisherKeepsOrderThroughPowerCutsAndRefreshes(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := testbed.StartVirtual(t, testbed.Options{})
		c := cluster.Client(cluster.PublisherKey)
		s := must(c.Subscribe(patient(t), client.Query{}))(t)
		publisher := must(c.NewPublisher(client.PublisherOptions{MaxBatch: 7}))(t)
		var sent []client.Pending
		for _, upset := range []func(){
			func() { cluster.Refresh(cluster.Leader()) },
			func() {
				cluster.StopRefresher()
				for slot := 1; slot <= 4; slot++ {
					cluster.Crash(slot)
				}
				for slot := 1; slot <= 4; slot++ {
					cluster.Restart(slot)
				}
			},
			func() { cluster.Crash(cluster.Leader()) },
		} {
			var last client.Pending
			for range 1000 {
				last = must(publisher.Send(patient(t), numbered("maps", len(sent)+1)))(t)
				sent = append(sent, last)
			}
			// The upset comes when some of these are acknowledged and the rest under way.
			must(sent[len(sent)-900].Wait(patient(t)))(t)
			upset()
			must(last.Wait(patient(t)))(t)
		}
		for i, pending := range sent {
			if result := must(pending.Wait(patient(t)))(t); result.Offset != uint64(i+1) {
				t.Fatalf("number %d has offset %d", i+1, result.Offset)
			}
		}
		expectNumbers(t, s, "maps", 1, len(sent))
		if got := history(t, c, client.Query{}); len(got) != len(sent) {
			t.Errorf("the history holds %d of %d", len(got), len(sent))
		}
	})
}

func TestNothingOvertakesAnUnknown(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{})
		cluster.Crash(1)
		cluster.Crash(2)
		c := connect(t, cluster, client.Options{Key: cluster.PublisherKey, Timeout: 4 * time.Second})
		publisher := must(c.NewPublisher(client.PublisherOptions{}))(t)
		result, err := must(publisher.Send(patient(t), numbered("maps", 1)))(t).Wait(patient(t))
		if _, noReceipt := result.Receipt(); result.Outcome != client.Unknown || !errors.Is(err, client.ErrUnknown) || noReceipt == nil {
			t.Fatalf("got %s, %v", result.Outcome, err)
		}
		if _, err := publisher.Send(patient(t), numbered("maps", 2)); err == nil {
			t.Error("the publisher goes on")
		}
	})
}

func TestRateLimitIsWaitedOutOnlyIfAnHonestBrokerNamesIt(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	for limiting, want := range map[int]client.Outcome{1: client.Unknown, 4: client.Accepted} {
		t.Run(fmt.Sprint(limiting, " brokers"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := unattended(t, testbed.Options{})
				over := sync.OnceValue(func() time.Time { return time.Now().Add(2 * timeout) })
				for slot := 1; slot <= 4; slot++ {
					cluster.Compromise(slot, fault.Func(func(_ fault.Intruder, message *fault.Message) {
						if reply, ok := message.Body.(*api.SubmitReply); ok && (want == client.Unknown || time.Now().Before(over())) {
							reply.Result = &api.SubmitReply_Deferral{Deferral: &api.Deferral{Reason: "rate_limited", RetryAfter: int64(100 * time.Millisecond)}}
							message.Drop = slot > limiting
						}
					}))
				}
				c := connect(t, cluster, client.Options{Key: cluster.PublisherKey, Timeout: timeout})
				ctx := patient(t)
				if result, err := c.Publish(ctx, numbered("maps", 1)); result.Outcome != want || ctx.Err() != nil {
					t.Errorf("got %s, %v", result.Outcome, err)
				}
			})
		})
	}
}
