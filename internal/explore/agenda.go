package explore

import "time"

// An event is something that is to happen. If it is a broker's, it lapses when that broker crashes.
type event struct {
	at time.Duration
	// order settles ties, first come first.
	order  uint32
	life   uint32
	broker *broker
	do     func()
}

func (e *event) before(other *event) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

// An agenda is a binary heap of events. With container/heap each would be allocated twice more.
type agenda struct {
	events []event
	added  uint32
}

func (a *agenda) add(e event) {
	a.added++
	e.order = a.added
	a.events = append(a.events, e)
	i := len(a.events) - 1
	for ; i > 0 && e.before(&a.events[(i-1)/2]); i = (i - 1) / 2 {
		a.events[i] = a.events[(i-1)/2]
	}
	a.events[i] = e
}

func (a *agenda) next() event {
	size := len(a.events) - 1
	first, last, i := a.events[0], a.events[size], 0
	for child := 1; child < size; i, child = child, 2*child+1 {
		if child+1 < size && a.events[child+1].before(&a.events[child]) {
			child++
		}
		if last.before(&a.events[child]) {
			break
		}
		a.events[i] = a.events[child]
	}
	a.events[i] = last
	a.events = a.events[:size]
	return first
}
