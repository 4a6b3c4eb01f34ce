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
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/internal/journal"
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

func TestFalseAccuserGetsOneEpochAndOneVictim(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		finish := r.load()
		release, liar := r.holdBoots(), r.member(4)
		var all []*peerapi.Complaint
		for slot := range uint32(3) {
			all = append(all, &peerapi.Complaint{Kind: peerapi.Complaint_KIND_FORK, Accused: slot + 1, Stuck: true})
		}
		r.complainForEver([]string{liar}, all...)
		r.await(refresh.Wedging, "stuck")
		r.heartbeats(4)
		if favours := r.eventsOf(refresh.Wedging, "stuck"); len(favours) != 1 || r.roster().SingleLeader {
			t.Errorf("one liar ended %d epochs", len(favours))
		}
		release()
		r.await(refresh.Deleted, liar)
		if victims := r.eventsOf(refresh.Suspected, "alone complains of it (fork)"); len(victims) != 1 {
			t.Errorf("it cast doubt on %d others", len(victims))
		}
		finish()
	})
}

func TestComplaintsOfTwoBringASingleLeaderUntilTheSuspectIsReplaced(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		finish := r.load()
		slot := r.follower(0)
		release, suspect := r.holdBoots(), r.member(slot)
		r.complainForEver([]string{r.member(r.follower(1)), r.member(r.follower(2))}, &peerapi.Complaint{Kind: peerapi.Complaint_KIND_GUARD, Accused: uint32(slot)})
		failed := r.await(refresh.EpochFailed, "complain")
		r.await(refresh.Suspected, suspect)
		r.heartbeats(3)
		// The complaints go on, but there is no more to do about them.
		if roster := r.roster(); roster.Epoch != failed.Epoch+1 || !roster.SingleLeader || roster.Leader == slot {
			t.Errorf("after epoch %d failed, epoch %d has leader %d (single: %v)", failed.Epoch, roster.Epoch, roster.Leader, roster.SingleLeader)
		}
		r.meddle.Store(nil)
		release()
		r.await(refresh.Deleted, suspect)
		r.settle()
		r.expectNone(refresh.Suspected, "alone")
		finish()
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
