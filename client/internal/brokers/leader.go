package brokers

import (
	"sync"
	"time"
)

const (
	// leaderRecheck is how long a busy client goes without asking who leads: a deposed liar would not say.
	leaderRecheck = 5 * time.Second
	// leaderCooldown bounds how often a broker's hints can make the client ask.
	leaderCooldown = 100 * time.Millisecond
)

// LeaderHint is where requests go first. It decides only their speed.
type LeaderHint struct {
	mu       sync.Mutex
	slot     int
	checked  time.Time
	checking bool
}

// Get returns the slot, or 0.
func (h *LeaderHint) Get() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.slot
}

// Set takes what a survey has found.
func (h *LeaderHint) Set(slot int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.slot, h.checked, h.checking = slot, time.Now(), false
}

// HeardOfLeader takes one broker's word as a reason to ask them all.
func (c *Set) HeardOfLeader(slot int) {
	h := &c.Leader
	h.mu.Lock()
	defer h.mu.Unlock()
	age := time.Since(h.checked)
	if h.checking || age < leaderCooldown || (slot == h.slot && slot != 0 && age < leaderRecheck) {
		return
	}
	h.checking = c.Spawn(func() {
		h.Set(c.Survey(c.ctx, SurveyTimeout, leaderCooldown, func(s *Survey) bool { return s.Leader() != 0 }).Leader())
	})
}
