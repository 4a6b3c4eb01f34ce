package refresh

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/internal/judge"
	"github.com/tocsin/tocsin/refresh/internal/link"
	"github.com/tocsin/tocsin/signing"
)

const (
	// certificateLife is also the longest that clients can connect after the refresher is lost.
	certificateLife = 30 * 24 * time.Hour
	// certificateRenewal is the age at which a certificate is replaced.
	certificateRenewal = 24 * time.Hour
	// maxWords bounds, in characters, any text that comes from a broker or a cloud.
	maxWords = 400
)

// A broker is an instance of the journal, with what has been seen of it since this refresher started.
// Times of type time.Duration are readings of loop.awake.
type broker struct {
	*journal.Instance
	control, public                                           *link.Link
	enrolling, seeding, polling, probing, installing, inCloud job
	// tracked is when the refresher learnt that its server exists.
	tracked time.Duration

	// reply is the latest to a poll, and problem is why a later one failed.
	reply   *peerapi.PollReply
	problem string
	heard   time.Duration
	trips   judge.Trips
	// settled is when it was last asked and then ran a view of the present roster, under this refresher's lease.
	settled time.Duration
	// spared is when the refresher last chose, or has chosen, to go on with its polls after a calm.
	spared time.Duration
	// failed is true if it never became a healthy member.
	failed bool
	// refuses is true if it turned the last poll's credentials down.
	refuses bool
	// askAgain is set if there is news for it that the poll in flight does not carry.
	askAgain bool
	// nextKey is its signing key for nextKeyEpoch.
	nextKey      []byte
	nextKeyEpoch uint64
	// installed is the last epoch whose roster it has taken.
	installed uint64
	// certified is when the certificate that it serves to clients was issued.
	certified time.Time
	reported  *api.SignedReport

	preparation preparation
	progress    progress
	// addressed is true if the cloud says that its slot's address leads to it, and serving if a probe found so.
	addressed, serving bool
	servedAt, probed   time.Duration
	verdict            judge.Verdict
	charges            judge.Charges
}

func (r *Refresher) find(name string) *broker {
	if i := slices.IndexFunc(r.brokers, func(b *broker) bool { return b.Name == name }); i >= 0 {
		return r.brokers[i]
	}
	return nil
}

func (r *Refresher) withRole(role journal.Role) (matching []*broker) {
	for _, b := range r.brokers {
		if b.Role == role {
			matching = append(matching, b)
		}
	}
	return matching
}

// keyFor returns the signing key to list for the broker in an epoch, or nil.
func (b *broker) keyFor(epoch uint64) []byte {
	if b.nextKeyEpoch != epoch || b.Suspicion == journal.Proven {
		return nil
	}
	return b.nextKey
}

func (b *broker) takeKey(epoch uint64, key []byte) {
	if len(key) == len(signing.PublicKey{}) && epoch >= b.nextKeyEpoch {
		b.nextKey, b.nextKeyEpoch = key, epoch
	}
}

// hasNews has the broker polled at once.
func (b *broker) hasNews() {
	b.askAgain = true
	if b.polling.failures == 0 {
		b.polling.notBefore = 0
	}
}

func (r *Refresher) nextEpoch() uint64 {
	if r.roster == nil {
		return r.origin().Epoch + 1
	}
	return r.roster.Epoch + 1
}

type controlClient struct {
	peerapi.ControlClient
	peerapi.HandoverControlClient
}

// call runs one call on a broker's peer port as a job.
func (r *Refresher) call(b *broker, j *job, work func(context.Context, controlClient) error, done func(error)) {
	if b.control == nil {
		b.control = r.dialer.Open(b.PeerAddress, b.TLSKey)
	}
	control := b.control
	r.start(j, r.brokerPacing(j), func(ctx context.Context) error {
		return control.Call(func(conn grpc.ClientConnInterface) error {
			return work(ctx, controlClient{peerapi.NewControlClient(conn), peerapi.NewHandoverControlClient(conn)})
		})
	}, done)
}

