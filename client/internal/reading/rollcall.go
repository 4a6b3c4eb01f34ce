package reading

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/wait"
)

// maxHandles is how many links a broker takes in one roll call.
const maxHandles = 4096

// A roll checks the freshness of all a client's feeds together, so that idle ones share one message to each broker.
type roll struct {
	mu    sync.Mutex
	feeds map[*Feed]struct{}
	// running is set while a goroutine does the checks.
	running bool
}

// A rollCall challenges idle links of one slot with one nonce.
type rollCall struct {
	challenge
	links []calledLink
}

type calledLink struct {
	feed *Feed
	link *link
}

func (c *Hub) enrol(f *Feed) (leave func()) {
	r := &c.roll
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.feeds == nil {
		r.feeds = map[*Feed]struct{}{}
	}
	r.feeds[f] = struct{}{}
	if !r.running {
		r.running = c.Spawn(c.checkFeeds)
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.feeds, f)
	}
}

// present returns the feeds to check. If there are none, the checks must end.
func (r *roll) present() []*Feed {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running = len(r.feeds) > 0
	return slices.Collect(maps.Keys(r.feeds))
}

func (c *Hub) checkFeeds() {
	var callers sync.WaitGroup
	defer callers.Wait()
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	queues := map[int]chan rollCall{}
	for wait.Sleep(ctx, c.StaleAfter/3) {
		feeds := c.roll.present()
		if len(feeds) == 0 {
			return
		}
		now := time.Now()
		for slot, links := range checkAll(feeds, now) {
			call := rollCall{newChallenge(now), links}
			queue := queues[slot]
			if queue == nil {
				queue = make(chan rollCall)
				queues[slot] = queue
				callers.Go(func() { c.callRolls(ctx, slot, call, queue) })
				continue
			}
			select {
			case queue <- call:
			default:
				call.conclude(nil)
			}
		}
	}
}

// checkAll challenges each link by itself, except for those that it returns by slot.
func checkAll(feeds []*Feed, now time.Time) map[int][]calledLink {
	idle := map[int][]calledLink{}
	for _, f := range feeds {
		f.mu.Lock()
		if f.end == nil {
			f.checkFreshness(now)
		}
		for slot, l := range f.links {
			if l.isIdle() && len(idle[slot]) < maxHandles {
				idle[slot] = append(idle[slot], calledLink{f, l})
			} else {
				l.challenge(now)
			}
			l.busy = false
		}
		f.mu.Unlock()
	}
	return idle
}

// callRolls makes one slot's calls, one at a time, on a stream that it opens again after a failure.
func (c *Hub) callRolls(ctx context.Context, slot int, call rollCall, queue <-chan rollCall) {
	var line *rollLine
	for {
		if line == nil {
			line = &rollLine{hub: c, slot: slot}
			line.ctx, line.hangUp = context.WithCancel(ctx)
		}
		vouches, err := line.exchange(call)
		if err != nil {
			line.hangUp()
			line = nil
		}
		call.conclude(vouches)
		select {
		case call = <-queue:
		case <-ctx.Done():
			return
		}
	}
}

// A rollLine is one RollCall stream.
type rollLine struct {
	hub    *Hub
	slot   int
	ctx    context.Context
	hangUp context.CancelFunc
	stream api.Broker_RollCallClient
}

func (l *rollLine) exchange(call rollCall) ([]*api.Vouch, error) {
	// A broker that does not answer by the next check leaves time for a challenge of each link.
	defer time.AfterFunc(l.hub.StaleAfter/4, l.hangUp).Stop()
	if l.stream == nil {
		broker, err := l.hub.Connection(l.slot)
		if err != nil {
			return nil, err
		}
		if l.stream, err = broker.RollCall(l.ctx); err != nil {
			return nil, err
		}
		if err := l.hub.Admit(l.slot, l.stream); err != nil {
			return nil, err
		}
	}
	request := &api.RollCallRequest{Nonce: call.nonce, Handles: make([]uint64, len(call.links))}
	for i, called := range call.links {
		request.Handles[i] = called.link.handle
	}
	_ = l.stream.Send(request) // Recv has the error.
	reply, err := l.stream.Recv()
	if err != nil {
		return nil, err
	}
	if len(reply.Vouches) != len(call.links) {
		return nil, errors.New("it answered another roll call")
	}
	return reply.Vouches, nil
}

// conclude takes one vouch for each link, or none at all. A link that is left without a good one is challenged by itself.
func (call rollCall) conclude(vouches []*api.Vouch) {
	now := time.Now()
	for i, called := range call.links {
		f, l := called.feed, called.link
		f.mu.Lock()
		if f.links[l.slot] == l && (vouches == nil || !f.takeAnswer(l, vouches[i], call.challenge)) {
			l.challenge(now)
		}
		f.mu.Unlock()
	}
}
