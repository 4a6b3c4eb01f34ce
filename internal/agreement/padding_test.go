package agreement

import (
	"fmt"
	"testing"
)

// A circle is four members that hear each other at once. It is indexed by slot, less one.
type circle []*bench

func newCircle() (c circle) {
	for slot := 1; slot <= 4; slot++ {
		c = append(c, newBenchIn(newElectorate(4), slot))
		c[slot-1].hold(1)
	}
	c.pass(func(*bench) {})
	return c
}

// pass lets a moment go by. A member that enters a view writes its view records, and then whatever the test adds.
func (c circle) pass(entered func(*bench)) {
	for _, b := range c {
		b.elapsed += timeout / 20
		b.Advance(b.elapsed)
		if b.Wake(); b.elapsed%(timeout/2) == 0 {
			b.Tick()
		}
	}
	for news := true; news; {
		news = false
		for _, b := range c {
			before := b.Running().View
			if b.sync(); b.Running().View != before {
				b.hold(b.Running().First)
				entered(b)
			}
			for _, to := range c {
				if b.HasNews(to.Slot) {
					to.Hear(b.Slot, b.Update(to.Slot, false))
					news = true
				}
			}
		}
	}
}

// Slot 1 gives one member a long run of records that are then abandoned. That member cannot vote up to their
// size, so every quorum needs slot 1, which signs each view's first ledger and nothing else.
func TestALiarCannotKeepAnHonestMemberFromVoting(t *testing.T) {
	for victim := 2; victim <= 4; victim++ {
		t.Run(fmt.Sprint("slot ", victim), func(t *testing.T) {
			c := newCircle()
			c[victim-1].hold(Window)
			watcher := c[1]
			for watcher.Certified().Size <= watcher.Running().First && watcher.elapsed < 1000*timeout {
				c.pass(func(b *bench) {
					if b.Waiting(0, true); b.Slot != 1 && b.Leader() != 1 {
						b.hold(b.size + 1)
					}
				})
			}
			if watcher.elapsed > 3*timeout {
				t.Errorf("no request was certified for %d timeouts, up to view %d", watcher.elapsed/timeout, watcher.Running().View)
			}
		})
	}
}
