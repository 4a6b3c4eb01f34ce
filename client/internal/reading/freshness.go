package reading

import (
	"fmt"
	"time"

	"github.com/tocsin/tocsin/client/internal/brokers"
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/client/internal/tally"
	"github.com/tocsin/tocsin/internal/wait"
)

// reasonStale is the reason of an ErrUnavailable from a feed that has no fresh quorum.
const reasonStale = "stale"

// checkFreshness runs three times in each StaleAfter, with the lock held. It decides whether the feed is stale.
func (f *Feed) checkFreshness(now time.Time) {
	staleAfter := f.hub.StaleAfter
	// A source that has only just been chosen does not trail either.
	if f.source != nil && f.source.keptUp && f.behind.IsZero() && now.Sub(f.swapped) > busyLagAllowed {
		f.lagAllowed = minLagAllowed
	}
	if !f.behind.IsZero() {
		// No swap was due while the reader was slow.
		wait.Signal(f.attention)
	}
	disputed := false
	for _, l := range f.links {
		if now.Sub(wait.Later(l.heard, l.made)) > staleAfter/2 && !l.waiting {
			f.hub.Doubt(l.slot)
		}
		disputed = disputed || (l.voucher != nil && l.voucher.Disputes)
	}
	if f.readerIsSlow() {
		return
	}
	trouble := f.trouble(now, false)
	if trouble == "" {
		f.markFresh()
		return
	}
	// A feed that is catching up does not become fresh by that, but it does not go stale or end either.
	if f.trouble(now, true) == "" {
		return
	}
	if disputed && now.Sub(f.progress) > staleAfter/3 {
		// Honest brokers can differ if they attached on either side of a change, such as retention's.
		for _, l := range f.links {
			f.drop(l)
		}
	}
	if f.staleSince.IsZero() && now.Sub(wait.Later(f.lastFresh, f.readerBack)) > staleAfter*2/3 {
		f.staleSince = now
		f.notify(Notice{Kind: Stale, Detail: trouble})
	}
	if limit := f.plan.MaxStale; limit > 0 && !f.staleSince.IsZero() && now.Sub(f.staleSince) >= limit {
		f.finish(failure.Because(failure.ErrUnavailable, reasonStale, trouble))
	}
}

func (f *Feed) markFresh() {
	if !f.staleSince.IsZero() {
		f.staleSince = time.Time{}
		f.notify(Notice{Kind: Fresh})
	}
}

// trouble says why the feed is not fresh at this moment, or returns "". It moves lastFresh.
//
// An echo counts once all that it vouched for has been released. Any quorum of echoes includes an honest one that covers
// everything acknowledged before the nonce, and it may be the only one. With lenient set, an echo also counts if
// the feed is only waiting for history to be worked through or sent.
func (f *Feed) trouble(now time.Time, lenient bool) string {
	staleAfter := f.hub.StaleAfter
	lastMoved := wait.Later(f.progress, f.readerBack)
	// Outputs that wait for vouches are not history on its way. A liar that the quorum needs could let through one at a time.
	starved := f.unvouched > f.tally.Verified().Count && now.Sub(f.unvouchedSince) > staleAfter
	moving := lenient && !starved && now.Sub(lastMoved) <= staleAfter
	recent := func(made time.Time) bool { return now.Sub(made) <= staleAfter*5/6 }
	var heard []uint64
	var causes []string
	slots := f.hub.Slots()
	for slot := 1; slot <= slots; slot++ {
		l, cause := f.links[slot], f.troubles[slot]
		attached := l != nil && l.voucher != nil
		switch {
		case attached && l.voucher.Disputes:
			cause = "it contradicts the others"
		case lenient && recent(f.replaying[slot]) && (!attached || l.confirmed.Before(f.replaying[slot])):
			heard = append(heard, uint64(now.Sub(f.replaying[slot])))
			continue
		case !attached:
			if cause == "" {
				cause = brokers.ErrNoAnswer.Error()
			}
		case recent(l.confirmed):
			heard = append(heard, uint64(now.Sub(l.confirmed)))
			continue
		case recent(l.heard) && moving && !f.behind.IsZero():
			heard = append(heard, uint64(now.Sub(l.heard)))
			continue
		case moving && (l.waiting || now.Sub(l.heldUp) < staleAfter/3):
			// Its newer vouches are behind those that the client has not read yet.
			heard = append(heard, 0)
			continue
		case recent(l.heard):
			cause = "it vouches for notifications that no quorum has confirmed"
		default:
			cause = "no recent vouch"
		}
		causes = append(causes, fmt.Sprintf("slot %d: %s", slot, cause))
	}
	quorum := 2*(slots-1)/3 + 1
	if len(heard) < quorum {
		return brokers.TooFew(len(heard), slots, causes)
	}
	if err := f.hub.Trust.CheckDelegation(f.roster); err != nil {
		return err.Error()
	}
	if !f.stuckSince.IsZero() && now.Sub(wait.Later(f.stuckSince, lastMoved)) > staleAfter {
		return "brokers vouch for notifications that have not arrived"
	}
	f.lastFresh = now.Add(-time.Duration(tally.NthHighest(heard, len(heard)-quorum+1)))
	return ""
}
