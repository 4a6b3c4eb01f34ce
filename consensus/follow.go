package consensus

import (
	"context"
	"errors"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/signing"
)

// A follower keeps a broker that is no member close behind the certified ledger, so that it has little to fetch when it joins.
type follower struct {
	roster *signing.Roster
	cancel context.CancelFunc
	done   chan struct{}
}

// follow needs control.
func (r *Replica) follow(roster *signing.Roster, pass *peerapi.Pass) error {
	if r.epoch != nil || r.ctx.Err() != nil || roster.Rank().Compare(rankOf(r.roster)) < 0 || roster.SlotOf(r.tlsKey) != 0 {
		return nil
	}
	if r.follower != nil && roster.Rank().Compare(r.follower.roster.Rank()) <= 0 {
		return nil
	}
	if !roster.VerifyPass(pass, r.tlsKey) {
		return errors.New("the pass is not for this broker and that roster")
	}
	r.stopFollowing()
	peers, err := r.dialer.Connect(roster)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(r.ctx)
	f := &follower{roster, cancel, make(chan struct{})}
	r.follower = f
	go func() {
		defer close(f.done)
		// A broker that is no member has witnessed nothing that it must stand by.
		c := r.newCopier(peers, pass, func() uint64 { return r.store.Head().Size })
		for {
			c.copyTip(ctx, roster)
			if !sleep(ctx, r.config.ElectionTimeout/8) {
				return
			}
		}
	}()
	return nil
}

// stopFollowing needs control.
func (r *Replica) stopFollowing() {
	if r.follower != nil {
		r.follower.cancel()
		<-r.follower.done
		r.follower = nil
	}
}

// copyTip copies up to one peer's latest certificate.
func (c *copier) copyTip(ctx context.Context, roster *signing.Roster) {
	// Asking each in turn means that one with an old certificate holds nothing back.
	c.nextSource()
	call, cancel := context.WithTimeout(ctx, c.patience)
	tip, err := c.peers[c.source].Tip(call, &peerapi.TipRequest{Pass: c.pass})
	cancel()
	if err != nil || tip.Certificate.GetSize() <= c.r.View().Certified {
		return
	}
	// Only the followed roster's own certificates count: old keys may have been stolen since.
	latest, err := c.r.verifyTip(tip)
	if err != nil || latest.roster.Hash != roster.Hash {
		return
	}
	for c.r.store.Head().Size < latest.Size {
		if _, err := c.step(ctx, ledger.Target{Tree: latest.Tree, Certified: true}); err != nil {
			c.r.config.Logger.Debug("cannot copy the ledger", "error", err)
			return
		}
	}
	caughtUp, _ := c.r.ledger.CatchUp(ctx)
	if held, _ := c.r.store.Holds(latest.Tree); held && caughtUp {
		c.r.mu.Lock()
		defer c.r.mu.Unlock()
		c.r.certificate = latest
		c.r.publishView()
	}
}
