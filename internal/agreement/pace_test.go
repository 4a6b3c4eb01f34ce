package agreement

import (
	"testing"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
)

// serve has one request wait so long.
func (b *bench) serve(after time.Duration) {
	b.Waiting(0, true)
	b.pass(after)
	b.Waiting(0, false)
}

func TestSmallDelaysAddUp(t *testing.T) {
	b := newIdleBench()
	for range 1000 {
		b.serve(leastAllowance)
	}
	b.expectObjection(t, "", "after timely service")
	for range 30 {
		b.serve(timeout / 10)
		for range 250 {
			b.serve(leastAllowance)
		}
	}
	b.expectObjection(t, Slow, "after many delays of a tenth of the timeout, with timely service between them")
}

func TestAnOverloadThatPassesDeposesNobody(t *testing.T) {
	b := newIdleBench()
	b.Working()
	b.pass(timeout / 2)
	b.Worked(1, false)
	b.pace.lateness = 2 * timeout
	b.pass(2 * timeout)
	b.serve(leastAllowance)
	b.expectObjection(t, "", "after timely service")
}

func TestANewLeaderStartsAfresh(t *testing.T) {
	b := newIdleBench()
	b.pass(timeout)
	b.Waiting(timeout, true)
	b.enter(1)
	if b.pass(leastAllowance); b.pace.lateness != 0 {
		t.Errorf("it owes %v for a request that came before it took office", b.pace.lateness)
	}
}

func TestAKeyMayNotBePassedOverForLong(t *testing.T) {
	b := newIdleBench()
	b.PassedOver(censorshipTimeouts*timeout, true)
	b.expectObjection(t, "", "within the allowance")
	b.PassedOver((censorshipTimeouts+1)*timeout, true)
	b.expectObjection(t, Censoring, "beyond it")
}

func TestWhatOthersHoldIsOwed(t *testing.T) {
	b := newIdleBench()
	b.hearVote(2, Witness, ours(2))
	b.pass(2 * timeout)
	b.expectObjection(t, "", "while only one member holds more")
	b.hearVote(3, Witness, ours(2))
	b.pass(2 * timeout)
	b.expectObjection(t, Slow, "once f+1 do")
}

func TestWhatOthersHoldIsOwedSooner(t *testing.T) {
	b := newIdleBench()
	b.pass(timeout)
	b.hearVote(2, Witness, ours(2))
	b.hearVote(3, Witness, ours(2))
	if b.pass(leastAllowance); b.pace.lateness != leastAllowance/2 {
		t.Errorf("after a whole allowance the leader is late by %v", b.pace.lateness)
	}
}

func TestALargeBlockBuysNoLastingAllowance(t *testing.T) {
	b := newIdleBench()
	b.Working()
	b.pass(timeout / 2)
	if b.Worked(1, false); b.allowance() < timeout {
		t.Errorf("just after it the allowance is %v", b.allowance())
	}
	if b.pass(timeout); b.allowance() > (allowedBlocks+1)*leastAllowance {
		t.Errorf("after twice its time the allowance is %v", b.allowance())
	}
}

func TestLiarsCannotRaiseTheAllowance(t *testing.T) {
	b := newIdleBench()
	b.pass(10 * timeout)
	for slot, trip := range map[int]time.Duration{1: 9 * timeout, 2: 2 * time.Millisecond, 3: 3 * time.Millisecond} {
		b.hear(slot, &peerapi.Update{Echo: int64(b.now - trip)})
	}
	if want := allowedRoundTrips*3*time.Millisecond + leastAllowance; b.allowance() != want {
		t.Errorf("the allowance is %v, not %v", b.allowance(), want)
	}
}

func TestTheAllowanceCoversTheSlowestFollowerUntilItLeads(t *testing.T) {
	b := newIdleBench()
	b.pass(10 * timeout)
	const near, far = time.Millisecond, 10 * time.Millisecond
	for slot, trip := range map[int]time.Duration{1: near, 2: far, 3: near} {
		b.hear(slot, &peerapi.Update{Echo: int64(b.now - trip)})
	}
	if want := allowedRoundTrips*far + leastAllowance; b.allowance() != want {
		t.Errorf("the allowance is %v, not %v", b.allowance(), want)
	}
	if b.enter(1); b.allowance() != allowedRoundTrips*near+leastAllowance {
		t.Errorf("the slow member leads with an allowance of %v", b.allowance())
	}
}

func TestAFollowersDistanceLengthensNoSpan(t *testing.T) {
	b := newIdleBench()
	b.pass(10 * timeout)
	for slot, trip := range map[int]time.Duration{1: timeout, 2: timeout, 3: time.Millisecond} {
		b.hear(slot, &peerapi.Update{Echo: int64(b.now - trip)})
	}
	if want := timeout + allowedRoundTrips*time.Millisecond + spanAllowances*leastAllowance; b.span(1) != want {
		t.Errorf("a span is %v, not %v", b.span(1), want)
	}
}

func TestAMemberThatCannotVoteInAViewObjects(t *testing.T) {
	b := newIdleBench()
	b.hold(5)
	b.hear(2, &peerapi.Update{Started: b.started(1, ours(1))})
	b.sync()
	b.certifyUpTo(2)
	if b.pass(timeout / 2); b.Objection(1) != NotStarted {
		t.Errorf("its objection is %q", b.Objection(1))
	}
}

