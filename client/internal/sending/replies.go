package sending

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/brokers"
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// rejectWorkRequired comes with the number of bits for its detail.
const rejectWorkRequired = "work_required"

func (s *sender) handleEvents(ctx context.Context) *halt {
	for _, event := range s.events.take() {
		if end := s.handle(ctx, event); end != nil {
			return end
		}
	}
	return nil
}

func (s *sender) handle(ctx context.Context, event shareEvent) *halt {
	r := s.route(event.share.slot)
	if r.share != event.share {
		return nil
	}
	if event.err != nil {
		s.abandon(r, event.err)
		return nil
	}
	if event.reply.GetReceipt() != nil {
		// However late, it was busy rather than deaf, and the way through another broker is longer.
		r.shunned, r.withheld = time.Time{}, max(r.withheld-1, 0)
		// Late ones count here too, or a liar that is first with every receipt would be the only one heard.
		s.hub.HeardOfLeader(int(event.reply.Leader))
	}
	at := slices.IndexFunc(s.inFlight, func(b *Batch) bool {
		// Of a request that was signed again, only a receipt still matters.
		return string(b.request.Hash[:]) == string(event.reply.RequestHash) ||
			event.reply.GetReceipt() != nil && b.version(event.reply.RequestHash) != nil
	})
	if at < 0 || s.inFlight[at].Finished() {
		return nil
	}
	switch b := s.inFlight[at]; result := event.reply.Result.(type) {
	case *api.SubmitReply_Receipt:
		if err := s.settle(b, event.roster, result.Receipt); err != nil {
			s.abandon(r, err)
			return nil
		}
		r.trouble, r.troubleSince, s.answered = "", time.Time{}, event.share.slot
	case *api.SubmitReply_Rejection:
		s.rejected(r, b, event.reply)
	case *api.SubmitReply_Deferral:
		return s.deferred(r, b, result.Deferral)
	}
	return s.judgeRejections(ctx)
}

// troubledBy turns to everyone if the route mattered. One that only gets copies cannot slow the sender down so.
func (s *sender) troubledBy(r *route) {
	s.everyone = s.everyone || s.target(time.Now()) == r.share.slot
}

// abandon closes a stream that broke or lied.
func (s *sender) abandon(r *route, err error) {
	now := time.Now()
	if r.troubleSince.IsZero() {
		r.troubleSince = now
	}
	s.troubledBy(r)
	r.share.pipeline.end(err)
	r.share, r.trouble, r.resume, r.shunned = nil, brokers.Brief(err), now.Add(brokers.RetryDelay(r.troubleSince)), now.Add(minResendAfter)
}

// settle finishes a request with its receipt, if that is authentic.
func (s *sender) settle(b *Batch, roster *signing.Roster, receipt *api.Receipt) error {
	if roster == nil {
		return errors.New("its receipt has no roster")
	}
	if err := s.hub.Trust.CheckDelegation(roster); err != nil {
		return err
	}
	record, verified, err := s.hub.Trust.Certify(roster, receipt)
	if err != nil {
		return fmt.Errorf("its receipt is %w", err)
	}
	hash := sha256.Sum256(record.Body)
	if certified := b.version(hash[:]); certified != nil {
		b.request, b.Record, b.Receipt = certified, record, verified
		close(b.done)
	} else if other, err := signing.ParseRequest(&api.Request{Body: record.Body, Signature: record.Signature}); err == nil &&
		other.Key == b.request.Key && other.Stream == b.request.Stream && other.Body.Sequence == b.request.Body.Sequence {
		b.fail(Conflict, failure.Because(failure.ErrConflict, "sequence_taken", "another request took this one's place in its stream: someone else holds the key"))
	} else {
		return errors.New("its receipt is for another request")
	}
	// What copies take is the yardstick for the rest, so it leaves out whatever the leader can draw out, such as an earlier receipt.
	if now := time.Now(); b.copied {
		s.hub.copies.observe(&s.account, now.Sub(b.signed), true, now)
	}
	for len(s.inFlight) > 0 && s.inFlight[0].Finished() {
		now, oldest := time.Now(), s.inFlight[0]
		s.inFlight[0], s.inFlight = nil, s.inFlight[1:]
		s.release()
		if s.everyone {
			s.calmed = now
		} else {
			// What a request lost in an outage says nothing of how busy the cluster is.
			s.hub.pace.observe(now.Sub(wait.Later(oldest.signed, s.calmed)), now)
		}
		if !oldest.copied {
			s.hub.copies.observe(&s.account, max(now.Sub(oldest.turn), 0), false, now)
		}
		s.progress, s.everyone = now, false
	}
	return nil
}

// deferred pauses one route. One deferral proves nothing, so silence is timed as if it had not come.
func (s *sender) deferred(r *route, b *Batch, deferral *api.Deferral) *halt {
	r.trouble = fmt.Sprintf("%.200q", deferral.GetReason()+": "+deferral.GetDetail())
	r.sent = min(r.sent, b.request.Body.Sequence-1)
	pause := min(max(time.Duration(deferral.GetRetryAfter()), 10*time.Millisecond), s.hub.Timeout/2)
	if now := time.Now(); now.After(r.resume) {
		r.resume = now.Add(pause)
	}
	if deferral.GetReason() == "rate_limited" && b == s.inFlight[0] {
		s.heldBack(r)
	}
	if deferral.GetReason() == "rate_limited" || deferral.GetReason() == "busy" {
		r.withheld = maxInFlight - 1
		return nil
	}
	s.troubledBy(r)
	r.expired = deferral.GetReason() == "stream_expired"
	if s.anHonestRoute(func(other *route) bool { return other.expired }) {
		return &halt{Unknown, failure.Because(failure.ErrUnknown, "stream_expired", "the cluster has forgotten this stream, and cannot say what became of the request")}
	}
	return nil
}

