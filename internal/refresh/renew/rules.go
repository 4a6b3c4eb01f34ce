package renew

import "github.com/tocsin/tocsin/internal/refresh/journal"

// A health is what the latest look found of one server.
type health string

const (
	// unknown: the hook failed, hung or printed nonsense. That is no reason to count on the server, and none to remove it.
	unknown   health = "unknown"
	healthy   health = "healthy"
	unhealthy health = "unhealthy"
	// lost: the hook did not answer, and the cloud does not show the server running.
	lost health = "lost"
)

func (h health) down() bool { return h == unhealthy || h == lost }

// A census counts the members, of which those that are leaving or joining are not.
type census struct {
	slots, members, healthy int
}

func (c census) majority() bool { return c.healthy > c.slots/2 }

// mayRemove reports whether the service can spare a server that is no longer counted as a member.
func (c census) mayRemove(served bool, h health) bool {
	switch {
	case !served:
		// The service never counted on it, and only needs someone to be told.
		return c.healthy > 0 || c.members == 0
	case h.down():
		return c.majority()
	}
	return c.majority() && c.healthy == c.members
}

// mayJoin keeps a newcomer from founding a second service because the first does not answer.
func (c census) mayJoin() bool { return c.members == 0 || c.healthy > c.members/2 }

func (r *renewer) census() census {
	c := census{slots: r.Members}
	for _, member := range r.withRole(journal.Member) {
		if c.members++; r.sight(member).health == healthy {
			c.healthy++
		}
	}
	return c
}
