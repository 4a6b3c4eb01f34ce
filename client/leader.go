package client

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

// leaderHint is where requests go first. It decides only their speed.
type leaderHint struct {
	mu       sync.Mutex
	slot     int
	checked  time.Time
	checking bool
}

func (h *leaderHint) get() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.slot
}

func (h *leaderHint) set(slot int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.slot, h.checked, h.checking = slot, time.Now(), false
}

// heardOfLeader takes one broker's word as a reason to ask them all.
func (c *Client) heardOfLeader(slot int) {
	h := &c.leader
	h.mu.Lock()
	defer h.mu.Unlock()
	age := time.Since(h.checked)
	if h.checking || age < leaderCooldown || (slot == h.slot && age < leaderRecheck) {
		return
	}
	h.checking = c.spawn(func() {
		h.set(c.survey(c.ctx, surveyPatience, leaderCooldown, func(s *survey) bool { return s.leader() != 0 }).leader())
	})
}
