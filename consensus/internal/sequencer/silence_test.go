package sequencer

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

func TestWhenAFollowerMissesItsLeader(t *testing.T) {
	const timeout = time.Second
	entry := &peerapi.AppendRequest{Term: 2, PreviousIndex: 2, PreviousTerm: 2, Entries: entries(2)}
	resting := &peerapi.AppendRequest{Term: 2, RestingAt: 2}
	for name, c := range map[string]struct {
		events   func(*rig)
		timeouts time.Duration
	}{
		"at work":                        {func(r *rig) { r.accept(2, &peerapi.AppendRequest{Term: 2}) }, 1},
		"at rest":                        {func(r *rig) { r.accept(2, resting) }, restingPatience},
		"an entry ends the rest":         {func(r *rig) { r.accept(2, resting); time.Sleep(3 * timeout / 2); r.accept(2, entry) }, 1},
		"the entry overtook the rest":    {func(r *rig) { r.accept(2, entry); r.accept(2, resting) }, 1},
		"a new term ends the rest":       {func(r *rig) { r.accept(2, resting); r.accept(3, &peerapi.AppendRequest{Term: 3}) }, 1},
		"the leader's connection closes": {func(r *rig) { r.accept(2, resting); r.Disconnected(2) }, 1},
		"another's connection closes":    {func(r *rig) { r.accept(2, resting); r.Disconnected(3) }, restingPatience},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := new(rig).start(t, signing.Roster{Leader: 2}, timeout, 0)
				r.accept(2, &peerapi.AppendRequest{Term: 2, PreviousIndex: 1, PreviousTerm: 1, Entries: entries(2)})
				c.events(r)
				time.Sleep(c.timeouts*timeout - time.Millisecond)
				if r.Leader() == 0 {
					t.Fatal("the leader was missed too soon")
				}
				time.Sleep(2 * time.Millisecond)
				if r.Leader() != 0 {
					t.Fatal("the leader was not missed")
				}
			})
		})
	}
}

func TestALeaderRestsUntilItsFollowersFallSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout, span = time.Second, 60
		var calls atomic.Int64
		var silent atomic.Bool
		r := &rig{onElect: func(request *peerapi.ElectRequest) *peerapi.ElectReply {
			return &peerapi.ElectReply{Term: request.Term, Granted: !silent.Load()}
		}, onAppend: func(request *peerapi.AppendRequest) *peerapi.AppendReply {
			if silent.Load() {
				return nil
			}
			calls.Add(1)
			return &peerapi.AppendReply{Term: request.Term, Success: true}
		}}
		r.start(t, signing.Roster{Leader: 1}, timeout, 0)
		time.Sleep(timeout)
		term := r.Term()
		calls.Store(0)
		time.Sleep(span * timeout)
		if each := calls.Load() / 3; r.Leader() != 1 || r.Term() != term || each > span || each < span/restingBeat {
			t.Fatalf("in %d timeouts a follower got %d calls; slot %d leads term %d, after %d", span, each, r.Leader(), r.Term(), term)
		}
		silent.Store(true)
		time.Sleep((restingPatience + 1) * timeout)
		if r.Leader() == 1 {
			t.Fatal("a leader that nobody answers has not stepped down")
		}
	})
}
