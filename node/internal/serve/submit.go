package serve

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// Reasons for which a broker does not take a request.
const (
	DeferRateLimited   = "rate_limited"
	DeferBusy          = "busy"
	DeferUnavailable   = "unavailable"
	DeferNotOrdered    = "not_ordered"
	DeferStreamExpired = "stream_expired"
	DeferClock         = "clock"
)

const (
	busyRetry        = 20 * time.Millisecond
	unavailableRetry = 100 * time.Millisecond
)

func deferral(reason string, retryAfter time.Duration, format string, args ...any) *api.Deferral {
	return &api.Deferral{Reason: reason, Detail: strings.ToValidUTF8(fmt.Sprintf(format, args...), "?"), RetryAfter: int64(retryAfter)}
}

// An answer is a reply before it is proved or signed. Without a rejection or a deferral, it is a record.
type answer struct {
	request signing.Hash
	record  uint64
	// receipt is set if the record is in the archive, which whoever replies must not wait for.
	receipt   *api.Receipt
	rejection *api.Rejection
	deferral  *api.Deferral
}

// An outbox holds the answers of one call, so that whoever answers never waits for a client.
type outbox struct {
	mu      sync.Mutex
	answers []answer
	// filled has room for one.
	filled chan struct{}
	// ended is closed with the call.
	ended <-chan struct{}
}

func newOutbox(call context.Context) *outbox {
	return &outbox{filled: make(chan struct{}, 1), ended: call.Done()}
}

func (o *outbox) put(a answer) {
	o.mu.Lock()
	o.answers = append(o.answers, a)
	o.mu.Unlock()
	wait.Signal(o.filled)
}

func (o *outbox) take() []answer {
	o.mu.Lock()
	defer o.mu.Unlock()
	answers := o.answers
	o.answers = nil
	return answers
}

// Submit implements [api.BrokerServer].
func (s *Service) Submit(ctx context.Context, request *api.Request) (*api.SubmitReply, error) {
	out := newOutbox(ctx)
	s.admit(ctx, []*api.Request{request}, out)
	select {
	case <-out.filled:
		return s.reply(connectionOf(ctx), out.take()[0]), nil
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}

func (s *Service) reply(client *connection, a answer) *api.SubmitReply {
	view := s.Replica.View()
	reply := &api.SubmitReply{RequestHash: a.request[:], Leader: uint32(view.Leader)}
	switch {
	case a.deferral != nil:
	case a.receipt != nil:
		reply.Result = &api.SubmitReply_Receipt{Receipt: proto.CloneOf(a.receipt)}
		return reply
	case a.rejection == nil:
		receipt, err := s.Replica.Receipt(a.record)
		if err == nil {
			reply.Result = &api.SubmitReply_Receipt{Receipt: receipt}
			return reply
		}
		a.deferral = deferral(DeferUnavailable, unavailableRetry, "this broker cannot prove record %d: %v", a.record, err)
	case !client.rejections.AllowN(s.Now(), 1):
		a.deferral = deferral(DeferRateLimited, time.Second, "too many requests on this connection were rejected, this one as %s", a.rejection.Reason)
	default:
		attestation, err := s.attest(view.Roster, signing.RejectionStatement, a.rejection)
		if err == nil {
			s.metrics.rejections.WithLabelValues(a.rejection.Reason).Inc()
			s.Logger.Debug("rejected a request", "reason", a.rejection.Reason, "detail", a.rejection.Detail)
			reply.Result, reply.RejectionReason, reply.Roster = &api.SubmitReply_Rejection{Rejection: attestation}, a.rejection.Reason, view.Roster.Signed
			return reply
		}
		a.deferral = deferral(DeferUnavailable, unavailableRetry, "this broker would reject the request as %s, but: %v", a.rejection.Reason, err)
	}
	s.metrics.deferrals.WithLabelValues(a.deferral.Reason).Inc()
	reply.Result = &api.SubmitReply_Deferral{Deferral: a.deferral}
	return reply
}