// brokerPacing gives up on a first attempt soon, as its connection may be dead, and is patient with later ones.
func (r *Refresher) brokerPacing(j *job) pacing {
	return pacing{judge.Doubled(r.timeouts.Dead/2, j.failures, r.timeouts.Dead), r.timeouts.hurry(), r.timeouts.Poll}
}

func (r *Refresher) hangUp(b *broker) {
	for _, open := range []*link.Link{b.control, b.public} {
		if open != nil {
			r.tasks.Go(open.Close)
		}
	}
	b.control, b.public = nil, nil
}

func (r *Refresher) pollAll() {
	for _, b := range r.brokers {
		if (b.Role == journal.Member || b.Role == journal.Candidate) && b.Enrolled() && !b.Quarantined && !b.polling.running() && !r.spare(b) && r.due(&b.polling) {
			r.poll(b)
		}
		if b.Role == journal.Member && !r.state.Standby && !b.Quarantined && b.installed != 0 && r.probeIsDue(b) {
			r.probe(b)
		}
	}
}

func (r *Refresher) poll(b *broker) {
	request, issued := r.pollRequest(b), r.now()
	var reply *peerapi.PollReply
	var took time.Duration
	b.askAgain = false
	asked := r.awake
	r.call(b, &b.polling, func(ctx context.Context, control controlClient) (err error) {
		began := time.Now()
		reply, err = control.Poll(ctx, request)
		took = time.Since(began)
		return err
	}, func(err error) {
		b.refuses = status.Code(err) == codes.PermissionDenied
		if err != nil {
			b.problem = words(err)
			r.checkRefused(b)
			return
		}
		b.reply, b.problem, b.heard, b.trips = reply, "", r.awake, judge.Trips{took, b.trips[0]}
		b.takeKey(request.AnnounceEpoch, reply.AnnouncedKey)
		if request.Report != nil {
			b.reported = request.Report
		}
		if request.CertificateChain != nil && (r.roster == nil || r.grants(b)) {
			b.certified = issued
		}
		b.polling.notBefore = r.nextPoll(b)
		r.hearRoster(b, reply.Roster)
		if b.Role == journal.Member && r.ctx.Err() == nil {
			r.hearMember(b, asked)
		}
	})
}

func (r *Refresher) pollRequest(b *broker) *peerapi.PollRequest {
	credentials := r.config.Credentials
	request := &peerapi.PollRequest{Delegation: credentials.Delegation.Signed, KnownRosterHash: b.reply.GetRosterHash(), Semantics: highestSemantics, Lease: r.lease()}
	if r.state.Standby {
		request.Lease.Term = 0
		return request
	}
	// Making a key costs the broker a sync, which a starting epoch should not wait behind.
	if b.Role == journal.Candidate || r.state.Certified || r.state.Change != nil {
		request.AnnounceEpoch = r.nextEpoch()
	}
	if b.reported != r.reporter.signed {
		request.Report = r.reporter.signed
	}
	if b.Role == journal.Candidate && r.roster != nil && r.roster.Delegation.Serial == credentials.Delegation.Serial {
		request.Follow, request.Pass = r.roster.Signed, credentials.Pass(r.roster, b.TLSKey)
	}
	if now := r.now(); b.reply != nil && b.Slot <= len(r.slots()) && b.control != nil && b.control.Certificate() != nil && (b.reply.CertificateExpires == 0 || now.Sub(b.certified) > certificateRenewal) {
		chain, err := credentials.IssueCertificate(b.control.Certificate().PublicKey, r.slots()[b.Slot-1], now, now.Add(certificateLife))
		if err != nil {
			r.config.Logger.Warn("cannot issue a certificate", "instance", b.Name, "error", err)
		}
		request.CertificateChain = chain
	}
	return request
}

