package refresh

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/internal/judge"
	"github.com/tocsin/tocsin/signing"
)

// What one reply may make the refresher check or store. The rest is ignored.
const (
	maxComplaints     = 16
	maxComplaintBytes = 4 << 10
	maxEquivocations  = 8
	maxVotes          = 64
	// reportedEvidence is how much of it a report carries.
	reportedEvidence = 10
)

func first[T any](list []T, most int) []T { return list[:min(len(list), most)] }

func (r *Refresher) takeEvidence(b *broker) {
	for _, attestation := range first(b.reply.Complaints, maxComplaints) {
		r.takeComplaint(b, attestation)
	}
	for _, proof := range first(b.reply.Equivocations, maxEquivocations) {
		r.takeProof(r.roster, proof, b.Name)
		if r.epoch.previous != nil {
			r.takeProof(r.epoch.previous, proof, b.Name)
		}
	}
	// A liar may tell each broker one thing only, so that none of them alone holds a proof.
	var votes []*peerapi.Vote
	for _, member := range r.members {
		if reply := member.reply; bytes.Equal(reply.GetRosterHash(), r.roster.Hash[:]) {
			votes = append(append(votes, first(reply.Votes, maxVotes)...), first(judge.Commits(reply.Certificate), len(r.members))...)
		}
	}
	for _, proof := range judge.Equivocations(r.roster, votes) {
		r.takeProof(r.roster, proof, "")
	}
}

func (r *Refresher) takeProof(roster *signing.Roster, proof *peerapi.Equivocation, finder string) {
	member := roster.Member(int(proof.GetFirst().GetSlot()))
	if member == nil {
		return
	}
	liar := r.find(member.Instance)
	if liar == nil || liar.Suspicion == journal.Proven || !judge.Proves(roster, proof) {
		return
	}
	grounds := fmt.Sprintf("in epoch %d it signed two ledgers of %d records", roster.Epoch, proof.First.Size)
	r.record(roster, proof, journal.Evidence{Kind: journal.KindProof, Accused: liar.Name, Accuser: finder, Detail: grounds})
	// Whoever got into one broker may be in others, and has been careful there.
	r.requestAll()
	r.suspect(liar, journal.Proven, grounds)
}

func (r *Refresher) takeComplaint(accuser *broker, attestation *api.Attestation) {
	var complaint peerapi.Complaint
	if len(attestation.GetBody()) > maxComplaintBytes || proto.Unmarshal(attestation.GetBody(), &complaint) != nil {
		return
	}
	if _, known := peerapi.Complaint_Kind_name[int32(complaint.Kind)]; !known || int64(complaint.Accused) > int64(len(r.members)) {
		return
	}
	// Without views a broker may be unable to tell who leads.
	slot := cmp.Or(int(complaint.Accused), r.leading())
	if slot == 0 {
		return
	}
	accused, charge := r.members[slot-1], judge.Charge{Accuser: accuser.Name, Kind: complaint.Kind}
	if earlier, known := accused.charges[charge]; known && complaint.Time <= earlier.Made {
		return
	}
	if r.roster.VerifyAttestation(accuser.Slot, signing.ComplaintStatement, attestation) != nil {
		return
	}
	if accused.charges == nil {
		accused.charges = judge.Charges{}
	}
	r.watch.complained = r.awake
	if accused.charges.Add(charge, complaint.Time, r.awake, r.complaintLapse()) {
		r.record(r.roster, attestation, journal.Evidence{Kind: kindName(charge.Kind), Accuser: accuser.Name, Accused: accused.Name, Detail: printable(complaint.Detail)})
	}
}

// complaintLapse allows for the ten election timeouts after which a broker renews a complaint that stands.
func (r *Refresher) complaintLapse() time.Duration { return 15*r.election() + r.timeouts.heartbeat() }

// weighComplaints marks for replacement a member that more than f others keep accusing. One broker's word does nothing.
func (r *Refresher) weighComplaints() {
	// Where Raft elects, a follower can make honest brokers complain of an honest leader.
	if !r.hasViews() {
		return
	}
	firm := func(charge judge.Charge, _ judge.Heard) bool { return !charge.OfDelay() }
	repeated := func(charge judge.Charge, heard judge.Heard) bool {
		if !charge.OfDelay() {
			return heard.Latest-heard.First >= 5*r.election()
		}
		// A break in the network excuses a silence, so that must outlast the refresher's own troubles.
		return r.awake-heard.Latest <= r.complaintLapse() && heard.Latest-max(heard.First, r.watch.touchSince) >= r.deadAfter()
	}
	for _, b := range r.members {
		switch {
		case len(b.charges) == 0 || !r.answering(b):
			// One that does not answer is left to the rule for dead brokers.
		case b.charges.Agreed(namesOf(r.members), repeated):
			r.suspect(b, journal.Suspected, fmt.Sprintf("more than %d of the brokers keep complaining of it", r.faults()))
		case b.charges.Agreed(namesOf(r.members), firm):
			r.suspect(b, journal.Doubted, fmt.Sprintf("more than %d of the brokers have complained of it", r.faults()))
		}
	}
}

func namesOf(brokers []*broker) []string {
	names := make([]string, len(brokers))
	for i, b := range brokers {
		names[i] = b.Name
	}
	return names
}

// suspect raises the suspicion of a broker.
func (r *Refresher) suspect(b *broker, degree journal.Suspicion, grounds string) {
	if b.Suspicion >= degree {
		return
	}
	b.Suspicion, b.Grounds = degree, grounds
	r.commit()
	r.emit(Event{Kind: Suspected, Epoch: r.roster.Epoch, Slot: b.Slot, Instance: b.Name, Reason: grounds})
}

func kindName(kind peerapi.Complaint_Kind) string {
	return strings.ToLower(strings.TrimPrefix(kind.String(), "KIND_"))
}

// record keeps evidence, with all that a third party needs to check it, beyond the life of any broker.
func (r *Refresher) record(roster *signing.Roster, signed proto.Message, evidence journal.Evidence) {
	if r.ctx.Err() != nil {
		return
	}
	evidence.Time, evidence.Epoch = r.now(), roster.Epoch
	var err error
	if evidence.Roster, err = proto.Marshal(roster.Signed); err == nil {
		evidence.Signed, err = proto.Marshal(signed)
	}
	if err == nil {
		err = r.journal.Record(evidence)
	}
	if err != nil {
		r.fail(fmt.Errorf("recording evidence: %w", err))
	}
	r.config.Logger.Warn("evidence", "kind", evidence.Kind, "epoch", evidence.Epoch, "accused", evidence.Accused, "accuser", evidence.Accuser, "detail", evidence.Detail)
	r.metrics.evidence.WithLabelValues(evidence.Kind).Inc()
	r.summarise(evidence)
}

func (r *Refresher) recallEvidence() error {
	recent, err := r.journal.Recent(reportedEvidence)
	for _, evidence := range recent {
		r.summarise(evidence)
	}
	return err
}

func (r *Refresher) summarise(e journal.Evidence) {
	list := append(r.reporter.evidence, &api.Evidence{
		Time: e.Time.UnixNano(), Epoch: e.Epoch, Kind: e.Kind, Accused: e.Accused, Accuser: e.Accuser, Detail: e.Detail,
	})
	r.reporter.evidence = list[max(len(list)-reportedEvidence, 0):]
}