// strikeLeaders finds so many leaders slow, one after another.
func (b *bench) strikeLeaders(count int) {
	for range count {
		b.Object(Slow)
		b.enter(b.Running().View + 1)
	}
}

func TestTheAllowanceGrowsAndShrinks(t *testing.T) {
	b := newIdleBench()
	if b.strikeLeaders(2); b.allowance() != leastAllowance {
		t.Errorf("2f slow leaders made it %v", b.allowance())
	}
	if b.strikeLeaders(1); b.allowance() != 2*leastAllowance {
		t.Errorf("2f+1 slow leaders made it %v", b.allowance())
	}
	if b.pass((calmTimeouts + 1) * timeout); b.allowance() != leastAllowance {
		t.Errorf("a calm left it at %v", b.allowance())
	}
}

func TestLeadersThatOrderWidenTheAllowanceOnlyALittle(t *testing.T) {
	b := newIdleBench()
	for range 30 {
		b.certifyUpTo(b.size + 1)
		b.strikeLeaders(1)
	}
	if b.allowance() != leastAllowance<<mostDoublingsAtWork {
		t.Errorf("they have made it %v", b.allowance())
	}
	if b.strikeLeaders(4); b.allowance() <= leastAllowance<<mostDoublingsAtWork {
		t.Error("it stays too small for anything to be ordered")
	}
}

func TestAGoodTenureBreaksARowOfStrikes(t *testing.T) {
	b := newIdleBench()
	for range 5 {
		b.strikeLeaders(2)
		b.pass((tenureTimeouts + 1) * timeout)
		if b.enter(b.Running().View + 1); b.allowance() != leastAllowance {
			t.Fatalf("a liar's turns have made the allowance %v", b.allowance())
		}
	}
}

func TestALeaderThatTookLongToBeLateDoesNotWidenTheAllowance(t *testing.T) {
	b := newIdleBench()
	b.pass((calmTimeouts + 1) * timeout)
	if b.Object(Slow); b.pace.strikes != 0 {
		t.Error("it counts as a strike")
	}
}

func TestTheLeaderIsNotBlamedForTheMembersOwnTrouble(t *testing.T) {
	for name, trouble := range map[string]func(*bench){
		"a freeze": func(b *bench) {
			b.Waiting(0, true)
			b.Advance(3 * timeout)
		},
		"its own work": func(b *bench) {
			b.Working()
			b.serve(3 * timeout)
		},
		"being cut off": func(b *bench) {
			b.mute = []int{2, 3}
			b.Lost(2)
			b.Lost(3)
			b.serve(3 * timeout)
		},
		"fetching the base": func(b *bench) {
			b.hear(2, &peerapi.Update{Started: b.started(1, ours(9))})
			b.sync()
			b.serve(3 * timeout)
		},
	} {
		b := newIdleBench()
		trouble(b)
		b.expectObjection(t, "", "after "+name)
	}
}

func TestEndlessWorkExcusesTheLeaderOnlyIfTheMemberIsBehind(t *testing.T) {
	for behind, want := range map[bool]Cause{true: "", false: Slow} {
		b := newIdleBench()
		b.Waiting(0, true)
		for b.elapsed < (workDiscount+1)*b.span(1) {
			b.Working()
			b.pass(timeout / 20)
			b.Worked(1, behind)
		}
		b.expectObjection(t, want, "after one block upon another")
	}
}

func TestALeaderThatHasGoneIsMissed(t *testing.T) {
	b := newIdleBench()
	b.Lost(1)
	b.heartbeats()
	b.pass(timeout)
	b.expectObjection(t, "", "after the leader has reconnected")
	b.Lost(1)
	b.pass(timeout / 4)
	b.expectObjection(t, Silent, "after its connection has closed")

	b = newIdleBench()
	b.mute = []int{1}
	b.pass((audibleTicks + 1) * timeout / 2)
	b.expectObjection(t, Silent, "after it has said nothing")
}

func TestAMemberSaysWhenItCannotOrder(t *testing.T) {
	b := newIdleBench()
	b.hold(2)
	if b.pass((stallTimeouts - 1) * timeout); !b.CanOrder() {
		t.Error("it gives up early")
	}
	if b.pass(2 * timeout); b.CanOrder() {
		t.Error("it hides a stall")
	}
	if b.certifyUpTo(2); !b.CanOrder() {
		t.Error("it does not recover")
	}
	b.Lost(2)
	if b.Lost(3); b.CanOrder() {
		t.Error("it hides that it is cut off")
	}
}

func TestAnExcusedRequestHidesNoStall(t *testing.T) {
	b := newIdleBench()
	b.PassedOver(0, true)
	if b.pass((stallTimeouts + 1) * timeout); b.CanOrder() || b.Objection(0) != "" {
		t.Errorf("it says that it can order (%v), or times what is excused (%q)", b.CanOrder(), b.Objection(0))
	}
	b.PassedOver(0, false)
	if b.pass(timeout); !b.CanOrder() {
		t.Error("it does not recover")
	}
}

func TestViewsThatOrderNothingHideNoStall(t *testing.T) {
	b := newIdleBench()
	b.Waiting(0, true)
	for view := range uint64(stallTimeouts + 1) {
		b.pass(timeout)
		b.enter(view + 1)
	}
	if b.CanOrder() {
		t.Error("it takes the certificates of view records for progress")
	}
}
