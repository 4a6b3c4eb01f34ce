package explore

import (
	"fmt"
	"slices"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/agreement"
)

// The judge checks safety from what honest members sign, with none of their code. It assumes that the liars have
// signed everything and seen everything. So a lock exists as soon as enough honest members have witnessed its
// ledger, whether or not anyone has put it together, and likewise a certificate and the choice of a start.
type judge struct {
	*world
	// signedAt holds what each honest member has signed at each size.
	signedAt map[[2]uint64]*ledger
	// locks and certificates are in the order in which they came to exist.
	locks, certificates []*ledger
	// acknowledged is the highest certificate, and highestLock the size of the longest lock.
	acknowledged *ledger
	highestLock  uint64
	// starts holds all that an honest member has signed, and chosen those that a quorum has accepted.
	starts, chosen []*start
	answers        []answer
	// view is the latest that an honest member has entered, after so many changes.
	view    uint64
	changes int
	// nextBase is that of the next epoch, once a quorum is wedged or has confirmed a handover to successor.
	nextBase  *ledger
	successor *successor
}

type start struct {
	view, first         uint64
	base                *ledger
	accepted, confirmed slots
	// successor is nil unless it is a handover.
	successor *successor
}

func (s *start) String() string {
	if s.successor != nil {
		return fmt.Sprintf("view %d, which hands %v over to %v", s.view, s.base, s.successor)
	}
	return fmt.Sprintf("view %d from %v up to %d", s.view, s.base, s.first)
}

type answer struct {
	slot      int
	statement agreement.Statement
}

func newJudge(w *world) judge {
	return judge{world: w, signedAt: map[[2]uint64]*ledger{}, acknowledged: w.origin}
}

// isQuorum reports whether these honest members make a quorum with the liars.
func (w *world) isQuorum(honest slots) bool { return (honest | w.faulty).count() >= w.quorum }

// joins adds a signer, and reports whether that completes a quorum.
func (j *judge) joins(signers *slots, slot int) bool {
	before := j.isQuorum(*signers)
	*signers |= only(slot)
	return !before && j.isQuorum(*signers)
}

func (j *judge) signed(b *broker, s agreement.Statement) {
	j.digest = mix(j.digest, j.seal(b.slot, s))
	j.checkStored(b, s)
	switch s.Kind {
	case agreement.Witness, agreement.Commit:
		j.voted(b, s.Kind, j.find(s.Ledger))
	case agreement.Answer:
		if j.tracing {
			j.note("%v answers for view %d with rank %v and reach %d", b, s.View, s.Rank, s.Reach)
		}
		j.answers = append(j.answers, answer{b.slot, s})
	case agreement.Accept:
		start := j.startOf(s.View, j.find(s.Ledger), s.First, j.successors[s.Successor])
		j.note("%v accepts %v", b, start)
		if j.joins(&start.accepted, b.slot) {
			j.choose(start)
		}
	case agreement.Confirm:
		start := j.startOf(s.View, j.find(s.Ledger), s.First, j.successors[s.Successor])
		j.note("%v confirms %v", b, start)
		if j.joins(&start.confirmed, b.slot) {
			for _, later := range j.starts {
				j.checkStands(start, later)
			}
			if start.successor != nil {
				j.handedOver(start)
			}
		}
	}
}

// checkStored asks what a crash at this moment would leave. The other checks find the harm too, but only if one comes.
func (j *judge) checkStored(b *broker, s agreement.Statement) {
	p, kept := &b.promise, true
	switch s.Kind {
	case agreement.Witness:
		kept, b.signedUpTo = b.ledger.startsWith(s.Ledger), max(b.signedUpTo, s.Ledger.Size)
	case agreement.Commit:
		kept = p.Lock.Size >= s.Ledger.Size
	case agreement.Answer:
		kept = p.Target >= s.View && s.Reach >= b.signedUpTo
	case agreement.Accept:
		kept = p.Accepted.View >= s.View
	case agreement.Confirm:
		kept = p.Chosen.View >= s.View
	}
	if !kept {
		j.fail("stored first", "%v signs %s that its disk does not bear out", b, [...]string{"a witness", "a commit", "an answer", "an accept", "a confirm"}[s.Kind])
	}
}

