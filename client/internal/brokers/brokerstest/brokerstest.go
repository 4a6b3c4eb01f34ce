// Package brokerstest gives a test a [brokers.Set] that trusts a real roster of four, and connects to nobody.
package brokerstest

import (
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/brokers"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

// Offline returns a closed set with a timeout of a minute, its roster, and the members' signing keys.
func Offline(t testing.TB) (set *brokers.Set, roster *signing.Roster, keys []*signing.PrivateKey) {
	root, err := signing.NewRoot(time.Now())
	testkit.Check(t, err)
	cluster, err := root.Cluster([]string{"127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3", "127.0.0.1:4"})
	testkit.Check(t, err)
	credentials, err := root.Delegate(signing.Terms{Serial: 1, Generation: 1, Issued: time.Now(), Expires: time.Now().Add(time.Hour)})
	testkit.Check(t, err)
	draft := &api.Roster{Epoch: 1, Semantics: 1, Leader: 1}
	for range cluster.Slots {
		key := signing.GenerateKey()
		public := key.Public()
		keys, draft.Members = append(keys, key), append(draft.Members, &api.Member{TlsKey: public[:], SigningKey: public[:]})
	}
	roster, err = credentials.SignRoster(draft)
	testkit.Check(t, err)
	set, err = brokers.New(cluster, time.Minute, nil)
	testkit.Check(t, err)
	set.Close()
	roster, err = set.Trust.Learn(roster.Signed)
	testkit.Check(t, err)
	return set, roster, keys
}
