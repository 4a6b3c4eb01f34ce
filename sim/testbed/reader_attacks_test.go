package testbed

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
)

// A reader takes short looks, and resumes each from the cursor of the last. Its source hides every alert and vouches
// for the positions beyond them, while one honest member is too distant to have the alert yet.
func TestInVainASourceMovesAResumingCursorPastAnAlert(t *testing.T) {
	t.Parallel()
	for _, lying := range []bool{false, true} {
		t.Run(fmt.Sprint(lying), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newArena(t)
				a.StopRefresher()
				liar := a.Leader()
				a.distance((liar+1)%4+1, 20*time.Millisecond)
				var hidden atomic.Int64
				a.Compromise(liar, fault.Func(func(_ fault.Intruder, message *fault.Message) {
					if outputs, ok := message.Body.(*api.Outputs); ok && lying {
						hidden.Add(int64(len(outputs.Outputs)))
						outputs.Outputs = nil
					}
				}))
				c := a.Client(a.PublisherKey)
				const alerts = 30
				from, got := client.Now(), 0
				look := func(span time.Duration, number int) {
					feed, err := c.Subscribe(t.Context(), client.Query{Service: "maps", From: from, Source: liar})
					a.check(err)
					defer feed.Close()
					if number < alerts {
						_, err = c.Publish(t.Context(), alert(number))
						a.check(err)
					}
					ctx, cancel := context.WithTimeout(t.Context(), span)
					defer cancel()
					for delivery, err := feed.Next(ctx); err == nil; delivery, err = feed.Next(ctx) {
						if delivery.Value != alert(got).Value {
							t.Errorf("alert %d was due, and %v came", got, delivery.Value)
						}
						got++
					}
					if span > time.Second && !feed.Stale() && got <= min(number, alerts-1) {
						t.Errorf("the feed is fresh with %d alerts after number %d", got, number)
					}
					from = client.AtCursor(feed.Cursor())
				}
				for i := range alerts {
					look([]time.Duration{time.Millisecond, 30 * time.Millisecond, 90 * time.Millisecond, 210 * time.Millisecond, 1100 * time.Millisecond}[i%5], i)
				}
				look(4*time.Second, alerts)
				t.Logf("%d of %d alerts, %d hidden", got, alerts, hidden.Load())
				if a.report(liar); got != alerts || lying == (hidden.Load() == 0) {
					t.Error("an alert is missing, or the attack did not take place")
				}
			})
		})
	}
}

// A follower gives its votes to one member that is not the source, so that each honest source trails and the reader
// comes round to the liar again and again. As the source it holds each alert for just under the limit.
func TestInVainAFollowerTurnsTheReaderRoundToItself(t *testing.T) {
	t.Parallel()
	for _, conduct := range []string{"honest", "mute", "turning"} {
		t.Run(conduct, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newArena(t)
				a.StopRefresher()
				leader := a.Leader()
				near, distant, liar := leader%4+1, (leader+1)%4+1, (leader+2)%4+1
				a.distance(distant, 10*time.Millisecond)
				var source, chosen atomic.Int64
				for slot := 1; slot <= 4; slot++ {
					// This only watches. A liar could work out the source from the reader's rules.
					a.Compromise(slot, fault.Func(func(_ fault.Intruder, message *fault.Message) {
						if attach, ok := message.Body.(*api.Attach); ok && attach.Source {
							if source.Store(int64(slot)); slot == liar {
								chosen.Add(1)
							}
						}
					}))
				}
				a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
					favoured := leader
					if source.Load() == int64(leader) {
						favoured = near
					}
					switch body := message.Body.(type) {
					case *peerapi.Update:
						if message.Outgoing && (conduct == "mute" || conduct == "turning" && message.Peer != favoured && source.Load() != int64(liar)) {
							body.Votes, body.Certificate = slices.DeleteFunc(body.Votes, (*peerapi.Vote).GetCommit), nil
						}
					case *api.Outputs:
						if conduct == "turning" && len(body.Outputs) > 0 && source.Load() == int64(liar) {
							intruder.Sleep(190 * time.Millisecond)
						}
					}
				}))
				median, longest := a.measureEvery(conduct, 30*time.Second, 250*time.Millisecond)
				t.Logf("the liar was chosen %d times", chosen.Load())
				// Through the distant member an alert takes about 40 ms.
				a.expectUnharmed(liar, true, 40*time.Millisecond, median, longest)
			})
		})
	}
}

// A narrowStream stands for a reader's link on which outputs take time.
type narrowStream struct {
	grpc.ClientStream
	bytesPerSecond int
}

func (s narrowStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if reply, ok := message.(*api.ReadReply); ok && err == nil {
		select {
		case <-time.After(time.Duration(len(reply.Outputs)) * time.Second / time.Duration(s.bytesPerSecond)):
		case <-s.Context().Done():
			return s.Context().Err()
		}
	}
	return err
}

// Every honest source trails while it sends history over a narrow link, and each swap doubles the next one's limit.
// The liar inherits that, and sends nothing.
func TestInVainAMuteSourceInheritsTheLimitOfAReplay(t *testing.T) {
	t.Parallel()
	for _, bytesPerSecond := range []int{1 << 20, 64 << 10} {
		t.Run(fmt.Sprint(bytesPerSecond), func(t *testing.T) { replayBesideAMuteSource(t, bytesPerSecond) })
	}
}

func replayBesideAMuteSource(t *testing.T, bytesPerSecond int) {
	synctest.Test(t, func(t *testing.T) {
		const lines = 240
		a := newArena(t)
		a.StopRefresher()
		liar, writer := a.Leader()%4+1, a.Client(a.PublisherKey)
		for range lines {
			_, err := writer.Publish(t.Context(), client.Notification{Service: "logs", Type: client.ContextChange, Subtype: "bulk", Value: client.Text(strings.Repeat("x", 30<<10))})
			a.check(err)
		}
		replay := func(what string) (longest time.Duration) {
			c, err := client.New(a.File, client.Options{Timeout: patience, DialOptions: append(a.DialOptions(),
				grpc.WithChainStreamInterceptor(func(ctx context.Context, description *grpc.StreamDesc, to *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
					stream, err := open(ctx, description, to, method, options...)
					return narrowStream{stream, bytesPerSecond}, err
				}))})
			a.check(err)
			defer c.Close()
			began := time.Now()
			feed, err := c.Subscribe(t.Context(), client.Query{Service: "logs", From: client.Beginning(), Source: liar%4 + 1})
			a.check(err)
			var pauses []time.Duration
			for last, i := began, 0; i < lines; last, i = time.Now(), i+1 {
				_, err := feed.Next(t.Context())
				a.check(err)
				if longest = max(longest, time.Since(last)); time.Since(last) > 600*time.Millisecond {
					pauses = append(pauses, time.Since(last).Round(100*time.Millisecond))
				}
			}
			t.Logf("%s: %v in all, longest pause %v, long pauses %v", what, time.Since(began), longest, pauses)
			return longest
		}
		usual := replay("calm")
		a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if _, ok := message.Body.(*api.Outputs); ok {
				intruder.Sleep(5 * time.Minute)
			}
		}))
		if longest := replay("attacked"); longest > usual+time.Second {
			t.Errorf("the longest pause went from %v to %v", usual, longest)
		}
		a.report(liar)
	})
}
