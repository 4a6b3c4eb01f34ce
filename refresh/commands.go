package refresh

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/refresh/journal"
)

// takeCommand obeys an administrator's command, once.
func (r *Refresher) takeCommand(command client.Delivery) {
	if command.Offset <= r.state.WishesRead {
		return
	}
	r.state.WishesRead = command.Offset
	// A new journal reads every command that is retained. It keeps the last pause, but repeats no refresh or resize.
	past := command.Time.Before(r.state.Since.Add(-r.commandSlack()))
	switch command.Value.String() {
	case "pause":
		r.state.Paused = true
	case "resume":
		r.state.Paused, r.state.GivenUp, r.plan.retry = false, nil, 0
	case "resize":
		if !past {
			r.takeResize(strings.Fields(command.Attributes["slots"].String()))
		}
	case "all":
		if !past {
			r.requestAll()
		}
	case "now":
		if slot, _ := command.Attributes["slot"].Number(); !past && slot >= 0 && slot <= float64(len(r.members)) {
			r.request(int(slot))
		}
	}
	r.commit()
}

// commandSlack allows for a ledger whose clock is behind the refresher's. After a restore it would let the backup's last commands in instead.
func (r *Refresher) commandSlack() time.Duration {
	if r.config.Credentials.Origin != nil {
		return 0
	}
	return r.timeouts.Dead
}

// request marks the member in a slot, or with 0 the oldest that is not marked yet. The caller commits.
func (r *Refresher) request(slot int) *broker {
	var chosen *broker
	for _, b := range r.members {
		if b.Slot == slot || slot == 0 && (chosen == nil || chosen.Requested && !b.Requested || chosen.Requested == b.Requested && b.Born.Before(chosen.Born)) {
			chosen = b
		}
	}
	chosen.Requested, r.plan.retry = true, 0
	return chosen
}

// requestAll marks every member. The caller commits.
func (r *Refresher) requestAll() {
	for _, b := range r.members {
		r.request(b.Slot)
	}
}

// A waiter is a call of [Refresher.Refresh].
type waiter struct {
	broker *broker
	done   chan struct{}
}

var errStopped = errors.New("the refresher has stopped")

// Refresh replaces the broker now in a slot, or with 0 the oldest, and waits until its server
// is deleted or cut off. If ctx ends after the request is in the journal, it is still carried out.
func (r *Refresher) Refresh(ctx context.Context, slot int) error {
	done := make(chan struct{})
	var refusal error
	ask := func() {
		if slot < 0 || slot > len(r.members) {
			refusal = fmt.Errorf("the cluster has slots 1 to %d, and no slot %d", len(r.members), slot)
			close(done)
			return
		}
		r.waiters = append(r.waiters, waiter{r.request(slot), done})
		r.commit()
	}
	// Each round waits for one thing: the cluster, the loop, and the replacement.
	for _, round := range []struct {
		until <-chan struct{}
		inbox chan<- func()
	}{{until: r.ready}, {inbox: r.inbox}, {until: done}} {
		select {
		case <-round.until:
		case round.inbox <- ask:
		case <-r.stopped:
			return errStopped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return refusal
}

func (r *Refresher) answerWaiters() {
	r.waiters = slices.DeleteFunc(r.waiters, func(w waiter) bool {
		gone := r.find(w.broker.Name) == nil || w.broker.Role == journal.Kept && w.broker.Quarantined
		if gone {
			close(w.done)
		}
		return gone
	})
}
