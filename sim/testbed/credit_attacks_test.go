package testbed

import (
	"bytes"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
)

// The reader's source holds each alert for just under its limit. Then it publishes bulk with a key of its own, and sends that at once.
func TestInVainASourcePaysForLateAlertsWithBulk(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const hold, count = 190 * time.Millisecond, 10
		key := signing.GenerateKey()
		accomplice := principal("accomplice", key)
		accomplice.Roles = []string{"publisher"}
		a := newArena(t, accomplice)
		liar := (a.Leader()+1)%4 + 1
		fired := a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			isAlert := func(output []byte) bool { return len(output) < 1<<10 && bytes.Contains(output, []byte("alert")) }
			if body, ok := message.Body.(*api.Outputs); ok && slices.ContainsFunc(body.Outputs, isAlert) {
				intruder.Fired()
				intruder.Sleep(hold)
			}
		}))
		c, bulky := a.Client(a.PublisherKey), a.Client(key)
		feed, err := c.Subscribe(t.Context(), client.Query{Service: "maps", Source: liar})
		a.check(err)
		bulk := slices.Repeat([]client.Notification{{Service: "maps", Type: client.ContextChange, Subtype: "bulk", Value: client.Text(strings.Repeat("x", 60<<10))}}, 15)
		var total time.Duration
		var took []time.Duration
		for number := range count {
			time.Sleep(300 * time.Millisecond)
			_, err := c.Publish(t.Context(), alert(number))
			a.check(err)
			acknowledged := time.Now()
			_, err = feed.Next(t.Context())
			a.check(err)
			total, took = total+time.Since(acknowledged), append(took, time.Since(acknowledged).Round(time.Millisecond))
			for range 2 {
				_, err = bulky.PublishAll(t.Context(), bulk)
				a.check(err)
				for range bulk {
					_, err = feed.Next(t.Context())
					a.check(err)
				}
			}
		}
		a.report(liar)
		t.Logf("%d alerts were delayed by %v in all: %v", count, total, took)
		if !fired() || total < hold {
			t.Error("the attack did not take place")
		}
		if total > 1600*time.Millisecond {
			t.Errorf("one source delayed its reader by %v", total)
		}
	})
}

// The client compares means, so the leader holds two thirds of the requests for longer and serves the rest at once.
func TestInVainALeaderPaysForLateRequestsWithQuickOnes(t *testing.T) {
	t.Parallel()
	holds := [2]time.Duration{1800 * time.Microsecond, 4500 * time.Microsecond}
	synctest.Test(t, func(t *testing.T) {
		const pause = 10 * time.Millisecond
		a := newArena(t)
		a.StopRefresher()
		liar := a.Leader()
		usual, _ := a.measureEvery("calm", time.Second, pause)
		var direct, copies, lastCopy, others atomic.Int64
		fired := a.Compromise(liar, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			switch message.Body.(type) {
			case *peerapi.Forwarded:
				copies.Add(1)
				lastCopy.Store(time.Now().UnixNano())
				message.Drop = true
			case *api.Request:
				intruder.Fired()
				direct.Add(1)
				// The client's next sample is due 100 ms after the last.
				switch {
				case time.Since(time.Unix(0, lastCopy.Load())) > 95*time.Millisecond:
					intruder.Sleep(holds[0])
				case others.Add(1)%3 != 0:
					intruder.Sleep(holds[1])
				}
			}
		}))
		median, _ := a.measureEvery("attacked", 4*time.Second, pause)
		views := a.report(liar)
		t.Logf("%d requests, %d copies, %.1f times the usual delay", direct.Load(), copies.Load(), float64(median)/float64(usual))
		if !fired() {
			t.Error("the attack did not take place")
		}
		if median > 6*usual+time.Millisecond {
			t.Errorf("the median delay rose from %v to %v, with %d changes of leader", usual, median, views)
		}
	})
}
