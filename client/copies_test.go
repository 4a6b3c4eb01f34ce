package client_test

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

// shareSentTwice publishes at full speed to a leader that takes so many bytes a second, and returns the share that followers were sent too.
func shareSentTwice(t *testing.T, total, leaderRate int) float64 {
	cluster := unattended(t, testbed.Options{})
	leader := cluster.Leader()
	var mu sync.Mutex
	copied := 0
	for slot := 1; slot <= 4; slot++ {
		cluster.Compromise(slot, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			if request, ok := message.Body.(*api.Request); ok && slot == leader {
				intruder.Sleep(time.Duration(len(request.Items)) * time.Second / time.Duration(leaderRate))
			} else if ok {
				mu.Lock()
				defer mu.Unlock()
				// A copy that was passed on would hurry the leader.
				copied, message.Drop = copied+len(request.Items), true
			}
		}))
	}
	c := cluster.Client(cluster.PublisherKey)
	must(c.Publish(patient(t), numbered("maps", 1)))(t)
	const size = 16 << 10
	publisher := must(c.NewPublisher(client.PublisherOptions{MaxBatch: 8}))(t)
	for range total / size {
		must(publisher.Send(t.Context(), client.Notification{Service: "maps", Type: client.ContextChange, Value: client.Text(strings.Repeat("x", size))}))(t)
	}
	testkit.Check(t, publisher.Flush(t.Context()))
	mu.Lock()
	defer mu.Unlock()
	return float64(copied) / float64(total)
}

func TestAPublishersOwnBacklogIsNoSignOfASlowLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The first 11 to 15 of about 64 have too small a backlog to excuse them. How many depends on how the first batches were cut.
		if share := shareSentTwice(t, 8<<20, 10<<20); share > 0.3 {
			t.Errorf("%.2f was sent twice", share)
		}
	})
}

func TestABacklogDoesNotHideASlowLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if share := shareSentTwice(t, 2<<20, 2<<20); share < 0.7 {
			t.Errorf("only %.2f reached a follower", share)
		}
	})
}
