package agreement

import (
	"testing"

	"github.com/tocsin/tocsin/api/peerapi"
)

func TestAForkedMemberWitnessesNoMoreInItsView(t *testing.T) {
	b := newIdleBench()
	b.hold(3)
	b.hear(2, &peerapi.Update{Certificate: b.quorum(Commit, theirs(2))})
	promise, _ := b.Unsynced()
	if promise.Cuts() != 1 || promise.Spent != 3 || b.Room() != 0 {
		t.Fatalf("it would store %+v, and has room for %d", promise.Views, b.Room())
	}
	recalled, err := b.roster.Recall(nil, promise.Encode())
	if err != nil {
		t.Fatal(err)
	}
	b.Member = New(b.Config, recalled, 1)
	b.heartbeats()
	if b.certifyUpTo(5); b.hasWitnessed(5) || b.Certified().Size != 5 {
		t.Error("after a restart it witnesses a second history, or does not follow it")
	}
	b.Tick()
	b.expectObjection(t, Forking, "after a restart")
	b.enter(1)
	if b.hold(7); !b.hasWitnessed(7) {
		t.Error("it stays out of the next view")
	}
}

func TestALeaderDoesNotWithdraw(t *testing.T) {
	b := newIdleBench()
	b.enter(3)
	if b.Forked(); b.decided.withdrawn() {
		t.Error("it would drop the log that its followers hold")
	}
}

func TestAnOutcastHearsOfEachCertificateAndFetchesAtOnce(t *testing.T) {
	b := newIdleBench()
	b.hear(3, &peerapi.Update{Objection: 1})
	b.Update(2, false)
	b.Update(3, false)
	b.hear(1, &peerapi.Update{Certificate: b.quorum(Commit, ours(2))})
	if b.HasNews(2) || b.Update(3, false).Certificate.GetSize() != 2 || b.HasNews(3) {
		t.Error("the certificate does not go once to the member that objects, and to no other")
	}
	if b.Lagging() {
		t.Error("it fetches what the leader may be sending")
	}
	if b.Object(Slow); !b.Lagging() {
		t.Error("it waits for a leader that it has objected to")
	}
}
