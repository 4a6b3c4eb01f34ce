package testbed

import (
	"bytes"
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
)

// A muter leads view 1. As it resigns it gives one member a last block, of which the next leader hears too late.
// View 2 then starts below that member's reach, so the member cannot vote, and every quorum needs the liar.
type muter struct {
	*squatter
	victim   int
	block    []byte
	intruder atomic.Pointer[fault.Intruder]
	// header is the first append with entries that the liar's own broker would have sent.
	header atomic.Pointer[peerapi.AppendRequest]
	// proposeAt is when it lets view 1 start.
	proposeAt atomic.Int64
	// victimVotes counts those in view 2.
	victimVotes atomic.Int64
	// provoke has the victim end view 1, so that its next lone objection must wait for a tenure.
	provoke bool
}

func newMuter(t *testing.T, records int, more ...fault.Behaviour) *muter {
	m := &muter{squatter: newSquatter(t, 1)}
	m.liar = m.liar%4 + 1
	m.victim = (m.liar+1)%4 + 1
	m.distance(m.victim, time.Millisecond)
	block, stream := &peerapi.Block{Time: time.Now().UnixNano()}, signing.NewStreamID(time.Now())
	for i := range records {
		block.Requests = append(block.Requests, m.sign(0, stream, uint64(i+1), 1))
	}
	var err error
	m.block, err = proto.Marshal(block)
	m.check(err)
	m.Compromise(m.liar, append(more, fault.Func(m.intercept))...)
	return m
}

func (m *muter) intercept(intruder fault.Intruder, message *fault.Message) {
	m.intruder.Store(&intruder)
	switch body := message.Body.(type) {
	case *api.Request, *peerapi.Forwarded:
		// With blocks of its own under way, its broker would wait before it answers the next leader.
		message.Drop = !message.Outgoing
	case *peerapi.AppendRequest:
		if n := len(body.Entries); message.Outgoing && body.View == 1 && n > 0 && !bytes.Equal(body.Entries[n-1].Block, m.block) && !bytes.HasPrefix(body.Entries[n-1].Block, []byte(badBlock)) {
			m.header.CompareAndSwap(nil, body)
			message.Drop = true
		}
	case *peerapi.Update:
		if message.Outgoing && body.Proposal.GetView() == 1 {
			intruder.Sleep(time.Until(time.Unix(0, m.proposeAt.Load())))
		}
		if !message.Outgoing && message.Peer == m.victim && body.View == 2 {
			m.victimVotes.Add(int64(len(body.Votes)))
		}
	}
}

func (m *muter) object(view uint64) {
	intruder := *m.intruder.Load()
	for slot := 1; slot <= 4; slot++ {
		intruder.Tell(slot, &peerapi.Update{RosterHash: intruder.Roster().Hash[:], View: view, Objection: view + 1, Backing: view + 1, Wish: view + 1})
	}
}

// takeTurn deposes the first leader just after a tick, starts view 1 late, stalls in it, and resigns.
func (m *muter) takeTurn(late, stall time.Duration) {
	time.Sleep(time.Until(time.Now().Truncate(electionTimeout).Add(electionTimeout + time.Millisecond)))
	m.proposeAt.Store(time.Now().Add(late).UnixNano())
	m.object(0)
	time.Sleep(late + stall)
	header := m.header.Load()
	if header == nil {
		m.t.Error("the liar did not come to lead")
		return
	}
	last := proto.CloneOf(header)
	last.Entries = []*peerapi.LogEntry{{Term: last.Term, Block: m.block}}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if m.provoke {
		go (*m.intruder.Load()).Peer(m.victim).Append(ctx, badAppend(last)) //nolint:errcheck // The next append shows what came of it.
		time.Sleep(1500 * time.Microsecond)
		last.PreviousIndex, last.PreviousTerm = last.PreviousIndex+1, last.Term
	} else {
		time.AfterFunc(500*time.Microsecond, func() { m.object(1) })
	}
	if reply, err := (*m.intruder.Load()).Peer(m.victim).Append(ctx, last); !reply.GetSuccess() {
		m.t.Errorf("the victim did not take the last block: %v", err)
	}
}

// badBlock begins a block with a request that cannot be read.
const badBlock = "\x12\x00"

// badAppend dates its block rightly, or a member would not go on to the next.
func badAppend(header *peerapi.AppendRequest) *peerapi.AppendRequest {
	bad := proto.CloneOf(header)
	dated := protowire.AppendVarint(protowire.AppendTag([]byte(badBlock), 1, protowire.VarintType), uint64(time.Now().UnixNano()))
	bad.Entries = []*peerapi.LogEntry{{Term: bad.Term, Block: dated}}
	return bad
}

// feign makes the liar's round trips look longer.
func feign(distance time.Duration) fault.Behaviour {
	return fault.Func(func(_ fault.Intruder, message *fault.Message) {
		if update, ok := message.Body.(*peerapi.Update); ok && message.Outgoing {
			update.Echo = max(update.Echo-int64(distance), 0)
		}
	})
}

// Under an honest leader the liar is merely slow. That must not matter, since three honest members are a quorum.
func TestInVainALiarMutesAMemberAndThenVotesSlowly(t *testing.T) {
	t.Parallel()
	for name, span := range map[string]time.Duration{"plain": time.Second, "provoked": 6 * time.Second} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newMuter(t, 1000, feign(40*time.Millisecond))
				m.provoke = name == "provoked"
				m.StopRefresher()
				m.measure("calm", time.Second/2)
				m.takeTurn(0, 20*time.Millisecond)
				time.Sleep(20 * time.Millisecond)
				m.distance(m.liar, 15*time.Millisecond)
				median, _ := m.measure("attacked", span)
				t.Logf("the victim cast %d votes in view 2; slot %d is the liar, and slot %d leads", m.victimVotes.Load(), m.liar, m.Leader())
				if m.report(m.liar) < 2 {
					t.Error("the attack did not take place")
				}
				// The usual delay is that through the victim, which is four trips of 1 ms and some jitter.
				if usual := 5 * time.Millisecond; median > 6*usual {
					t.Errorf("the median delay rose from %v to %v", usual, median)
				}
			})
		})
	}
}

// The liar wastes its turn, and then casts no vote. It feigns a distance, which lengthens the wait for the view that it has spoilt.
func TestInVainALiarSpoilsTheNextViewFromAFeignedDistance(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"plain", "provoked"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var withheld atomic.Int64
				m := newMuter(t, 100, feign(40*time.Millisecond), fault.Func(func(_ fault.Intruder, message *fault.Message) {
					if update, ok := message.Body.(*peerapi.Update); ok && message.Outgoing && update.View == 2 {
						withheld.Add(int64(len(update.Votes)))
						update.Votes, update.Lock, update.Certificate = nil, nil, nil
					}
				}))
				m.StopRefresher()
				m.provoke = name == "provoked"
				time.AfterFunc(500*time.Millisecond, func() { m.takeTurn(270*time.Millisecond, 200*time.Millisecond) })
				_, longest := m.measure("attacked", 3*time.Second)
				t.Logf("the victim cast %d votes in view 2, and the liar withheld %d", m.victimVotes.Load(), withheld.Load())
				if m.report(m.liar) < 3 || withheld.Load() == 0 {
					t.Error("the attack did not take place")
				}
				if longest > time.Second {
					t.Errorf("delivery stopped for %v", longest)
				}
			})
		})
	}
}
