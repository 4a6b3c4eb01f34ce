package refresh_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/internal/judge"
	"github.com/tocsin/tocsin/signing"
)

// vote is a witness in the name of one slot, under the key of another or the same.
func vote(roster *signing.Roster, slot, signer int, root byte) *peerapi.Vote {
	ledger := signing.Tree{Size: 1 << 20, Root: signing.Hash{root}}
	key := epochKey(roster.Member(signer).Instance, roster.Rank())
	return &peerapi.Vote{Slot: uint32(slot), Size: ledger.Size, Root: ledger.Root[:], Signature: roster.Vote(key, slot, signing.Witness, ledger)}
}

func complaint(roster *signing.Roster, accuser int, body *peerapi.Complaint) *api.Attestation {
	body.Time = time.Now().UnixNano()
	return roster.Attest(epochKey(roster.Member(accuser).Instance, roster.Rank()), accuser, signing.ComplaintStatement, must(proto.Marshal(body)))
}

func TestLiarThatToldEachBrokerOneThingIsCutOffAndKept(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		r.config.KeepSuspects = 1
		r.start()
		finish := r.load()
		expose := func(slot int) string {
			roster := r.roster()
			r.alterPolls(func(_ string, reply *peerapi.PollReply) {
				if int(reply.Slot) != slot {
					reply.Votes = append(reply.Votes, vote(roster, slot, slot, byte(reply.Slot)))
				}
			})
			liar := roster.Member(slot).Instance
			r.await(refresh.Quarantined, liar)
			r.await(refresh.Evicted, liar)
			r.eventually("it alone is kept", func() bool { return slices.Equal(r.report().Kept, []string{liar}) })
			r.settle()
			for _, member := range roster.Members {
				if r.member(member.Slot) == member.Instance {
					t.Errorf("slot %d was not renewed after the proof", member.Slot)
				}
			}
			return liar
		}
		first := expose(int(r.report().Leader))
		r.expectNone(refresh.Deleted, first)
		expose(r.follower(0))
		r.await(refresh.Deleted, first)
		finish()

		r.current.kill()
		if evidence := r.start().report().Evidence; !slices.ContainsFunc(evidence, func(e *api.Evidence) bool { return e.Kind == "proof" && e.Accused == first }) {
			t.Errorf("after a restart the evidence is %v", evidence)
		}
		line, _, _ := bytes.Cut(must(os.ReadFile(filepath.Join(r.config.Dir, "proofs.jsonl"))), []byte("\n"))
		var stored journal.Evidence
		var roster api.SignedRoster
		var proof peerapi.Equivocation
		must(0, json.Unmarshal(line, &stored))
		must(0, proto.Unmarshal(stored.Roster, &roster))
		must(0, proto.Unmarshal(stored.Signed, &proof))
		if !judge.Proves(must(r.cluster.VerifyRoster(&roster)), &proof) {
			t.Error("the stored proof convinces nobody")
		}
	})
}

func TestForgedEvidenceIsIgnored(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		roster, before := r.roster(), len(r.history())
		const liar, victim = 1, 2
		r.alterPolls(func(_ string, reply *peerapi.PollReply) {
			if reply.Slot != liar {
				return
			}
			genuine, forged := vote(roster, victim, victim, 1), vote(roster, victim, liar, 2)
			reply.Votes = []*peerapi.Vote{genuine, forged, {}}
			reply.Equivocations = []*peerapi.Equivocation{{RosterHash: roster.Hash[:], First: genuine, Second: forged}, {RosterHash: roster.Hash[:], First: genuine, Second: genuine}, {}}
			// Even genuine complaints count only from their own signer.
			fork := &peerapi.Complaint{Kind: peerapi.Complaint_KIND_FORK, Accused: victim, Stuck: true}
			reply.Complaints = []*api.Attestation{complaint(roster, 3, fork), complaint(roster, 4, fork), complaint(roster, liar, &peerapi.Complaint{Accused: 99}), {}}
			reply.Certificate = &api.Quorum{RosterHash: roster.Hash[:], Size: 1 << 40, Root: make([]byte, 32)}
			reply.Leader, reply.Certified, reply.Down = 99, 1<<50, []uint32{2, 3, 4}
			reply.Roster = &api.SignedRoster{Body: []byte("higher"), Delegation: roster.Signed.Delegation}
		})
		r.heartbeats(3)
		if events, report := r.history()[before:], r.report(); len(events) > 0 || len(report.Evidence) > 0 || report.Slots[victim-1].Lag > 100 {
			t.Errorf("it was believed: %+v\n%v", events, report)
		}
	})
}

