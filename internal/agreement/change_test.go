package agreement

import (
	"errors"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api/peerapi"
)

func TestOnlyTheLeaderProposes(t *testing.T) {
	b := newIdleBench()
	if b.hear(3, &peerapi.Update{Proposal: b.proposal(1)}); b.MustSync() {
		t.Error("it took a proposal from a member that does not lead")
	}
	b.hear(2, &peerapi.Update{Proposal: b.proposal(1)})
	if b.sync(); b.says().Accept.GetView() != 1 {
		t.Error("it did not accept the leader's")
	}
}

func TestAViewThatIsLeftIsNotRun(t *testing.T) {
	b := newIdleBench()
	b.hear(3, &peerapi.Update{Proposal: b.proposal(2)})
	b.hear(2, &peerapi.Update{Started: b.started(1, ours(1))})
	if b.sync(); b.Running().View != 0 {
		t.Error("on its way to view 2 it went back to view 1")
	}
}

func TestALeaderStartsBeyondEveryMemberThatItHears(t *testing.T) {
	b := newIdleBench()
	b.hear(3, &peerapi.Update{Reach: 400})
	for _, slot := range []int{1, 2} {
		b.hear(slot, &peerapi.Update{Wish: 3, Answer: b.answerOf(slot, 3)})
	}
	if b.sync(); b.says().Proposal.GetFirstSize() != 401 {
		t.Errorf("it proposes %v", b.says().Proposal)
	}
}

func TestAStartMustClearTheReachOfEveryAnswer(t *testing.T) {
	for first, sound := range map[uint64]bool{40: false, 41: true} {
		b := newIdleBench()
		proposal := b.proposal(1)
		answer := proposal.Answers[2]
		answer.Reach, proposal.FirstSize = 40, first
		answer.Signature = b.sign(3, answerStatement(answer))
		b.hear(2, &peerapi.Update{Proposal: proposal})
		if b.sync(); (b.says().Accept != nil) != sound {
			t.Errorf("whether it accepts a first ledger of %d, where a member has witnessed 40, is not %v", first, sound)
		}
	}
}

func TestWhatComesAfterAMemberHasLeftAViewIsNotSpent(t *testing.T) {
	b := newIdleBench()
	b.hearWishes(1, 1, 2, 3)
	b.sync()
	b.hold(5)
	b.hear(2, &peerapi.Update{Started: b.started(1, ours(1))})
	b.sync()
	if b.hold(2); !b.hasWitnessed(2) {
		t.Error("it withholds its vote for a size that it never signed")
	}
}

func TestAPromiseIsRecalledWhole(t *testing.T) {
	b := newIdleBench()
	b.enter(1)
	b.hear(2, &peerapi.Update{Lock: b.quorum(Witness, ours(2))})
	b.hear(3, &peerapi.Update{Proposal: b.proposal(2)})
	b.sync()
	want := b.stored
	got, err := b.roster.Recall(want.Lock.Wire, want.Encode())
	if err != nil || got.Lock.Tree != ours(2) || got.Spent != 1 || got.Target != 2 || got.Accepted.View != 2 || got.Running.Base != ours(1) ||
		got.Claim().Rank() != (Rank{1, 2}) || !proto.Equal(got.Encode(), want.Encode()) {
		t.Errorf("recalled %+v: %v", got, err)
	}
	if first, err := b.roster.Recall(nil, nil); err != nil || first != b.roster.FirstPromise() {
		t.Errorf("from nothing it recalled %+v: %v", first, err)
	}
	damaged := proto.CloneOf(want.Encode())
	damaged.Running.FirstSize++
	if _, err := b.roster.Recall(want.Lock.Wire, damaged); !errors.Is(err, ErrForged) {
		t.Errorf("a damaged promise gave %v", err)
	}
}

func TestAnAlarmRingsOnce(t *testing.T) {
	b := newIdleBench()
	b.wishes.leaveBy = b.now
	if b.Wake(); b.Alarm() != 0 {
		t.Error("it asks again at once for a step that it cannot take")
	}
}
