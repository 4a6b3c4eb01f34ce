package sending

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// Requests go to the leader alone, which is the shortest way. But brokers can time only the requests that they
// hold, so a leader could sit on these, or on their receipts, unseen. So a follower gets a copy of some.
// If the leader is slow with those too, the follower has it replaced. If it is slow only with
// the others, the client sees the difference, and copies them all for a while. Averages would not
// show a leader that singles out a few among many, so a request that is overdue is copied as well.
//
// A request that waits behind its publisher's own backlog is not being held. So it is timed from its turn, which is
// when those ahead of it should be through. Otherwise a publisher at full speed would send nearly everything twice.

const (
	// One request in each sampleEvery is copied, and fewer if they are large.
	sampleEvery          = 100 * time.Millisecond
	sampleBytesPerSecond = 1 << 20
	// The others are compared with those over each comparisonSpan. If they took half as long
	// again and leastGain more, on average or in most cases, all are copied for suspicionSpan, up to allBytesPerSecond.
	comparisonSpan    = 500 * time.Millisecond
	leastGain         = 500 * time.Microsecond
	suspicionSpan     = 10 * time.Second
	allBytesPerSecond = 8 << 20
	// A request is overdue after twice the time that copied ones take, and overdueMargin. Those have allBytesPerSecond too, in bursts.
	overdueMargin = 5 * time.Millisecond
	overdueBurst  = 20 * time.Millisecond
	// watcherTerm is how long one follower gets the copies. With seven brokers it may be in league with the leader.
	watcherTerm = 4 * time.Second
)

// Budgets are kept for the client, and for each of its publishers.
type budgets struct{ onSuspicion, asOverdue budget }

type copies struct {
	// busyPublishers have requests under way.
	busyPublishers atomic.Int32

	mu sync.Mutex
	// last is when a request was last copied, with lastBytes under way.
	last         time.Time
	lastBytes    int
	suspectUntil time.Time
	common       budgets
	// copied is the yardstick: how long copied requests have lately taken. It last moved at weighed.
	copied  time.Duration
	weighed time.Time
	// The others since comparisonStart took alone in all. lateCount of them took too long, which quick ones must not pay for.
	comparisonStart time.Time
	alone           time.Duration
	aloneCount      int
	lateCount       int
}

// copyCost counts a small request for the work of checking its signature, which a copy brings about twice more.
func copyCost(request *signing.Request) int { return max(request.Size(), 8<<10) }

// transit is how long a leader may take over a backlog. Copies could hold it to no higher rate than their own.
func transit(bytes int) time.Duration { return time.Duration(bytes) * time.Second / allBytesPerSecond }

// excuseFor is how long a request may wait behind so many bytes. What one burst of copies
// can carry is no excuse, or a leader could keep up a backlog by holding each request for just that long.
func excuseFor(backlog int) time.Duration { return max(transit(backlog)-overdueBurst, 0) }

// A budget lets copies through at allBytesPerSecond, in bursts.
type budget struct{ paidAt time.Time }

func (b *budget) open(now time.Time) bool { return b.paidAt.Sub(now) <= overdueBurst }

// charge never books further ahead than a burst and one copy, since another budget may have let that through.
func (b *budget) charge(now time.Time, bytes int) {
	b.paidAt = wait.Later(b.paidAt, now.Add(min(max(b.paidAt.Sub(now), 0), overdueBurst)+transit(bytes)))
}

// spend lets a copy through if the client's budget has room, or the publisher is within its equal part of it.
// Otherwise a leader could hold one publisher's alerts while another's bulk uses up the copies.
func (c *copies) spend(common, own *budget, now time.Time, bytes int) bool {
	if !common.open(now) && !own.open(now) {
		return false
	}
	common.charge(now, bytes)
	own.charge(now, bytes*max(int(c.busyPublishers.Load()), 1))
	return true
}

// wanted reports whether to copy a new request, along with those before it that are under way and not copied.
func (c *copies) wanted(own *budgets, now time.Time, bytesUnderWay int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.Before(c.suspectUntil) {
		// A pause after each copy would leave all but the first of a burst to become overdue.
		if !c.spend(&c.common.onSuspicion, &own.onSuspicion, now, bytesUnderWay) {
			return false
		}
	} else if now.Sub(c.last) < max(sampleEvery, time.Duration(c.lastBytes)*time.Second/sampleBytesPerSecond) {
		return false
	}
	c.last, c.lastBytes = now, bytesUnderWay
	return true
}

// overdue reports whether to copy a request that has waited since its turn, or else when to ask again.
func (c *copies) overdue(own *budgets, turn, now time.Time, bytes int) (yes bool, again time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.copied == 0 {
		return false, now.Add(sampleEvery)
	}
	if due := turn.Add(2*c.copied + overdueMargin); now.Before(due) {
		return false, due
	}
	if !c.spend(&c.common.asOverdue, &own.asOverdue, now, bytes) {
		// In an overload every publisher is waiting for this, and they must not all wake for each copy.
		return false, earlier(c.common.asOverdue.paidAt.Add(c.copied), own.asOverdue.paidAt)
	}
	return true, now
}

func (c *copies) observe(took time.Duration, copied bool, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if copied {
		c.weigh(took, now)
		return
	}
	if c.aloneCount == 0 {
		c.comparisonStart = now.Add(-took)
	}
	c.alone, c.aloneCount = c.alone+took, c.aloneCount+1
	allowed := c.copied*3/2 + leastGain
	if took > allowed {
		c.lateCount++
	}
	if now.Sub(c.comparisonStart) >= comparisonSpan {
		if c.alone/time.Duration(c.aloneCount) > allowed || 2*c.lateCount > c.aloneCount {
			c.suspectUntil = now.Add(suspicionSpan)
		}
		c.alone, c.aloneCount, c.lateCount = 0, 0, 0
	}
}

// weigh moves the yardstick. A leader pays a follower once for a slow copy, and must not get many delays for that.
func (c *copies) weigh(took time.Duration, now time.Time) {
	age := now.Sub(c.weighed)
	if age < took {
		// Copies that waited together are one sample.
		return
	}
	// One outage, or a first request that is held, must not make the leader's delays look small.
	c.copied, c.weighed = cmp.Or(c.copied, min(took, overdueMargin)), now
	if age > comparisonSpan {
		// Where samples are rare, an average would remember a slow one for too long.
		c.copied = min(c.copied, took)
	}
	c.copied += (min(took, 4*c.copied+leastGain) - c.copied) / 8
}

func earlier(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }

// watcherOf returns the slot that gets the copies of what is sent to the target: one of the next f.
func watcherOf(target, slots int, now time.Time) int {
	return (target+int(now.UnixNano()/int64(watcherTerm))%((slots-1)/3))%slots + 1
}
