package explore

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"time"

	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/signing"
)

const (
	// timeout is the brokers' own. All other spans of time are measured by it.
	timeout = 100 * time.Millisecond
	// mostEvents in one timeout end a schedule whose messages breed while no time passes.
	mostEvents = 30_000
	traceLines = 40
)

// slots is a set of slots.
type slots uint16

func only(slot int) slots         { return 1 << slot }
func (s slots) has(slot int) bool { return s&only(slot) != 0 }
func (s slots) count() int        { return bits.OnesCount16(uint16(s)) }

func (s slots) list() (list []int) {
	for ; s != 0; s &= s - 1 {
		list = append(list, bits.TrailingZeros16(uint16(s)))
	}
	return list
}

func (s slots) String() string { return fmt.Sprint(s.list()) }

// An outcome is what is left of a schedule.
type outcome struct {
	digest  uint64
	reached uint64
	failure *Failure
}

// A world is one schedule while it runs.
type world struct {
	outcome
	seed   uint64
	random *rand.Rand
	now    time.Duration
	agenda agenda
	// busy counts the events of the current timeout.
	busy int
	over bool

	size, faults, quorum int
	everyone, faulty     slots
	roster               agreement.Roster
	// origin is the ledger that the epoch begins with, and ledgers holds all by their hash.
	origin  *ledger
	ledgers map[uint64]*ledger
	// successors holds the rosters that have been offered, by name.
	successors map[signing.Hash]*successor
	// brokers is indexed by slot. An honest slot has one, and a faulty slot one for each of its faces.
	brokers [][]*broker
	honest  []*broker

	weather weather
	judge   judge
	liars   liars
	clients clients
	calm    calm

	tracing bool
	trace   []string
}

func newWorld(seed uint64, tracing bool) *world {
	return &world{seed: seed, random: rand.New(rand.NewPCG(seed, mix(seed))), tracing: tracing} //nolint:gosec // It must replay.
}

// play runs the schedule of a seed to its end, or to its first violation.
func play(seed uint64, tracing bool) (result outcome) {
	w := newWorld(seed, tracing)
	defer func() {
		if cause := recover(); cause != nil {
			w.fail("panic", "%v", cause)
		}
		result = w.outcome
	}()
	w.populate()
	w.beginStorm()
	for !w.over {
		w.step()
	}
	return w.outcome
}

func (w *world) populate() {
	w.faults = pick(w, 1, 1, 1, 1, 2)
	w.size, w.quorum = 3*w.faults+1, 2*w.faults+1
	w.everyone = only(w.size+1) - 2
	for liars := pick(w, w.faults, w.faults, w.faults, w.random.IntN(w.faults+1)); w.faulty.count() < liars; {
		w.faulty |= only(w.anySlot())
	}
	w.ledgers, w.successors = map[uint64]*ledger{}, map[signing.Hash]*successor{}
	w.origin = w.extend(&ledger{}, 0, pick[uint64](w, 0, 7), 0, 0)
	roster := &signing.Roster{Hash: signing.Hash{1}, Semantics: agreement.ViewSemantics, Leader: w.anySlot(), Base: w.origin.Tree}
	if w.oneIn(40) {
		roster.Semantics = 1
	}
	w.reachIf(roster.Semantics == 1, withoutViews)
	w.reachIf(w.size == 7, sevenBrokers)
	key := new(signing.PublicKey)
	for slot := 1; slot <= w.size; slot++ {
		roster.Members = append(roster.Members, signing.Member{Slot: slot, SigningKey: key})
	}
	w.roster = agreement.Roster{Roster: roster, Verify: w.verify}
	w.judge, w.clients = newJudge(w), clients{world: w}
	w.brokers = make([][]*broker, w.size+1)
	for _, slot := range (w.everyone &^ w.faulty).list() {
		w.honest = append(w.honest, w.addBroker(slot, w.everyone))
	}
	w.recruitLiars()
}

func (w *world) step() {
	e := w.agenda.next()
	if w.busy++; e.at/timeout != w.now/timeout {
		w.busy = 0
	}
	w.now, w.digest = e.at, mix(w.digest, uint64(e.at), uint64(e.order))
	switch b := e.broker; {
	case w.busy > mostEvents:
		w.fail("progress", "the brokers never come to rest")
	case b == nil:
		e.do()
	case b.core == nil || b.life != e.life:
	case w.now < b.frozenUntil:
		e.at = b.frozenUntil
		w.agenda.add(e)
	default:
		b.core.Advance(w.now - b.born)
		if e.do(); b.core != nil {
			b.react()
		}
	}
}

func (w *world) after(delay time.Duration, do func()) { w.agenda.add(event{at: w.now + delay, do: do}) }

// leaderOf is the slot whose blocks count in a view.
func (w *world) leaderOf(view uint64) int {
	return int((uint64(w.roster.Leader-1)+view%uint64(w.size))%uint64(w.size)) + 1
}

func (w *world) reachIf(condition bool, reached state) {
	if condition {
		w.reached |= 1 << reached
	}
}

func (w *world) note(format string, args ...any) {
	if w.tracing {
		w.trace = append(w.trace, fmt.Sprintf("%9.3f ms  ", w.now.Seconds()*1000)+fmt.Sprintf(format, args...))
	}
}

func (w *world) fail(property, format string, args ...any) {
	if w.failure != nil {
		return
	}
	w.over = true
	w.failure = &Failure{
		Seed: w.seed, Property: property, Detail: fmt.Sprintf(format, args...), Trace: w.trace[max(0, len(w.trace)-traceLines):],
		Setting: fmt.Sprintf("%d brokers, semantics %d, timeout %v, first leader %d, %v", w.size, w.roster.Semantics, timeout, w.roster.Leader, &w.liars),
	}
}

func (w *world) oneIn(n int) bool { return n > 0 && w.random.IntN(n) == 0 }
func (w *world) upTo(most time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(most) + 1))
}
func (w *world) about(span time.Duration) time.Duration { return span/2 + w.upTo(span) }
func (w *world) anySlot() int                           { return 1 + w.random.IntN(w.size) }
func (w *world) anySlots() slots                        { return slots(w.random.Uint32()) & w.everyone }

// mostSlots holds each slot three times in four.
func (w *world) mostSlots() slots {
	half := w.anySlots()
	return half | w.anySlots()
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

// pickRecent favours the end of a list, which must not be empty.
func pickRecent[T any](w *world, choices []T) T {
	i := len(choices) - 1
	for i > 0 && w.oneIn(2) {
		i--
	}
	return choices[i]
}

// mix is a quick hash. It need not withstand anyone, since the liars of the model do not search for collisions.
func mix(numbers ...uint64) uint64 {
	hash := uint64(seedStride)
	for _, number := range numbers {
		hash = (hash ^ number) * 0xbf58476d1ce4e5b9
		hash ^= hash >> 29
	}
	return hash
}
