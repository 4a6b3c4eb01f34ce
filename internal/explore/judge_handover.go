package explore

import (
	"slices"

	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/internal/handover"
)

// handedOver is called when a quorum has confirmed a handover. From then on the liars may be able to show its roster.
func (j *judge) handedOver(s *start) {
	next := s.successor
	if j.successor == next {
		return
	}
	if j.successor != nil {
		j.fail("one roster", "both %v and %v are confirmed", j.successor, next)
	}
	j.successor, j.nextBase = next, next.base
	j.checkNextBase()
	var sharers, holders slots
	for _, b := range j.honest {
		if escrow := b.promise.Escrow; escrow != nil && agreement.NameOf(escrow.Roster) == next.name() {
			sharers |= only(b.slot)
		}
		if b.ledger.startsWith(next.base.Tree) {
			holders |= only(b.slot)
		}
	}
	if sharers.count() <= j.faults {
		j.fail("roster opens", "%v is confirmed, and only %v have stored a share", next, sharers)
	}
	// A smaller cluster promises nothing if it takes over more liars than it can bear.
	if holders&next.kept == 0 && (j.faulty&next.kept).count() <= (next.size-1)/3 {
		j.fail("base held", "%v keeps %v, and only %v hold its base", next, next.kept, holders)
	}
	j.reachIf(true, handedOver)
	j.reachIf(next.size > j.size, grown)
	j.reachIf(next.size < j.size, shrunk)
	j.reachIf(len(j.successors) > 1, rostersCompeted)
	j.reachIf(slices.ContainsFunc(j.starts, func(earlier *start) bool { return earlier.successor == next && earlier.view < s.view }), handoverInherited)
}

// gaveShare is called when an honest member sends one. With the liars' shares, that is enough to open the roster.
func (j *judge) gaveShare(b *broker, share []byte) {
	if j.successor == nil || !slices.Equal(share, shareOf(j.successor.sealed, b.slot)) {
		j.fail("one roster", "%v gives up its share of a roster that no quorum has confirmed", b)
	}
}

// wedged is called when a quorum has answered a wedge. A handover that may be confirmed must then be found, whole.
func (j *judge) wedged(ending handover.Ending) {
	var found *successor
	if ending.Successor != nil {
		found = j.successors[agreement.NameOf(ending.Successor)]
	}
	if ending.Taken && found == nil || j.successor != nil && j.successor != found {
		j.fail("one roster", "the wedge does not find the roster that the members may have taken")
	}
	j.reachIf(found != nil, wedgedAfterHandover)
	j.nextBase = j.find(ending.Base)
	j.checkNextBase()
}
