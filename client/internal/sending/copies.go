package sending

import (
	"cmp"
	"slices"
	"sync"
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
	// One request of each publisher in each sampleEvery is copied, up to sampleBytesPerSecond for them all.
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
type budgets struct{ asSample, onSuspicion, asOverdue budget }

// An account is one publisher's part in the copies.
type account struct {
	budgets
	// last is when a request was last copied, and second the last in which one was sent.
	last   time.Time
	second int64
	// took holds how long its last two copied requests took.
	took [2]time.Duration
}

type copies struct {
	mu     sync.Mutex
	common budgets
	// senders counts the publishers that have sent in second, and in the one before it.
	second       int64
	senders      [2]int
	suspectUntil time.Time
	// copied is how long copied requests have lately taken. It last moved at weighed.
	copied  time.Duration
	weighed time.Time
	// The others since comparisonStart took excess more than was allowed, in all. lateCount of them took too long, which quick ones must not pay for.
	comparisonStart time.Time
	excess          time.Duration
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
	own.charge(now, bytes*max(c.senders[0], c.senders[1], 1))
	return true
}

// wanted reports whether to copy a new request, along with those before it that are under way and not copied.
func (c *copies) wanted(own *account, now time.Time, bytes int) (yes bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.Unix() > c.second {
		c.second, c.senders = now.Unix(), [2]int{0, c.senders[0]}
	}
	if own.second != c.second {
		own.second = c.second
		c.senders[0]++
	}
	if now.Before(c.suspectUntil) {
		yes = c.spend(&c.common.onSuspicion, &own.onSuspicion, now, bytes)
	} else if now.Sub(own.last) >= sampleEvery {
		yes = c.spend(&c.common.asSample, &own.asSample, now, bytes*(allBytesPerSecond/sampleBytesPerSecond))
	}
	if yes {
		own.last = now
	}
	return yes
}

// yardstick is how long a publisher's copied requests take. The client's average is steadier,
// but it may be that of another publisher, which waits for its rate or behind its own bulk.
func (c *copies) yardstick(own *account) time.Duration {
	return min(c.copied, cmp.Or(max(own.took[0], own.took[1]), c.copied))
}

// overdue reports whether to copy a request that has waited since its turn, or else when to ask again.
func (c *copies) overdue(own *account, turn, now time.Time, bytes int) (yes bool, again time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.copied == 0 {
		return false, now.Add(sampleEvery)
	}
	if due := turn.Add(2*c.yardstick(own) + overdueMargin); now.Before(due) {
		return false, due
	}
	if !c.spend(&c.common.asOverdue, &own.asOverdue, now, bytes) {
		// In an overload every publisher is waiting for this, and they must not all wake for each copy.
		return false, earlier(c.common.asOverdue.paidAt.Add(c.copied), own.asOverdue.paidAt)
	}
	return true, now
}

func (c *copies) observe(own *account, took time.Duration, copied bool, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if copied {
		own.took = [2]time.Duration{took, own.took[0]}
		c.weigh(took, now)
		return
	}
	if c.aloneCount == 0 {
		c.comparisonStart = now.Add(-took)
	}
	allowed := c.yardstick(own)*3/2 + leastGain
	c.excess, c.aloneCount = c.excess+took-allowed, c.aloneCount+1
	if took > allowed {
		c.lateCount++
	}
	if now.Sub(c.comparisonStart) >= comparisonSpan {
		if c.excess > 0 || 2*c.lateCount > c.aloneCount {
			c.suspectUntil = now.Add(suspicionSpan)
		}
		c.excess, c.aloneCount, c.lateCount = 0, 0, 0
	}
}

// weigh moves the average. A leader pays a follower once for a slow copy, and must not get many delays for that.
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
