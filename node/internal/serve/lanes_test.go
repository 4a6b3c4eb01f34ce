package serve

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/credentials"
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
