package client_test

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

// publishRound sends six numbers for "maps" in one request, each beside one for another service.
func publishRound(t *testing.T, c *client.Client, round int) (first, last int) {
	t.Helper()
	var batch []client.Notification
	first, last = 6*round+1, 6*round+6
	for number := first; number <= last; number++ {
		batch = append(batch, numbered("maps", number), numbered("weather", number))
	}
	must(c.PublishAll(patient(t), batch))(t)
	return first, last
}

// challenged tells whether a reader has sent the broker a nonce, which it does only once it counts that broker.
func challenged(cluster *testbed.Cluster, slot int) func() bool {
	var seen atomic.Bool
	cluster.Compromise(slot, fault.Func(func(_ fault.Intruder, message *fault.Message) {
		if request, ok := message.Body.(*api.ReadRequest); ok && request.GetNonce() != nil {
			seen.Store(true)
		}
		if _, ok := message.Body.(*api.RollCallRequest); ok {
			seen.Store(true)
		}
	}))
	return seen.Load
}

func TestLyingSourceIsNamedAndTheStreamStaysExact(t *testing.T) {
	t.Parallel()
	for behaviour, kind := range map[string]client.NoticeKind{
		"tamper": client.Lied, "drop": client.Lied, "reorder": client.Lied, "forge": client.Lied,
		"unfiltered": client.Lied, "corrupt-subscriptions": client.Lied, "delay": client.Lagged,
	} {
		t.Run(behaviour, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const liar = 3
				cluster := unattended(t, testbed.Options{})
				fired, attached := cluster.Compromise(liar, fault.Builtin()[behaviour]()), challenged(cluster, liar)
				c := cluster.Client(cluster.PublisherKey)
				var heard notices
				s := must(c.Subscribe(patient(t), client.Query{Service: "maps", Source: liar, OnNotice: heard.add}))(t)
				eventually(t, "the liar is attached", attached)
				rounds := 0
				// A broker that merely says nothing is exposed only by what it vouches for later.
				eventually(t, "the liar is named", func() bool {
					first, last := publishRound(t, c, rounds)
					expectNumbers(t, s, "maps", first, last)
					rounds++
					return rounds >= 3 && slices.Contains(heard.slots(kind), liar)
				})
				if !fired() {
					t.Error("the liar never lied")
				}

				past := history(t, c, client.Query{Service: "maps", Source: liar, OnNotice: heard.add})
				if len(past) != 6*rounds {
					t.Fatalf("the history holds %d of %d", len(past), 6*rounds)
				}
				for i, delivery := range past {
					if delivery.Service != "maps" || delivery.Value != client.Number(float64(i+1)) || delivery.Offset != uint64(2*i+1) {
						t.Fatalf("place %d of the history holds %+v", i+1, delivery)
					}
				}
				if accused := heard.slots(client.Lied); slices.ContainsFunc(accused, func(slot int) bool { return slot != liar || kind != client.Lied }) {
					t.Errorf("slots %v are called liars", accused)
				}
			})
		})
	}
}

func TestTwoColludersInSevenAreBothNamed(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{Brokers: 7})
		cluster.Compromise(1, fault.Tamper())
		cluster.Compromise(2, fault.Tamper())
		c := cluster.Client(cluster.PublisherKey)
		var heard notices
		s := must(c.Subscribe(patient(t), client.Query{Service: "maps", Source: 1, OnNotice: heard.add}))(t)
		rounds := 0
		eventually(t, "two are named", func() bool {
			first, last := publishRound(t, c, rounds)
			expectNumbers(t, s, "maps", first, last)
			rounds++
			return len(heard.slots(client.Lied)) >= 2
		})
		if accused := heard.slots(client.Lied); !slices.Equal(accused, []int{1, 2}) {
			t.Errorf("slots %v are called liars", accused)
		}
	})
}

