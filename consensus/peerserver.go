package consensus

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/wire"
	"github.com/tocsin/tocsin/signing"
)

const (
	snapshotPartBytes = 1 << 20
	// rostersPerSecond bounds the signatures that one stream can have checked. An honest one carries a single roster.
	rostersPerSecond = 10
)

var (
	errOtherEpoch = status.Error(codes.Unavailable, "this broker does not run that epoch")
	errOtherView  = status.Error(codes.Unavailable, "this broker does not run that view")
	errStranger   = status.Error(codes.PermissionDenied, "the caller is not in this broker's roster")
	errNotHeld    = status.Error(codes.NotFound, "this broker does not hold that ledger")
	errCopying    = status.Error(codes.ResourceExhausted, "the caller is copying already")
)

// peerServer finds out who calls, and for which epoch. The work is done elsewhere.
type peerServer struct {
	peerapi.UnimplementedPeerServer
	*Replica
}

func callerKey(ctx context.Context) signing.Hash { return signing.TLSKeyOf(wire.Caller(ctx)) }

func (s peerServer) member(caller signing.Hash, rosterHash []byte) (*epoch, int, error) {
	e := s.runningEpoch(rosterHash)
	if e == nil {
		return nil, 0, errOtherEpoch
	}
	slot := e.roster.SlotOf(caller)
	if slot == 0 || slot == e.slot {
		return nil, 0, errStranger
	}
	return e, slot, nil
}

// orderingFor is member for a message that belongs to one view.
func (s peerServer) orderingFor(ctx context.Context, caller signing.Hash, rosterHash []byte, view uint64) (*ordering, int, error) {
	e, slot, err := s.member(caller, rosterHash)
	if err != nil {
		return nil, 0, err
	}
	o := e.awaitOrdering(ctx, view)
	if o == nil {
		return nil, 0, errOtherView
	}
	return o, slot, nil
}

func (s peerServer) Append(ctx context.Context, request *peerapi.AppendRequest) (*peerapi.AppendReply, error) {
	o, slot, err := s.orderingFor(ctx, callerKey(ctx), request.RosterHash, request.View)
	if err != nil {
		return nil, err
	}
	return o.sequencer.Append(ctx, slot, request)
}

func (s peerServer) Elect(ctx context.Context, request *peerapi.ElectRequest) (*peerapi.ElectReply, error) {
	e, slot, err := s.member(callerKey(ctx), request.RosterHash)
	if err != nil {
		return nil, err
	}
	return e.ordering.Load().sequencer.Elect(ctx, slot, request)
}

func (s peerServer) Exchange(stream grpc.ClientStreamingServer[peerapi.Update, peerapi.Done]) error {
	caller := callerKey(stream.Context())
	rosters := rate.NewLimiter(rostersPerSecond, rostersPerSecond)
	disconnected := func() {}
	defer func() { disconnected() }()
	var heardBy *epoch
	for {
		update, err := stream.Recv()
		if err != nil {
			return err
		}
		// The caller may be a member only of the roster that it brings, which vouches for itself.
		if update.Roster != nil && rosters.Allow() {
			s.hearRoster(update.Roster)
		}
		e, slot, err := s.member(caller, update.RosterHash)
		if errors.Is(err, errOtherEpoch) {
			return s.otherEpoch()
		} else if err != nil {
			return err
		}
		if e != heardBy {
			heardBy, disconnected = e, func() { e.lose(slot) }
		}
		e.hear(slot, update)
	}
}

func (r *Replica) hearRoster(signed *api.SignedRoster) {
	// The view changes only when an install is complete, so a match means that its epoch has been started.
	current := r.View().Roster
	if current != nil && current.Hash == sha256.Sum256(signed.Body) {
		return
	}
	roster, err := r.config.Cluster.VerifyRoster(signed)
	if err != nil || roster.Rank().Compare(rankOf(current)) <= 0 {
		return
	}
	// Any old roster is higher than none, and installing it would stop a replacement's copying.
	if current == nil && roster.SlotOf(r.tlsKey) == 0 {
		return
	}
	r.control.Lock()
	defer r.control.Unlock()
	if err := r.install(roster); err != nil {
		r.config.Logger.Debug("a peer's roster was not installed", "epoch", roster.Epoch, "error", err)
	}
}

// admitReader lets members and holders of a pass read the ledger, one call each at a time.
func (s peerServer) admitReader(ctx context.Context, pass *peerapi.Pass) (done func(), err error) {
	caller, roster := callerKey(ctx), s.View().Roster
	if roster == nil || (roster.SlotOf(caller) == 0 && !roster.VerifyPass(pass, caller)) {
		return nil, errStranger
	}
	if _, busy := s.servingCopy.LoadOrStore(caller, nil); busy {
		return nil, errCopying
	}
	return func() { s.servingCopy.Delete(caller) }, nil
}

func (s peerServer) checkTarget(size uint64, root []byte) error {
	if len(root) != len(signing.Hash{}) || size == 0 {
		return errNotHeld
	}
	if held, _ := s.store.Holds(signing.Tree{Size: size, Root: signing.Hash(root)}); !held {
		return errNotHeld
	}
	return nil
}

func (s peerServer) Tip(ctx context.Context, request *peerapi.TipRequest) (*peerapi.TipReply, error) {
	done, err := s.admitReader(ctx, request.Pass)
	if err != nil {
		return nil, err
	}
	defer done()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.certificate.tip(), nil
}

func (s peerServer) Fetch(ctx context.Context, request *peerapi.FetchRequest) (*peerapi.Chunk, error) {
	done, err := s.admitReader(ctx, request.Pass)
	if err != nil {
		return nil, err
	}
	defer done()
	if err := s.checkTarget(request.Target, request.TargetRoot); err != nil || request.From >= request.Target {
		return nil, errNotHeld
	}
	chunk, err := s.ledger.Chunk(request.From, request.Target)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	// An install may have taken records back meanwhile, and a wrong chunk would be held against this broker.
	return chunk, s.checkTarget(request.Target, request.TargetRoot)
}

func (s peerServer) Snapshot(request *peerapi.SnapshotRequest, stream grpc.ServerStreamingServer[peerapi.SnapshotPart]) error {
	done, err := s.admitReader(stream.Context(), request.Pass)
	if err != nil {
		return err
	}
	defer done()
	if err := s.checkTarget(request.Target, request.TargetRoot); err != nil {
		return err
	}
	opening, state, err := s.ledger.Opening(request.Target, s.generation())
	if err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	// As in Fetch, records may have been taken back meanwhile.
	if err := s.checkTarget(request.Target, request.TargetRoot); err != nil || opening == nil {
		return err
	}
	err = stream.Send(&peerapi.SnapshotPart{Opening: opening})
	for part := range slices.Chunk(state, snapshotPartBytes) {
		if err == nil {
			err = stream.Send(&peerapi.SnapshotPart{State: part})
		}
	}
	return err
}
