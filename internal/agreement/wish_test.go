package agreement

import (
	"testing"

	"github.com/tocsin/tocsin/api/peerapi"
)

func (b *bench) hearWishes(view uint64, slots ...int) {
	for _, slot := range slots {
		b.hear(slot, &peerapi.Update{Wish: view})
	}
}

// backs reports whether the member backs a peer that objects to the running view.
func (b *bench) backs(slot int) bool {
	b.hear(slot, &peerapi.Update{Objection: b.Running().View + 1})
	return b.says().Backing == b.Running().View+1
}

func TestAWishCountsOnceItIsStored(t *testing.T) {
	b := newIdleBench()
	b.hearWishes(1, 1, 2)
	if b.Tick(); b.says().Wish != 0 || b.Leader() != 1 {
		t.Error("it acts on a wish that a crash would undo")
	}
	if b.sync(); b.says().Wish != 1 || b.Leader() != 0 {
		t.Error("it does not act on a stored wish")
	}
}

func TestABlockUnderWayGetsAMoment(t *testing.T) {
	b := newIdleBench()
	b.hold(2)
	if b.hearWishes(1, 1, 2, 3); b.Leader() != 1 || b.MayPropose() {
		t.Error("it left at once, or would begin another block")
	}
	if b.pass(timeout / 4); b.Leader() != 0 {
		t.Error("it stayed")
	}
}

func TestALoneObjectionCutsATenureShortOnceInACalm(t *testing.T) {
	b := newIdleBench()
	if !b.backs(3) {
		t.Error("a first objection is not backed")
	}
	if b.enter(4); b.backs(3) {
		t.Error("one member may depose two leaders in a row, or the same one twice")
	}
	if b.pass((tenureTimeouts + 1) * timeout); b.says().Backing != 5 {
		t.Error("it is not backed once the leader has had its tenure")
	}
	b.pass((calmTimeouts - tenureTimeouts) * timeout)
	if b.enter(5); !b.backs(3) {
		t.Error("it must wait again after a calm")
	}
}

func TestAViewThatHasNotStartedHasHadNoTenure(t *testing.T) {
	b := newIdleBench()
	b.backs(3)
	b.pass((tenureTimeouts + 1) * timeout)
	b.hearWishes(1, 1, 2, 3)
	b.sync()
	if b.hear(3, &peerapi.Update{Objection: 2}); b.says().Backing == 2 {
		t.Error("the last leader's tenure counts for the next")
	}
}

func TestALeaderMayAlwaysResign(t *testing.T) {
	b := newIdleBench()
	b.backs(2)
	if b.enter(1); !b.backs(2) {
		t.Error("a leader that has just objected to another must stay in office")
	}
}

func TestAMemberWithoutAKeyIsNotBacked(t *testing.T) {
	b := newIdleBench()
	if b.roster.Member(3).SigningKey = nil; b.backs(3) {
		t.Error("a member that only follows can end a view")
	}
}

func TestUnfitLeadersArePassedOver(t *testing.T) {
	b := newIdleBench()
	b.Lost(2)
	b.Object(LongLog)
	if b.sync(); b.says().Wish != 2 {
		t.Errorf("with the leader of view 1 gone, it wishes for %d", b.says().Wish)
	}
}
