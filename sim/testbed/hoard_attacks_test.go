package testbed

import (
	"cmp"
	"context"
	"crypto/tls"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/internal/simnet"
)

// dialAll opens a connection to each slot's public port.
func (a *arena) dialAll() map[int]api.BrokerClient {
	brokers := map[int]api.BrokerClient{}
	secure := credentials.NewTLS(&tls.Config{RootCAs: a.File.CertPool(), ServerName: signing.ServerName, MinVersion: tls.VersionTLS13})
	for i, address := range a.File.Slots {
		conn, err := grpc.NewClient("passthrough:///"+address, append(a.DialOptions(), grpc.WithTransportCredentials(secure))...)
		a.check(err)
		a.t.Cleanup(func() { conn.Close() })
		brokers[i+1] = api.NewBrokerClient(conn)
		_, err = brokers[i+1].Status(a.t.Context(), &api.StatusRequest{})
		a.check(err)
	}
	return brokers
}

func (a *arena) applyPolicy(text string) {
	_, err := a.Client(a.AdminKey).Administer(a.t.Context(), &api.Command{Action: &api.Command_ApplyPolicy{ApplyPolicy: text}})
	a.check(err)
}

func (a *arena) signBatch(key *signing.PrivateKey, stream signing.StreamID, sequence uint64, count int) *api.Request {
	var items []byte
	for range count {
		items = signing.AppendItem(items, []byte{0})
	}
	publish, err := signing.DescribeItems(client.DefaultChannel, items)
	a.check(err)
	request, err := signing.SignRequest(key, &api.RequestBody{
		Cluster: a.File.ID[:], Generation: 1, Stream: stream[:], Sequence: sequence, Action: &api.RequestBody_Publish{Publish: publish},
	}, items, 1)
	a.check(err)
	return request.Wire
}

// checkAlert fails if one alert of a key takes over a second to be acknowledged.
func (a *arena) checkAlert(key *signing.PrivateKey, limit time.Duration) {
	ctx, cancel := context.WithTimeout(a.t.Context(), limit)
	defer cancel()
	c, began := a.Client(key), time.Now()
	defer c.Close()
	_, err := c.Publish(ctx, alert(1))
	a.t.Logf("one alert: %v, error %v", time.Since(began), err)
	if err != nil || time.Since(began) > time.Second {
		a.t.Error("the alert was held up")
	}
}

// fillShare picks the requests that come closest to one key's share of a pool, smallest first.
func fillShare(random *rand.Rand, hoard []*signing.Request) (best []*signing.Request, slack int) {
	slack = 16 << 20
	for try := 0; try < 100_000 && slack > 512; try++ {
		random.Shuffle(len(hoard), func(i, j int) { hoard[i], hoard[j] = hoard[j], hoard[i] })
		var chosen []*signing.Request
		left := 16 << 20
		for _, request := range hoard {
			if cost := request.Size() + 1<<10; cost <= left {
				chosen, left = append(chosen, request), left-cost
			}
		}
		if left < slack {
			best, slack = chosen, left
		}
	}
	slices.SortFunc(best, func(a, b *signing.Request) int { return cmp.Compare(a.Size(), b.Size()) })
	return best, slack
}