// Two liars in four are beyond the model. The feed may stop, but two are still no quorum.
func TestTwoColludersInFourMakeTheFeedStale(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{})
		cluster.Compromise(1, fault.Tamper())
		cluster.Compromise(2, fault.Tamper())
		publishRound(t, cluster.Client(cluster.PublisherKey), 0)
		reader := connect(t, cluster, client.Options{Timeout: 5 * time.Second})
		s, err := reader.Subscribe(patient(t), client.Query{From: client.Beginning(), Source: 1, MaxStale: time.Second})
		if err == nil {
			var delivery client.Delivery
			if delivery, err = s.Next(patient(t)); err == nil {
				t.Fatalf("delivered %+v", delivery)
			}
		}
		expectFailure(t, err, client.ErrUnavailable, "stale")
	})
}

func TestPublisherBelievesNoSingleBroker(t *testing.T) {
	t.Parallel()
	for _, behaviour := range []string{"false-receipts", "false-rejections"} {
		t.Run(behaviour, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := unattended(t, testbed.Options{})
				fired := cluster.Compromise(cluster.Leader(), fault.Builtin()[behaviour]())
				c, published := cluster.Client(cluster.PublisherKey), 0
				eventually(t, "the leader has lied", func() bool {
					published++
					result := must(c.Publish(patient(t), numbered("maps", published)))(t)
					if result.Outcome != client.Accepted || result.Offset != uint64(published) {
						t.Fatalf("number %d is %s at offset %d", published, result.Outcome, result.Offset)
					}
					testkit.Check(t, must(result.Receipt())(t).Verify(cluster.File))
					return published >= 3 && fired()
				})
				if got := history(t, c, client.Query{}); len(got) != published {
					t.Errorf("%d were published, and offsets %v delivered", published, offsets(got))
				}
			})
		})
	}
}

// Even when every broker tells the same lie, it lacks the publisher's signature.
func TestProofsExposeAWholeClusterOfLiars(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{})
		c := cluster.Client(cluster.PublisherKey)
		publishRound(t, c, 0)
		for _, delivery := range history(t, c, client.Query{Proofs: true}) {
			if delivery.SignedBy == nil || *delivery.SignedBy != cluster.PublisherKey.Public() {
				t.Fatalf("offset %d is signed by %v", delivery.Offset, delivery.SignedBy)
			}
		}
		for slot := 1; slot <= 4; slot++ {
			cluster.Compromise(slot, fault.Tamper())
		}
		if first := history(t, c, client.Query{})[0]; first.Value == client.Number(1) || first.SignedBy != nil {
			t.Fatalf("the control failed: four liars did not get their way without proofs: %+v", first)
		}
		s := must(c.Subscribe(patient(t), client.Query{From: client.Beginning(), Proofs: true}))(t)
		if delivery, err := s.Next(patient(t)); !errors.Is(err, signing.ErrInvalid) {
			t.Errorf("got %+v, %v", delivery, err)
		}
	})
}

// A quorum can claim that its policy transformed a notification. It cannot then also claim the publisher's signature.
func TestTransformedDeliveryIsNeverSigned(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{})
		c := cluster.Client(cluster.PublisherKey)
		must(c.Publish(patient(t), numbered("maps", 1)))(t)
		transformed := protowire.AppendVarint(protowire.AppendTag(nil, 8, protowire.VarintType), 1)
		for slot := 1; slot <= 4; slot++ {
			cluster.Compromise(slot, fault.Tamper(), fault.Func(func(_ fault.Intruder, message *fault.Message) {
				if batch, ok := message.Body.(*api.Outputs); ok {
					for i, output := range batch.Outputs {
						batch.Outputs[i] = slices.Concat(transformed, output)
					}
				}
			}))
		}
		if got := history(t, c, client.Query{Proofs: true}); len(got) != 1 || !got[0].Transformed || got[0].SignedBy != nil {
			t.Errorf("got %+v", got)
		}
	})
}
