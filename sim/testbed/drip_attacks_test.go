package testbed

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
)

// dripVouches echoes each nonce of one reader with a true but old vouch. Once lying, it moves on by one vouch in each pause.
func dripVouches(t *testing.T, lying *atomic.Bool, pause time.Duration) fault.Behaviour {
	var mu sync.Mutex
	var attached []byte
	var session *signing.Session
	var held []*api.Vouch
	var moved time.Time
	return fault.Func(func(intruder fault.Intruder, message *fault.Message) {
		mu.Lock()
		defer mu.Unlock()
		switch body := message.Body.(type) {
		case *api.ReadRequest:
			if body.GetAttach() != nil {
				attached = body.GetAttach()
			}
		case *api.ReadReply:
			if roster := intruder.Roster(); body.Hello != nil {
				var attach api.Attach
				var agreement []byte
				err := proto.Unmarshal(attached, &attach)
				if err == nil {
					session, agreement, err = roster.AnswerAttach(intruder.Slot(), attached, attach.Share)
				}
				if err != nil {
					t.Error(err)
					return
				}
				body.Hello.Agreement = roster.Attest(intruder.Key(roster), intruder.Slot(), signing.AgreementStatement, agreement)
			}
			if body.Vouch == nil {
				return
			}
			if !lying.Load() {
				held = nil
			}
			if len(held) == 0 || held[len(held)-1].Count < body.Vouch.Count {
				held = append(held, body.Vouch)
			}
			if len(held) > 1 && time.Since(moved) >= pause {
				held, moved = held[1:], time.Now()
				intruder.Fired()
			}
			body.Vouch = session.Vouch(signing.Chain{Count: held[0].Count, Digest: signing.Hash(held[0].Digest)}, held[0].Position, body.Vouch.Nonce)
		}
	})
}

// One honest broker's replies do not reach the reader, so its quorum needs the liar, which is neither leader nor source.
// The liar lets a burst fill the reader's room for the other two's vouches, and then vouches for one alert a second.
func TestInVainALiarDripsVouchesBehindFullLinks(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const span, burst = 15 * time.Second, 1100
		a := newArena(t)
		a.StopRefresher()
		leader := a.Leader()
		liar, unheard := (leader+1)%4+1, (leader+2)%4+1
		var lying atomic.Bool
		a.Compromise(liar, dripVouches(t, &lying, 900*time.Millisecond))
		// This stands for the network: the broker tells no lie.
		a.Compromise(unheard, fault.Func(func(_ fault.Intruder, message *fault.Message) {
			switch message.Body.(type) {
			case *api.ReadReply, *api.RollCallReply:
				message.Drop = lying.Load()
			}
		}))
		feed, err := a.Client(nil).Subscribe(t.Context(), client.Query{Service: "maps", Source: leader})
		a.check(err)
		var delivered atomic.Int64
		go func() {
			for _, err := feed.Next(t.Context()); err == nil; _, err = feed.Next(t.Context()) {
				delivered.Add(1)
			}
		}()
		publisher, err := a.Client(a.PublisherKey).NewPublisher(client.PublisherOptions{MaxBatch: 1})
		a.check(err)
		time.Sleep(time.Second)
		lying.Store(true)
		for i := range burst {
			_, err := publisher.Send(t.Context(), alert(i))
			a.check(err)
			time.Sleep(time.Millisecond)
		}
		a.check(publisher.Flush(t.Context()))
		var passed time.Duration
		for acknowledged := time.Now(); time.Since(acknowledged) < span; time.Sleep(50 * time.Millisecond) {
			if !feed.Stale() && delivered.Load() < burst {
				passed = time.Since(acknowledged)
			}
		}
		a.report(liar)
		t.Logf("delivered %d of %d, stale %v, last fresh while incomplete %v after the last receipt", delivered.Load(), burst, feed.Stale(), passed)
		if passed > 7*time.Second || delivered.Load() == burst {
			t.Error("the feed passed for fresh, or the attack did not take place")
		}
	})
}
