package consensus_test

import (
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
)

// The liar in slot 2 mistreats a member that is not backed, and answers its fetches badly.
// Retention is tight, the member loses power at several moments, and a handover ends the epoch.
func TestInVainALiarHarriesAnOutcast(t *testing.T) {
	blocks := map[string]func(*peerapi.AppendRequest) bool{"starved": func(*peerapi.AppendRequest) bool { return true }, "forked": forkBlocks}
	fetches := map[string]func() any{
		"hanging": func() any { time.Sleep(5 * electionTimeout); return nil },
		"erased":  func() any { return &peerapi.Chunk{Erased: true} },
		"false": func() any {
			return &peerapi.Chunk{Entries: []*peerapi.Entry{{Record: make([]byte, 2<<20)}}}
		},
	}
	for blockName, mistreat := range blocks {
		for fetchName, answer := range fetches {
			t.Run(blockName+"/"+fetchName, func(t *testing.T) {
				virtually(t, shape{retention: &api.Retention{Bytes: 16 << 10}}, func(t *testing.T, c *testCluster) { harryOutcast(t, c, mistreat, answer) })
			})
		}
	}
}

func harryOutcast(t *testing.T, c *testCluster, mistreat func(*peerapi.AppendRequest) bool, answer func() any) {
	c.underWay()
	honest, liar, victim := c.members[0], c.members[1], c.members[3]
	first := c.roster.Hash
	c.dropping(func(to *broker, message any) bool {
		switch typed := message.(type) {
		case *peerapi.AppendRequest:
			return to == victim && string(typed.RosterHash) == string(first[:]) && (typed.View == 0 || typed.View == 1 && mistreat(typed))
		case *peerapi.Update:
			time.Sleep(time.Millisecond)
		}
		return false
	})
	c.forge.Store(new(func(to *broker, request any) any {
		if _, ok := request.(*peerapi.FetchRequest); ok && to == liar {
			return answer()
		}
		return nil
	}))
	for victim.view() == 0 {
		victim.timed(c.request("pub", 10))
	}
	follow := func() {
		t.Helper()
		honest.timed(c.request("pub", 1<<10))
		size := honest.View().Certified
		within(t, 5, func() { eventually(t, "the victim follows", func() bool { return victim.View().Certified >= size }) })
	}
	for round := range 3 {
		for range 10 * round {
			honest.timed(c.request("pub", 1<<10))
		}
		time.Sleep(time.Duration(round) * 1500 * time.Microsecond)
		crash(victim)
		victim.start()
		follow()
		follow()
	}
	for _, b := range []*broker{honest, c.members[2], victim} {
		if b.complains(func(complaint *peerapi.Complaint) bool { return int(complaint.Accused) != liar.slot }) || len(b.poll(&peerapi.PollRequest{}).Equivocations) > 0 {
			t.Errorf("%s blames an honest member", b.name)
		}
	}
	c.offer()
	eventually(t, "the next epoch runs", func() bool { return victim.View().Roster.Epoch == 2 })
	follow()
	c.agree(c.members...)
	if fault := victim.View().Fault; fault != nil {
		t.Error(fault)
	}
}
