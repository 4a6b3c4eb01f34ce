package spread

import (
	"context"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/refresh/cloud"
)

func TestEachSlotNeedsOneSite(t *testing.T) {
	for want, other := range map[string]Site{
		"no site has slot 4":                   {Name: "b"},
		"slot 3 is given to a, and again to b": {Name: "b", Slots: []int{3, 4}},
		"site b has slot 8":                    {Name: "b", Slots: []int{4, 8}},
		"site 2 needs a name of its own":       {Name: "a", Slots: []int{4}},
	} {
		if _, err := New([]Site{{Name: "a", Slots: []int{1, 2, 3}}, other}, 4); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", want, err)
		}
	}
}

type recorder struct {
	cloud.Cloud
	servers []cloud.Server
	slots   int
	resumed bool
}

func (r *recorder) Boot(_ context.Context, spec cloud.Spec) (cloud.Server, error) {
	r.servers = append(r.servers, cloud.Server{Instance: spec.Broker.Instance, Slot: int(spec.Broker.Slot), Image: spec.Image, Zone: spec.Zone})
	return r.servers[0], nil
}

func (r *recorder) List(context.Context) ([]cloud.Server, error) { return r.servers, nil }

func TestASiteHasItsOwnNamesForImages(t *testing.T) {
	a, b := new(recorder), new(recorder)
	c, err := New([]Site{{Name: "a", Cloud: a, Slots: []int{1}}, {Name: "b", Cloud: b, Slots: []int{2}, Images: map[string]string{"debian": "img-7"}}}, 2)
	testkit.Check(t, err)
	_, err = c.Boot(t.Context(), cloud.Spec{Broker: &peerapi.BrokerConfig{Instance: "x", Slot: 2}, Image: "debian", Zone: "north"})
	if err != nil || len(a.servers) != 0 || b.servers[0].Image != "img-7" || b.servers[0].Zone != "north" {
		t.Fatal(err, a.servers, b.servers)
	}
	if servers, err := c.List(t.Context()); err != nil || servers[0].Image != "debian" {
		t.Error(servers, err)
	}
}

func (r *recorder) Resize(_ context.Context, addresses []string) error {
	r.slots = len(addresses)
	return nil
}

func (r *recorder) Resume() error {
	r.resumed = true
	return nil
}

func TestEverySiteIsResumedAndResized(t *testing.T) {
	a, b := new(recorder), new(recorder)
	c, err := New([]Site{{Name: "a", Cloud: a, Slots: []int{1, 2, 5}}, {Name: "b", Cloud: b, Slots: []int{3, 4, 6}}}, 4)
	testkit.Check(t, err)
	if err := c.Resume(); err != nil || !a.resumed || !b.resumed {
		t.Error(err, a, b)
	}
	if err := c.Resize(t.Context(), make([]string, 7)); err == nil || !strings.Contains(err.Error(), "no site has slot 7") || a.slots != 0 {
		t.Error(err, a)
	}
	c.sites[1].Slots = append(c.sites[1].Slots, 7)
	if err := c.Resize(t.Context(), make([]string, 7)); err != nil || a.slots != 7 || b.slots != 7 {
		t.Error(err, a, b)
	}
}
