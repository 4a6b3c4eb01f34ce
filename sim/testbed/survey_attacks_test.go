package testbed

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/internal/simnet"
)

// dateHeads tells clients a time that is so far ahead. The broker's peers see nothing wrong.
func dateHeads(ahead time.Duration) fault.Behaviour {
	return fault.Func(func(intruder fault.Intruder, message *fault.Message) {
		reply, ok := message.Body.(*api.StatusReply)
		head := new(api.Head)
		if !ok || reply.Head == nil || proto.Unmarshal(reply.Head.Body, head) != nil {
			return
		}
		head.Time += int64(ahead)
		encoded, _ := proto.Marshal(head)
		roster := intruder.Roster()
		reply.Head = roster.Attest(intruder.Key(roster), intruder.Slot(), signing.HeadStatement, encoded)
		intruder.Fired()
	})
}

// A client's network is away for a moment while it opens a stream. When it is back, the liar is the first to answer, with a false time.
func TestInVainALiarDatesAPublishersStream(t *testing.T) {
	t.Parallel()
	for _, ahead := range []time.Duration{0, time.Hour} {
		t.Run(fmt.Sprint(ahead), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newArena(t)
				a.StopRefresher()
				liar := (a.Leader()+1)%4 + 1
				for slot := 1; slot <= 4; slot++ {
					if slot != liar {
						a.distance(slot, time.Millisecond)
					}
				}
				fired := a.Compromise(liar, dateHeads(ahead))
				c, err := client.New(a.File, client.Options{Key: a.PublisherKey, DialOptions: a.DialOptions()})
				a.check(err)
				defer c.Close()
				_, err = c.Status(t.Context())
				a.check(err)
				const outage = 1200 * time.Millisecond
				a.host.SetLink(simnet.Link{Frozen: true})
				time.AfterFunc(outage, func() { a.host.SetLink(simnet.Link{}) })
				began := time.Now()
				result, err := c.Publish(t.Context(), alert(1))
				took := time.Since(began) - outage
				t.Logf("%v after the network was back: %v, %v", took, result.Outcome, err)
				if a.report(liar); !fired() || err != nil || took > time.Second {
					t.Errorf("fired %v, and the alert was not published in time", fired())
				}
			})
		})
	}
}

// One honest broker is distant. The liar refuses each question at once, which starts the survey's grace before a quorum has answered.
func TestInVainALiarCutsSurveysShort(t *testing.T) {
	t.Parallel()
	for _, oneWay := range []time.Duration{20 * time.Millisecond, 150 * time.Millisecond} {
		t.Run(fmt.Sprint(oneWay), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newArena(t)
				a.StopRefresher()
				leader := a.Leader()
				distant, liar := (leader+1)%4+1, (leader+2)%4+1
				a.distance(distant, oneWay)
				var conduct atomic.Value
				conduct.Store("honest")
				a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
					if _, asked := message.Body.(*api.StatusRequest); asked {
						if message.Drop = conduct.Load() == "refusing"; conduct.Load() == "silent" {
							intruder.Sleep(time.Minute)
						}
					}
				}))
				took := map[string]time.Duration{}
				for _, how := range []string{"honest", "silent", "refusing"} {
					c := a.Client(a.PublisherKey)
					conduct.Store("honest")
					_, err := c.Status(t.Context())
					a.check(err)
					time.Sleep(3 * time.Second)
					conduct.Store(how)
					began := time.Now()
					_, err = c.Publish(t.Context(), alert(1))
					a.check(err)
					took[how] = time.Since(began)
					c.Close()
				}
				t.Logf("the first alert took %v", took)
				if a.report(liar); took["refusing"] > min(3*took["silent"], time.Second) {
					t.Error("a refusal costs far more than silence")
				}
			})
		})
	}
}