// complainForEver makes some instances repeat complaints in every epoch that lists them.
func (r *rig) complainForEver(accusers []string, bodies ...*peerapi.Complaint) {
	r.alterPolls(func(instance string, reply *peerapi.PollReply) {
		if roster := r.roster(); slices.Contains(accusers, instance) && roster.Member(int(reply.Slot)).Instance == instance {
			for _, body := range bodies {
				reply.Complaints = append(reply.Complaints, complaint(roster, int(reply.Slot), proto.CloneOf(body)))
			}
		}
	})
}

// holdBoots keeps replacements from booting until release is called.
func (r *rig) holdBoots() (release func()) {
	held := make(chan struct{})
	set(&r.fail, func(call, _ string, _ cloud.Spec) error {
		if call == "boot" {
			select {
			case <-held:
			case <-r.t.Context().Done():
			}
		}
		return nil
	})
	return func() { close(held) }
}

func TestComplaintsThatDoNotAgreeDoNothing(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).hasty().start()
		// Slot 4 accuses all but slot 3, in every way, and slot 1 accuses slot 3.
		r.alterPolls(func(_ string, reply *peerapi.PollReply) {
			for _, accused := range map[uint32][]uint32{4: {1, 2}, 1: {3}}[reply.Slot] {
				for kind := range peerapi.Complaint_Kind_name {
					body := &peerapi.Complaint{Kind: peerapi.Complaint_Kind(kind), Accused: accused, Stuck: true}
					reply.Complaints = append(reply.Complaints, complaint(r.roster(), int(reply.Slot), body))
				}
			}
		})
		time.Sleep(2 * r.config.Timeouts.Dead)
		if len(r.report().Evidence) == 0 {
			t.Error("the complaints were not heard")
		}
		r.expectNone(refresh.Suspected, "")
		r.expectNone(refresh.Wedging, "")
	})
}

func TestOnlyRepeatedAgreementEvicts(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).hasty().start()
		finish := r.load()
		roster, suspect := r.roster(), r.member(2)
		guard := &peerapi.Complaint{Kind: peerapi.Complaint_KIND_GUARD, Accused: 2}
		once := map[uint32][]*api.Attestation{3: {complaint(roster, 3, guard)}, 4: {complaint(roster, 4, guard)}}
		r.alterPolls(func(_ string, reply *peerapi.PollReply) { reply.Complaints = once[reply.Slot] })
		r.await(refresh.Suspected, "have complained")
		time.Sleep(r.config.Timeouts.Dead)
		r.expectNone(refresh.Planned, "suspect")
		r.complainForEver([]string{r.member(3), r.member(4)}, guard)
		r.await(refresh.Suspected, "keep complaining")
		r.await(refresh.Evicted, suspect)
		r.meddle.Store(nil)
		r.settle()
		r.expectNone(refresh.EpochFailed, "")
		finish()
	})
}

func TestAnIntruderWhoMovesIsOneAccuser(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		for _, slot := range []int{3, 4} {
			r.complainForEver([]string{r.member(slot)}, &peerapi.Complaint{Kind: peerapi.Complaint_KIND_GUARD, Accused: 2})
			r.heartbeats(5)
			r.refresh(slot)
		}
		r.expectNone(refresh.Suspected, "")
	})
}

func TestAChangeOfLeaderIsReportedAndBlamesNobody(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		r.holdBoots()
		r.crash(r.member(int(r.report().Leader)), cloud.Stopped)
		changed := r.await(refresh.LeaderChanged, "")
		r.eventually("the report shows it", func() bool {
			return slices.ContainsFunc(r.report().Events, func(e *api.ReportEvent) bool { return e.Kind == "leader_changed" && int(e.Slot) == changed.Slot })
		})
		r.expectNone(refresh.Wedging, "")
		r.expectNone(refresh.Suspected, "")
	})
}

func TestDeadFollowerDoesNotEndEpochsWhileItsReplacementBoots(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		release, dead := r.holdBoots(), r.member(r.follower(0))
		r.crash(dead, cloud.Stopped)
		r.await(refresh.Planned, "dead")
		r.eventually("two complain of its silence", func() bool { return len(r.report().Evidence) >= 2 })
		r.heartbeats(1)
		r.expectNone(refresh.Wedging, "")
		release()
		r.await(refresh.Deleted, dead)
		r.settle()
	})
}

func TestDamagedBrokerIsReplaced(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		damaged := r.member(2)
		r.alterPolls(func(instance string, reply *peerapi.PollReply) {
			if instance == damaged {
				reply.Fault, reply.Damaged = "a checksum is wrong", true
			}
		})
		r.await(refresh.Deleted, damaged)
		r.settle()
	})
}
