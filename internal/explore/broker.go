package explore

import (
	"fmt"
	"time"

	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/signing"
)

// A broker models the owner of an [agreement.Member]. It is an honest member, or one face of a liar.
type broker struct {
	*world
	slot   int
	isFace bool
	// audience is whom it hears and speaks to.
	audience slots
	// life counts its crashes. A wedged broker is down for good, and so is one that has gone on to the next roster.
	life                   uint32
	isWedged, hasSucceeded bool
	// signedUpTo is the judge's note of the greatest size that it has witnessed.
	signedUpTo uint64

	disk
	memory
}

// disk is what outlives a crash.
type disk struct {
	promise agreement.Promise
	ledger  *ledger
	// floor is the greatest part of the ledger that is known to be certified, or to be a base.
	floor *ledger
	// certificate is stored along with other things, so it may be behind.
	certificate agreement.Quorum
	// log is all that it has ordered in the last view that it led.
	log *ledger
}

type memory struct {
	// core is nil while the broker is down.
	core              *agreement.Member
	born, frozenUntil time.Duration
	// shown is the certified ledger, as clients see it.
	shown *ledger
	// offered is the latest that the leader has sent.
	offered                             *ledger
	storing, writing, fetching, sending bool
	alarmAt                             time.Duration
	// chased is the size that it has last set out to fetch without waiting for a tick.
	chased uint64
	// objectedTo is one more than the last view that it was seen to object to.
	objectedTo uint64
	// connected holds the peers that have had a first update.
	connected slots
	// waiting holds its own clients' requests, and inbox those that it has been given to order.
	waiting    []heldRequest
	inbox      requests
	challenges []heldChallenge
	// pausedBy holds the refreshers that wait for its answer.
	pausedBy []*attempt
}

func (w *world) addBroker(slot int, audience slots) *broker {
	b := &broker{world: w, slot: slot, isFace: w.faulty.has(slot), audience: audience}
	b.disk = disk{promise: w.roster.FirstPromise(), ledger: w.origin, floor: w.origin}
	w.brokers[slot] = append(w.brokers[slot], b)
	w.after(0, b.start)
	return b
}

func (b *broker) String() string {
	if b.isFace {
		return fmt.Sprintf("liar %d", b.slot)
	}
	return fmt.Sprintf("broker %d", b.slot)
}

// later is for events of this life of the broker. The member's clock is advanced before each, and it reacts after.
func (b *broker) later(delay time.Duration, do func()) {
	b.agenda.add(event{at: b.now + delay, broker: b, life: b.life, do: do})
}

func (b *broker) start() {
	if b.core != nil || b.isWedged {
		return
	}
	b.life++
	b.memory = memory{born: b.now, shown: b.origin}
	b.core = agreement.New(agreement.Config{
		Roster: b.roster, Slot: b.slot, Timeout: timeout, Sign: b.signOwn,
		Holds: func(tree signing.Tree) (bool, bool) { return b.ledger.startsWith(tree), false },
	}, b.promise, b.ledger.Size)
	if b.certificate.Wire != nil {
		b.shown = b.find(b.certificate.Tree)
		b.core.RecallCertificate(b.certificate.Wire)
	}
	b.core.Held(b.ledger.Tree, b.ledger.view)
	b.react()
	b.later(b.upTo(timeout/2), b.tick)
	if b.life > 1 {
		b.note("%v restarts with %v", b, b.ledger)
		b.clients.challenge()
	}
}

func (b *broker) crash() {
	if b.core == nil {
		return
	}
	b.note("%v stops", b)
	b.reachIf(!b.isWedged && b.changing(), crashedMidChange)
	b.reachIf(!b.isWedged && (b.storing || b.writing), crashedUnsynced)
	b.life++
	b.memory = memory{shown: b.origin}
	for _, peer := range b.honest {
		b.disconnect(b.slot, peer)
	}
}

func (b *broker) changing() bool { return b.promise.Target != b.promise.Running.View }

func (b *broker) signOwn(statement agreement.Statement) []byte {
	if !b.isFace {
		b.judge.signed(b, statement)
		b.tempt(b, moment(statement.Kind))
		b.liars.stir()
	}
	return b.sign(b.slot, statement)
}

func (b *broker) tick() {
	b.core.Tick()
	if b.core.Lagging() {
		b.fetch()
	}
	b.forward()
	b.offer()
	b.askForRoster()
	if accusations := b.core.Accusations(); !b.isFace {
		b.judge.accused(b, accusations, b.core.Proofs())
	}
	b.later(timeout/2, b.tick)
}

// react does whatever the member now asks of its owner.
func (b *broker) react() {
	if certificate := b.core.Certified(); certificate.Size > b.shown.Size {
		b.shown = b.find(certificate.Tree)
		b.dropCertified()
		if !b.isFace {
			b.judge.shows(b, certificate)
			b.answerChallenges()
			b.expectOfAll(b.shown)
			b.checkRound()
		}
	}
	if !b.isFace {
		b.checkObjection()
		b.open()
	}
	b.answerPauses()
	b.store()
	b.order()
	b.grow()
	if wanted, _ := b.core.Wanted(); wanted.Size > b.chased && !b.fetching && b.core.Lagging() {
		b.chased = wanted.Size
		b.fetch()
	}
	b.send()
	if alarm := b.core.Alarm(); alarm != 0 && (b.alarmAt <= b.now || b.now+alarm < b.alarmAt) {
		b.alarmAt = b.now + alarm
		b.later(alarm, b.core.Wake)
	}
}

