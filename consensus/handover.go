package consensus

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/internal/escrow"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// epochToHandOver needs control. Under control an order cannot overtake the grant of a higher lease.
func (r *Replica) epochToHandOver(delegation *signing.Delegation, lease *api.Lease, rosterHash []byte) (*epoch, error) {
	switch e := r.runningEpoch(rosterHash); {
	case e == nil:
		return nil, errors.New("this broker does not run that epoch")
	case !e.roster.HasViews() || e.roster.Delegation.Serial != delegation.Serial:
		return nil, errors.New("that epoch can only be wedged")
	case !r.isHolder(delegation.Serial, lease):
		return nil, errors.New("the caller does not hold the lease")
	default:
		return e, nil
	}
}

func (s controlServer) Pause(ctx context.Context, request *peerapi.PauseRequest) (*peerapi.PauseReply, error) {
	reply := new(peerapi.PauseReply)
	e, err := obey(ctx, s.Replica, request.Delegation, func(delegation *signing.Delegation) (*epoch, error) {
		e, err := s.epochToHandOver(delegation, request.Lease, request.RosterHash)
		if err != nil {
			return nil, err
		}
		if reply.AnnouncedKey, err = s.announce(signing.Rank{Delegation: delegation.Serial, Epoch: request.AnnounceEpoch}); err != nil {
			return nil, err
		}
		e.step(func(rules *agreement.Member) { rules.Pause(time.Duration(request.Hold)) })
		return e, nil
	})
	if err != nil {
		return nil, err
	}
	e.await(ctx, func(rules *agreement.Member) bool {
		reply.Answer = rules.OwnAnswer()
		// A member without a key has no answer, but its next key is wanted.
		return reply.Answer != nil || e.key == nil
	})
	return reply, nil
}

func (s controlServer) Offer(ctx context.Context, request *peerapi.OfferRequest) (*peerapi.Done, error) {
	e, err := obey(ctx, s.Replica, request.Delegation, func(delegation *signing.Delegation) (*epoch, error) {
		e, err := s.epochToHandOver(delegation, request.Lease, request.RosterHash)
		if err != nil {
			return nil, err
		}
		var next api.Roster
		if sealed := request.Escrow.GetRoster(); proto.Unmarshal(sealed.GetBody(), &next) != nil || len(next.BaseRoot) != len(signing.Hash{}) ||
			next.Epoch != e.roster.Epoch+1 || !escrow.IsShare(sealed, e.slot, request.Escrow.Share) {
			return nil, errors.New("the offer is not of the next epoch's roster, with this slot's share")
		}
		accepted := false
		e.step(func(rules *agreement.Member) {
			accepted = rules.Offer(request.Proposal, signing.Tree{Size: next.BaseSize, Root: signing.Hash(next.BaseRoot)}, request.Escrow)
		})
		if !accepted {
			return nil, errors.New("the offer is unsound, or comes too late")
		}
		return e, nil
	})
	if err != nil {
		return nil, err
	}
	e.await(ctx, func(rules *agreement.Member) bool { return rules.Running().View >= request.Proposal.View })
	return &peerapi.Done{}, status.FromContextError(ctx.Err()).Err()
}

// await returns once the rules are as wanted, or ctx or the epoch has ended.
func (e *epoch) await(ctx context.Context, wanted func(*agreement.Member) bool) {
	for {
		e.r.mu.Lock()
		done := wanted(e.rules)
		if e.stepped == nil && !done {
			e.stepped = make(chan struct{})
		}
		stepped := e.stepped
		e.r.mu.Unlock()
		if done {
			return
		}
		select {
		case <-stepped:
		case <-ctx.Done():
			return
		case <-e.ctx.Done():
			return
		}
	}
}

// succeed installs the roster that ends the epoch, once enough members have given up their shares.
func (e *epoch) succeed() {
	for e.toSucceed.wait(e.ctx) {
		e.r.mu.Lock()
		sealed, shares := e.rules.Successor()
		e.r.mu.Unlock()
		if signature, err := escrow.Open(sealed, shares); err == nil {
			e.hearLater(&api.SignedRoster{Body: sealed.Body, Signature: signature, Delegation: e.roster.Delegation.Signed})
			wait.Sleep(e.ctx, e.timeout)
		}
	}
}

// hearLater is for the epoch's own goroutines, which an install waits for.
func (e *epoch) hearLater(roster *api.SignedRoster) {
	e.r.successors.Go(func() { e.r.hearRoster(roster) })
}

// otherEpoch is the answer to a peer that speaks of an epoch which this broker does not run.
// It carries the roster, which the peer may have nobody else left to learn from.
func (r *Replica) otherEpoch() error {
	if roster := r.View().Roster; roster != nil {
		if detailed, err := status.Convert(errOtherEpoch).WithDetails(roster.Signed); err == nil {
			return detailed.Err()
		}
	}
	return errOtherEpoch
}

// rosterIn returns the roster that comes with such an answer, or nil.
func rosterIn(err error) *api.SignedRoster {
	if refusal := status.Convert(err); refusal.Code() == codes.Unavailable && len(refusal.Proto().GetDetails()) == 1 {
		if roster := new(api.SignedRoster); refusal.Proto().Details[0].UnmarshalTo(roster) == nil {
			return roster
		}
	}
	return nil
}
