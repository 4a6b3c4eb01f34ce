package explore

import (
	"time"

	"github.com/tocsin/tocsin/internal/agreement"
)

// Faults at random times seldom fall between two steps of a protocol. So most are set off by those steps themselves.

// A moment is a step that may tempt fate: signing a statement of some kind, or what follows here.
type moment int

const (
	aboutToStore = moment(agreement.Confirm) + 1 + iota
	moments
)

// weather is how the network and the disks behave. Each figure of chance means one in so many, and 0 never.
type weather struct {
	stormy bool
	// hears[slot] holds those whose messages get through to it. forecast counts its changes.
	hears    []slots
	forecast int
	// pause is how long a broker may gather news before it sends.
	delay, disk, pause                  time.Duration
	lost, repeated, late, slowDisk      int
	fullBlocks, crashes, misfortunesDue int
	tempts                              [moments]int
}

func (w *world) beginStorm() {
	delay := pick(w, timeout/100, timeout/50, timeout/25)
	w.weather = weather{
		stormy: true, hears: make([]slots, w.size+1), delay: delay, disk: pick(w, delay/4, delay, 2*delay), pause: pick(w, delay/4, delay),
		lost: pick(w, 0, 0, 30, 8), repeated: pick(w, 0, 20), late: pick(w, 0, 30, 8), slowDisk: pick(w, 0, 0, 10),
		fullBlocks: pick(w, 0, 0, 0, 0, 1, 2), crashes: pick(w, 0, 4, 2), misfortunesDue: 4 + w.random.IntN(16),
	}
	for moment := range w.weather.tempts {
		w.weather.tempts[moment] = pick(w, 0, 0, 4, 2, 1) * w.size
	}
	w.clear()
	length := w.about(pick(w, timeout, 2*timeout, 2*timeout, 4*timeout))
	for range 2 + w.random.IntN(6) {
		w.after(w.upTo(length), func() { w.clients.publish(pick(w, w.honest...)) })
	}
	for range w.random.IntN(4) {
		w.after(w.upTo(length), w.provoke)
	}
	for range w.random.IntN(3) {
		w.after(w.upTo(length), func() { w.misfortune(pick(w, w.honest...)) })
	}
	for range pick(w, 0, 0, 0, 0, 1, 2, 4) {
		w.after(w.upTo(length), func() { w.attemptHandover(pick(w, timeout/4, timeout, 4*timeout)) })
	}
	if w.oneIn(5) {
		w.after(length, w.wedge)
	} else {
		w.after(length, w.beginCalm)
	}
}

func (w *world) tempt(b *broker, at moment) {
	if w.weather.stormy && w.weather.misfortunesDue > 0 && w.oneIn(w.weather.tempts[at]) {
		w.weather.misfortunesDue--
		w.after(pick(w, 0, w.upTo(2*w.weather.delay)), func() { w.misfortune(b) })
	}
}

func (w *world) misfortune(b *broker) {
	switch {
	case !w.weather.stormy:
	case w.oneIn(w.weather.crashes):
		b.crash()
		w.after(w.upTo(pick(w, w.weather.delay, w.weather.delay, timeout)), b.start)
	case w.oneIn(12):
		b.frozenUntil = w.now + w.upTo(timeout)
		w.note("%v freezes", b)
	case w.oneIn(4):
		w.provoke()
	default:
		w.partition(b.slot)
		if w.oneIn(2) {
			w.provoke()
		}
	}
}

// provoke has some honest members object to the leader, as they may for reasons that the rules do not see.
func (w *world) provoke() {
	objectors, cause := w.mostSlots(), pick(w, agreement.LongLog, agreement.Censoring, agreement.Misbehaving)
	for _, b := range w.honest {
		if objectors.has(b.slot) {
			b.later(0, func() { b.core.Object(cause) })
		}
	}
}

func (w *world) partition(around int) {
	side, shape := pick(w, only(around), only(w.anySlot()), w.anySlots()), w.random.IntN(4)
	w.note("the network cuts %s %v", [...]string{"off", "what is said by", "what is said to", "all but what is said to"}[shape], side)
	for slot := 1; slot <= w.size; slot++ {
		heard := [...]slots{^side, ^side, w.everyone, 0}
		if side.has(slot) {
			heard = [...]slots{side, w.everyone, side, w.everyone}
		}
		w.weather.hears[slot] = heard[shape] | only(slot)
	}
	w.liars.chooseFavourites()
	w.weather.forecast++
	forecast := w.weather.forecast
	w.after(w.about(pick(w, 3*w.weather.delay, 10*w.weather.delay, 2*timeout)), func() {
		if w.weather.forecast == forecast && w.weather.stormy {
			w.note("the network heals")
			w.clear()
		}
	})
}

// clear ends a partition. Sometimes the connections are made anew, and otherwise what was lost stays lost until a tick.
func (w *world) clear() {
	reconnect := !w.oneIn(3)
	for _, b := range w.honest {
		for slot := 1; slot <= w.size && reconnect && b.core != nil; slot++ {
			if !w.weather.hears[slot].has(b.slot) {
				b.connected &^= only(slot)
				b.send()
			}
		}
	}
	for slot := range w.weather.hears {
		w.weather.hears[slot] = w.everyone
	}
}

func (w *world) latency() time.Duration {
	if w.oneIn(w.weather.late) {
		return w.upTo(pick(w, 10*w.weather.delay, 2*timeout))
	}
	return w.about(w.weather.delay)
}

func (w *world) diskDelay() time.Duration {
	if w.oneIn(w.weather.slowDisk) {
		return w.upTo(timeout / 2)
	}
	return w.about(w.weather.disk)
}

// transmit carries a message. One that is late may reach a later life of its receiver.
func (w *world) transmit(from int, to *broker, receive func()) {
	if !to.audience.has(from) || !w.weather.hears[to.slot].has(from) || w.oneIn(w.weather.lost) {
		return
	}
	to.later(w.latency(), receive)
	if w.oneIn(w.weather.repeated) {
		w.after(w.upTo(2*timeout), func() { to.later(0, receive) })
	}
}

// disconnect tells a broker that its connection with a slot has closed.
func (w *world) disconnect(slot int, b *broker) {
	if b.slot != slot {
		w.transmit(slot, b, func() {
			b.core.Lost(slot)
			b.connected &^= only(slot)
		})
	}
}
