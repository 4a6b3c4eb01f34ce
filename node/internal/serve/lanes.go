package serve

import (
	"context"
	"runtime"
)

// A lane is a class of work that clients ask for. Each has a few workers, which connections take in turn,
// so that however many readers wake at once, few goroutines stand between consensus and a processor.
type lane int

const (
	// quickLane is for handshakes, statuses and readers that need only a moment.
	quickLane lane = iota
	// slowLane is for long replays and for whatever compiles or runs a client's own expression.
	slowLane
	laneCount
)

// seats holds a token for each worker that is taken.
type seats [laneCount]chan struct{}

func newSeats(quick, slow int) seats {
	return seats{quickLane: make(chan struct{}, quick), slowLane: make(chan struct{}, slow)}
}

func newWorkers() seats {
	processors := runtime.GOMAXPROCS(0)
	return newSeats(processors, max(1, processors/2))
}

// takeWorker waits first for the connection's own seat, so that a connection has one place in the queue.
func (s *Service) takeWorker(ctx context.Context, client *connection, l lane) error {
	select {
	case client.seats[l] <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case s.workers[l] <- struct{}{}:
		return nil
	case <-ctx.Done():
		<-client.seats[l]
		return context.Cause(ctx)
	}
}

func (s *Service) leaveWorker(client *connection, l lane) {
	<-s.workers[l]
	<-client.seats[l]
}
