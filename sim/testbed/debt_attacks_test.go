package testbed

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
)

// A keeper is a follower that keeps the alerts that clients send it. It has no client's key.
type keeper struct {
	mu       sync.Mutex
	intruder fault.Intruder
	kept     []*api.Request
}

func (k *keeper) Intercept(intruder fault.Intruder, message *fault.Message) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.intruder = intruder
	if wire, ok := message.Body.(*api.Request); ok && isAlert(wire) &&
		!slices.ContainsFunc(k.kept, func(kept *api.Request) bool { return bytes.Equal(kept.Body, wire.Body) }) {
		k.kept = append(k.kept, wire)
	}
}

// forward hands all that it has kept to the leader of view 0, whose peer port asks for no rate.
func (k *keeper) forward(a *arena, leader int) int {
	k.mu.Lock()
	intruder, kept := k.intruder, slices.Clone(k.kept)
	k.mu.Unlock()
	stream, err := intruder.Peer(leader).Forward(a.t.Context())
	a.check(err)
	go func() {
		for _, wire := range kept {
			if stream.Send(&peerapi.Forwarded{RosterHash: intruder.Roster().Hash[:], Request: wire}) != nil {
				return
			}
		}
	}()
	return len(kept)
}

// The follower forwards requests that have records already, again and again, so that they might be charged again.
func TestInVainAFollowerHasRecordedRequestsChargedAgain(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a, k := newArena(t), new(keeper)
		a.applyPolicy(ratedPolicy)
		leader, brokers := a.Leader(), a.dialAll()
		liar := leader%4 + 1
		a.Compromise(liar, k)
		a.measure("calm", time.Second)
		shown := 0
		for range 30 {
			shown += k.forward(a, leader)
			for slot, broker := range brokers {
				for i := 0; slot != liar && i < 5; i++ {
					_, err := broker.Submit(t.Context(), k.kept[i])
					a.check(err)
				}
			}
		}
		if shown < 200 {
			t.Error("the attack did not take place")
		}
		a.checkAlert(a.PublisherKey, time.Minute)
		a.report()
	})
}

// The leader acknowledges with private certificates, and shows no lock in its status. As the source it hides the outputs.
// A reader that subscribes just after a receipt, up to now, must get that alert before its feed ends.
func TestInVainALiarHidesAnAlertFromAFeedThatEndsNow(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		behind := liar%4 + 1
		var hidden atomic.Int64
		fired := a.Compromise(liar, fault.Builtin()["private-certificates"](), fault.Builtin()["false-echoes"](), fault.Func(func(_ fault.Intruder, message *fault.Message) {
			switch body := message.Body.(type) {
			case *api.Outputs:
				hidden.Add(int64(len(body.Outputs)))
				body.Outputs = nil
			case *api.StatusReply:
				body.Head = nil
			case *peerapi.AppendRequest:
				message.Drop = message.Outgoing && message.Peer == behind
			}
		}))
		c, reader := a.Client(a.PublisherKey), a.Client(nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for sent := 1; sent <= 10; sent++ {
			_, err := c.Publish(ctx, alert(sent))
			a.check(err)
			feed, err := reader.Subscribe(ctx, client.Query{Service: "maps", From: client.Beginning(), To: client.Now(), Source: liar})
			a.check(err)
			got := 0
			for _, err = feed.Next(ctx); err == nil; _, err = feed.Next(ctx) {
				got++
			}
			if got != sent {
				t.Errorf("the feed ended with %d of %d alerts: %v", got, sent, err)
			}
		}
		a.report(liar)
		if t.Logf("hidden %d, all fired %v", hidden.Load(), fired()); hidden.Load() == 0 {
			t.Error("the attack did not take place")
		}
	})
}

// No broker is faulty here. A refused record keeps no items, so they must be charged some other way.
// Only the broker that let a request in has seen them, so each of the four may give the bandwidth once.
func TestARefusedPublishCountsAgainstTheBandwidth(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t)
		a.applyPolicy(strings.NewReplacer("rate: 100", "bandwidth: 100000", "'true'", "'false'").Replace(ratedPolicy))
		c, large, began := a.Client(a.PublisherKey), alert(1), time.Now()
		large.Value = client.Text(strings.Repeat("x", 100_000))
		var err error
		for range 20 {
			_, err = c.Publish(t.Context(), large)
		}
		if t.Logf("2 MB at 100 kB a second took %v, the last with %v", time.Since(began), err); time.Since(began) < 4*time.Second {
			t.Error("the bandwidth was not enforced")
		}
	})
}
