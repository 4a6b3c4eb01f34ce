// Package fleet decides about the servers that are not members: when one more may boot, when a newcomer is
// given up, and what becomes of those that have left. It is pure. Whom to replace is for package schedule.
//
// A server is deleted only when no roster can still list it, and the cloud never holds more than the slots,
// the replacements that may be under way, the kept suspects, and a few servers that it refuses to delete.
package fleet

import (
	"cmp"
	"fmt"
	"time"

	"github.com/tocsin/tocsin/internal/refresh/journal"
)

// MostUndeleted is how many servers the cloud may be refusing to delete while more are booted.
const MostUndeleted = 2

// Stock counts the servers that take up the room for replacements.
type Stock struct {
	// Spares are on their way in. Deleting are on their way out, and Stuck are those whose deletion has failed.
	Spares, Deleting, Stuck int
}

// Clogged reports whether booting must stop until the cloud deletes something.
func (s Stock) Clogged(atOnce int) bool { return s.Deleting+s.Stuck >= MostUndeleted+atOnce }

// HasRoom reports whether one more may boot, if so many replacements may be under way.
func (s Stock) HasRoom(atOnce int) bool { return s.Spares+s.Deleting < atOnce }

// A Newcomer is what has been seen of a booted server that is to become a member. Silent and
// Idle count only time in which the refresher could have heard it, and the cluster could have fed it.
type Newcomer struct {
	Stopped, Damaged bool
	// Semantics is the highest version that it supports, or 0 until it has answered.
	Semantics uint32
	// Problem is why it does not answer, and Fault its own account.
	Problem, Fault    string
	Age, Silent, Idle time.Duration
}

// Limits are what a newcomer must meet. An Age of 0 is none.
type Limits struct {
	Semantics         uint32
	Age, Silent, Idle time.Duration
}

// Hopeless says why a newcomer will never serve, or returns "". itsFault is false if its image is not to blame.
func (n Newcomer) Hopeless(limits Limits) (cause string, itsFault bool) {
	switch {
	case n.Stopped:
		return "its server has stopped", true
	case n.Damaged:
		return "it is damaged: " + n.Fault, true
	case n.Semantics != 0 && n.Semantics < limits.Semantics:
		return fmt.Sprintf("it supports semantics version %d, and the cluster is at %d", n.Semantics, limits.Semantics), true
	case n.Silent > limits.Silent:
		return "it has stopped answering", true
	case n.Idle > limits.Idle:
		return fmt.Sprintf("it made no progress for %v: %s", limits.Idle, cmp.Or(n.Problem, n.Fault, "it does not copy the ledger")), true
	case limits.Age != 0 && n.Age > limits.Age:
		return fmt.Sprintf("it has passed a spare's maximum age of %v", limits.Age), false
	}
	return "", false
}

// A Fate is what to ask of the cloud for a server.
type Fate int

// The fates.
const (
	Leave Fate = iota
	Quarantine
	Delete
)

// Ties are what may still hold a server in place.
type Ties struct {
	// Address is set until its slot's address has had the chance to move on.
	Address bool
	// Offer is set while a handover that lists it may yet be confirmed.
	Offer bool
}

// FateOf cuts off proven liars at once, and takes apart what is no longer needed.
func FateOf(server *journal.Instance, ties Ties) Fate {
	switch {
	case server.Role == journal.Discarded && !ties.Address && !ties.Offer:
		return Delete
	case !server.Quarantined && (server.Role == journal.Kept && !ties.Address || server.Suspicion == journal.Proven):
		return Quarantine
	}
	return Leave
}

// LastRole returns that of a retired server on which no base depends any more.
func LastRole(server *journal.Instance, keepsSuspects bool) journal.Role {
	if keepsSuspects && (server.Suspicion >= journal.Suspected || server.Quarantined) {
		return journal.Kept
	}
	return journal.Discarded
}
