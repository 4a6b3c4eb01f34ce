package reading

import (
	"fmt"
	"time"

	"github.com/tocsin/tocsin/internal/wait"
)

// One broker, the source, sends the outputs. This is how a feed times it and chooses the next. All of it needs the lock.

const (
	// A source may trail f+1 other brokers by minLagAllowed. That doubles with each swap, up to
	// busyLagAllowed while outputs are arriving and maxLagAllowed while none are, as on a very slow link.
	minLagAllowed  = 200 * time.Millisecond
	busyLagAllowed = 2 * time.Second
	maxLagAllowed  = 30 * time.Second

	// A source could trail by just under that with every output. So whatever it trails beyond usualLag is added up,
	// and at minLagAllowed it is swapped without a notice. That doubles with each such swap, since on a busy
	// machine every source trails, and the count of them halves after slowSourceMemory without one. The doublings
	// are few, since a leader can make honest sources trail and then inherit them.
	usualLag         = 2 * time.Millisecond
	mostLagDoublings = 3
	slowSourceMemory = time.Minute
	// Outputs take longer to send than vouches, so a source is forgiven the time that they would take at this rate.
	// That covers only the wait for those outputs, or it could pay for late alerts with bulk of its own.
	sourceBytesPerSecond = 16 << 20
)

// nominate makes another attached slot that has not lied the source, if there is one. It takes the one that has trailed least.
// In plain turns, a liar could waste the whole limit of a slow link in every round.
func (f *Feed) nominate(after int) (ok bool) {
	var best *link
	for i, slots := 0, f.hub.Slots(); i < slots; i++ {
		l := f.links[(after+i)%slots+1]
		if l == nil || l.slot == after || l.voucher == nil || f.liars[l.slot] == l.voucher.Member.TLSKey {
			continue
		}
		if best == nil || f.trailed[l.slot] < f.trailed[best.slot] {
			best = l
		}
	}
	if best == nil {
		return false
	}
	if f.source != nil {
		f.drop(f.source)
	}
	f.trailed[after] += f.lateness
	f.nominee, f.behind, f.excused, f.lateness, f.unforgiven = best.slot, time.Time{}, time.Now(), 0, 0
	best.promoted = true
	f.drop(best)
	return true
}

// chargeSource takes the bytes that were just released, and reports whether the source has trailed for too long in all.
func (f *Feed) chargeSource(now time.Time, released int) bool {
	since := wait.Later(wait.Later(f.behind.Add(usualLag), f.charged), wait.Later(f.excused, f.readerBack))
	trails := !f.behind.IsZero() && f.source != nil && !f.readerIsSlow()
	if f.charged = now; trails {
		f.lateness += max(now.Sub(since), 0)
	}
	if released > 0 {
		f.lateness = max(f.unforgiven, f.lateness-time.Duration(released)*time.Second/sourceBytesPerSecond)
		f.unforgiven = f.lateness
	}
	if now.Sub(f.slowSourceAt) > slowSourceMemory {
		f.slowSources, f.slowSourceAt = f.slowSources/2, now
	}
	// While one long delay lasts it is left to swapLaggard, which tells the reader of it.
	return trails && released > 0 && f.lateness > minLagAllowed<<f.slowSources
}

// swapDue returns when the source will have trailed for too long, or zero.
func (f *Feed) swapDue() time.Time {
	if f.behind.IsZero() || f.readerIsSlow() {
		return time.Time{}
	}
	return wait.Later(f.behind, f.excused).Add(f.lagAllowed)
}

func (f *Feed) swapLaggard(now time.Time) {
	laggard, waited := f.source, f.lagAllowed
	limit := maxLagAllowed
	if f.progress.After(f.swapped) {
		limit = max(busyLagAllowed, waited)
	}
	f.lateness = max(f.lateness, waited)
	f.lagAllowed, f.swapped, f.excused = min(2*f.lagAllowed, limit), now, now
	if laggard == nil {
		f.nominate(f.nominee)
		return
	}
	f.hub.Doubt(laggard.slot)
	// Any source trails while it sends a long history, since vouches are so much smaller. That is not news.
	if f.nominate(laggard.slot) && laggard.voucher != nil && (laggard.keptUp || !laggard.delivered) {
		f.notify(about(Lagged, laggard.voucher, fmt.Sprintf("it trailed the others by %v, so slot %d is the source now", waited, f.nominee)))
	}
}