// stores is called when a member replaces its promise.
func (j *judge) stores(b *broker, before, after *agreement.Promise) {
	if after.Lock.Size < before.Lock.Size || after.Target < before.Target || after.Accepted.View < before.Accepted.View || after.Chosen.View < before.Chosen.View {
		j.fail("stored first", "%v takes back part of its promise", b)
	}
}

func (j *judge) voted(b *broker, kind agreement.Kind, l *ledger) {
	j.note([...]string{"%v witnesses %v", "%v commits to %v"}[kind], b, l)
	at := [2]uint64{uint64(b.slot), l.Size}
	if earlier := j.signedAt[at]; earlier != nil && earlier != l {
		j.fail("one root", "%v has signed both %v and %v", b, earlier, l)
	}
	j.signedAt[at] = l
	for _, other := range j.honest {
		j.reachIf(other.ledger.view == l.view && other.ledger.Size == l.Size && other.ledger != l, ledgersForked)
	}
	switch {
	case !j.joins(&l.signers[kind], b.slot):
	case kind == agreement.Witness:
		j.lock(l)
	default:
		j.certify(l)
	}
}

func (j *judge) lock(l *ledger) {
	for _, other := range j.locks {
		if other.view == l.view && !other.agreesWith(l) {
			j.fail("one history", "both %v and %v are locked in one view", other, l)
		}
	}
	j.locks, j.highestLock = append(j.locks, l), max(j.highestLock, l.Size)
	for _, start := range j.starts {
		j.checkBeyond(start, l)
	}
}

func (j *judge) certify(l *ledger) {
	j.note("%v is certified", l)
	if !l.agreesWith(j.acknowledged) {
		j.fail("one history", "both %v and %v are certified", j.acknowledged, l)
	}
	j.certificates, j.acknowledged = append(j.certificates, l), longer(j.acknowledged, l)
	for _, start := range j.starts {
		j.checkKept(start, l)
	}
	j.checkNextBase()
	// The worst time to ask is at once, when only the liars can know of the certificate.
	j.after(0, j.clients.challenge)
}

// startOf checks a start when an honest member first signs it. If the rules let one sign, they would let a quorum.
func (j *judge) startOf(view uint64, base *ledger, first uint64, next *successor) *start {
	furthest := max(j.highestLock, j.origin.Size)
	for _, s := range j.starts {
		if s.view == view && s.base == base && s.first == first && s.successor == next {
			return s
		}
		j.reachIf(s.view == view, startsSplit)
	}
	s := &start{view: view, base: base, first: first, successor: next}
	j.starts = append(j.starts, s)
	for _, l := range j.certificates {
		j.checkKept(s, l)
	}
	for _, l := range j.locks {
		j.checkBeyond(s, l)
	}
	for _, earlier := range j.chosen {
		furthest = max(furthest, earlier.first-1)
		j.checkStands(earlier, s)
	}
	if first <= base.Size || first > furthest+agreement.Window+1 {
		j.fail("bounded start", "%v is accepted, where nothing went beyond %d", s, furthest)
	}
	return s
}

func (j *judge) checkKept(s *start, certified *ledger) {
	if certified.view < s.view && !s.base.startsWith(certified.Tree) {
		j.fail("base keeps", "%v leaves out %v, which is certified", s, certified)
	}
}

func (j *judge) checkBeyond(s *start, lock *ledger) {
	if lock.view < s.view && s.first <= lock.Size {
		j.fail("start beyond locks", "%v does not get beyond the lock on %v", s, lock)
	}
}

// checkStands sees to it that what members may have cut off for a confirmed start is never chosen again.
func (j *judge) checkStands(s, later *start) {
	if later.view > s.view && j.isQuorum(s.confirmed) && (!s.leadsTo(later.base) || later.first < s.first || s.successor != nil && later.successor != s.successor) {
		j.fail("confirmed stands", "%v goes back on %v, which is confirmed", later, s)
	}
}

func (s *start) leadsTo(base *ledger) bool {
	return base == s.base || base.view >= s.view && base.startsWith(s.base.Tree)
}

func (j *judge) choose(s *start) {
	for _, other := range j.chosen {
		if other.view == s.view {
			j.fail("one start", "both %v and %v are chosen", other, s)
		}
	}
	j.chosen = append(j.chosen, s)
	j.checkBasesHeld()
}

