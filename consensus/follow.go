package consensus

import (
	"context"
	"errors"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// A follower keeps a broker that is no member close behind the certified ledger, so that it has little to fetch when it joins.
type follower struct {
	// roster is nil while the ledger comes from a backup instead.
	roster *signing.Roster
	cancel context.CancelFunc
	done   chan struct{}
}

// follow needs control.
func (r *Replica) follow(roster *signing.Roster, pass *peerapi.Pass) error {
	if r.epoch != nil || r.ctx.Err() != nil || roster.Rank().Compare(rankOf(r.roster)) < 0 || roster.SlotOf(r.tlsKey) != 0 {
		return nil
	}
	if r.follower != nil && roster.Rank().Compare(rankOf(r.follower.roster)) <= 0 {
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
	r.startFollower(roster, func(ctx context.Context) {
		// A broker that is no member has witnessed nothing that it must stand by.
		c := r.newCopier(peers, pass, 2*r.config.ElectionTimeout, func() uint64 { return r.store.Head().Size })
		for running := true; running; running = wait.Sleep(ctx, r.config.ElectionTimeout/8) {
			c.copyTip(ctx, roster)
		}
	})
	return nil
}

// startFollower needs control.
func (r *Replica) startFollower(roster *signing.Roster, work func(context.Context)) {
	r.stopFollowing()
	ctx, cancel := context.WithCancel(r.ctx)
	done := make(chan struct{})
	r.follower = &follower{roster, cancel, done}
	go func() {
		defer close(done)
		work(ctx)
	}()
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
	call, cancel := context.WithTimeout(ctx, c.timeout)
	tip, err := c.peers[c.source].Tip(call, &peerapi.TipRequest{Pass: c.pass})
	cancel()
	if err != nil || tip.Certificate.GetSize() <= c.r.View().Certified {
		return
	}
	// Only the followed roster's own certificates count: old keys may have been stolen since.
	latest, err := verifyTip(c.r.config.Cluster, tip)
	if err != nil || latest.roster.Hash != roster.Hash {
		return
	}
	target := ledger.Target{Tree: latest.Tree, Certified: true, Generation: roster.Delegation.Generation}
	// A step from one peer brings the snapshot and the size of a chunk, and is what remains if all are shunned.
	for shunned := map[int]bool{}; c.r.store.Head().Size < latest.Size; c.copyStripes(ctx, target, shunned) {
		if _, err := c.step(ctx, target); err != nil {
			c.r.config.Logger.Debug("cannot copy the ledger", "error", err)
			return
		}
	}
	c.r.adopt(ctx, latest)
}

// adopt makes a certificate that of a broker that is no member, if it holds that ledger.
func (r *Replica) adopt(ctx context.Context, latest certificate) bool {
	caughtUp, _ := r.ledger.CatchUp(ctx)
	if held, _ := r.store.Holds(latest.Tree); !held || !caughtUp {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.certificate = latest
	r.publishView()
	return true
}
