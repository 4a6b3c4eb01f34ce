package consensus

import (
	"context"
	"slices"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/backlog"
	"github.com/tocsin/tocsin/signing"
)

// A new leader is sent all that the members hold. It checks what has arrived in groups, which is half the work.
const (
	groupRequests = 256
	groupBytes    = 1 << 20
)

func (s peerServer) Forward(stream grpc.ClientStreamingServer[peerapi.Forwarded, peerapi.Done]) error {
	ctx, caller := stream.Context(), callerKey(stream.Context())
	arrived, room := make(chan *peerapi.Forwarded, groupRequests), semaphore.NewWeighted(groupBytes)
	var ended error
	go func() {
		defer close(arrived)
		ended = readForwarded(ctx, stream, arrived, room)
	}()
	for first := range arrived {
		group := []*peerapi.Forwarded{first}
		for range len(arrived) {
			group = append(group, <-arrived)
		}
		// A member opens a stream for each view.
		if slices.ContainsFunc(group, func(f *peerapi.Forwarded) bool {
			return f.View != first.View || string(f.RosterHash) != string(first.RosterHash)
		}) {
			return status.Error(codes.InvalidArgument, "one stream carries the requests of several views")
		}
		o, slot, err := s.orderingFor(ctx, caller, first.RosterHash, first.View)
		if err != nil {
			return err
		}
		if err := o.receive(slot, group); err != nil {
			o.blame(subject{kind: peerapi.Complaint_KIND_GUARD, accused: slot}, "forwarded a request that it should have rejected: "+err.Error())
			return status.Error(codes.InvalidArgument, err.Error())
		}
		for _, forwarded := range group {
			room.Release(roomFor(forwarded))
		}
	}
	return ended
}

func roomFor(forwarded *peerapi.Forwarded) int64 {
	return int64(min(proto.Size(forwarded), groupBytes))
}

func readForwarded(ctx context.Context, stream peerapi.Peer_ForwardServer, arrived chan<- *peerapi.Forwarded, room *semaphore.Weighted) error {
	for {
		forwarded, err := stream.Recv()
		if err == nil {
			err = room.Acquire(ctx, roomFor(forwarded))
		}
		if err != nil {
			return err
		}
		select {
		case arrived <- forwarded:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// receive takes requests that the member in slot has forwarded. An honest member has verified them.
func (o *ordering) receive(slot int, group []*peerapi.Forwarded) error {
	if leader := o.sequencer.Leader(); leader != 0 && leader != o.slot || !o.await(o.entered) {
		return nil
	}
	var requests []*signing.Request
	for _, forwarded := range group {
		request, err := signing.ParseRequest(forwarded.Request)
		if err != nil {
			return err
		}
		if !o.queue.Has(request.Hash) && o.r.standing(request) != backlog.Never {
			requests = append(requests, request)
		}
	}
	for i, err := range signing.VerifyRequests(requests, o.r.config.Cluster.ID, o.roster.Delegation.Generation) {
		if err != nil {
			return err
		}
		o.enqueue(requests[i], slot)
	}
	return nil
}
