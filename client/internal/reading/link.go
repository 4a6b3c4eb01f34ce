package reading

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/peer"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/brokers"
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/client/internal/tally"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

const attachVersion = 1

var errDropped = errors.New("the attachment was replaced")

// A link is one attachment to one slot. The feed's lock guards it.
type link struct {
	slot   int
	cancel context.CancelFunc
	made   time.Time
	// handle names it in a roll call.
	handle uint64
	// voucher and session are nil until the broker has proved who it is.
	voucher *tally.Voucher
	session *signing.Session
	// vouched is the chain of the last vouch on its own stream. busy is set if that has grown since the last check of freshness.
	vouched signing.Chain
	busy    bool
	// promoted is set on a link that was dropped so that its slot becomes the source, and
	// proven on the source that follows.
	promoted, proven bool
	// delivered and keptUp say whether, as a source, it has sent outputs and been level with a quorum.
	delivered, keptUp bool
	// waiting is set while the client does not read from it, for lack of room. heldUp is when that last ended.
	waiting bool
	heldUp  time.Time

	nonces     chan []byte
	challenges []challenge
	// heard is when the latest nonce that it has echoed was made. confirmed is the same for
	// an echo whose outputs have all been released, and echoes holds those that wait for that.
	heard, confirmed time.Time
	echoes           []echo
}

// An echo answers a nonce that was made at a time, for so many outputs.
type echo struct {
	made  time.Time
	count uint64
}

// challengesKept is how many of a link's latest nonces may be echoed.
const challengesKept = 8

func (l *link) hear(made time.Time, count uint64, replaying bool) {
	if !made.After(l.heard) {
		return
	}
	if l.heard = made; !replaying {
		l.echoes = append(l.echoes[max(len(l.echoes)+1-challengesKept, 0):], echo{made, count})
	}
}

func (l *link) confirm(released uint64) {
	for len(l.echoes) > 0 && l.echoes[0].count <= released {
		l.confirmed, l.echoes = l.echoes[0].made, l.echoes[1:]
	}
}

type challenge struct {
	nonce []byte
	made  time.Time
}

func newChallenge(now time.Time) challenge {
	nonce := make([]byte, 16)
	rand.Read(nonce)
	return challenge{nonce, now}
}

func (l *link) newNonce(now time.Time) []byte {
	next := newChallenge(now)
	l.challenges = append(l.challenges[max(len(l.challenges)+1-challengesKept, 0):], next)
	return next.nonce
}

// isIdle reports whether a roll call is likely to do for the link. One that is wrong must hear from its broker, to be dropped.
func (l *link) isIdle() bool {
	return l.voucher != nil && !l.busy && !l.waiting && !l.voucher.Wrong()
}

func (l *link) challenge(now time.Time) {
	if l.voucher != nil && len(l.nonces) == 0 {
		l.nonces <- l.newNonce(now)
	}
}

// attend keeps one slot attached until the feed ends.
func (f *Feed) attend(ctx context.Context, slot int) {
	troubleSince, proven := time.Now(), false
	for {
		_, raised := f.hub.Trust.Current()
		linkCtx, cancel := context.WithCancel(ctx)
		l := &link{slot: slot, cancel: cancel, made: time.Now(), handle: f.hub.handles.Add(1), proven: proven, nonces: make(chan []byte, 1)}
		err := f.read(linkCtx, l)
		cancel()

		f.mu.Lock()
		if f.links[slot] == l {
			f.troubles[slot] = brokers.Brief(err)
			wasSource := f.source == l
			if f.drop(l); wasSource {
				f.lateness = max(f.lateness, f.lagAllowed)
				f.nominate(slot)
			}
		}
		attached := l.voucher != nil
		proven = l.promoted
		f.mu.Unlock()

		if attached && time.Since(l.made) > time.Second {
			troubleSince = time.Now()
		}
		if proven && ctx.Err() == nil {
			continue
		}
		timer := time.NewTimer(brokers.RetryDelay(troubleSince))
		select {
		case <-timer.C:
		case <-raised:
			troubleSince = time.Now()
		case <-ctx.Done():
			return
		}
	}
}

// enlist registers a new link, as the source if that is its turn, and returns what to attach with.
func (f *Feed) enlist(l *link, share []byte) (*api.Attach, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.end != nil {
		return nil, errDropped
	}
	f.links[l.slot] = l
	if f.source == nil && (f.nominee == 0 || f.nominee == l.slot) {
		f.source, f.nominee, f.excused = l, 0, l.made
	}
	chain := f.tally.Verified()
	attach := &api.Attach{
		Version: attachVersion, Cluster: f.hub.Cluster.ID[:], Slot: uint32(l.slot), Subscription: f.subscription,
		Cursor: f.cursor.Wire(), Count: chain.Count, Digest: chain.Digest[:], Share: share, Nonce: l.newNonce(l.made), Source: f.source == l,
		Handle: l.handle,
	}
	if f.plan.Receipt != nil {
		attach.Record, attach.Receipt = &f.plan.Receipt.Index, f.plan.Receipt
	}
	return attach, nil
}

