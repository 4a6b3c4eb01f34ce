package state_test

import (
	"testing"
	"time"

	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node/internal/ledgertest"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

func publishAt(l *ledgertest.Ledger, stream signing.StreamID, sequence uint64, service string) *signing.Request {
	body, items := l.Batch("pub", note(service, 1))
	return l.As("publisher").Sign(stream, sequence, body, items)
}

// expectNoRecord also checks what the leader is told, since it is complained of for not ordering what is next.
func expectNoRecord(t *testing.T, l *ledgertest.Ledger, request *signing.Request, progress state.Progress) {
	t.Helper()
	if got := l.Machine.State().Progress(request, l.Now); got != progress {
		t.Fatalf("the progress is %d, not %d", got, progress)
	}
	if l.Machine.Standing(request) == consensus.Next {
		t.Fatal("the request counts as next")
	}
	expect(t, l.Order(request), "no record")
}

func TestEachPlaceInAStreamIsTakenOnceAndInOrder(t *testing.T) {
	l := ledgertest.New(t)
	stream := signing.NewStreamID(l.Now)
	first, refused, third := publishAt(l, stream, 1, "maps"), publishAt(l, stream, 2, ""), publishAt(l, stream, 3, "maps")
	expectNoRecord(t, l, refused, state.Ahead)
	record := l.Must(l.Order(first))
	expectNoRecord(t, l, first, state.Recorded)
	expectNoRecord(t, l, third, state.Ahead)
	expect(t, l.Order(refused), "invalid_notification")
	expectNoRecord(t, l, publishAt(l, stream, 2, "mended"), state.Recorded)
	if l.Machine.Standing(third) != consensus.Next || l.Machine.Standing(first) != consensus.Never {
		t.Fatal("the standings do not follow the stream")
	}
	expect(t, l.Order(third), "accepted")

	rival := publishAt(l, stream, 1, "other content")
	if found, err := state.FindRequest(l, rival, 0, l.Size()); err != nil || found != record {
		t.Fatalf("a retry finds record %d, not %d: %v", found, record, err)
	}
	body, items := l.Batch("pub", note("maps", 1))
	expect(t, l.Order(l.As("reader").Sign(stream, 1, body, items)), "not_permitted")
}

func TestARetryFindsItsOwnRecordAmongItsNeighbours(t *testing.T) {
	l := ledgertest.New(t)
	records := map[*signing.Request]uint64{}
	streams := []signing.StreamID{signing.NewStreamID(l.Now), signing.NewStreamID(l.Now)}
	for sequence := uint64(1); sequence <= 70; sequence++ {
		for _, stream := range streams {
			request := publishAt(l, stream, sequence, "maps")
			records[request] = l.Must(l.Order(request))
		}
	}
	for _, span := range [][2]uint64{{0, l.Size()}, {l.Size() / 3, l.Size() - 9}} {
		from, to := span[0], span[1]
		for request, want := range records {
			if want < from || want >= to {
				want = to
			}
			if found, err := state.FindRequest(l, request, from, to); err != nil || found != want {
				t.Fatalf("from %d to %d, request %d finds record %d, not %d: %v", from, to, request.Body.Sequence, found, want, err)
			}
		}
	}
}

func TestAStreamOpensOnlyNearItsCreation(t *testing.T) {
	l := ledgertest.New(t)
	createdAt := func(offset time.Duration) *signing.Request {
		return publishAt(l, signing.NewStreamID(l.Now.Add(offset)), 1, "maps")
	}
	expect(t, l.Order(createdAt(-5*time.Minute)), "accepted")
	expect(t, l.Order(createdAt(5*time.Minute)), "accepted")
	expectNoRecord(t, l, createdAt(-5*time.Minute-1), state.Expired)
	expectNoRecord(t, l, createdAt(5*time.Minute+1), state.Early)
}

func TestAnExpiredStreamNeverReopens(t *testing.T) {
	l := ledgertest.New(t)
	stream := signing.NewStreamID(l.Now.Add(5 * time.Minute))
	first := publishAt(l, stream, 1, "maps")
	l.Must(l.Order(first))
	l.Wait(30 * time.Minute)
	l.Must(l.Order(publishAt(l, stream, 2, "maps")))
	l.Wait(30*time.Minute + 1)
	expectNoRecord(t, l, publishAt(l, stream, 3, "maps"), state.Expired)
	l.Must(l.As("admin").Put(l.Principal("whoever makes the sweep happen")))
	expectNoRecord(t, l, first, state.Expired)
}

func TestAStreamThatWasClosedForRoomCannotBeReplayed(t *testing.T) {
	l := ledgertest.New(t)
	busy := signing.NewStreamID(l.Now)
	l.Must(l.Order(publishAt(l, busy, 1, "maps")))
	l.Wait(time.Millisecond)
	idlest := publishAt(l, signing.NewStreamID(l.Now), 1, "maps")
	l.Must(l.Order(idlest))
	l.Wait(time.Millisecond)
	l.Must(l.Order(publishAt(l, busy, 2, "maps")))
	for range 4095 {
		l.Wait(time.Millisecond)
		l.Must(l.Order(publishAt(l, signing.NewStreamID(l.Now), 1, "maps")))
	}
	expectNoRecord(t, l, idlest, state.Expired)
	expect(t, l.Order(publishAt(l, busy, 3, "maps")), "accepted")
}