// checkBasesHeld leaves out the starts that a later view has overtaken.
func (j *judge) checkBasesHeld() {
	for _, s := range j.chosen {
		if s.view >= j.view {
			j.checkHeld(s.base)
		}
	}
	j.checkNextBase()
}

func (j *judge) checkHeld(base *ledger) {
	var holders slots
	for _, b := range j.honest {
		if b.ledger.startsWith(base.Tree) {
			holders |= only(b.slot)
		}
	}
	if holders.count() <= j.faults {
		j.fail("base held", "the base %v is held only by %v", base, holders)
	}
}

func (j *judge) checkNextBase() {
	if j.nextBase == nil {
		return
	}
	if !j.nextBase.startsWith(j.acknowledged.Tree) {
		j.fail("base keeps", "the next epoch's base %v leaves out %v, which is certified", j.nextBase, j.acknowledged)
	}
	for _, s := range j.chosen {
		if j.isQuorum(s.confirmed) && !s.leadsTo(j.nextBase) {
			j.fail("confirmed stands", "the next epoch's base %v goes back on %v, which is confirmed", j.nextBase, s)
		}
	}
	j.checkHeld(j.nextBase)
}

// cutBack is called when a member has taken records back.
func (j *judge) cutBack(b *broker) {
	if !b.ledger.startsWith(b.shown.Tree) {
		j.fail("shown is certified", "%v cuts its ledger back to %v, having shown %v", b, b.ledger, b.shown)
	}
	if b.promise.Withdrawn <= b.promise.Running.View {
		j.entered(b)
	}
	j.checkBasesHeld()
}

func (j *judge) entered(b *broker) {
	running := b.promise.Running
	s := j.startOf(running.View, j.find(running.Base), running.First, j.successors[running.Successor])
	if !j.isQuorum(s.confirmed) {
		j.fail("confirmed start", "%v runs %v, which only %v have confirmed", b, s, s.confirmed)
	}
	if s.successor != nil {
		j.fail("one roster", "%v runs %v", b, s)
	}
	if s.view > j.view {
		j.leaderChanged(j.view)
		j.view, j.changes = s.view, j.changes+1
		j.reachIf(true, viewChanged)
		j.reachIf(j.changes >= 3, threeViewChanges)
		j.reachIf(j.faulty.has(j.leaderOf(s.view)), liarLed)
		for _, l := range j.locks {
			j.reachIf(!s.base.startsWith(l.Tree), lockAbandoned)
		}
		for _, earlier := range j.chosen {
			j.reachIf(earlier.view < s.view && !j.isQuorum(earlier.confirmed), startAbandoned)
			j.reachIf(earlier.successor != nil, handoverDropped)
		}
	}
}

// shows is called when a member gives its clients a new certificate.
func (j *judge) shows(b *broker, certificate agreement.Quorum) {
	j.note("%v shows %v", b, b.shown)
	if !j.signedByQuorum(agreement.Statement{Kind: agreement.Commit, Ledger: certificate.Tree}, certificate.Wire.GetSignatures()) {
		j.fail("shown is certified", "%v shows %v without a quorum's commits", b, b.shown)
	}
	if !b.ledger.startsWith(certificate.Tree) {
		j.fail("shown is certified", "%v shows %v, but holds %v", b, b.shown, b.ledger)
	}
}

// accused lets silence pass, which a storm can cause in anyone.
func (j *judge) accused(b *broker, accusations []agreement.Accusation, proofs []*peerapi.Equivocation) {
	if j.successor != nil {
		// Members that have gone on to the next roster fall silent in this epoch.
		accusations = slices.DeleteFunc(accusations, func(a agreement.Accusation) bool { return a.Kind == peerapi.Complaint_KIND_SILENCE })
	}
	for _, a := range accusations {
		accused := a.Accused
		if accused == 0 {
			accused = j.roster.Leader
		}
		j.reachIf(a.Kind == peerapi.Complaint_KIND_GUARD, forgerCaught)
		if !j.faulty.has(accused) && (a.Kind != peerapi.Complaint_KIND_SILENCE || j.settled()) {
			j.fail("no blame", "%v accuses broker %d, which is honest: %s", b, accused, a.Detail)
		}
	}
	for _, proof := range proofs {
		j.reachIf(true, liarProven)
		if slot := int(proof.First.Slot); !j.faulty.has(slot) {
			j.fail("no blame", "%v has a proof against broker %d, which is honest", b, slot)
		}
	}
}
