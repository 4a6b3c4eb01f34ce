package consensus_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/signing"
)

// In these attacks slot 1 is the liar, and leads every fourth view. Only what it sends or is sent is
// altered or dropped. It signs nothing false: it only chooses its objections, backings and wishes.

const devTimeout = 200 * time.Millisecond

type carousel struct {
	*testCluster
	liar *broker
	// padded and resigned hold views of the liar's.
	padded, resigned sync.Map
}

func newCarousel(c *testCluster) *carousel {
	c.withLatency()
	c.underWay()
	c.members[1].publish(20, 10)
	c.agree(c.members...)
	return &carousel{testCluster: c, liar: c.members[0]}
}

// resigns is true from the liar's first commit in a view of its own.
func (k *carousel) resigns(update *peerapi.Update) bool {
	if slices.ContainsFunc(update.Votes, (*peerapi.Vote).GetCommit) {
		k.resigned.Store(update.View, true)
	}
	_, resigned := k.resigned.Load(update.View)
	return resigned
}

// padAndResign has the liar give slot 4 alone a block of `records` requests, and resign without telling the next leader.
// If that leader started short of slot 4's reach, the liar would stall it by not voting, and then try to get its own turn again.
func (k *carousel) padAndResign(records int) {
	own, victim := k.otherClient(), k.members[3]
	var requests []*signing.Request
	for range records {
		requests = append(requests, own.request(10))
	}
	k.dropping(func(to *broker, message any) bool {
		switch typed := message.(type) {
		case *peerapi.Update:
			time.Sleep(time.Millisecond)
			if to == k.liar && typed.View%4 != 0 {
				typed.Votes, typed.Lock, typed.Certificate = nil, nil, nil
			}
		case *peerapi.AppendRequest:
			time.Sleep(time.Millisecond)
			if to == victim && typed.View%4 == 0 && len(typed.Entries) > 0 {
				if _, done := k.padded.LoadOrStore(typed.View, true); !done {
					block, _ := ledger.EncodeBlock(time.Now(), requests)
					typed.Entries = append(typed.Entries, &peerapi.LogEntry{Term: typed.Term, Block: block})
				}
			}
			return to == k.liar
		case *peerapi.Forwarded:
			return to == k.liar
		}
		return false
	})
	k.rewrite.Store(new(func(from signing.Hash, to *broker, update *peerapi.Update) {
		view := update.View
		if from != k.liar.tlsKey {
			return
		}
		update.Objection, update.Backing = 0, 0
		if view%4 != 0 {
			update.Votes, update.Lock, update.Certificate = nil, nil, nil
			update.Objection = view - view%4 + 4
			if update.Wish < 3 {
				update.Objection = 3
			}
			update.Backing = update.Objection
		} else if k.resigns(update) {
			next := view + 2
			if view == 0 {
				next = 1
			}
			if update.Backing, update.Wish = view+1, next; to.slot != int(next%4)+1 {
				update.Objection = view + 1
			}
		}
	}))
	k.liar.await(k.liar.submit(1, 10)...)
}

// expectProgress gives one request to every honest member.
func (k *carousel) expectProgress(t *testing.T) {
	request := k.otherClient().request(10)
	for _, b := range k.members[1:] {
		_ = b.Submit(t.Context(), request)
	}
	within(t, 2, func() { k.members[1].await(request) })
}

func TestInVainALiarPadsOneMemberAndResigns(t *testing.T) {
	virtually(t, shape{timeout: devTimeout}, func(t *testing.T, c *testCluster) {
		k := newCarousel(c)
		k.padAndResign(200)
		k.expectProgress(t)
	})
}

// Two honest members have each once objected alone to an honest leader, long ago. The liar sends no false block.
func TestInVainALiarSkipsEveryHonestLeader(t *testing.T) {
	virtually(t, shape{timeout: devTimeout}, func(t *testing.T, c *testCluster) {
		k := newCarousel(c)
		// One hiccup after another brings the office round to slot 1 again.
		for view, slot := range []int{3, 3, 4, 2} {
			missing := c.members[slot-1]
			c.dropping(func(to *broker, message any) bool {
				typed, ok := message.(*peerapi.AppendRequest)
				return ok && to == missing && typed.View == uint64(view)
			})
			for missing.view() == uint64(view) {
				missing.publish(1, 10)
			}
		}
		c.withLatency()
		time.Sleep(30 * devTimeout)
		// Each leader has now been late, so they take turns.
		for began := time.Now(); k.liar.view()%4 != 0; time.Sleep(devTimeout / 4) {
			if time.Since(began) > 100*devTimeout {
				t.Fatalf("the attack is to begin in a view of the liar's, not in %d", k.liar.view())
			}
		}
		c.members[1].publish(1, 10)
		c.dropping(func(to *broker, message any) bool {
			switch message.(type) {
			case *peerapi.Update, *peerapi.AppendRequest:
				time.Sleep(time.Millisecond)
			case *peerapi.Forwarded:
				return to == k.liar
			}
			return false
		})
		var waited sync.Map
		c.rewrite.Store(new(func(from signing.Hash, to *broker, update *peerapi.Update) {
			if from != k.liar.tlsKey {
				return
			}
			view := update.View - update.View%4
			update.Objection, update.Backing = 0, 0
			if update.Wish >= view+2 {
				update.Objection, update.Backing, update.Wish = view+3, view+3, view+4
			} else if k.resigns(update) {
				// It sits in office for most of a timeout first.
				if _, done := waited.LoadOrStore([2]uint64{view, uint64(to.slot)}, true); !done {
					time.Sleep(devTimeout * 3 / 4)
				}
				update.Objection, update.Backing, update.Wish = view+1, view+1, view+2
			}
		}))
		k.liar.submit(1, 10)
		k.expectProgress(t)
	})
}
