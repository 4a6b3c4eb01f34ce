package sending

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/brokers"
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

const (
	// maxInFlight bounds the requests that are signed and unanswered.
	maxInFlight = 128
	// shunFor keeps requests away from a leader that was silent while others answered.
	shunFor = 5 * time.Second
	// streamIdle is the pause after which a new stream is opened, well before brokers expire the old one.
	streamIdle = 5 * time.Minute
	// maxWorkBits is the most proof of work that the client will do for one request.
	maxWorkBits = 28
)

// A sender is the goroutine behind a Publisher: it signs, sends, resends and judges replies.
// Resending is safe because a request's stream and sequence number give it one place at most.
type sender struct {
	*Publisher
	events *mailbox

	stream     signing.StreamID
	generation uint64
	sequence   uint64
	// copyUpTo is the sequence number of the last request that a follower is to get too.
	copyUpTo uint64
	account  account
	// workBits is what each channel demands of this key.
	workBits map[string]int
	// inFlight ascends by sequence number, and its first has no result.
	inFlight []*Batch
	// progress is when the oldest request in flight became so, or the last one ended.
	progress time.Time
	resent   time.Time

	routes map[int]*route
	// everyone is set from a sign of trouble until the next receipt.
	everyone bool
	// calmed is when that last ended.
	calmed time.Time
	// answered is the slot of the last receipt.
	answered int
}

// A route is the sender's dealings with one slot.
type route struct {
	// share is nil when no stream is open.
	share *share
	// sent is the highest sequence number that was put on the share.
	sent uint64
	// withheld narrows the window after a deferral, or the broker would check all that is in flight again only to defer it.
	withheld int
	// resume is when it may be used again after a failure or a deferral.
	resume       time.Time
	shunned      time.Time
	troubleSince time.Time
	trouble      string
	expired      bool
	// limited is when it last held the oldest request back for its rate.
	limited time.Time
}

// A halt ends a publisher, with the outcome of the requests that were in flight.
type halt struct {
	outcome Outcome
	err     error
}

func newSender(p *Publisher) *sender {
	return &sender{Publisher: p, events: &mailbox{wake: p.wake}, workBits: map[string]int{}, routes: map[int]*route{}}
}

func (s *sender) run(ctx context.Context) {
	end := s.loop(ctx)
	unsent := end.err
	if errors.Is(end.err, failure.ErrUnknown) {
		unsent = failure.New(failure.ErrUnavailable, "not sent, because an earlier request has no verdict")
	}
	if ctx.Err() != nil {
		end, unsent = &halt{Unknown, fmt.Errorf("%w: %w before the verdict came", failure.ErrUnknown, failure.ErrClosed)}, failure.ErrClosed
	}
	s.stop(end.outcome, end.err, unsent)
	s.cancel()
	for _, r := range s.routes {
		if r.share != nil {
			r.share.pipeline.leave(r.share)
		}
	}
	close(s.stopped)
}

func (s *sender) loop(ctx context.Context) *halt {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		if end := s.signReady(ctx); end != nil {
			return end
		}
		var alarm <-chan time.Time
		if len(s.inFlight) > 0 {
			timer.Reset(time.Until(s.dispatch()))
			alarm = timer.C
		}
		var end *halt
		select {
		case <-s.wake:
			end = s.handleEvents(ctx)
		case <-alarm:
			end = s.checkSilence(ctx)
		case <-ctx.Done():
			end = &halt{Unknown, failure.ErrClosed}
		}
		if end != nil {
			return end
		}
	}
}

// worthSigning returns how many notifications the next request must hold. The more are under way, the
// larger it must be: alone, a notification leaves at once; under load, signatures and blocks are few.
func (s *sender) worthSigning() int {
	underWay := 0
	for _, b := range s.inFlight {
		underWay += b.Count
	}
	return max([...]int{1, 1, 16, 64, 256, 1024}[min(len(s.inFlight), 5)], underWay*3/4)
}

// signReady signs the batches that are worth a request.
func (s *sender) signReady(ctx context.Context) *halt {
	for len(s.inFlight) < maxInFlight {
		b := s.take(s.worthSigning())
		if b == nil {
			break
		}
		// Round(0) compares wall clocks, which go on while a laptop sleeps.
		if len(s.inFlight) == 0 && (s.sequence == 0 || time.Since(s.progress.Round(0)) > streamIdle) {
			if err := s.openStream(ctx); err != nil {
				return &halt{Unsent, err}
			}
		}
		body, err := b.describe()
		if err == nil {
			s.sequence++
			body.Cluster, body.Generation, body.Stream, body.Sequence = s.hub.Cluster.ID[:], s.generation, s.stream[:], s.sequence
			b.request, err = s.sign(ctx, body, b)
		}
		if err != nil {
			return &halt{Unknown, err}
		}
		b.signed = time.Now()
		if s.inFlight = append(s.inFlight, b); len(s.inFlight) == 1 {
			s.progress = b.signed
		}
		underWay, uncopied := 0, 0
		for _, sent := range s.inFlight {
			if underWay += copyCost(sent.request); sent.request.Body.Sequence > s.copyUpTo {
				uncopied += copyCost(sent.request)
			}
		}
		b.turn = b.signed.Add(excuseFor(underWay - copyCost(b.request)))
		if b.copied = s.hub.copies.wanted(&s.account, b.signed, uncopied); b.copied {
			s.copyUpTo = s.sequence
		}
	}
	return nil
}

