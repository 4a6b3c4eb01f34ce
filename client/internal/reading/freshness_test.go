package reading

import (
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/brokers/brokerstest"
	"github.com/tocsin/tocsin/client/internal/tally"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

// staleFeed returns a feed with no outputs, and a way to attach a slot that echoes a nonce for so many.
func staleFeed(t *testing.T) (f *Feed, echo func(slot int, count uint64, replaying bool)) {
	set, roster, _ := brokerstest.Offline(t)
	seed := signing.NewChain(nil, nil)
	f = &Feed{
		hub: &Hub{Set: set, StaleAfter: time.Hour}, roster: roster, begun: make(chan struct{}), tally: tally.New(seed),
		links: map[int]*link{}, replaying: map[int]time.Time{}, staleSince: time.Now(),
	}
	return f, func(slot int, count uint64, replaying bool) {
		if old := f.links[slot]; old != nil {
			f.drop(old)
		}
		l := &link{slot: slot, cancel: func() {}, voucher: new(tally.Voucher)}
		f.links[slot] = l
		f.tally.Join(l.voucher, 1, false)
		testkit.Check(t, f.absorb(l, nil, &api.Vouch{Count: count, Digest: seed.Digest[:], Nonce: l.newNonce(time.Now())}, replaying))
	}
}

// Slot 1 lies, slot 2 is honest and lacks the lock, slot 3 is honest and holds an acknowledged alert, and slot 4 is slow.
func TestAnEchoCountsOnlyOnceItsOutputsAreReleased(t *testing.T) {
	f, echo := staleFeed(t)
	echo(1, 0, false)
	echo(2, 0, false)
	echo(3, 1, false)
	if f.progress = time.Now(); f.staleSince.IsZero() || f.trouble(time.Now(), true) == "" {
		t.Error("the broker that knows of more helps the feed to look fresh")
	}
	if echo(3, 0, false); !f.staleSince.IsZero() {
		t.Errorf("with three brokers level: %s", f.trouble(time.Now(), false))
	}
}

func TestAReplayNeitherMakesAFeedFreshNorEndsIt(t *testing.T) {
	f, echo := staleFeed(t)
	f.plan.MaxStale = time.Nanosecond
	for slot := 1; slot <= 3; slot++ {
		echo(slot, 0, slot == 3)
	}
	if f.checkFreshness(time.Now()); f.staleSince.IsZero() || f.end != nil {
		t.Errorf("it has been stale since %v, and has ended with %v", f.staleSince, f.end)
	}
}

func TestAChangeOfSourceDuringAReplayDoesNotMakeAFeedStale(t *testing.T) {
	f, echo := staleFeed(t)
	for slot := 1; slot <= 4; slot++ {
		echo(slot, 0, true)
	}
	f.drop(f.links[1])
	f.drop(f.links[2])
	if trouble := f.trouble(time.Now(), true); trouble != "" {
		t.Error(trouble)
	}
	if f.trouble(time.Now(), false) == "" || f.trouble(time.Now().Add(f.hub.StaleAfter), true) == "" {
		t.Error("the echoes make the feed fresh, or excuse it for good")
	}
}
