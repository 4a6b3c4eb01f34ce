package sending

import (
	"testing"
	"time"
)

// shareCopied sends a request every millisecond for some seconds, and returns the share of them that was copied.
func shareCopied(c *copies, bytes int, took func(copied bool) time.Duration) float64 {
	const requests = 10_000
	count, own := 0, account{}
	for i := range requests {
		now := time.UnixMilli(int64(i))
		copied := c.wanted(&own, now, bytes)
		if c.observe(&own, took(copied), copied, now); copied {
			count++
		}
	}
	return float64(count) / requests
}

func TestFewRequestsAreCopiedUnlessCopiesAreServedSooner(t *testing.T) {
	fair := func(bool) time.Duration { return 4 * time.Millisecond }
	if share := shareCopied(new(copies), 100, fair); share != 0.01 {
		t.Errorf("%v of the requests to a fair leader were copied", share)
	}
	if share := shareCopied(new(copies), 1<<20, fair); share != 0.0011 {
		t.Errorf("%v of large requests were copied", share)
	}
	sly := func(copied bool) time.Duration {
		if copied {
			return 4 * time.Millisecond
		}
		return 10 * time.Millisecond
	}
	if share := shareCopied(new(copies), 100, sly); share < 0.95 {
		t.Errorf("only %v of the requests to a sly leader were copied", share)
	}
}

func TestARequestThatIsHeldAmongManyIsCopied(t *testing.T) {
	const usual, hold = 4 * time.Millisecond, minResendAfter - 10*time.Millisecond
	c, own, signed, heldInFull := new(copies), account{}, time.UnixMilli(0), 0
	for i := range 10_000 {
		now := time.UnixMilli(int64(i))
		c.observe(&own, usual, c.wanted(&own, now, 100), now)
		// The leader serves one publisher only when a follower has its request, or just before it would be resent.
		overdue, _ := c.overdue(&own, signed, now, 100)
		waited := now.Sub(signed)
		if overdue && waited <= 2*usual {
			t.Fatalf("a request is overdue after %v", waited)
		}
		if overdue || waited >= hold {
			c.observe(&own, waited, false, now)
			if signed = now; !c.wanted(&own, now, 100) && waited >= hold {
				heldInFull++
			}
		}
	}
	if heldInFull > 0 {
		t.Errorf("in 10 s, %d requests were held for %v each", heldInFull, hold)
	}
}

func TestCopiesReachAnHonestFollowerInTurn(t *testing.T) {
	for _, slots := range []int{4, 7} {
		for target := 1; target <= slots; target++ {
			watchers := map[int]bool{}
			for term := range 4 {
				watchers[watcherOf(target, slots, time.Unix(0, 0).Add(time.Duration(term)*watcherTerm))] = true
			}
			if len(watchers) != (slots-1)/3 || watchers[target] {
				t.Errorf("slot %d of %d is watched by %v", target, slots, watchers)
			}
		}
	}
}

func TestSlowCopiesBuyALeaderLittle(t *testing.T) {
	const usual, stall = time.Millisecond, 180 * time.Millisecond
	c, own, now := new(copies), account{}, time.UnixMilli(0)
	sample := func(pause, took time.Duration) {
		now = now.Add(pause + took)
		c.observe(&own, took, true, now)
	}
	sample(0, usual)
	sample(0, stall)
	for range 20 {
		c.observe(&own, stall, true, now)
	}
	if c.copied > 2*usual {
		t.Errorf("one stall of many copies raised the yardstick to %v", c.copied)
	}
	for range 20 {
		sample(0, stall)
	}
	if c.copied < stall/2 {
		t.Errorf("a cluster that stays slow has a yardstick of %v", c.copied)
	}
	if sample(time.Second, usual); c.copied != usual {
		t.Errorf("a quick copy after a pause left the yardstick at %v", c.copied)
	}
}

func TestAQuietPublisherIsCopiedBesideABulkOne(t *testing.T) {
	c, bulk, quiet, copied := new(copies), account{}, account{}, 0
	c.suspectUntil = time.UnixMilli(10_000)
	for i := range int64(10_000) {
		if c.wanted(&bulk, time.UnixMilli(i), 1<<20) {
			copied += 1 << 20
		}
		if i%10 == 0 && !c.wanted(&quiet, time.UnixMilli(i), 8<<10) {
			t.Fatalf("the quiet request at %d ms was not copied", i)
		}
	}
	if copied > 10*allBytesPerSecond+1<<20 {
		t.Errorf("%d MiB of bulk were copied in 10 s", copied>>20)
	}
}

func TestAPublisherIsNotJudgedByASlowerOnesCopies(t *testing.T) {
	c, slow, quick, now := new(copies), account{}, account{}, time.UnixMilli(0)
	for range 50 {
		now = now.Add(200 * time.Millisecond)
		c.wanted(&slow, now, 8<<10)
		c.observe(&slow, 200*time.Millisecond, true, now)
	}
	if !c.wanted(&quick, now, 8<<10) {
		t.Error("the slow publisher has taken the sample")
	}
	c.observe(&quick, time.Millisecond, true, now)
	if overdue, _ := c.overdue(&quick, now, now.Add(10*time.Millisecond), 8<<10); !overdue {
		t.Error("the quick publisher's request is not overdue after ten times its usual delay")
	}
}