// heldBack restarts the timeout when it is the policy's rate that delays the oldest request, and no outage.
func (s *sender) heldBack(r *route) {
	r.limited = time.Now()
	if s.anHonestRoute(func(other *route) bool { return other.limited.After(s.progress) }) {
		s.progress = r.limited
	}
}

// anHonestRoute reports whether something holds of more routes than can be faulty.
func (s *sender) anHonestRoute(holds func(*route) bool) bool {
	count := 0
	for _, r := range s.routes {
		if holds(r) {
			count++
		}
	}
	return count > (s.hub.Slots()-1)/3
}

// rejected notes one broker's rejection, and asks the others.
func (s *sender) rejected(r *route, b *Batch, reply *api.SubmitReply) {
	given, err := s.hub.verifyRejection(r.share.slot, b.request, reply)
	if err != nil {
		s.abandon(r, err)
		return
	}
	s.troubledBy(r)
	r.trouble = fmt.Sprintf("%.200q", "rejected: "+given.reason+": "+given.detail)
	if b.rejections == nil {
		b.rejections = map[int]rejection{}
	}
	b.rejections[r.share.slot] = given
}

// judgeRejections acts when enough brokers of one roster have rejected the oldest request. A later
// one waits its turn, because those before it may yet be accepted.
func (s *sender) judgeRejections(ctx context.Context) *halt {
	if len(s.inFlight) == 0 {
		return nil
	}
	b := s.inFlight[0]
	for _, given := range b.rejections {
		same := given.count(b.rejections)
		if same <= given.roster.Faults() {
			continue
		}
		if work, _ := strconv.Atoi(given.detail); given.reason == rejectWorkRequired && work > s.workBits[b.Channel] && work <= maxWorkBits {
			return s.payWork(ctx, b.Channel, work)
		}
		if given.dependsOnState() {
			// An honest broker may lag. A quorum includes one that has applied all that was certified.
			if same < given.roster.Quorum() {
				continue
			}
			s.giveUpLaterRequests(given)
		}
		return &halt{Rejected, failure.Because(failure.ErrRejected, given.reason, given.detail)}
	}
	return nil
}

// giveUpLaterRequests ends those behind a rejected request. Nobody has judged them,
// and they may follow it into the ledger if the cause goes away.
func (s *sender) giveUpLaterRequests(cause rejection) {
	for _, b := range s.inFlight[1:] {
		if !b.Finished() {
			b.fail(Unknown, failure.New(failure.ErrUnknown, "it was sent behind a request that was rejected as %s", cause.reason))
		}
	}
}

// payWork signs the requests of a channel again, with proof of work. They keep their
// sequence numbers, so an earlier attempt and this one cannot both take effect.
func (s *sender) payWork(ctx context.Context, channel string, work int) *halt {
	s.workBits[channel] = work
	for _, b := range s.inFlight {
		if b.Channel != channel || b.Finished() || b.request.Work() >= work {
			continue
		}
		request, err := s.sign(ctx, b.request.Body, b)
		if err != nil {
			return &halt{Unknown, err}
		}
		b.earlier, b.request, b.rejections = append(b.earlier, b.request), request, nil
	}
	for _, r := range s.routes {
		r.sent = 0
	}
	return nil
}

// findWork sets the body's work so that its hash starts with so many zero bits. Unlike
// the search in [signing.SignRequest], it can be cancelled.
func findWork(ctx context.Context, key *signing.PrivateKey, body *api.RequestBody, work int) error {
	// Signing once fills in the fields that the hash covers.
	if _, err := signing.SignRequest(key, body, nil, 0); err != nil {
		return err
	}
	var encoded []byte
	for ; body.Work%4096 != 0 || ctx.Err() == nil; body.Work++ {
		var err error
		if encoded, err = (proto.MarshalOptions{Deterministic: true}).MarshalAppend(encoded[:0], body); err != nil {
			return err
		}
		if hash := sha256.Sum256(encoded); bits.LeadingZeros64(binary.BigEndian.Uint64(hash[:])) >= work {
			return nil
		}
	}
	return ctx.Err()
}

// A rejection is one broker's verified word that a request cannot enter the ledger.
type rejection struct {
	roster         *signing.Roster
	reason, detail string
}

func (c *Hub) verifyRejection(slot int, request *signing.Request, reply *api.SubmitReply) (rejection, error) {
	roster, err := c.Trust.Learn(reply.Roster)
	if err == nil {
		err = c.Trust.CheckCurrent(roster)
	}
	if err == nil {
		err = roster.VerifyAttestation(slot, signing.RejectionStatement, reply.GetRejection())
	}
	if err != nil {
		return rejection{}, err
	}
	var body api.Rejection
	wireHash := signing.WireHash(request.Wire)
	if proto.Unmarshal(reply.GetRejection().Body, &body) != nil || !bytes.Equal(body.WireHash, wireHash[:]) {
		return rejection{}, errors.New("it rejected another request than was sent")
	}
	return rejection{roster, body.Reason, body.Detail}, nil
}

// dependsOnState reports whether honest brokers can differ, because one has applied more of the ledger.
func (r rejection) dependsOnState() bool {
	return r.reason == signing.RejectUnknownKey || r.reason == rejectWorkRequired
}

// count returns how many brokers said the very same.
func (r rejection) count(all map[int]rejection) (same int) {
	for _, other := range all {
		if other.roster.Hash == r.roster.Hash && other.reason == r.reason && other.detail == r.detail {
			same++
		}
	}
	return same
}
