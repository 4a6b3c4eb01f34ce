package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tocsin/tocsin/sim/internal/simnet"
	"github.com/tocsin/tocsin/sim/internal/world"
)

// What steps may name, besides slots.
const (
	theLeader    = "leader"
	aFollower    = "follower"
	theCulprits  = "culprits"
	theHonest    = "honest"
	allBrokers   = "all"
	theOthers    = "others"
	theRefresher = "refresher"
	twinPrefix   = "twin"
)

var hostNames = Names{theRefresher, "clients1", "clients2"}

// servers resolves the names of brokers as of now, and passes over those of other hosts.
func (r *run) servers(ctx context.Context, names Names) ([]*world.Server, error) {
	var chosen []*world.Server
	everyone := slices.DeleteFunc(r.world.Servers(), func(s *world.Server) bool { return s.Kind == world.Ghost })
	for _, name := range names {
		slot, _ := strconv.Atoi(strings.TrimPrefix(name, twinPrefix))
		if name == theLeader || name == aFollower {
			var err error
			if slot, err = r.slotInRole(ctx, name, chosen); err != nil {
				return nil, err
			}
		}
		holder := r.world.Holder(slot)
		for _, server := range everyone {
			isTwin := server.Kind == world.Twin && server.Slot == slot
			named := name == allBrokers || name == theCulprits && server.Faulty() || name == theHonest && !server.Faulty() ||
				strings.HasPrefix(name, twinPrefix) && isTwin || !strings.HasPrefix(name, twinPrefix) && server == holder
			if named && !slices.Contains(chosen, server) {
				chosen = append(chosen, server)
			}
		}
	}
	return chosen, nil
}

// slotInRole returns the leader, or an honest follower that is not taken.
func (r *run) slotInRole(ctx context.Context, role string, taken []*world.Server) (int, error) {
	leader := r.world.Leader()
	if leader == 0 && r.scenario.Unaimed {
		leader = 1
	} else if err := r.await(ctx, "a leader", func() bool { leader = r.world.Leader(); return leader != 0 }); err != nil {
		return 0, err
	}
	if role == theLeader {
		return leader, nil
	}
	for _, index := range r.random.Perm(r.scenario.Brokers) {
		if server := r.world.Holder(index + 1); index+1 != leader && server != nil && !server.Faulty() && !slices.Contains(taken, server) {
			return index + 1, nil
		}
	}
	return 0, fmt.Errorf("there is no honest %s left", aFollower)
}

// relink changes how the named brokers and other hosts are attached, and returns the brokers.
func (r *run) relink(ctx context.Context, names Names, change func(*simnet.Link)) ([]*world.Server, error) {
	hosts := []*simnet.Host{r.world.RefresherHost, r.load.sites[0].host, r.load.sites[1].host}
	for i, host := range hosts {
		if slices.Contains(names, hostNames[i]) {
			link := host.Link()
			change(&link)
			host.SetLink(link)
		}
	}
	servers, err := r.servers(ctx, names)
	for _, server := range servers {
		server.Relink(change)
	}
	return servers, err
}
