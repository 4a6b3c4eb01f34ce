package consensus_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/consensus"
)

// wordyChannel has each request refused with as many words as a whole block could cause under semantics 1.
const wordyChannel = "wordy"

func wordyDetail() string { return strings.Repeat("x", 26<<20) }

func TestALedgerWithTheLargestBlockIsCopiedBackedUpAndRestored(t *testing.T) {
	virtually(t, shape{bulky: true}, func(t *testing.T, c *testCluster) {
		// These fill a chunk to just below where it may end.
		c.members[0].publish(2, 1000<<10)
		refused := c.request(wordyChannel, 1)
		must(0, c.members[0].Submit(t.Context(), refused))(t)
		c.members[0].publish(1, 1)
		c.agree(c.members...)

		backup := c.members[0].export()
		must(consensus.OpenArchive(c.cluster, bytes.NewReader(backup)))(t)
		must(0, c.boot(1).seed(backup))(t)

		members := append(c.members[:3:3], c.boot(4))
		c.install(c.wedge(c.members...), members, members)
		members[3].publish(1, 1)
		if index, found := members[3].find(refused); !found || must(members[3].Entry(index))(t).Record.Outcome.Detail != wordyDetail() {
			t.Fatal("the newcomer lacks the refusal")
		}
	})
}
