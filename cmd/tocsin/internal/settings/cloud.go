package settings

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/tocsin/tocsin/internal/refresh/command"
	"github.com/tocsin/tocsin/internal/refresh/hosts"
	"github.com/tocsin/tocsin/internal/refresh/spread"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/local"
	"github.com/tocsin/tocsin/refresh/openstack"
	"github.com/tocsin/tocsin/signing"
)

// Cloud is the section that says where brokers run. Exactly one field is set.
type Cloud struct {
	Local     *local.Config     `yaml:"local"`
	OpenStack *openstack.Config `yaml:"openstack"`
	Command   *command.Config   `yaml:"command"`
	Hosts     *hosts.Config     `yaml:"hosts"`
	Sites     []Site            `yaml:"sites"`
}

// A Site is the cloud of some of the slots.
type Site struct {
	Name   string            `yaml:"name"`
	Slots  []int             `yaml:"slots"`
	Images map[string]string `yaml:"images"`
	Zones  map[string]string `yaml:"zones"`
	Cloud  `yaml:",inline"`
}

func (c Cloud) kinds() (count int) {
	for _, set := range []bool{c.Local != nil, c.OpenStack != nil, c.Command != nil, c.Hosts != nil, len(c.Sites) > 0} {
		if set {
			count++
		}
	}
	return count
}

func (c Cloud) validate() error {
	if c.kinds() != 1 {
		return errors.New(`the setting "cloud" needs exactly one of "local", "openstack", "command", "hosts" and "sites"`)
	}
	for i, site := range c.Sites {
		if site.kinds() != 1 || len(site.Sites) > 0 || len(site.Slots) == 0 {
			return fmt.Errorf(`site %d needs "slots", and exactly one of "local", "openstack", "command" and "hosts"`, i+1)
		}
	}
	return nil
}

// anchor makes relative paths start from dir.
func anchor(dir string, paths ...*string) {
	for _, path := range paths {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(dir, *path)
		}
	}
}

func (c Cloud) anchor(dir string) {
	switch {
	case c.Local != nil:
		anchor(dir, &c.Local.Dir)
	case c.OpenStack != nil:
		anchor(dir, &c.OpenStack.CloudsFile)
	case c.Command != nil:
		c.Command.Dir = dir
		for name, path := range c.Command.Secrets {
			anchor(dir, &path)
			c.Command.Secrets[name] = path
		}
	case c.Hosts != nil:
		c.Hosts.Dir = dir
		anchor(dir, &c.Hosts.KnownHosts, &c.Hosts.Identity, &c.Hosts.SSHConfig, &c.Hosts.Program)
	}
	for _, site := range c.Sites {
		site.anchor(dir)
	}
}

func firstSlots(count int) (slots []int) {
	for slot := range count {
		slots = append(slots, slot+1)
	}
	return slots
}

// open opens the cloud of those slots, or of all if there are none, for that many replacements at once.
func (c Cloud) open(cluster *signing.Cluster, slots []int, spares int) (cloud.Cloud, error) {
	switch {
	case c.Local != nil:
		return local.New(*c.Local)
	case c.Command != nil:
		return command.New(*c.Command, cluster)
	case c.Hosts != nil:
		opened, err := hosts.New(*c.Hosts, cluster, slots)
		if err != nil {
			return nil, err
		}
		return opened, opened.CheckSpares(spares)
	case c.OpenStack != nil:
		share := *cluster
		share.Slots = slices.Clone(cluster.Slots)
		for i := range share.Slots {
			if slots != nil && !slices.Contains(slots, i+1) {
				share.Slots[i] = ""
			}
		}
		config := *c.OpenStack
		config.Slots, config.Spares = slots, spares
		return openstack.New(config, &share)
	}
	var sites []spread.Site
	for _, site := range c.Sites {
		opened, err := site.open(cluster, site.Slots, spares)
		if err != nil {
			return nil, fmt.Errorf("site %s: %w", site.Name, err)
		}
		sites = append(sites, spread.Site{Name: site.Name, Cloud: opened, Slots: site.Slots, Images: site.Images, Zones: site.Zones})
	}
	return spread.New(sites, max(len(slots), len(cluster.Slots)))
}
