package serve

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/node/internal/feed"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

const (
	attachVersion = 1
	// maxAttachBytes has room for a receipt, which repeats the subscription and holds a roster.
	maxAttachBytes = 512 << 10
	// greetingTimeout bounds each wait for the reader's Attach, its proof and its record.
	greetingTimeout = 20 * time.Second
	// keyWait lets a reader that comes back between two epochs be served the moment that the next starts.
	keyWait = 2 * time.Second
)

var (
	errEpochEnded     = status.Error(codes.Unavailable, "the epoch has ended; attach again")
	errTooManyReaders = status.Error(codes.ResourceExhausted, "too many subscriptions are open on this connection, for this principal or on this broker")
)

func invalidArgument(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// Read implements [api.BrokerServer].
func (s *Service) Read(stream api.Broker_ReadServer) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	r := newReader(ctx, s, stream)
	defer r.close()
	go func() {
		if err := r.listen(); !errors.Is(err, io.EOF) {
			cancel(err)
		}
		close(r.deaf)
	}()
	err := r.serve(cancel)
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err).Err()
	}
	if !errors.Is(err, feed.ErrReattach) {
		s.readerLog.Do(func() { s.Logger.Warn("cannot serve a reader", "error", err) })
	}
	return status.Error(codes.Unavailable, err.Error())
}

// listen passes on what the reader sends.
func (r *reader) listen() error {
	for step := 0; ; {
		request, err := r.stream.Recv()
		if err != nil {
			return err
		}
		switch nonce, isNonce := request.Step.(*api.ReadRequest_Nonce); {
		case isNonce && len(nonce.Nonce) > maxNonceBytes:
			return errLongNonce
		case isNonce && step > 0:
			r.challenge.Store(r.newChallenge(nonce.Nonce))
			wait.Signal(r.asked)
		case step == 0 && request.GetAttach() != nil, step == 1 && request.GetProof() != nil:
			if err := checkGreetingSize(request); err != nil {
				return err
			}
			r.greetings <- request
			step++
		default:
			return invalidArgument("a reader sends one Attach, then one proof if the Attach names a record, then only nonces")
		}
	}
}

func (r *reader) greeting() (*api.ReadRequest, error) {
	timeout := time.NewTimer(greetingTimeout)
	defer timeout.Stop()
	select {
	case request := <-r.greetings:
		return request, nil
	case <-timeout.C:
		return nil, status.Errorf(codes.DeadlineExceeded, "no Attach or proof came within %v", greetingTimeout)
	case <-r.ctx.Done():
		return nil, context.Cause(r.ctx)
	}
}

func (r *reader) serve(cancel context.CancelCauseFunc) error {
	first, err := r.greeting()
	if err != nil {
		return err
	}
	if err := r.beginGreeting(proto.Size(first)); err != nil {
		return err
	}
	attach, err := r.parseAttach(first.GetAttach())
	if err != nil {
		return err
	}
	r.writer = feed.Writer{Source: attach.Source, Chain: signing.Chain{Count: attach.Count, Digest: signing.Hash(attach.Digest)}}
	r.challenge.CompareAndSwap(nil, r.newChallenge(attach.Nonce))
	view, err := r.awaitKey()
	if err != nil {
		return err
	}
	if err := r.hello(view, first.GetAttach(), attach.Share); err != nil {
		return err
	}
	// The key goes with the epoch even if this goroutine is stuck on a reader that does not read.
	defer context.AfterFunc(r.epochContext(view), func() {
		r.eraseSession()
		cancel(errEpochEnded)
	})()

	request := feed.Request{Cursor: attach.Cursor}
	if attach.Record != nil {
		if request.Reader, err = r.verifyProof(); err != nil {
			return err
		}
	}
	if err := r.deliver(attach, request); err != nil {
		return err
	}
	return r.linger()
}

func (r *reader) parseAttach(encoded []byte) (*api.Attach, error) {
	attach := new(api.Attach)
	switch {
	case receiptFields(encoded) > maxReceiptFields:
		return nil, invalidArgument("a receipt has at most %d hashes and signatures", maxReceiptFields)
	case proto.Unmarshal(encoded, attach) != nil:
		return nil, invalidArgument("the Attach cannot be read")
	case attach.Version != attachVersion:
		return nil, invalidArgument("the Attach has format version %d, not %d", attach.Version, attachVersion)
	case !bytes.Equal(attach.Cluster, r.Cluster.ID[:]) || int(attach.Slot) != r.Slot:
		return nil, invalidArgument("this is slot %d of cluster %s", r.Slot, r.Cluster.ID)
	case len(attach.Digest) != len(signing.Hash{}):
		return nil, invalidArgument("the Attach needs the chain's digest, of 32 bytes")
	case len(attach.Nonce) > maxNonceBytes:
		return nil, errLongNonce
	}
	return attach, nil
}

