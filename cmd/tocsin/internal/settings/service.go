package settings

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tocsin/tocsin/internal/refresh/renew"
	"github.com/tocsin/tocsin/internal/textfile"
	"github.com/tocsin/tocsin/internal/yamlfile"
)

const (
	bootFirst   = "boot-first"
	deleteFirst = "delete-first"
)

// A Service is the file of `tocsin renew`, with its paths made to start from the file's own folder.
type Service struct {
	Version       int            `yaml:"version"`
	Name          string         `yaml:"name"`
	Members       int            `yaml:"members"`
	Dir           string         `yaml:"dir"`
	Strategy      string         `yaml:"strategy"`
	Start         string         `yaml:"start"`
	UserData      string         `yaml:"user_data"`
	Healthy       []string       `yaml:"healthy"`
	Join          []string       `yaml:"join"`
	Leave         []string       `yaml:"leave"`
	MetricsListen string         `yaml:"metrics_listen"`
	Announce      *Announce      `yaml:"announce"`
	Schedule      Schedule       `yaml:"schedule"`
	Timeouts      renew.Timeouts `yaml:"timeouts"`
	Cloud         Cloud          `yaml:"cloud"`

	home string
}

// Announce says where to publish each replacement.
type Announce struct {
	Cluster string `yaml:"cluster"`
	Key     string `yaml:"key"`
	Channel string `yaml:"channel"`
	Service string `yaml:"service"`
}

// LoadService reads a service's file.
func LoadService(path string) (*Service, error) {
	s, err := textfile.Load(path, maxBytes, parseService)
	if err != nil {
		return nil, err
	}
	s.home = filepath.Dir(path)
	anchor(s.home, &s.Dir, &s.UserData)
	if s.Cloud.anchor(s.home); s.Announce != nil {
		anchor(s.home, &s.Announce.Cluster, &s.Announce.Key)
	}
	return s, nil
}

func parseService(text []byte) (*Service, error) {
	s := new(Service)
	err := yamlfile.Decode(text, s)
	_, _, badListen := net.SplitHostPort(s.MetricsListen)
	switch {
	case s.Version != 0 && s.Version != version:
		return nil, fmt.Errorf("this is version %d of the format, and this program reads version %d", s.Version, version)
	case err != nil:
		return nil, err
	case s.Version == 0 || s.Schedule.Interval == nil:
		return nil, errors.New(`the settings "version" and "schedule.interval" are required`)
	case s.Strategy != "" && s.Strategy != bootFirst && s.Strategy != deleteFirst:
		return nil, fmt.Errorf(`the setting "strategy" is %s or %s, not %q`, bootFirst, deleteFirst, s.Strategy)
	case s.MetricsListen != "" && badListen != nil:
		return nil, fmt.Errorf(`the setting "metrics_listen" must be a host and a port, such as 127.0.0.1:9400, not %q`, s.MetricsListen)
	case s.Announce != nil && (s.Announce.Cluster == "" || s.Announce.Key == ""):
		return nil, errors.New(`the setting "announce" needs "cluster" and "key"`)
	case s.Cloud.Local != nil || slices.ContainsFunc(s.Cloud.Sites, func(site Site) bool { return site.Local != nil }):
		return nil, errors.New(`the cloud "local" runs only brokers: use "hosts", "command" or "openstack"`)
	}
	return s, cmp.Or(s.config().Validate(), s.Cloud.validate())
}

// config has the path of the user data in place of its text, and no cloud.
func (s *Service) config() renew.Config {
	return renew.Config{
		Name: s.Name, Members: s.Members, Dir: s.Dir, DeleteFirst: s.Strategy == deleteFirst, Start: s.Start, UserData: s.UserData,
		Healthy: s.Healthy, Join: s.Join, Leave: s.Leave, HookDir: s.home, Timeouts: s.Timeouts, Schedule: s.Schedule.settings(),
	}
}

// Open loads what the file names, but for Announce. It does not call the cloud.
func (s *Service) Open() (config renew.Config, err error) {
	config = s.config()
	if s.UserData != "" {
		text, err := textfile.Read(s.UserData, maxBytes)
		if err != nil {
			return config, err
		} else if len(text) == 0 {
			return config, fmt.Errorf("%s is empty", s.UserData)
		}
		// A script that was saved on Windows would not start.
		config.UserData = strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	if s.Cloud.Hosts != nil && !config.DeleteFirst && len(s.Cloud.Hosts.Addresses) == s.Members {
		return config, fmt.Errorf("booting first needs a spare host: list more than %d, or set strategy: %s", s.Members, deleteFirst)
	}
	config.Cloud, err = s.Cloud.open(renew.Identity(s.Name), firstSlots(s.Members), 1)
	return config, err
}