// nextPoll is soon while something is awaited. Otherwise it is the same moment for all, so an idle refresher wakes seldom.
func (r *Refresher) nextPoll(b *broker) time.Duration {
	t := r.timeouts
	switch {
	case b.askAgain:
		return r.awake
	case b.Role == journal.Candidate:
		return r.awake + t.Poll/4
	case r.awake-r.epoch.began < t.Poll && (!r.state.Certified || b.verdict.Passing):
		return r.awake + t.hurry()
	}
	return (r.awake + t.Poll).Truncate(t.Poll)
}

// hearMember takes in the reply to a poll that was sent at the given time.
func (r *Refresher) hearMember(b *broker, asked time.Duration) {
	if r.runs(b) {
		if b.installed = r.roster.Epoch; r.grants(b) && (b.reply.Leader != 0 || !r.hasViews()) {
			b.settled = asked
		}
	} else if asked > r.epoch.began+r.timeouts.Poll && b.installed == r.roster.Epoch {
		// It took the roster and does not run it, so it is sent again.
		b.installed, b.installing.notBefore = b.installed-1, r.awake+r.timeouts.Poll
	}
	r.takeCertificate(b.reply.Certificate)
	b.progress.note(b.reply, r.watch.certified, r.awake)
	r.takeEvidence(b)
	var trips []judge.Trips
	for _, member := range r.members {
		if r.answering(member) {
			trips = append(trips, member.trips)
		}
	}
	r.watch.roundTrip.Add(trips, r.quorum(), r.awake)
}

func (r *Refresher) runs(b *broker) bool {
	return b.reply.GetRunning() && bytes.Equal(b.reply.RosterHash, r.roster.Hash[:])
}

// hearRoster takes up a roster that the members have gone on to. If they cannot have done that by themselves, it stops the refresher.
func (r *Refresher) hearRoster(b *broker, signed *api.SignedRoster) {
	if signed == nil || r.roster != nil && bytes.Equal(signed.Body, r.roster.Signed.Body) {
		return
	}
	other, err := r.config.Cluster.VerifyRoster(signed)
	if err != nil {
		return
	}
	if other.Delegation.Serial < r.config.Credentials.Delegation.Serial {
		r.noteMissed(b, other)
		return
	}
	if r.roster != nil && r.mayFollow(other) {
		r.enter(other)
	} else if err := r.checkSigned(other); err != nil {
		r.fail(err)
	}
}

// checkRefused stops the refresher once an honest member is sure to have turned its credentials down.
func (r *Refresher) checkRefused(latest *broker) {
	refusals := 0
	for _, b := range r.members {
		if b.refuses {
			refusals++
		}
	}
	if latest.refuses && refusals > r.faults() {
		r.fail(fmt.Errorf("the brokers no longer obey these credentials: %s", latest.problem))
	}
}

func (r *Refresher) probeIsDue(b *broker) bool {
	t := r.timeouts
	// A calm refresher is not woken for a probe, which goes with the next heartbeat.
	return r.due(&b.probing) && (!b.serving || r.awake >= (b.probed+r.pause(t.heartbeat(), t.listing())).Truncate(t.Poll))
}

// probe asks at a member's public address, as a client would.
func (r *Refresher) probe(b *broker) {
	if b.public == nil {
		b.public = r.dialer.Open(r.slots()[b.Slot-1], b.TLSKey)
	}
	public := b.public
	r.start(&b.probing, r.brokerPacing(&b.probing), func(ctx context.Context) error {
		return public.Call(func(conn grpc.ClientConnInterface) error {
			_, err := api.NewBrokerClient(conn).Status(ctx, &api.StatusRequest{})
			return err
		})
	}, func(err error) {
		b.serving, b.probed = err == nil, r.awake
	})
}

func words(err error) string { return printable(status.Convert(err).Message()) }

// printable makes another party's text safe for a log or a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, fmt.Sprintf("%.*s", maxWords, text))
}
