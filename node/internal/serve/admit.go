package serve

import (
	"context"
	"crypto/sha256"
	"errors"
	"strings"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/intake"
	"github.com/tocsin/tocsin/node/internal/policy"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

const (
	// filterCheckBytes stands for the goroutine of a request that waits to have its condition compiled.
	filterCheckBytes = 8 << 10
	// clockMargin covers the way to the leader, and how far its clock may differ.
	clockMargin = 5 * time.Second
)

// admit sees to it that the outbox gets exactly one answer for each request.
func (s *Service) admit(ctx context.Context, wires []*api.Request, out *outbox) {
	view, current := s.current()
	requests := make([]*signing.Request, 0, len(wires))
	for _, wire := range wires {
		if current == nil {
			out.put(answer{request: sha256.Sum256(wire.Body), deferral: deferral(DeferUnavailable, unavailableRetry, "this broker is catching up")})
		} else if request, err := signing.ParseRequest(wire); err != nil {
			out.put(rejected(wire, err))
		} else {
			requests = append(requests, request)
		}
	}
	if len(requests) == 0 {
		return
	}
	verdicts, err := connectionOf(ctx).checks.check(ctx, requests, view.Roster.Delegation.Generation, s.verifyRequests)
	for i, request := range requests {
		switch {
		case err != nil:
			out.put(answer{request: request.Hash, deferral: deferral(DeferUnavailable, 0, "%v", err)})
		case verdicts[i] != nil:
			out.put(rejected(request.Wire, verdicts[i]))
		default:
			s.admitVerified(ctx, request, out)
		}
	}
}

func (s *Service) verifyRequests(requests []*signing.Request, generation uint64) []error {
	return s.verifier.verify(requests, s.Cluster.ID, generation)
}

func (s *Service) admitVerified(ctx context.Context, request *signing.Request, out *outbox) {
	principal, progress, final := s.judge(request)
	switch {
	case final != nil:
		out.put(*final)
	case progress != state.Recorded && request.Body.GetSubscribe().GetSubscription().GetWhere() != "":
		s.checkFilter(ctx, request, out, func() { s.await(request, principal, progress, out) })
	default:
		s.await(request, principal, progress, out)
	}
}

func (s *Service) await(request *signing.Request, principal string, progress state.Progress, out *outbox) {
	if deferred := s.enqueue(request, principal, progress, out); deferred != nil {
		out.put(answer{request: request.Hash, deferral: deferred})
	}
}

// checkFilter rejects a Subscribe whose condition does not compile, which the state machine leaves unchecked.
// It returns at once, since the wait for a worker can be long and the call may carry the requests of others.
func (s *Service) checkFilter(ctx context.Context, request *signing.Request, out *outbox, passed func()) {
	client, call, held := connectionOf(ctx), intake.CallOf(ctx), request.Size()+filterCheckBytes
	call.Hold(held)
	go func() {
		defer call.Release(held)
		if err := s.takeWorker(ctx, client, slowLane); err != nil {
			out.put(answer{request: request.Hash, deferral: deferral(DeferUnavailable, 0, "%v", err)})
			return
		}
		refusal := policy.CheckFilter(request.Body.GetSubscribe().GetSubscription())
		s.leaveWorker(client, slowLane)
		if refusal != nil {
			out.put(rejected(request.Wire, &signing.RejectionError{Reason: refusal.Reason, Detail: strings.ToValidUTF8(refusal.Detail, "?")}))
			return
		}
		passed()
	}()
}

func rejected(wire *api.Request, err error) answer {
	cause := &signing.RejectionError{Reason: signing.RejectMalformed, Detail: err.Error()}
	errors.As(err, &cause)
	hash := signing.WireHash(wire)
	return answer{request: sha256.Sum256(wire.Body), rejection: &api.Rejection{WireHash: hash[:], Reason: cause.Reason, Detail: cause.Detail}}
}

// judge returns an answer if a verified request need not, or cannot, wait for a record.
func (s *Service) judge(request *signing.Request) (principal string, progress state.Progress, final *answer) {
	deferred := func(d *api.Deferral) *answer { return &answer{request: request.Hash, deferral: d} }
	current := s.Machine.State()
	principal, unknown := current.Identify(request)
	progress = current.Progress(request, s.Now())
	applied := current.Mark().Size
	// The view is the later of the two, so a record that the state has seen certified is found.
	view := s.Replica.View()
	if progress == state.Recorded || progress == state.Expired {
		record, err := state.FindRequest(s.Replica, request, view.Held, view.Certified)
		if err != nil {
			return principal, progress, deferred(deferral(DeferUnavailable, unavailableRetry, "this broker cannot search its ledger: %v", err))
		} else if record < view.Certified {
			return principal, progress, &answer{request: request.Hash, record: record}
		}
	}
	switch {
	case view.Fault != nil:
		final = deferred(deferral(DeferUnavailable, time.Second, "%v", view.Fault))
	case applied < view.Certified && s.Machine.State().Mark().Size < view.Certified, s.Machine.State() != current:
		// The state is being rebuilt, and will be asked again.
	case progress == state.Recorded && applied > view.Certified:
	case mayBeArchived(view, progress) && (progress == state.Recorded || unknown == nil):
		// It waits, and the next review has the archive searched.
	case progress == state.Recorded:
		final = deferred(recordErased())
	case unknown != nil:
		answer := rejected(request.Wire, unknown)
		final = &answer
	case progress == state.Expired:
		final = deferred(streamExpired())
	case progress == state.Early:
		final = deferred(deferral(DeferClock, time.Second, "the stream was created more than %v after the cluster's time", state.OpeningWindow))
	case progress == state.InTurn && view.Leader != s.Slot && s.turnDependsOnClock(current, request):
		// A follower times the leader on what it takes, and the leader may rightly find this one too early or too late.
		final = deferred(deferral(DeferClock, time.Second, "the stream is within %v of being too old or too new, so only the leader takes this request", clockMargin))
	}
	return principal, progress, final
}

func (s *Service) turnDependsOnClock(current *state.State, request *signing.Request) bool {
	now := s.Now()
	return current.Progress(request, now.Add(-clockMargin)) == state.Early || current.Progress(request, now.Add(clockMargin)) == state.Expired
}

func recordErased() *api.Deferral {
	return deferral(DeferStreamExpired, 0, "the request has a record, which is no longer retained")
}

func streamExpired() *api.Deferral {
	return deferral(DeferStreamExpired, 0, "the stream has expired, or was created more than %v before the cluster's time", state.OpeningWindow)
}
