package refresh

import (
	"context"
	"fmt"
	"slices"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/signing"
)

// Check returns the error with which Run would refuse this journal and these credentials. It changes nothing, so it
// may be called while another refresher runs. For that it asks the brokers only what any client may: a call under
// new credentials would make them refuse the old ones.
func (r *Refresher) Check(ctx context.Context) error {
	servers, err := r.config.Cloud.List(ctx)
	if err != nil {
		return err
	}
	running := slices.ContainsFunc(servers, func(server cloud.Server) bool { return server.State != cloud.Quarantined })
	var shown *signing.Roster
	var silence error
	if running {
		shown, silence = r.shownRoster(ctx)
	}
	// The journal is read last, because a running refresher writes a roster there before any broker sees it.
	dry := &Refresher{config: r.config}
	if dry.state, err = journal.Read(r.config.Dir); err != nil {
		return err
	}
	if err := dry.checkJournal(); err != nil {
		return err
	}
	serial := r.config.Credentials.Delegation.Serial
	// Such a refresher would stand by, or carry on from where the members are.
	if shown != nil && dry.mayFollow(shown) && (r.config.Standby || dry.state.Delegation != 0) {
		return nil
	}
	if dry.state.Delegation == serial {
		if shown == nil || shown.Delegation.Serial < serial {
			return nil
		}
		return dry.checkSigned(shown)
	}
	if shown == nil || dry.roster != nil && dry.roster.Rank().Compare(shown.Rank()) > 0 {
		shown = dry.roster
	}
	if shown == nil && running {
		return fmt.Errorf("the cloud has brokers that the journal in %s does not know, and none shows whether these credentials may take over: %w", r.config.Dir, silence)
	}
	if shown == nil && r.config.Standby {
		return nil
	}
	return dry.checkSuccession(shown)
}

// shownRoster returns the highest roster that a broker shows at its public address.
func (r *Refresher) shownRoster(ctx context.Context) (*signing.Roster, error) {
	connection, err := client.New(r.config.Cluster, client.Options{DialOptions: r.config.Seams.DialOptions})
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	status, err := connection.Status(ctx)
	if err != nil {
		return nil, err
	}
	return status.Roster, nil
}

// checkSigned fails for a broker's roster, of this delegation or a later one, that the journal has not reached.
func (r *Refresher) checkSigned(held *signing.Roster) error {
	if r.roster != nil && (held.Hash == r.roster.Hash || held.Rank().Compare(r.roster.Rank()) < 0) {
		return nil
	}
	return fmt.Errorf("a broker holds epoch %d of delegation %d, which this journal did not sign: another refresher has run since. "+
		"To take over, start with credentials from `tocsin delegate`", held.Epoch, held.Delegation.Serial)
}
