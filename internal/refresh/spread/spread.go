// Package spread is a cloud made of several, each of which serves some of the slots.
//
// While one of them does not answer, its servers are listed as [cloud.Unreachable] and the others work as before.
package spread

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tocsin/tocsin/internal/refresh/guest"
	"github.com/tocsin/tocsin/internal/refresh/union"
	"github.com/tocsin/tocsin/refresh/cloud"
)

// A Site is one of the clouds. No two may see the same servers.
type Site struct {
	Name  string
	Cloud cloud.Cloud
	Slots []int
	// Images and Zones give this cloud's own names for those of the schedule. A name that is not here is passed on as it is.
	Images, Zones map[string]string
}

// A Cloud implements [cloud.Cloud].
type Cloud struct {
	sites []Site
	parts *union.Union
}

var _ cloud.Cloud = (*Cloud)(nil)

// New checks that each of that many slots has exactly one site. A site may also have slots to which the cluster has yet to grow.
func New(sites []Site, slots int) (*Cloud, error) {
	var parts []union.Part
	owners, most := map[int]string{}, max(slots, guest.MostSlots)
	for i, site := range sites {
		if site.Name == "" || slices.ContainsFunc(sites[:i], func(other Site) bool { return other.Name == site.Name }) {
			return nil, fmt.Errorf("site %d needs a name of its own", i+1)
		}
		for _, slot := range site.Slots {
			if slot < 1 || slot > most {
				return nil, fmt.Errorf("site %s has slot %d, and the slots are 1 to %d", site.Name, slot, most)
			} else if owners[slot] != "" {
				return nil, fmt.Errorf("slot %d is given to %s, and again to %s", slot, owners[slot], site.Name)
			}
			owners[slot] = site.Name
		}
		parts = append(parts, union.Part{Name: site.Name, Cloud: site.Cloud, Slots: site.Slots})
	}
	for slot := 1; slot <= slots; slot++ {
		if owners[slot] == "" {
			return nil, fmt.Errorf("no site has slot %d", slot)
		}
	}
	return &Cloud{sites, union.New(parts)}, nil
}

func (c *Cloud) siteOf(slot int) int {
	return slices.IndexFunc(c.sites, func(site Site) bool { return slices.Contains(site.Slots, slot) })
}

func translate(names map[string]string, name string) string {
	if own, listed := names[name]; listed {
		return own
	}
	return name
}

// Route returns the cloud that would boot the server, or nil, and the spec in that cloud's terms.
func (c *Cloud) Route(spec cloud.Spec) (cloud.Cloud, cloud.Spec) {
	i := c.siteOf(int(spec.Broker.GetSlot()))
	if i < 0 {
		return nil, spec
	}
	spec.Image, spec.Zone = translate(c.sites[i].Images, spec.Image), translate(c.sites[i].Zones, spec.Zone)
	return c.sites[i].Cloud, spec
}

// Boot implements [cloud.Cloud].
func (c *Cloud) Boot(ctx context.Context, spec cloud.Spec) (cloud.Server, error) {
	target, spec := c.Route(spec)
	if target == nil {
		return cloud.Server{}, fmt.Errorf("no site has slot %d", spec.Broker.GetSlot())
	}
	return c.parts.BootOn(ctx, c.siteOf(int(spec.Broker.GetSlot())), spec)
}

// List implements [cloud.Cloud]. It gives images their names in the schedule, or all would seem to need an upgrade.
func (c *Cloud) List(ctx context.Context) ([]cloud.Server, error) {
	servers, err := c.parts.List(ctx)
	for i, server := range servers {
		if site := c.siteOf(server.Slot); site >= 0 {
			for name, own := range c.sites[site].Images {
				if own == server.Image {
					servers[i].Image = name
				}
			}
		}
	}
	return servers, err
}

// MoveAddress implements [cloud.Cloud].
func (c *Cloud) MoveAddress(ctx context.Context, slot int, instance string) error {
	return c.parts.MoveAddress(ctx, slot, instance)
}

// Quarantine implements [cloud.Cloud].
func (c *Cloud) Quarantine(ctx context.Context, instance string) error {
	return c.parts.Quarantine(ctx, instance)
}

// ReadLog implements [cloud.LogReader].
func (c *Cloud) ReadLog(ctx context.Context, instance string) (string, error) {
	return c.parts.ReadLog(ctx, instance)
}

// Delete implements [cloud.Cloud].
func (c *Cloud) Delete(ctx context.Context, instance string) error {
	return c.parts.Delete(ctx, instance)
}

// Resize implements [cloud.Resizer].
func (c *Cloud) Resize(ctx context.Context, addresses []string) error {
	for slot := 1; slot <= len(addresses); slot++ {
		if c.siteOf(slot) < 0 {
			return fmt.Errorf(`no site has slot %d: add it to the "slots" of one, and restart the refresher`, slot)
		}
	}
	for _, site := range c.sites {
		if resizer, ok := site.Cloud.(cloud.Resizer); ok {
			if err := resizer.Resize(ctx, addresses); err != nil {
				return fmt.Errorf("%s: %w", site.Name, err)
			}
		}
	}
	return nil
}

// Resume implements [cloud.Resumer].
func (c *Cloud) Resume() (faults error) {
	for _, site := range c.sites {
		if resumer, ok := site.Cloud.(cloud.Resumer); ok {
			if err := resumer.Resume(); err != nil {
				faults = errors.Join(faults, fmt.Errorf("%s: %w", site.Name, err))
			}
		}
	}
	return faults
}

// Check implements [cloud.Checker].
func (c *Cloud) Check(ctx context.Context, images, zones []string) error {
	faults := c.parts.SurveyAll(ctx)
	for i, site := range c.sites {
		checker, ok := site.Cloud.(cloud.Checker)
		if !ok || faults[i] != nil {
			continue
		}
		if err := checker.Check(ctx, translateAll(site.Images, images), translateAll(site.Zones, zones)); err != nil {
			faults[i] = fmt.Errorf("%s: %w", site.Name, err)
		}
	}
	return errors.Join(faults...)
}

func translateAll(names map[string]string, all []string) (own []string) {
	for _, name := range all {
		if name = translate(names, name); name != "" {
			own = append(own, name)
		}
	}
	return own
}
