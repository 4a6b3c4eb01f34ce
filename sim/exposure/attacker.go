package exposure

import (
	"math/rand/v2"
	"time"

	"github.com/tocsin/tocsin/refresh/schedule"
)

// attack starts on a random slot. Of several attacks on one server, the first to finish counts.
func (w *world) attack() {
	s := &w.servers[w.attacks.IntN(len(w.servers))]
	needs := exponential(w.attacks, w.setup.BreakIn)
	if w.setup.BreakInTime == Fixed {
		needs = w.setup.BreakIn
	}
	if !s.absent {
		s.brokenAt = min(s.brokenAt, w.now+needs)
	}
	w.nextAttack = w.now + exponential(w.attacks, w.setup.AttackEvery)
}

// intrude handles the break-ins and detections that are due in a slot.
func (w *world) intrude(slot int) {
	s := &w.servers[slot]
	if s.brokenAt == w.now {
		s.brokenAt = never
		w.take(s)
		if w.setup.Reach != OneServer {
			w.spread(w.weakness(s.target))
		}
	}
	if s.retakenAt == w.now {
		s.retakenAt = never
		w.take(s)
	}
	if s.detectedAt == w.now {
		s.detectedAt = never
		w.state.Brokers[slot].Suspicion = schedule.Suspected
		if w.replacing.ends == never {
			w.wake = w.now
		}
	}
}

func (w *world) take(s *server) {
	if s.heldSince != never {
		return
	}
	s.heldSince = w.now
	w.held++
	if w.luck.Float64() < w.setup.Detect {
		s.detectedAt = w.now + exponential(w.luck, w.setup.DetectAfter)
	}
}

func (w *world) spread(weakness target) {
	w.patchedAt[weakness] = w.now + w.setup.ExploitLife
	for i := range w.servers {
		if s := &w.servers[i]; !s.absent && w.weakness(s.target) == weakness {
			w.take(s)
		}
	}
}

// weakness keeps the part of a target that one exploit depends on.
func (w *world) weakness(t target) target {
	if w.setup.Reach == WholeHost {
		return target{host: t.host}
	}
	return target{image: t.image}
}

// exponential cuts off draws that lie far beyond any run, so that adding one to the time cannot overflow.
func exponential(random *rand.Rand, mean time.Duration) time.Duration {
	return time.Duration(min(random.ExpFloat64()*float64(mean), float64(4*longestTime)))
}
