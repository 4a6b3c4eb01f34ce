package explore

import "github.com/tocsin/tocsin/internal/agreement"

// The sequencer stands for Raft, of which the rules assume nothing. An honest leader
// keeps one log, whose blocks may be lost or late. A liar gives anyone any blocks.

// blockSize is mostly small, but in some schedules two blocks fill the window.
func (w *world) blockSize() uint64 {
	if w.oneIn(w.weather.fullBlocks) {
		return agreement.Window / 2
	}
	return pick[uint64](w, 1, 1, 1, 2)
}

// forward passes the requests that wait here to the leader.
func (b *broker) forward() {
	if len(b.waiting) == 0 {
		return
	}
	view, held := b.promise.Running.View, b.held()
	for _, leader := range b.brokers[b.leaderOf(view)] {
		if !leader.isFace || !b.liars.mistreats(b, censor) {
			b.transmit(b.slot, leader, func() {
				if leader.promise.Running.View == view {
					leader.inbox |= held
				}
			})
		}
	}
}

func (b *broker) leads() bool { return b.leaderOf(b.promise.Running.View) == b.slot }

// order makes a block of the requests that the leader has been given, once it has applied its last.
func (b *broker) order() {
	start := &b.promise.Running
	fresh := b.inbox &^ b.ledger.requests
	if fresh == 0 || !b.core.MayPropose() || b.ledger.view != start.View || b.ledger.Size < start.First {
		return
	}
	if b.log != nil && b.log.view == start.View && b.log.Size > b.ledger.Size {
		return
	}
	b.log = b.extend(b.ledger, start.View, b.blockSize(), fresh, uint64(b.audience))
	b.note("%v orders %v", b, b.log)
	b.offer()
}

// offer sends the log to those who lack some of it.
func (b *broker) offer() {
	if b.log == nil || b.log.view != b.promise.Running.View || !b.leads() {
		return
	}
	b.offered = b.log
	for _, slot := range (b.audience &^ only(b.slot)).list() {
		for _, follower := range b.brokers[slot] {
			switch log := b.log; {
			case follower.ledger.Size >= log.Size || b.isFace && b.liars.mistreats(follower, starve):
			case b.isFace && b.liars.mistreats(follower, fork):
				b.give(b.slot, follower, b.extend(follower.ledger, log.view, log.Size-follower.ledger.Size, 0, 1))
			default:
				b.give(b.slot, follower, log)
			}
		}
	}
}

func (w *world) give(leader int, follower *broker, log *ledger) {
	w.transmit(leader, follower, func() {
		if log.view == follower.promise.Running.View && (follower.offered == nil || !follower.offered.startsWith(log.Tree)) {
			follower.offered = log
		}
	})
}
