package consensus_test

import (
	"testing"
	"time"
)

func TestTwoSlowClocksDoNotHaltTheCluster(t *testing.T) {
	virtually(t, shape{}, func(_ *testing.T, c *testCluster) {
		c.members[1].skew.Store(int64(-time.Minute))
		c.members[3].skew.Store(int64(-time.Minute))
		for range 3 {
			c.members[0].publish(1, 10)
			time.Sleep(10 * time.Second)
		}
	})
}
