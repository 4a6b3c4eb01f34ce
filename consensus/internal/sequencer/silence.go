package sequencer

import (
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/tocsin/tocsin/internal/wait"
)

// A leader with nothing to order says so in a heartbeat, and then rests: it beats every restingBeat
// timeouts, and is missed after restingPatience. The next entry ends the rest, and so does a closed connection.
const (
	restingBeat     = 2
	restingPatience = 3
)

// A rest is a leader's word that its log ends at index. Naming the index
// lets both ends agree on when it is over, in whatever order their messages arrive.
type rest struct {
	mu          sync.Mutex
	leader      int
	term, index uint64
}

func (r *rest) begin(leader int, term, index uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leader, r.term, r.index = leader, term, index
}

func (r *rest) endIfLedBy(slot int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leader == slot {
		r.index = 0
	}
}

func (s *Sequencer) lasts(r *rest) bool {
	term, last := s.Term(), s.Log.Last()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.term == term && r.index == last
}

// patience is how long the other end of a rest may be silent.
func (s *Sequencer) patience(r *rest) time.Duration {
	if s.lasts(r) {
		return restingPatience * s.lease
	}
	return s.lease
}

// Disconnected says that a member's connection has closed, which is how a process that dies is first noticed.
func (s *Sequencer) Disconnected(slot int) {
	s.links[slot].rest.endIfLedBy(s.Slot)
	s.rest.endIfLedBy(slot)
	s.stir()
}

// awaitHeartbeat reports whether a follower needs the heartbeat that Raft has for it.
// Raft would send ten a timeout, even beside a stream of entries.
func (s *Sequencer) awaitHeartbeat(link *link) bool {
	if s.lasts(&link.rest) {
		// All links wake together, and often enough to renew Raft's lease.
		step := s.lease / 2
		s.pause(time.Until(time.Now().Truncate(step).Add(step)))
	} else {
		s.pause(s.lease/3 - link.sinceHeard())
	}
	if s.lasts(&link.rest) {
		return link.sinceHeard() >= restingBeat*s.lease-s.lease/2
	}
	return link.sinceHeard() >= s.lease/3
}

// hearRest keeps Raft's own timer from running out before the watchdog's.
func (s *Sequencer) hearRest(leader int, term, index uint64) {
	s.rest.begin(leader, term, index)
	s.setTimeouts(restingPatience * s.lease)
}

func (s *Sequencer) setTimeouts(timeout time.Duration) {
	settings := s.raft.ReloadableConfig()
	settings.HeartbeatTimeout, settings.ElectionTimeout = timeout, timeout
	_ = s.raft.ReloadConfig(settings) // Nothing from the lease upward is out of Raft's bounds.
}

// nudge makes a follower check its leader's silence now. Raft does so when its timeout is lowered.
func (s *Sequencer) nudge() {
	s.setTimeouts(s.lease + time.Nanosecond)
	s.setTimeouts(s.lease)
}

// stir has the watchdog look again, since a rest may have ended.
func (s *Sequencer) stir() { wait.Signal(s.stirred) }

// watch follows who leads. It also notices a silent leader as soon as its
// patience is over, where Raft's own random timer takes up to three times that.
func (s *Sequencer) watch(observations <-chan raft.Observation) {
	timer := time.NewTimer(s.lease)
	defer timer.Stop()
	for {
		_, id := s.raft.LeaderWithID()
		if slot := int32(slotOf(id)); s.leader.Swap(slot) != slot {
			if int(slot) == s.Slot {
				// Raft spaces a leader's heartbeats by this, and it may still be that of a rest.
				s.setTimeouts(s.lease)
			}
			s.log.wake()
			s.Host.LeaderChanged()
		}
		select {
		case <-s.ctx.Done():
			return
		case <-observations:
		case <-s.stirred:
			if s.Leader() != 0 {
				timer.Reset(s.checkSilence())
			}
		case <-timer.C:
			timer.Reset(s.checkSilence())
		}
	}
}

// checkSilence returns when to check again.
func (s *Sequencer) checkSilence() time.Duration {
	left := s.patience(&s.rest) - time.Since(s.raft.LastContact())
	switch {
	case left > 0:
		return left
	case s.raft.State() == raft.Leader:
		return s.lease
	case s.raft.State() == raft.Follower:
		s.nudge()
	default:
		s.setTimeouts(s.lease)
	}
	return s.lease / 2
}
