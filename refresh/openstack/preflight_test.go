package openstack

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/tocsin/tocsin/refresh/openstack/internal/fakestack"
)

func TestCheckNamesEverythingThatIsMissing(t *testing.T) {
	const unknown = "99999999-9999-4999-8999-999999999999"
	f := newFixture(t, func(c *Config) {
		c.Flavor, c.SubnetID, c.SecurityGroupIDs, c.ServerGroupID = "huge", unknown, []string{unknown}, unknown
		c.FloatingIPs[2] = "127.0.0.9"
	})
	wantError(t, f.Check(t.Context(), nil, []string{"moon"}),
		`no flavor "huge"`, "no image is named", `zone "moon"`, "subnet "+unknown, "security group "+unknown,
		"server group "+unknown, "no floating IP 127.0.0.9, which is slot 3's")
}

func TestCheckWantsQuotaForOneSpare(t *testing.T) {
	f := newFixture(t).serving()
	check := func(quota int) error {
		f.stack.With(func(s *fakestack.State) { s.InstanceQuota, s.PortQuota = quota, quota })
		return f.Check(t.Context(), []string{"image-a"}, nil)
	}
	wantError(t, check(4), "need 4 more instances, and 1 of 4 are in use", "need 4 more ports")
	must(t, check(5))
	f.wantOnly("old")

	// A suspect that is kept uses quota and fills no slot.
	must(t, f.Quarantine(t.Context(), "old"))
	wantError(t, check(5), "need 5 more instances")
}

func TestCheckWantsQuotaForEverySpare(t *testing.T) {
	for spares, servers := range map[int]int{1: 5, 3: 7, 7: 8} {
		f := newFixture(t, func(c *Config) { c.Spares = spares })
		check := func(quota int) error {
			f.stack.With(func(s *fakestack.State) { s.InstanceQuota, s.PortQuota = quota, quota })
			return f.Check(t.Context(), []string{"image-a"}, nil)
		}
		wantError(t, check(servers-1), fmt.Sprint("need ", servers, " more instances"), fmt.Sprint("need ", servers, " more ports"))
		must(t, check(servers))
	}
}

func TestCheckComparesImageAndFlavor(t *testing.T) {
	f := newFixture(t)
	f.stack.With(func(s *fakestack.State) { s.Images[1].MinRAM = 2048 })
	wantError(t, f.Check(t.Context(), []string{"image-a", "image-b"}, nil), `image "image-b" needs 2048 MiB`)
}

func TestCheckNamesAMissingPermission(t *testing.T) {
	for call, want := range map[string]string{
		createServer:              "permission to create a server",
		createPort:                "create a port",
		"PUT /network/v2.0/ports": "disable a port",
		listServers:               "list servers",
		logIn:                     "log in",
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t).serving()
			f.inject(call, -1, fakestack.Fault{Status: http.StatusForbidden, Message: "Policy doesn't allow it."})
			wantError(t, mustCloud(t, f.config, 1, quickPace).Check(t.Context(), []string{"image-a"}, nil), want+": Policy doesn't allow it. (403")
			f.wantOnly("old")
		})
	}
}