func (b *broker) store() {
	if b.storing || !b.core.MustSync() {
		return
	}
	promise, _ := b.core.Unsynced()
	certificate, shown := b.core.Certified(), b.shown
	b.storing = true
	b.later(b.diskDelay(), func() {
		before := b.promise
		b.storing, b.promise = false, promise
		if certificate.Size > b.certificate.Size {
			b.certificate, b.floor = certificate, longer(b.floor, shown)
		}
		if !b.isFace {
			b.judge.stores(b, &before, &promise)
		}
		entering := promise.Cuts() != before.Cuts()
		if entering {
			b.cutBack()
		}
		if promise.Wish != before.Wish && !b.isFace {
			b.note("%v wishes for view %d", b, promise.Wish)
			b.liars.stir()
		}
		b.core.Synced(promise)
		if entering {
			b.core.Held(b.ledger.Tree, b.ledger.view)
			b.forward()
			if b.ledger.Size < promise.Running.Base.Size {
				b.fetch()
			}
		}
	})
	if !b.isFace {
		b.tempt(b, aboutToStore)
	}
}

func (b *broker) cutBack() {
	before, start := b.ledger, b.promise.Running
	if b.ledger.startsWith(start.Base) {
		b.floor = longer(b.floor, b.find(start.Base))
	}
	b.ledger, b.offered, b.inbox, b.chased = b.floor, nil, 0, 0
	if !b.isFace {
		b.note("%v runs view %d under %d, and keeps %v of %v", b, start.View, b.leaderOf(start.View), b.ledger, before)
		b.reachIf(b.ledger != before, rolledBack)
		b.reachIf(b.promise.Spent >= start.First, voteWithheld)
		b.reachIf(b.promise.Withdrawn > start.View, withdrew)
		b.judge.cutBack(b)
	}
}

// grow adds the view records or the leader's next block, if it may.
func (b *broker) grow() {
	if b.writing {
		return
	}
	from, start := b.ledger, &b.promise.Running
	var next *ledger
	if from.Tree == start.Base {
		next = b.firstOf(*start)
	} else if next = b.offered.blockAfter(from); next == nil || from.view != start.View || next.view != start.View || from.Size < start.First {
		return
	} else if room := b.core.Room(); next.Size-from.Size > room {
		b.reachIf(room > 0, windowFilled)
		return
	}
	view, cuts := start.View, b.promise.Cuts()
	b.writing = true
	b.core.Working()
	b.later(b.diskDelay(), func() {
		b.writing = false
		b.core.Worked(1, false)
		if b.ledger == from && b.promise.Cuts() == cuts {
			b.ledger = next
			b.core.Held(next.Tree, view)
		}
	})
}

// fetch gets the wanted ledger, which its root vouches for, whoever gives it.
func (b *broker) fetch() {
	tree, certified := b.core.Wanted()
	if b.fetching || tree.Size <= b.ledger.Size {
		return
	}
	wanted, view, cuts := b.find(tree), b.promise.Running.View, b.promise.Cuts()
	b.fetching = true
	b.later(b.latency()+b.latency()+b.diskDelay(), func() {
		b.fetching = false
		switch {
		case b.promise.Cuts() != cuts || wanted.Size <= b.ledger.Size || !b.canFetch(wanted):
		case !wanted.startsWith(b.ledger.Tree):
			b.note("%v cannot fetch %v on top of %v", b, wanted, b.ledger)
			b.core.Forked()
		default:
			b.note("%v fetches %v", b, wanted)
			b.reachIf(!certified && !b.isFace, baseFetched)
			b.reachIf(wanted.view > view && !b.isFace, laterViewFetched)
			b.ledger, b.floor = wanted, wanted
			b.core.Held(wanted.Tree, wanted.view)
		}
	})
}

// canFetch needs an honest member that holds the ledger, unless it suits the liars to give it.
func (b *broker) canFetch(wanted *ledger) bool {
	if b.weather.stormy && b.faulty != 0 && b.liars.use(replay) && wanted.view > b.promise.Running.View {
		return true
	}
	for _, source := range b.honest {
		if source.core != nil && b.weather.hears[b.slot].has(source.slot) && source.ledger.startsWith(wanted.Tree) {
			return true
		}
	}
	return false
}

// send tells the peers its news after a moment, in which more may come.
func (b *broker) send() {
	for slot := 1; slot <= b.size && !b.sending; slot++ {
		if b.owesUpdate(slot) {
			b.sending = true
			b.later(b.upTo(b.weather.pause), b.sendNow)
		}
	}
}

func (b *broker) owesUpdate(slot int) bool {
	return slot != b.slot && len(b.brokers[slot]) > 0 && b.audience.has(slot) && (!b.connected.has(slot) || b.core.HasNews(slot))
}

func (b *broker) sendNow() {
	b.sending = false
	for slot := 1; slot <= b.size; slot++ {
		if b.owesUpdate(slot) {
			update := b.core.Update(slot, !b.connected.has(slot))
			if b.connected |= only(slot); update.Share != nil && !b.isFace {
				b.judge.gaveShare(b, update.Share)
			}
			for _, peer := range b.brokers[slot] {
				b.transmit(b.slot, peer, func() { peer.core.Hear(b.slot, update) })
			}
		}
	}
}
