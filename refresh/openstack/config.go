package openstack

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"

	"github.com/tocsin/tocsin/internal/refresh/guest"
	"github.com/tocsin/tocsin/signing"
)

// Config says where a cluster's brokers run. The Terraform module renders it.
type Config struct {
	// Cloud names an entry of clouds.yaml. If it is empty, OS_CLOUD does;
	// without either, the credentials come from the other OS_* variables.
	Cloud string `yaml:"cloud"`
	// CloudsFile is the path of clouds.yaml, if it is not in one of the usual places.
	CloudsFile string `yaml:"clouds_file"`

	// Flavor is a name or an id.
	Flavor string `yaml:"flavor"`
	// SubnetID is the IPv4 subnet of the brokers' ports, and NetworkID its network.
	NetworkID        string   `yaml:"network_id"`
	SubnetID         string   `yaml:"subnet_id"`
	SecurityGroupIDs []string `yaml:"security_group_ids"`
	// ServerGroupID is optional.
	ServerGroupID string `yaml:"server_group_id"`
	// AllowSameHost accepts a replacement on the host of the broker that it replaces.
	AllowSameHost bool `yaml:"allow_same_host"`

	// FloatingIPs holds each slot's public address, in the order of the cluster file.
	// It is "" for a slot that another cloud serves, whose address must then be "" in the cluster given to New.
	FloatingIPs []string `yaml:"floating_ips"`
	// Slots are those that this cloud serves, or nil for all.
	Slots []int `yaml:"-"`
	// Spares is how many replacements may be under way at once, for which Check wants quota. Zero stands for one.
	Spares     int `yaml:"-"`
	PublicPort int `yaml:"public_port"`
	// PeerPort is for peers and the refresher. Gossip uses the next port up.
	PeerPort int `yaml:"peer_port"`
	// MetricsPort is 0 for no metrics.
	MetricsPort int `yaml:"metrics_port"`

	// BinaryURL is where a new server fetches the program, which must have the digest
	// BinarySHA256. If both are empty, the image must hold /usr/local/bin/tocsin.
	BinaryURL    string `yaml:"binary_url"`
	BinarySHA256 string `yaml:"binary_sha256"`
}

var (
	uuidPattern   = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	sha256Pattern = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)
)

// validate reports every fault at once, by the names that the file uses.
func (c *Config) validate(cluster *signing.Cluster) error {
	var faults []error
	checkID := func(field, id string) {
		if !uuidPattern.MatchString(id) {
			faults = append(faults, fmt.Errorf("%s: %q is not an id (a UUID in lower case)", field, id))
		}
	}
	if c.Flavor == "" {
		faults = append(faults, errors.New("flavor is required"))
	}
	checkID("network_id", c.NetworkID)
	checkID("subnet_id", c.SubnetID)
	if len(c.SecurityGroupIDs) == 0 {
		faults = append(faults, errors.New("security_group_ids is required"))
	}
	for _, id := range c.SecurityGroupIDs {
		checkID("security_group_ids", id)
	}
	if c.ServerGroupID != "" {
		checkID("server_group_id", c.ServerGroupID)
	}
	if len(cluster.Slots) == 0 {
		// The servers of another service have no public addresses, and choose their own ports.
		return errors.Join(faults...)
	}
	return errors.Join(append(faults, c.validatePorts(), c.validateAddresses(cluster.Slots), c.validateBinary())...)
}

func (c *Config) validatePorts() error {
	ports := []int{c.PublicPort, c.PeerPort, c.PeerPort + 1}
	if c.MetricsPort != 0 {
		ports = append(ports, c.MetricsPort)
	}
	slices.Sort(ports)
	if ports[0] < 1024 || ports[len(ports)-1] > 65535 {
		return errors.New("public_port, peer_port and metrics_port must be from 1024 to 65535, since brokers run unprivileged")
	}
	if len(slices.Compact(ports)) < len(ports) {
		return errors.New("public_port, peer_port, the port after peer_port and metrics_port must all differ")
	}
	return nil
}

func (c *Config) validateAddresses(slots []string) error {
	// Addresses may stand ready for a larger cluster. Resize checks those.
	if len(c.FloatingIPs) != len(slots) && (len(c.FloatingIPs) != guest.MostSlots || len(slots) > guest.MostSlots) {
		return fmt.Errorf("floating_ips has %d addresses, and the cluster file has %d slots", len(c.FloatingIPs), len(slots))
	}
	for i, text := range c.FloatingIPs[:len(slots)] {
		if slots[i] == "" {
			if text != "" {
				return fmt.Errorf(`floating_ips: slot %d is at another site, so its entry must be "", not %q`, i+1, text)
			}
			continue
		}
		address, err := netip.ParseAddr(text)
		if err != nil || !address.Is4() {
			return fmt.Errorf("floating_ips: %q is not an IPv4 address", text)
		}
		if slices.Index(c.FloatingIPs, text) != i {
			return fmt.Errorf("floating_ips: %s is listed twice", text)
		}
		host, port, err := net.SplitHostPort(slots[i])
		if err != nil {
			return fmt.Errorf("slot %d: %w", i+1, err)
		}
		// A slot may be known by a DNS name, which is the operator's to keep right.
		literal, err := netip.ParseAddr(host)
		if port != strconv.Itoa(c.PublicPort) || (err == nil && literal != address) {
			return fmt.Errorf("the cluster file has slot %d at %s, but floating_ips and public_port put it at %s:%d", i+1, slots[i], text, c.PublicPort)
		}
	}
	return nil
}

// Resize implements [cloud.Resizer]. It only checks that the configuration has these addresses.
func (c *Cloud) Resize(_ context.Context, addresses []string) error {
	if len(c.config.FloatingIPs) < len(addresses) {
		return fmt.Errorf("give floating_ips an entry for each of the %d slots, and restart the refresher", len(addresses))
	}
	own := slices.Clone(addresses)
	for i := range own {
		if c.config.Slots != nil && !slices.Contains(c.config.Slots, i+1) {
			own[i] = ""
		}
	}
	return c.config.validateAddresses(own)
}

func (c *Config) validateBinary() error {
	if c.BinaryURL == "" && c.BinarySHA256 == "" {
		return nil
	}
	location, err := url.Parse(c.BinaryURL)
	if err != nil || location.Host == "" || (location.Scheme != "https" && location.Scheme != "http") {
		return errors.New("binary_url must be an https or http URL")
	}
	if location.User != nil {
		return errors.New("binary_url must hold no password: every broker can read it")
	}
	if !sha256Pattern.MatchString(c.BinarySHA256) {
		return errors.New("binary_sha256 must be the 64 hexadecimal digits of the SHA-256 of the file at binary_url")
	}
	return nil
}