// read makes one attachment and follows it until it fails.
func (f *Feed) read(ctx context.Context, l *link) error {
	share, err := signing.NewShare()
	if err != nil {
		return err
	}
	attach, err := f.enlist(l, share.PublicKey().Bytes())
	if err != nil {
		return err
	}
	encoded, err := failure.Marshal(attach)
	if err != nil {
		return err
	}
	broker, err := f.hub.Connection(l.slot)
	if err != nil {
		return err
	}
	stream, err := broker.Read(ctx)
	if err != nil {
		return err
	}
	if err := f.hub.Admit(l.slot, stream); err != nil {
		return err
	}
	// A failed Send shows as the error of the next Recv, here and below.
	_ = stream.Send(&api.ReadRequest{Step: &api.ReadRequest_Attach{Attach: encoded}})
	reply, err := stream.Recv()
	if err != nil {
		return err
	}
	roster, err := f.hub.Trust.Learn(reply.GetHello().GetRoster())
	if err != nil {
		return err
	}
	if remote, _ := peer.FromContext(stream.Context()); !brokers.IsMember(roster, l.slot, remote) {
		return brokers.ErrNotMember
	}
	session, err := roster.AcceptAgreement(l.slot, encoded, share, reply.Hello.Agreement)
	if err != nil {
		return err
	}
	if err := f.join(l, roster, session, attach.Count); err != nil {
		return err
	}
	if attach.Record != nil {
		_ = stream.Send(&api.ReadRequest{Step: &api.ReadRequest_Proof{Proof: session.ProveReader(f.hub.Key)}})
	}

	var writer sync.WaitGroup
	defer writer.Wait()
	defer l.cancel()
	writer.Go(func() {
		for {
			select {
			case nonce := <-l.nonces:
				_ = stream.Send(&api.ReadRequest{Step: &api.ReadRequest_Nonce{Nonce: nonce}})
			case <-ctx.Done():
				return
			}
		}
	})
	chain := signing.Chain{Count: attach.Count, Digest: signing.Hash(attach.Digest)}
	for {
		if reply.Vouch != nil && !session.VerifyVouch(reply.Vouch) {
			return errors.New("its vouch is not authentic")
		}
		var outputs []tally.Output
		if attach.Source {
			if outputs, err = linkOutputs(&chain, reply.Outputs); err != nil {
				return err
			}
		}
		if err := f.absorb(l, outputs, reply.Vouch, reply.Replaying); err != nil {
			return err
		}
		if reply, err = stream.Recv(); err != nil {
			return err
		}
	}
}

// join counts a link's vouches from now on.
func (f *Feed) join(l *link, roster *signing.Roster, session *signing.Session, start uint64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.hub.Trust.CheckCurrent(roster); err != nil {
		return err
	}
	if f.follow(roster); f.links[l.slot] != l || f.roster.Hash != roster.Hash {
		return errDropped
	}
	l.session = session
	l.voucher = &tally.Voucher{Member: *roster.Member(l.slot), Epoch: roster.Epoch, Start: start}
	f.tally.Join(l.voucher, roster.Faults(), f.source == l)
	delete(f.troubles, l.slot)

	// After an epoch change the source may be the very slot that is still moving. A quorum need not wait for it.
	attached := 0
	for _, other := range f.links {
		if other.voucher != nil {
			attached++
		}
	}
	if s := f.source; attached >= roster.Quorum() && s != nil && s.voucher == nil && !s.proven && s.slot != f.plan.Source {
		f.nominate(s.slot)
	} else if attached >= roster.Quorum() && s == nil && f.nominee == 0 {
		f.nominate(0)
	}
	return nil
}

func chainOf(vouch *api.Vouch) signing.Chain {
	return signing.Chain{Count: vouch.Count, Digest: signing.Hash(vouch.Digest)}
}

// count adds an authentic vouch to the tally, unless it goes back on an earlier one. It needs the lock.
func (f *Feed) count(l *link, vouch *api.Vouch) bool {
	return f.tally.Add(l.voucher, tally.Claim{Chain: chainOf(vouch), Position: vouch.Position, Heard: time.Now()})
}

// takeAnswer counts a vouch from a roll call, and needs the lock. That may overtake the link's own stream
// or be overtaken, so it counts only if it repeats the stream's last chain.
func (f *Feed) takeAnswer(l *link, vouch *api.Vouch, asked challenge) bool {
	if !bytes.Equal(vouch.GetNonce(), asked.nonce) || !l.session.VerifyVouch(vouch) || chainOf(vouch) != l.vouched ||
		f.hub.Trust.CheckCurrent(f.roster) != nil || !f.count(l, vouch) {
		return false
	}
	l.hear(asked.made, vouch.Count, false)
	f.settle()
	return true
}

// absorb takes one verified reply, then waits until there is room for another.
func (f *Feed) absorb(l *link, outputs []tally.Output, vouch *api.Vouch, replaying bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.links[l.slot] != l {
		return errDropped
	}
	if err := f.hub.Trust.CheckCurrent(f.roster); err != nil {
		return err
	}
	if len(outputs) > 0 {
		l.delivered = true
		f.tally.Extend(outputs)
		f.drained.Broadcast()
	}
	if vouch != nil {
		if !f.count(l, vouch) {
			return errors.New("it went back on a vouch")
		}
		l.busy = l.busy || vouch.Count > max(l.vouched.Count, l.voucher.Start)
		l.vouched = chainOf(vouch)
		if at := slices.IndexFunc(l.challenges, func(c challenge) bool { return bytes.Equal(c.nonce, vouch.Nonce) }); at >= 0 {
			l.hear(l.challenges[at].made, vouch.Count, replaying)
			if replaying {
				f.replaying[l.slot] = wait.Later(f.replaying[l.slot], l.challenges[at].made)
			}
		}
	}
	f.settle()
	for f.links[l.slot] == l && (!f.tally.MakeRoom(l.voucher) ||
		(f.source == l && (f.readerIsSlow() || f.tally.PendingBytes() > maxPendingBytes))) {
		l.waiting = true
		f.drained.Wait()
		l.waiting, l.heldUp = false, time.Now()
	}
	if l.voucher.Wrong() {
		return errors.New("it contradicts a quorum")
	}
	return nil
}
