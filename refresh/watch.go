package refresh

import (
	"bytes"
	"fmt"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/internal/judge"
	"github.com/tocsin/tocsin/refresh/schedule"
	"github.com/tocsin/tocsin/signing"
)

// watch is what the members' answers add up to.
type watch struct {
	// inTouch is true while a quorum answers and grants this refresher's lease. It has been since touchSince, and a quorum was last heard at quorumHeard.
	// Silence and stalls are measured between the two, so a refresher that is cut off blames nobody.
	inTouch                 bool
	touchSince, quorumHeard time.Duration
	// reachable is true while a quorum answers at public addresses, as it has since reachableSince.
	reachable      bool
	reachableSince time.Duration
	roundTrip      judge.RoundTrip
	// certified is the size of the highest certificate verified, which last rose at grew.
	certified uint64
	grew      time.Duration
	// leader is the slot that f+1 members name, or 0, and lastLeader the last that they did.
	leader, lastLeader int
	// complained is when a complaint was last made or renewed.
	complained time.Duration
	// verdicts decide whether the members may change. They are by slot, and stand still while a sound epoch is being
	// ended. Otherwise a liar could be well whenever a handover is to begin, and sick whenever its roster is drafted.
	verdicts []judge.Verdict
	// calm is true while nothing is amiss or under way, as it last was at lastCalm. wantsNews keeps it false.
	calm, wantsNews bool
	lastCalm        time.Duration
}

// progress is how a broker keeps up with the ledger.
type progress struct {
	// The broker is to reach target, which the cluster had certified at targetSet. It last gained at gained.
	certified, held, target uint64
	targetSet, gained       time.Duration
}

func (p *progress) note(reply *peerapi.PollReply, highest uint64, now time.Duration) {
	held := min(reply.Size, highest)
	if reply.Certified >= p.target {
		p.target, p.targetSet, p.gained = highest, now, now
	} else if reply.Certified > p.certified || held > p.held {
		p.gained = now
	}
	p.certified, p.held = max(p.certified, min(reply.Certified, highest)), max(p.held, held)
}

func (r *Refresher) answering(b *broker) bool {
	t := r.timeouts
	return b.reply != nil && b.problem == "" && r.awake-r.silentSince(b) <= 2*t.Poll+t.Election+4*r.watch.roundTrip.At(r.awake)
}

func (r *Refresher) pace() judge.Pace {
	return judge.Pace{RoundTrip: r.watch.roundTrip.At(r.awake), Canary: r.canary.took.At(r.awake)}
}

// deadAfter is Timeouts.Dead, stretched on a slow machine or network.
func (r *Refresher) deadAfter() time.Duration { return r.timeouts.Dead + 20*r.pace().RoundTrip }

// since returns how much of the time from a moment until now the refresher can vouch for.
func (w *watch) since(moment time.Duration) time.Duration {
	if !w.inTouch {
		return 0
	}
	return w.quorumHeard - max(moment, w.touchSince)
}

func (r *Refresher) assess() {
	w := &r.watch
	var heard []time.Duration
	var leaders []int
	serving := 0
	for _, b := range r.members {
		if r.answering(b) && r.grants(b) {
			heard = append(heard, b.heard)
			if r.runs(b) && int(b.reply.Leader) <= len(r.members) {
				leaders = append(leaders, int(b.reply.Leader))
			}
		}
		if b.serving && !b.Quarantined {
			serving++
		}
	}
	if !w.inTouch {
		w.touchSince = r.awake
	}
	if !w.reachable {
		w.reachableSince = r.awake
	}
	w.inTouch, w.quorumHeard = len(heard) >= r.quorum(), judge.Reached(heard, r.quorum())
	w.reachable = serving >= r.quorum()
	if w.leader = judge.Agreed(leaders, r.faults()); w.leader != 0 {
		if w.lastLeader != 0 && w.leader != w.lastLeader && r.state.Change == nil {
			r.emit(Event{Kind: LeaderChanged, Epoch: r.roster.Epoch, Slot: w.leader, Instance: r.members[w.leader-1].Name, Reason: fmt.Sprintf("it takes over from slot %d", w.lastLeader)})
		}
		r.epoch.leader, w.lastLeader = w.leader, w.leader
	}
	var verdicts []judge.Verdict
	for _, b := range r.members {
		b.verdict = judge.Health(r.signs(b), 2*r.pace().Stall(r.timeouts.Stall), r.deadAfter())
		verdicts = append(verdicts, b.verdict)
		if b.verdict.Health == schedule.Healthy && r.state.Certified && r.state.Change == nil && !b.Served {
			r.firstService(b)
		} else if b.verdict.Health == schedule.Dead && !b.Served && b.Condemned == "" {
			b.Condemned = b.verdict.Problem
			r.bootFailed(b, "it never became a healthy member: "+b.verdict.Problem, true)
		}
	}
	if r.epoch.ending == nil || r.state.Change.Failed {
		w.verdicts = verdicts
	}
}

func (r *Refresher) signs(b *broker) judge.Signs {
	w := &r.watch
	server, listed := r.inventory.servers[b.Name]
	signs := judge.Signs{
		Condemned: b.Condemned,
		Gone:      r.inventory.asOf > max(b.tracked, b.heard) && (!listed || server.State == cloud.Stopped),
		Answering: r.answering(b),
		Silent:    w.since(max(r.silentSince(b), b.tracked)),
		Fault:     printable(b.reply.GetFault()),
		Damaged:   b.reply.GetDamaged(),
		Running:   r.runs(b) || r.state.Change != nil,
		Keyless:   r.roster.Member(b.Slot).SigningKey == nil,
		// If no quorum can be reached at public addresses, the fault is more likely on the refresher's side.
		Hidden: !b.serving && (w.reachable || r.awake-w.touchSince < r.timeouts.Dead && !b.Served),
	}
	if b.Suspicion == journal.Proven || b.Quarantined {
		signs.Condemned = "it is cut off as a proven liar"
	}
	if b.progress.certified < b.progress.target && r.state.Change == nil {
		signs.Behind, signs.Idle = w.since(b.progress.targetSet), w.since(max(b.progress.gained, r.epoch.began))
	}
	if !signs.Hidden || !b.addressed {
		b.servedAt = r.awake
	}
	signs.Refusing = w.since(b.servedAt)
	if !b.Served {
		signs.Grace = r.timeouts.Boot
	}
	return signs
}

// takeCertificate believes a certificate only for its signatures.
func (r *Refresher) takeCertificate(certificate *api.Quorum) {
	if certificate.GetSize() <= r.watch.certified || !bytes.Equal(certificate.RosterHash, r.roster.Hash[:]) {
		return
	}
	ledger, err := r.roster.VerifyQuorum(signing.Commit, certificate)
	if err != nil {
		return
	}
	r.watch.certified, r.watch.grew = ledger.Size, r.awake
	if !r.state.Certified && r.roster.Delegation.Serial == r.state.Delegation {
		r.epochCertified()
	}
}
