package refresh

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/refresh/internal/journal"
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

// A complaintKey is what tells one complaint of an epoch from another. There are few, whatever a liar sends.
type complaintKey = judge.Complaint

type heardComplaint struct {
	// made is the accuser's own time. A later one renews the complaint.
	made int64
	// It was first heard at first, and last renewed at latest.
	first, latest time.Duration
	// lone is set once nobody else has borne it out in time.
	lone bool
	// slow is set if the round trip has been long since it was last renewed.
	slow bool
}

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
	key := complaintKey{Accuser: accuser.Slot, Accused: int(complaint.Accused), Kind: complaint.Kind, Stuck: complaint.Stuck}
	earlier, repeated := r.epoch.complaints[key]
	if repeated && complaint.Time <= earlier.made || r.roster.VerifyAttestation(accuser.Slot, signing.ComplaintStatement, attestation) != nil {
		return
	}
	if repeated {
		earlier.made, earlier.latest, earlier.slow = complaint.Time, r.awake, false
		return
	}
	r.epoch.complaints[key] = &heardComplaint{made: complaint.Time, first: r.awake, latest: r.awake}
	evidence := journal.Evidence{Kind: kindName(key.Kind), Accuser: accuser.Name, Detail: printable(complaint.Detail)}
	if key.Accused != 0 {
		evidence.Accused = r.members[key.Accused-1].Name
	}
	r.record(r.roster, attestation, evidence)
}

func kindName(kind peerapi.Complaint_Kind) string {
	return strings.ToLower(strings.TrimPrefix(kind.String(), "KIND_"))
}

// weighLoneComplaints acts on those that the other members have had time to bear out, and have not.
func (r *Refresher) weighLoneComplaints() {
	for _, complaint := range r.standingComplaints() {
		if heard := r.epoch.complaints[complaint]; !heard.lone && r.watch.since(heard.first) > r.timeouts.Poll+r.election() {
			heard.lone = true
			r.doubt(complaint)
		}
	}
}

// noteSlowness marks the complaints that stand while the round trip is long. A complaint is never withdrawn,
// so its excuse must outlast the slowness, until the accuser has had time to renew it.
func (r *Refresher) noteSlowness() {
	if r.pace().RoundTrip > r.timeouts.Election/2 {
		for _, heard := range r.epoch.complaints {
			heard.slow = true
		}
	}
}

// excused reports whether a complaint is of a delay that the refresher itself can see to be general.
// The excuse runs out, or on a network that stays slow a leader could censor for ever.
func (r *Refresher) excused(complaint judge.Complaint) bool {
	heard := r.epoch.complaints[complaint]
	return complaint.OfDelay() && heard.slow && heard.latest-heard.first < r.deadAfter()
}

// doubt moves both sides of a complaint up the queue. A broker can do that to one other only,
// or a liar could put all its elders ahead of itself.
func (r *Refresher) doubt(complaint judge.Complaint) {
	accuser, kind, degree := r.members[complaint.Accuser-1], kindName(complaint.Kind), journal.Disputed
	if complaint.OfDelay() {
		degree = journal.Doubted
	}
	if complaint.Accused != 0 {
		accused := r.members[complaint.Accused-1]
		if accused.Suspicion >= journal.Suspected || complaint.OfDelay() && !r.answering(accused) {
			// The accuser only says what the refresher knows.
			return
		}
		if accused != accuser && !accuser.HasAccused && accused.Suspicion < degree {
			accuser.HasAccused = true
			r.suspect(accused, degree, fmt.Sprintf("slot %d alone complains of it (%s)", accuser.Slot, kind))
		}
	}
	r.suspect(accuser, degree, fmt.Sprintf("it alone complains (%s), which may be a lie", kind))
}

// standingComplaints returns those of this epoch that still count.
func (r *Refresher) standingComplaints() (standing []judge.Complaint) {
	for complaint, heard := range r.epoch.complaints {
		life := r.timeouts.memory()
		if complaint.OfDelay() {
			// Brokers renew these every ten election timeouts for as long as they stand.
			life = 15 * r.election()
		}
		if (complaint.Stuck || r.awake-heard.latest < life) && !r.excused(complaint) {
			standing = append(standing, complaint)
		}
	}
	return standing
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
