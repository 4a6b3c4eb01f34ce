package reading

import (
	"context"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/brokers"
	"github.com/tocsin/tocsin/signing"
)

// A Moment is where the cluster stands, as a quorum tells it.
type Moment struct {
	Generation uint64
	// Every record that was acknowledged before the question is below Now, and all below it are final.
	Now   uint64
	Floor uint64
	Clock time.Time
}

// FindMoment resolves "now". A certificate may be known to a liar alone, so it takes the highest
// lock among a quorum. A lock can be undone by an epoch change, so it then waits until an honest
// broker has certified that much, and starts over if the epoch changes first.
func (c *Hub) FindMoment(ctx context.Context) (Moment, error) {
	bounded, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	var roster *signing.Roster
	var found Moment
	last, ok := c.SurveyUntil(bounded, func(s *brokers.Survey) bool {
		if !s.HasQuorum() {
			return false
		}
		if roster == nil || roster.Hash != s.Roster.Hash {
			roster = s.Roster
			found = Moment{roster.Delegation.Generation, roster.Base.Size, s.HonestBound((*api.Head).GetFloor), s.Clock()}
			for _, head := range s.Heads {
				found.Now = max(found.Now, head.Lock.GetSize())
			}
		}
		return found.Now == roster.Base.Size || s.HonestBound((*api.Head).GetCertified) >= found.Now
	})
	switch {
	case ok:
		return found, nil
	case last.HasQuorum():
		return Moment{}, c.Unavailable(ctx, reasonStale, "the brokers answer, but do not certify their latest records")
	}
	return Moment{}, c.Unavailable(ctx, reasonStale, last.Trouble())
}

// FloorHasRisen reports whether retention has moved the beginning since a moment.
// It does not stop at the first quorum, in which a liar and a member that lags could hide that.
func (c *Hub) FloorHasRisen(ctx context.Context, since Moment) bool {
	bounded, cancel := context.WithTimeout(ctx, min(c.Timeout, brokers.SurveyTimeout))
	defer cancel()
	_, risen := c.SurveyUntil(bounded, func(s *brokers.Survey) bool {
		return s.HasQuorum() && s.HonestBound((*api.Head).GetFloor) > since.Floor
	})
	return risen
}