func (r *reader) awaitKey() (*consensus.View, error) {
	timeout := time.NewTimer(keyWait)
	defer timeout.Stop()
	for {
		view := r.Replica.View()
		// A full disk stops no reading.
		if view.Fault != nil && !errors.Is(view.Fault, consensus.ErrDiskFull) {
			return nil, status.Error(codes.Unavailable, view.Fault.Error())
		}
		if view.Roster != nil && !wait.Closed(view.EpochEnded) {
			return view, nil
		}
		select {
		case <-view.Changed:
		case <-timeout.C:
			return nil, status.Error(codes.Unavailable, consensus.ErrNoKey.Error())
		case <-r.ctx.Done():
			return nil, context.Cause(r.ctx)
		}
	}
}

func (r *reader) hello(view *consensus.View, attach, share []byte) error {
	// Every reader comes back at once when an epoch starts.
	if err := r.work(false); err != nil {
		return err
	}
	session, agreement, err := view.Roster.AnswerAttach(r.Slot, attach, share)
	if err != nil {
		return invalidArgument("%v", err)
	}
	r.session = session
	attestation, err := r.Replica.Attest(view.Roster, signing.AgreementStatement, agreement)
	if err != nil {
		return errEpochEnded
	}
	r.rest()
	return r.stream.Send(&api.ReadReply{Hello: &api.Hello{Roster: view.Roster.Signed, Agreement: attestation}})
}

func (r *reader) verifyProof() (signing.PublicKey, error) {
	request, err := r.greeting()
	if err != nil {
		return signing.PublicKey{}, err
	}
	if err := r.work(false); err != nil {
		return signing.PublicKey{}, err
	}
	defer r.rest()
	r.sessionMu.Lock()
	defer r.sessionMu.Unlock()
	if r.session == nil {
		return signing.PublicKey{}, errEpochEnded
	}
	key, err := r.session.VerifyReader(request.GetProof())
	if err != nil {
		return key, status.Error(codes.Unauthenticated, err.Error())
	}
	return key, nil
}

// deliver returns nil once the last output has been linked.
func (r *reader) deliver(attach *api.Attach, request feed.Request) error {
	source, horizon, err := r.awaitRecord(0)
	lost := err == nil && r.lostInRestore(attach, source.State)
	if err == nil && !lost && attach.Record != nil {
		source, horizon, err = r.awaitRecord(*attach.Record)
	}
	if err != nil {
		return err
	}
	r.state = source.State
	if attach.Record != nil && !lost {
		if request.Grant, err = r.grant(attach, horizon); err != nil {
			return err
		}
	}
	leave, err := r.enter(request, horizon)
	if err != nil {
		return err
	}
	r.leave = leave
	r.endGreeting()
	if lost {
		return r.Deliver(&feed.Output{End: &api.End{Reason: feed.EndWrongGeneration, Detail: "the subscription was recorded in a history that this cluster does not have"}})
	}
	if attach.Record != nil && request.Grant == nil {
		return r.Deliver(&feed.Output{End: &api.End{Reason: feed.EndBadSubscription, Detail: "the record holds no accepted subscription, or is erased and comes without its receipt"}})
	}
	if err := r.work(false); err != nil {
		return err
	}
	var end *api.End
	if request.Subscription, end = parseSubscription(attach.Subscription); end != nil {
		return r.Deliver(&feed.Output{End: end})
	}
	if r.filtered = request.Subscription.Where != ""; r.filtered {
		if err := r.interrupt(false); err != nil {
			return err
		}
	}
	defer r.client.roll.enter(attach.Handle, r)()
	source.Library = source.WithArchive(r.history(), r.held)
	return feed.Run(source, request, horizon, r)
}

