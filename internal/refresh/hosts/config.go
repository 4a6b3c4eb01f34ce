package hosts

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tocsin/tocsin/internal/textfile"
	"github.com/tocsin/tocsin/signing"
)

const (
	defaultPeerPort    = 7410
	defaultTimeout     = 30 * time.Second
	defaultBootTimeout = 10 * time.Minute
	mostHosts          = 64
)

// Config describes the hosts. docs/hosts.md explains each setting.
type Config struct {
	// Addresses are names or IP addresses, for SSH and for peers. They default to the hosts of the slots.
	Addresses []string `yaml:"addresses"`
	// KnownHosts is the file that pins each host's key. It is required.
	KnownHosts string `yaml:"known_hosts"`
	// User, Identity and SSHPort default as in ssh, which reads no configuration but SSHConfig.
	User      string `yaml:"user"`
	Identity  string `yaml:"identity"`
	SSHPort   int    `yaml:"ssh_port"`
	SSHConfig string `yaml:"ssh_config"`
	// RemoteDir holds one folder for each instance. It starts from the user's home.
	RemoteDir string `yaml:"remote_dir"`
	// PeerPort is the first of 24 that brokers may use for peers, gossip and metrics.
	PeerPort int `yaml:"peer_port"`
	// Metrics makes each broker serve its metrics, two ports above its peer port.
	Metrics bool `yaml:"metrics"`
	// Program is the tocsin binary to send, by default the running one. Without Reimage, an image is the path of another.
	Program string `yaml:"program"`

	// Reimage wipes a host before a server is started on it. MoveAddress points a slot's address at a host.
	// Both are optional, and run on this machine, in Dir.
	Reimage     []string `yaml:"reimage"`
	MoveAddress []string `yaml:"move_address"`
	Dir         string   `yaml:"-"`

	// BootTimeout bounds a boot with its reimaging, and Timeout any other call.
	BootTimeout time.Duration `yaml:"boot_timeout"`
	Timeout     time.Duration `yaml:"timeout"`
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// complete fills in the defaults. bound are the slots that each need a host of their own, in order.
func (c *Config) complete(cluster *signing.Cluster, bound []int) (err error) {
	c.PeerPort, c.RemoteDir = cmp.Or(c.PeerPort, defaultPeerPort), cmp.Or(strings.TrimPrefix(c.RemoteDir, "~/"), "tocsin")
	c.Timeout, c.BootTimeout = cmp.Or(c.Timeout, defaultTimeout), cmp.Or(c.BootTimeout, defaultBootTimeout)
	if c.Program == "" {
		if c.Program, err = os.Executable(); err != nil {
			return err
		}
	}
	if len(c.Addresses) == 0 {
		for _, slot := range bound {
			if slot > len(cluster.Slots) {
				return fmt.Errorf(`the cluster file has no slot %d yet, so list each slot's host in "addresses"`, slot)
			}
			host, _, _ := net.SplitHostPort(cluster.Slots[slot-1])
			c.Addresses = append(c.Addresses, host)
		}
	}
	for i, address := range c.Addresses {
		if net.ParseIP(address) == nil && !hostName.MatchString(address) {
			return fmt.Errorf(`%q is not a host's name or IP address: a user goes in "user", and a port in "ssh_port"`, address)
		}
		if slices.ContainsFunc(c.Addresses[:i], func(other string) bool { return strings.EqualFold(other, address) }) {
			return fmt.Errorf("%s is there twice, and each slot needs a host of its own", address)
		}
	}
	switch {
	case len(c.Addresses) == 0 || len(c.Addresses) > mostHosts:
		return fmt.Errorf(`"addresses" needs from 1 to %d hosts`, mostHosts)
	case len(bound) > 0 && len(c.Addresses) != len(bound):
		return fmt.Errorf(`there are %d hosts for %d slots: without "move_address" each slot stays on the host that clients dial, so list exactly those, in order`,
			len(c.Addresses), len(bound))
	case c.KnownHosts == "":
		return errors.New(`"known_hosts" is required: the file with each host's SSH key`)
	case strings.ContainsAny(c.KnownHosts, `"%\$`):
		return fmt.Errorf(`ssh would misread the path %q of "known_hosts": it may not hold any of " %% \ $`, c.KnownHosts)
	case c.PeerPort < 1 || c.PeerPort > 1<<16-portsEach*mostServers:
		return fmt.Errorf(`"peer_port" must be from 1 to %d, not %d`, 1<<16-portsEach*mostServers, c.PeerPort)
	case c.SSHPort < 0 || c.SSHPort >= 1<<16:
		return fmt.Errorf(`"ssh_port" must be from 1 to 65535, not %d`, c.SSHPort)
	case c.Timeout < 0 || c.BootTimeout < 0:
		return errors.New("a timeout cannot be negative")
	}
	keys, err := os.ReadFile(c.KnownHosts)
	if !bytes.Equal(keys, textfile.Decode(keys)) {
		return fmt.Errorf("%s starts with a byte order mark, which ssh cannot read: save it as plain UTF-8", c.KnownHosts)
	}
	return err
}

// program returns the path of the binary for a broker on that image.
func (c *Config) program(image string) string {
	if image == "" || len(c.Reimage) > 0 {
		return c.Program
	} else if filepath.IsAbs(image) {
		return image
	}
	return filepath.Join(c.Dir, image)
}
