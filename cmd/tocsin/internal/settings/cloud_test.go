package settings

import (
	"os"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/internal/refresh/hosts"
	"github.com/tocsin/tocsin/signing"
)

func TestReplacementsOverlapOnlyOnHostsThatCanBearIt(t *testing.T) {
	cluster, hook := &signing.Cluster{Slots: []string{"a:7400", "b:7400", "c:7400", "d:7400"}}, []string{"true"}
	for _, c := range []struct {
		config hosts.Config
		spares int
		want   string
	}{
		{hosts.Config{}, 4, ""},
		{hosts.Config{Reimage: hook}, 1, ""},
		{hosts.Config{Reimage: hook}, 2, "must be 1, not 2"},
		{hosts.Config{Reimage: hook, MoveAddress: hook, Addresses: strings.Split("abcde", "")}, 2, "need 6 hosts"},
		{hosts.Config{Reimage: hook, MoveAddress: hook, Addresses: strings.Split("abcdef", "")}, 2, ""},
		{hosts.Config{MoveAddress: hook, Addresses: strings.Split("abcdefgh", "")}, 7, ""},
	} {
		c.config.KnownHosts = os.DevNull
		alone := Cloud{Hosts: &c.config}
		for _, section := range []Cloud{alone, {Sites: []Site{{Name: "all", Slots: firstSlots(4), Cloud: alone}}}} {
			if _, err := section.open(cluster, nil, c.spares); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("%+v: %v", c, err)
			}
		}
	}
}
