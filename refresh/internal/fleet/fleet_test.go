package fleet

import (
	"testing"

	"github.com/tocsin/tocsin/internal/refresh/journal"
)

func TestOnlyWhatIsDiscardedAndFreeIsDeleted(t *testing.T) {
	for _, role := range []journal.Role{journal.Candidate, journal.Member, journal.Retired, journal.Kept, journal.Discarded} {
		for _, ties := range []Ties{{}, {Address: true}, {Offer: true}} {
			free := role == journal.Discarded && ties == Ties{}
			if fate := FateOf(&journal.Instance{Role: role}, ties); (fate == Delete) != free {
				t.Errorf("a server that is %s, with %+v, has fate %d", role, ties, fate)
			}
			if fate := FateOf(&journal.Instance{Role: role, Suspicion: journal.Proven}, ties); !free && fate != Quarantine {
				t.Errorf("a liar that is %s, with %+v, has fate %d", role, ties, fate)
			}
		}
	}
}