// lostInRestore reports whether the Attach's record came after the backup that this cluster was restored from. Its
// index then names another record, or none. The receipt needs no check here: a false one ends only its sender's feed.
func (r *reader) lostInRestore(attach *api.Attach, s *state.State) bool {
	var record api.Record
	if attach.Record == nil || proto.Unmarshal(attach.Receipt.GetRecord(), &record) != nil {
		return false
	}
	request, err := signing.ParseRequest(&api.Request{Body: record.Body, Signature: record.Signature})
	roster := r.Replica.View().Roster
	return err == nil && roster != nil && request.Body.Generation != roster.Delegation.Generation &&
		!s.Shares(&api.Cursor{Generation: request.Body.Generation, Record: *attach.Record + 1})
}

// awaitRecord waits until this broker has certified a record, which a quorum of others may have already.
func (r *reader) awaitRecord(record uint64) (feed.Source, feed.Horizon, error) {
	timeout := time.NewTimer(greetingTimeout)
	defer timeout.Stop()
	for {
		source, horizon, _ := r.readers.resume(&r.waiter)
		if record < horizon.Size && source.State == r.Machine.State() {
			return source, horizon, nil
		}
		if r.readers.park(&r.waiter, source.State, horizon.Size, feed.Interest{Everything: true}, claim{}) {
			select {
			case <-r.waiter.signal:
			case <-timeout.C:
				return source, horizon, status.Errorf(codes.Unavailable, "this broker has not certified record %d", record)
			case <-r.ctx.Done():
				return source, horizon, context.Cause(r.ctx)
			}
		}
	}
}

// grant returns nil if the Attach's record grants nothing.
func (r *reader) grant(attach *api.Attach, horizon feed.Horizon) (*state.Grant, error) {
	if *attach.Record >= horizon.Floor {
		entry, err := r.Replica.Header(*attach.Record)
		if err == nil {
			return state.GrantOf(entry), nil
		} else if !errors.Is(err, consensus.ErrErased) && !errors.Is(err, consensus.ErrArchived) {
			return nil, err
		}
	}
	if err := r.work(false); err != nil {
		return nil, err
	}
	// The receipt comes before the archive, so that an old subscription does not depend on the store.
	grant := r.grantOfReceipt(*attach.Record, attach.Receipt)
	r.rest()
	if grant != nil || *attach.Record < horizon.Floor {
		return grant, nil
	}
	entry, err := r.Service.history(r.ctx).Header(*attach.Record)
	if errors.Is(err, consensus.ErrErased) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return state.GrantOf(entry), nil
}

func (r *reader) grantOfReceipt(index uint64, receipt *api.Receipt) *state.Grant {
	record, err := r.Cluster.VerifyReceipt(receipt)
	if err != nil || receipt.Index != index {
		return nil
	}
	request, err := signing.ParseRequest(&api.Request{Body: record.Body, Signature: record.Signature})
	if err != nil || !r.state.Shares(&api.Cursor{Generation: request.Body.Generation, Record: index + 1}) {
		return nil
	}
	return state.GrantOf(&consensus.Entry{Index: index, Record: record, Request: request})
}

// enter counts the reader against its principal if it has proved one, and otherwise against its connection.
func (r *reader) enter(request feed.Request, horizon feed.Horizon) (leave func(), err error) {
	policy := r.state.Context().Policy()
	if grant := request.Grant; grant != nil && r.state.HoldsKey(grant.Principal, request.Reader, horizon.Size-1) {
		if !r.accounts.addReader(grant.Principal, policy.Limits(r.state.Principal(grant.Principal)).Subscriptions) {
			return nil, errTooManyReaders
		}
		return func() { r.accounts.removeReader(grant.Principal) }, nil
	}
	r.limits = policy.AnonymousLimits()
	if !r.client.addReader(r.limits.Subscriptions) {
		return nil, errTooManyReaders
	}
	if !r.accounts.addReader("", maxAnonymousReaders) {
		r.client.removeReader()
		return nil, errTooManyReaders
	}
	return func() {
		r.accounts.removeReader("")
		r.client.removeReader()
	}, nil
}

// linger answers nonces after the last output, since the reader needs a fresh quorum for that too.
func (r *reader) linger() error {
	r.rest()
	for r.ended = true; ; {
		changed := r.Replica.View().Changed
		if err := r.flush(false); err != nil {
			return err
		}
		if r.challenge.Load() == r.echoed {
			changed = nil
		}
		select {
		case <-changed:
		case <-r.asked:
		case <-r.deaf:
			return r.flush(false)
		case <-r.ctx.Done():
			return context.Cause(r.ctx)
		}
	}
}