// Three publishers of one key each send an alert and then a window of large notifications. The leader keeps them all,
// and shows the others only large ones, which wait for the alerts and fill the key's share of each pool. It has no client's key.
func TestInVainALiarFillsAKeysShareOfThePoolsWithItsLaterRequests(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"live", "restarted"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, random := newArena(t), rand.New(rand.NewPCG(1, 2))
				liar, brokers := a.Leader(), a.dialAll()
				w := a.watch(liar%4 + 1)
				a.host = a.world.Network.Host("publisher", simnet.Link{Delay: time.Millisecond})
				var armed, resigned atomic.Bool
				var mu sync.Mutex
				var hoard []*signing.Request
				a.Compromise(liar, fault.Func(func(_ fault.Intruder, message *fault.Message) {
					switch body := message.Body.(type) {
					case *peerapi.Update:
						if message.Outgoing && body.View == 0 && resigned.Load() {
							body.Objection = 1
						}
					case *api.Request:
						if request, err := signing.ParseRequest(body); err == nil && armed.Load() && request.Key == a.PublisherKey.Public() {
							message.Drop = true
							mu.Lock()
							defer mu.Unlock()
							if request.Size() > 10<<10 {
								hoard = append(hoard, request)
							}
						}
					}
				}))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				clients := []*client.Client{a.Client(a.PublisherKey), a.Client(a.PublisherKey), a.Client(a.PublisherKey)}
				var publishers []*client.Publisher
				for _, c := range clients {
					publisher, err := c.NewPublisher(client.PublisherOptions{MaxBatch: 1})
					a.check(err)
					_, err = publisher.Send(ctx, alert(0))
					a.check(err)
					a.check(publisher.Flush(ctx))
					publishers = append(publishers, publisher)
				}
				armed.Store(true)
				sent := int64(3)
				for _, publisher := range publishers {
					for size, total := 1, 0; total+size < 7<<20; size = 190<<10 + random.IntN(64<<10) {
						notification := alert(1)
						notification.Value = client.Text(strings.Repeat("x", size))
						_, err := publisher.Send(ctx, notification)
						a.check(err)
						total, sent = total+size, sent+1
					}
				}
				time.Sleep(4 * time.Millisecond)
				if name == "restarted" {
					for _, c := range clients {
						c.Close()
					}
					resigned.Store(true)
					time.Sleep(5 * time.Second)
				}
				mu.Lock()
				chosen, slack := fillShare(random, hoard)
				t.Logf("hoarded %d, lodging %d, which leave %d bytes", len(hoard), len(chosen), slack)
				mu.Unlock()
				var lodgers sync.WaitGroup
				for slot, broker := range brokers {
					if slot == liar {
						continue
					}
					pipe, err := broker.Pipeline(ctx)
					a.check(err)
					lodgers.Go(func() {
						// A broker forgets them all after 30 s, and gets them again.
						for round := 0; round < 3 && ctx.Err() == nil; round++ {
							for _, request := range chosen {
								_ = pipe.Send(&api.Requests{Requests: []*api.Request{request.Wire}}) // Recv has the error.
							}
							for answered := 0; answered < len(chosen); {
								message, err := pipe.Recv()
								if err != nil {
									return
								}
								answered += len(message.Replies)
							}
						}
					})
				}
				if name == "restarted" {
					time.Sleep(time.Second)
					t.Logf("the liar is slot %d, and slot %d leads", liar, a.Leader())
					a.checkAlert(a.PublisherKey, 65*time.Second)
				} else {
					began := time.Now()
					for w.delivered.Load() <= 3 && time.Since(began) < 65*time.Second {
						wait.Sleep(ctx, 5*time.Millisecond)
					}
					t.Logf("%d of %d delivered after %v, stale %v, the liar leads %v", w.delivered.Load()-3, sent-3, time.Since(began), w.stale.Load(), a.Leader() == liar)
					if time.Since(began) > time.Second {
						t.Error("the alerts were held up")
					}
				}
				cancel()
				lodgers.Wait()
				a.report(liar)
				if slack > 1<<10 {
					t.Error("the attack did not take place")
				}
			})
		})
	}
}

