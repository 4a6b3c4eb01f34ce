package serve

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/credentials"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

func TestAConnectionHasOnePlaceInEachQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Service{workers: newSeats(1, 1)}
		hog, other := newConnection(credentials.TLSInfo{}, nil), newConnection(credentials.TLSInfo{}, nil)
		served, done := make(chan string, 200), make(chan struct{})
		queue := func(ctx context.Context, name string, client *connection, l lane) {
			go func() {
				if s.takeWorker(ctx, client, l) == nil {
					served <- name
					<-done
					s.leaveWorker(client, l)
				}
			}()
			synctest.Wait()
		}
		for range 100 {
			queue(t.Context(), "hog", hog, slowLane)
		}
		impatient, giveUp := context.WithCancel(t.Context())
		queue(impatient, "impatient", other, slowLane)
		giveUp()
		queue(t.Context(), "other", other, slowLane)
		queue(t.Context(), "quick", hog, quickLane)
		close(done)
		if order := []string{<-served, <-served, <-served, <-served}; !slices.Equal(order, []string{"hog", "quick", "other", "hog"}) {
			t.Fatal(order)
		}
	})
}

func TestAConditionThatWaitsForAWorkerDoesNotHoldUpItsCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, hog := &Service{workers: newSeats(1, 1)}, newConnection(credentials.TLSInfo{}, nil)
		testkit.Check(t, s.takeWorker(t.Context(), hog, slowLane))
		out, passed := newOutbox(t.Context()), make(chan string, 2)
		for _, where := range []string{"e.value >", "e.value > 5"} {
			subscribe := &api.RequestBody_Subscribe{Subscribe: &api.Subscribe{Subscription: &api.Subscription{Where: where}}}
			request := &signing.Request{Wire: new(api.Request), Body: &api.RequestBody{Action: subscribe}}
			s.checkFilter(t.Context(), request, out, func() { passed <- where })
		}
		s.leaveWorker(hog, slowLane)
		synctest.Wait()
		if answers := out.take(); len(answers) != 1 || answers[0].rejection == nil || len(passed) != 1 || <-passed != "e.value > 5" {
			t.Errorf("the answers are %v", answers)
		}
	})
}
