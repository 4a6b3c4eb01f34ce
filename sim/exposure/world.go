package exposure

import (
	"context"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"time"

	"github.com/tocsin/tocsin/refresh/schedule"
)

// never is later than any event. Virtual time is a duration since the start of the run.
const never = time.Duration(math.MaxInt64)

// origin is the planner's date for the start of a run.
var origin = time.Unix(0, 0)

// A server is what the attacker can do to the member in one slot. Times not pending are never.
type server struct {
	absent bool
	born   time.Duration
	target target
	// brokenAt is when a fresh attack succeeds, and retakenAt when reinfection or a known exploit does.
	brokenAt, retakenAt, detectedAt time.Duration
	heldSince                       time.Duration
}

// A target is where a server stands and what it runs.
type target struct {
	image string
	host  int
}

// A replacement is the one under way.
type replacement struct {
	slot        int
	began, ends time.Duration
	target      target
	reinfected  bool
}

// A tally is what one run saw within the horizon.
type tally struct {
	compromised, breached, reduced, booting time.Duration
	firstBreach, oldest                     time.Duration
	replacements                            int
	windows                                 histogram
}

// A world is one run: a clean cluster at time zero, watched until the horizon.
type world struct {
	setup    Setup
	settings schedule.Settings
	// Separate streams let every policy face the same attacks, which sharpens comparisons.
	attacks, luck, planner, cloud *rand.Rand

	now, nextAttack, wake time.Duration
	state                 schedule.State
	servers               []server
	replacing             replacement
	patchedAt             map[target]time.Duration
	held                  int
	tally
}

func newWorld(setup Setup, run uint64) *world {
	stream := func(purpose byte) *rand.Rand {
		seed := [32]byte{16: purpose}
		binary.LittleEndian.PutUint64(seed[0:], setup.Seed)
		binary.LittleEndian.PutUint64(seed[8:], run)
		return rand.New(rand.NewChaCha8(seed)) //nolint:gosec // a run must repeat from its seed
	}
	w := &world{
		setup: setup, settings: setup.settings(),
		attacks: stream(0), luck: stream(1), planner: stream(2), cloud: stream(3),
		servers: make([]server, setup.Brokers), replacing: replacement{ends: never},
		patchedAt: map[target]time.Duration{}, tally: tally{firstBreach: never},
	}
	for slot := range w.servers {
		image, _ := schedule.Place(w.settings, w.state, slot+1)
		w.state.Brokers = append(w.state.Brokers, schedule.Broker{})
		w.join(replacement{slot: slot, target: target{image, w.cloud.IntN(setup.Hosts)}})
	}
	w.nextAttack = exponential(w.attacks, setup.AttackEvery)
	return w
}

// play runs to the horizon, and then on until each intruder who came before it has been evicted or watched
// for a whole horizon. Stopping at the horizon would cut long windows short more often than short ones.
func (w *world) play(ctx context.Context, untilFirstBreach bool) error {
	for steps := 0; ; steps++ {
		if steps%4096 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		next := w.nextEvent()
		w.advance(next)
		if untilFirstBreach && (w.firstBreach != never || next >= w.setup.Horizon) {
			return nil
		}
		if next >= w.setup.Horizon && !w.stillWatching() {
			break
		}
		w.step()
	}
	for slot := range w.servers {
		w.closeWindow(&w.servers[slot])
	}
	return nil
}

func (w *world) nextEvent() time.Duration {
	next := min(w.nextAttack, w.wake, w.replacing.ends)
	for i := range w.servers {
		s := &w.servers[i]
		next = min(next, s.brokenAt, s.retakenAt, s.detectedAt)
	}
	return next
}

// advance charges the time until the next event to the state that the cluster is in.
func (w *world) advance(to time.Duration) {
	end := min(to, w.setup.Horizon)
	if span := end - w.now; span > 0 {
		if w.held > 0 {
			w.compromised += span
		}
		if w.held > w.setup.Faults() {
			w.breached += span
			w.firstBreach = min(w.firstBreach, w.now)
		}
		switch {
		case w.replacing.ends == never:
		case w.setup.Policy == DeleteFirst:
			w.reduced += span
		default:
			w.booting += span
			w.reduced += max(0, end-max(w.now, w.replacing.ends-w.setup.Handover))
		}
		for i := range w.servers {
			if !w.servers[i].absent {
				w.oldest = max(w.oldest, end-w.servers[i].born)
			}
		}
	}
	w.now = to
}

func (w *world) stillWatching() bool {
	for i := range w.servers {
		if since := w.servers[i].heldSince; since < w.setup.Horizon && w.now-since < w.setup.Horizon {
			return true
		}
	}
	return false
}

// step handles everything that happens at w.now.
func (w *world) step() {
	if w.replacing.ends == w.now {
		w.finishReplacement()
	}
	if w.nextAttack == w.now {
		w.attack()
	}
	for slot := range w.servers {
		w.intrude(slot)
	}
	if w.wake == w.now {
		w.plan()
	}
}

func (w *world) plan() {
	w.state.Now = origin.Add(w.now)
	decision := schedule.Plan(w.settings, w.state, w.planner)
	w.state.Turn, w.wake = decision.Turn, never
	if decision.Slot != 0 {
		w.startReplacement(decision.Slot-1, decision.Image)
	} else if !decision.Wake.IsZero() {
		w.wake = decision.Wake.Sub(origin)
	}
}

func (w *world) startReplacement(slot int, image string) {
	host := w.servers[slot].target.host
	if w.setup.Hosts > 1 {
		host = (host + 1 + w.cloud.IntN(w.setup.Hosts-1)) % w.setup.Hosts
	}
	quicker := time.Duration(w.cloud.Int64N(int64(w.setup.BootMax-w.setup.BootMin) + 1))
	w.replacing = replacement{slot: slot, began: w.now, ends: w.now + w.setup.longestReplacement() - quicker, target: target{image, host}}
	if w.setup.Policy == DeleteFirst {
		w.retire(slot)
	}
}

func (w *world) finishReplacement() {
	if w.setup.Policy != DeleteFirst {
		w.retire(w.replacing.slot)
	}
	w.join(w.replacing)
	w.replacing.ends, w.wake = never, w.now
}

func (w *world) retire(slot int) {
	s := &w.servers[slot]
	if s.heldSince != never {
		w.closeWindow(s)
		w.held--
		w.replacing.reinfected = w.luck.Float64() < w.setup.Reinfect
	}
	if w.now < w.setup.Horizon {
		w.replacements++
	}
	*s = server{absent: true, brokenAt: never, retakenAt: never, detectedAt: never, heldSince: never}
}

func (w *world) join(r replacement) {
	s := server{born: r.began, target: r.target, brokenAt: never, retakenAt: never, detectedAt: never, heldSince: never}
	if retaken := w.now + w.setup.ReinfectAfter; r.reinfected || retaken < w.patchedAt[w.weakness(r.target)] {
		s.retakenAt = retaken
	}
	w.servers[r.slot] = s
	w.state.Brokers[r.slot] = schedule.Broker{Slot: r.slot + 1, Born: origin.Add(r.began), Image: r.target.image}
}

func (w *world) closeWindow(s *server) {
	if s.heldSince < w.setup.Horizon {
		w.windows.add(w.now-s.heldSince, w.setup.Horizon)
	}
}
