package serve

import (
	"context"
	"time"

	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node/internal/feed"
)

// A client calls a feed fresh when a quorum has echoed its nonce. So a broker echoes a nonce only once the feed covers
// the lock that the broker held when the nonce came. Whatever was acknowledged by then has f+1 honest holders of its
// lock, and every quorum includes one. Until then the broker's vouches repeat the last nonce that it did echo.

const (
	// A reader that has had work for longReplay is far behind, and would be called stale for as long as it
	// replays. For that one it is enough that the broker holds what it is coming to. Its replies say so.
	longReplay = 200 * time.Millisecond
	// rollPatience is how long a roll call waits for the certificate of the latest lock.
	rollPatience = 200 * time.Millisecond
)

// A challenge is a client's nonce, with the number of records that a feed must cover to echo it.
type challenge struct {
	nonce    []byte
	required uint64
}

func (s *Service) newChallenge(nonce []byte) *challenge {
	return &challenge{nonce, s.Replica.View().Required}
}

// metBy allows for an epoch that has begun since the nonce came, whose base contains all that earlier ones certified.
func (c *challenge) metBy(covered uint64, view *consensus.View) bool {
	return view.CanOrder && covered >= max(c.required, view.Roster.Base.Size)
}

// echo returns the latest challenge that the reader can answer, and whether only because it replays.
func (r *reader) echo() (answered *challenge, replaying bool) {
	asked, view := r.challenge.Load(), r.Replica.View()
	switch {
	case asked == r.echoed:
		return asked, r.replaying
	case asked.metBy(max(r.position, r.awaited), view), r.ended && asked.metBy(view.Certified, view):
		return asked, false
	case !r.idle && time.Since(r.woke) >= longReplay && asked.metBy(view.Certified, view):
		return asked, true
	}
	return r.echoed, r.replaying
}

// awaitSize gives the readers' horizon a moment to reach a size.
func (x *readerIndex) awaitSize(ctx context.Context, size uint64) {
	x.mu.Lock()
	reached := x.horizon.Size >= size
	x.mu.Unlock()
	if reached {
		return
	}
	w := &waiter{signal: make(chan struct{}, 1)}
	defer x.resume(w)
	ctx, cancel := context.WithTimeout(ctx, rollPatience)
	defer cancel()
	for source, horizon, _ := x.resume(w); horizon.Size < size && ctx.Err() == nil; source, horizon, _ = x.resume(w) {
		if x.park(w, source.State, horizon.Size, feed.Interest{Everything: true}, claim{}) {
			select {
			case <-w.signal:
			case <-ctx.Done():
			}
		}
	}
}