// The leader has kept two requests of a publisher that has since gone: an alert and a batch. It orders the alert in another block
// for each follower, and shows them the batch, which looks in turn until they take that block back.
func TestInVainAForkMakesALaterRequestLookInTurn(t *testing.T) {
	t.Parallel()
	for name, fork := range map[string]bool{"ahead": false, "forked": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newArena(t)
				a.StopRefresher()
				a.applyPolicy(ratedPolicy)
				liar, brokers := a.Leader(), a.dialAll()
				stream := signing.NewStreamID(time.Now())
				first, batch := a.signBatch(a.PublisherKey, stream, 1, 1), a.signBatch(a.PublisherKey, stream, 2, 2000)
				for slot := range brokers {
					if slot != liar {
						a.distance(slot, 2*time.Millisecond)
					}
				}
				time.Sleep(25 * time.Second)
				submit := func(slot int, request *api.Request) {
					ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
					defer cancel()
					_, _ = brokers[slot].Submit(ctx, request) // The request waits on without its call.
				}
				// From here on the liar passes nothing on and takes none of the publisher's new requests.
				a.Compromise(liar, aloof(), fault.Func(func(_ fault.Intruder, message *fault.Message) {
					if wire, ok := message.Body.(*api.Request); ok && isAlert(wire) {
						request, err := signing.ParseRequest(wire)
						message.Drop = err == nil && request.Stream != stream
					}
				}))
				fired := func() bool { return true }
				if fork {
					fired = a.Compromise(liar, fault.Fork())
					go submit(liar, first)
				}
				time.Sleep(2 * time.Millisecond)
				for slot := range brokers {
					if slot != liar {
						go submit(slot, batch)
					}
				}
				time.Sleep(time.Second)
				if !fired() {
					t.Error("the liar forked nothing")
				}
				t.Logf("the liar is slot %d, and slot %d leads", liar, a.Leader())
				a.checkAlert(a.PublisherKey, time.Minute)
				a.report(liar)
			})
		})
	}
}

// The source sends each reply just in time to keep the feed moving, and marks it as history, while a backlog of acknowledged alerts grows.
func TestInVainASourceTricklesAndSaysThatItReplays(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		w, c := a.watch(liar), a.Client(a.PublisherKey)
		fired := a.Compromise(liar, fault.Builtin()["private-certificates"](), fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if reply, ok := message.Body.(*api.ReadReply); ok && message.Outgoing {
				reply.Replaying = true
				intruder.Fired()
				intruder.Sleep(180 * time.Millisecond)
			}
		}))
		var receipts []time.Time
		var longest time.Duration
		for range 150 {
			_, err := c.Publish(t.Context(), alert(1))
			a.check(err)
			receipts = append(receipts, time.Now())
			time.Sleep(20 * time.Millisecond)
			if got := int(w.delivered.Load()); got < len(receipts) && !w.stale.Load() {
				longest = max(longest, time.Since(receipts[got]))
			}
		}
		a.report(liar)
		t.Logf("%d delivered; fresh without an acknowledged alert for at most %v", w.delivered.Load(), longest)
		if !fired() || longest > staleAfter {
			t.Error("the attack did not take place, or the feed passed for fresh")
		}
	})
}

// The liar takes the reader's attachments and roll calls and answers none, while it keeps its certificates private and honest brokers are replaced.
func TestInVainAMuteSourceOutlastsTwoHandovers(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		liar := a.Leader()
		w, c := a.watch(liar), a.Client(a.PublisherKey)
		fired := a.Compromise(liar, fault.Builtin()["private-certificates"](), fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			switch message.Body.(type) {
			case *api.ReadReply, *api.RollCallReply:
				intruder.Fired()
				message.Drop = true
			}
		}))
		var done atomic.Bool
		go func() {
			defer done.Store(true)
			a.Refresh(liar%4 + 1)
			a.Refresh((liar+1)%4 + 1)
		}()
		var receipts []time.Time
		var longest time.Duration
		for !done.Load() || len(receipts) < 50 {
			_, err := c.Publish(t.Context(), alert(1))
			a.check(err)
			receipts = append(receipts, time.Now())
			time.Sleep(40 * time.Millisecond)
			if got := int(w.delivered.Load()); got < len(receipts) && !w.stale.Load() {
				longest = max(longest, time.Since(receipts[got]))
			}
		}
		a.report(liar)
		t.Logf("%d of %d delivered; fresh without an acknowledged alert for at most %v", w.delivered.Load(), len(receipts), longest)
		if !fired() || longest > staleAfter*4/3 {
			t.Error("the attack did not take place, or the feed passed for fresh")
		}
	})
}
