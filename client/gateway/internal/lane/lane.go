// Package lane bounds how many calls do costly work at once, without letting those that stall keep the others out.
//
// The newest caller goes first, and the oldest is turned away when too many wait. Under a flood an
// ordinary caller thus waits for one place to come free, not for the whole flood to be served.
// A holder that waits on its peer is watched, and gives up its place once others want it.
package lane

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// ErrBusy means that a caller got no place.
var ErrBusy = errors.New("busy")

// watchEvery is how often a holder that has used up its grace looks for others who wait.
const watchEvery = 100 * time.Millisecond

// A Lane is safe for concurrent use.
type Lane struct {
	mu               sync.Mutex
	free, maxWaiting int
	// waiting is served from its end.
	waiting []Ticket
}

// New returns a lane with so many places.
func New(places, maxWaiting int) *Lane { return &Lane{free: places, maxWaiting: maxWaiting} }

// A Ticket yields true when its holder has a place, and false if it was turned away.
type Ticket chan bool

// Queue asks for a place. One who has just had a turn asks to go last.
func (l *Lane) Queue(last bool) Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	ticket := make(Ticket, 1)
	switch {
	case l.free > 0:
		l.free--
		ticket <- true
	case last:
		l.waiting = slices.Insert(l.waiting, 0, ticket)
	default:
		l.waiting = append(l.waiting, ticket)
	}
	if len(l.waiting) > l.maxWaiting {
		l.waiting[0] <- false
		l.waiting = slices.Delete(l.waiting, 0, 1)
	}
	return ticket
}

// Cancel gives back a ticket that has not been read, and the place that it may have won meanwhile.
func (l *Lane) Cancel(ticket Ticket) {
	l.mu.Lock()
	l.waiting = slices.DeleteFunc(l.waiting, func(other Ticket) bool { return other == ticket })
	l.mu.Unlock()
	if len(ticket) > 0 && <-ticket {
		l.Leave()
	}
}

// Enter waits for a place, for no longer than the timeout.
func (l *Lane) Enter(ctx context.Context, timeout time.Duration) error {
	if l.TryEnter() {
		return nil
	}
	ticket := l.Queue(false)
	select {
	case admitted := <-ticket:
		if admitted {
			return nil
		}
	case <-ctx.Done():
	case <-time.After(timeout):
	}
	l.Cancel(ticket)
	return ErrBusy
}

// TryEnter takes a place if one is free.
func (l *Lane) TryEnter() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.free == 0 {
		return false
	}
	l.free--
	return true
}

// Leave gives a place back.
func (l *Lane) Leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := len(l.waiting) - 1; last >= 0 {
		l.waiting[last] <- true
		l.waiting = l.waiting[:last]
	} else {
		l.free++
	}
}

// Crowded reports whether anyone waits.
func (l *Lane) Crowded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.waiting) > 0
}

// Watch calls look after the grace, and then regularly until it reports that it is done. No call outlasts stop.
func Watch(grace time.Duration, look func() (done bool)) (stop func()) {
	var mu sync.Mutex
	var timer *time.Timer
	stopped := false
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(grace, func() {
		mu.Lock()
		defer mu.Unlock()
		if !stopped && !look() {
			timer.Reset(watchEvery)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		stopped = true
		timer.Stop()
	}
}
