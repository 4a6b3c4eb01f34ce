package brokers

import (
	"testing"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

func TestAnAddedSlotIsDialledWhereTheLatestRosterHasIt(t *testing.T) {
	set, err := New(&signing.Cluster{Slots: []string{"a:1", "b:1", "c:1", "d:1"}}, time.Second, nil)
	testkit.Check(t, err)
	defer set.Close()
	if _, err := set.Connection(5); err == nil {
		t.Error("there is a fifth slot before any roster lists it")
	}
	for _, address := range []string{"e:1", "elsewhere:1"} {
		roster := &signing.Roster{Members: make([]signing.Member, 7)}
		roster.Members[4].PublicAddress = address
		set.Trust.highest = roster
		first, err := set.Connection(5)
		testkit.Check(t, err)
		if again, _ := set.Connection(5); again != first || first.grpc.Target() != "passthrough:///"+address {
			t.Errorf("for %s it dials %s, and keeps that connection: %v", address, first.grpc.Target(), again == first)
		}
	}
}