func (s *sender) sign(ctx context.Context, body *api.RequestBody, b *Batch) (*signing.Request, error) {
	if bits := s.workBits[b.Channel]; bits > 0 {
		if err := findWork(ctx, s.key, body, bits); err != nil {
			return nil, err
		}
		s.progress = time.Now()
	}
	return signing.SignRequest(s.key, body, b.items, 0)
}

// openStream reads the cluster's clock. It goes ahead without a quorum, which may be back in time.
func (s *sender) openStream(ctx context.Context) error {
	start := time.Now()
	bounded, cancel := context.WithTimeout(ctx, s.hub.Timeout)
	defer cancel()
	found, ok := s.hub.SurveyUntil(bounded, func(found *brokers.Survey) bool {
		return found.HasQuorum() || (len(found.Heads) > 0 && time.Since(start) > min(time.Second, s.hub.Timeout/4))
	})
	if !ok && len(found.Heads) == 0 {
		return failure.Because(failure.ErrUnavailable, "", found.Trouble())
	}
	s.hub.Leader.Set(found.Leader())
	s.stream, s.generation, s.sequence = signing.NewStreamID(found.Clock()), found.Roster.Delegation.Generation, 0
	s.copyUpTo = 0
	for _, r := range s.routes {
		r.sent, r.expired = 0, false
	}
	return nil
}

func (s *sender) route(slot int) *route {
	if s.routes[slot] == nil {
		s.routes[slot] = new(route)
	}
	return s.routes[slot]
}

// target returns the one slot to send to, or 0 for all.
func (s *sender) target(now time.Time) int {
	if s.everyone {
		return 0
	}
	if leader := s.hub.Leader.Get(); leader != 0 && now.After(s.route(leader).shunned) {
		return leader
	}
	return s.answered
}

// dispatch puts on each share in use what it has not carried, in order. It returns when to look again.
func (s *sender) dispatch() time.Time {
	now := time.Now()
	next := s.nextResend()
	send := func(slot int, due []*Batch) {
		if resume := s.route(slot).resume; !now.Before(resume) {
			s.offer(slot, due)
		} else if resume.Before(next) {
			next = resume
		}
	}
	target := s.target(now)
	if target == 0 {
		// One request is enough to find a broker that answers. The rest then go to that one.
		for slot := 1; slot <= s.hub.Slots(); slot++ {
			send(slot, s.inFlight[:1])
		}
		// Copies go on meanwhile, or a leader that kept breaking its stream could let one request through at a time.
		target = cmp.Or(s.hub.Leader.Get(), s.answered)
	} else {
		send(target, s.inFlight)
	}
	// A backlog excuses no silence that is longer than the largest request takes.
	latestTurn := s.progress.Add(transit(signing.MaxItemsBytes))
	for _, b := range s.inFlight {
		if sequence := b.request.Body.Sequence; sequence > s.copyUpTo {
			turn := earlier(b.turn, wait.Later(b.signed, latestTurn))
			overdue, again := s.hub.copies.overdue(&s.account, turn, now, copyCost(b.request))
			if !overdue {
				if again.Before(next) {
					next = again
				}
				break
			}
			s.copyUpTo = sequence
		}
	}
	if first := s.inFlight[0].request.Body.Sequence; s.copyUpTo >= first {
		send(watcherOf(target, s.hub.Slots(), now), s.inFlight[:s.copyUpTo-first+1])
	}
	return next
}

func (s *sender) offer(slot int, due []*Batch) {
	r := s.route(slot)
	if r.share == nil {
		r.share, r.sent = s.hub.openShare(slot, s.events), 0
	}
	for _, b := range due[:min(len(due), maxInFlight-r.withheld)] {
		if sequence := b.request.Body.Sequence; sequence > r.sent && !b.Finished() {
			if !r.share.offer(b.request) {
				return
			}
			r.sent = sequence
		}
	}
}

// nextResend waits twice as long each time, up to the timeout.
func (s *sender) nextResend() time.Time {
	timeout := s.hub.Timeout
	wait := max(min(s.hub.pace.resendAfter(time.Now()), timeout/4), 2*s.resent.Sub(s.progress))
	return s.progress.Add(min(wait, timeout))
}

func (s *sender) checkSilence(ctx context.Context) *halt {
	// The replies that have come count, but no later ones, or one broker could put off the timeout for ever.
	if end := s.handleEvents(ctx); end != nil {
		return end
	}
	now := time.Now()
	if len(s.inFlight) == 0 || now.Before(s.nextResend()) {
		return nil
	}
	if waited := now.Sub(s.progress); waited >= s.hub.Timeout {
		return &halt{Unknown, failure.New(failure.ErrUnknown, "no quorum certified the request within %v, and it may still take effect%s",
			s.hub.Timeout, s.troubles())}
	}
	if target := s.target(now); target != 0 {
		s.route(target).shunned = now.Add(shunFor)
	}
	for slot, r := range s.routes {
		if r.share == nil {
			continue
		}
		s.hub.Doubt(slot)
		// Brokers keep offering what they were sent, so it is sent again only in a lasting silence.
		if s.resent.After(s.progress) && r.share.drained() {
			r.sent = 0
		}
	}
	s.everyone, s.resent = true, now
	return nil
}

func (s *sender) troubles() string {
	var causes []string
	for _, slot := range slices.Sorted(maps.Keys(s.routes)) {
		if trouble := s.routes[slot].trouble; trouble != "" {
			causes = append(causes, fmt.Sprintf("slot %d: %s", slot, trouble))
		}
	}
	if len(causes) == 0 {
		return ""
	}
	return " (" + strings.Join(causes, "; ") + ")"
}
