// Package command is a cloud that leaves the work to a program of the operator's. docs/cloud-command.md is its contract.
//
// The program is trusted as a cloud's control plane is, but not to be well written: each call has a time
// limit, each answer is checked, and servers that are not named as this cluster's are never touched.
package command

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/tocsin/tocsin/internal/refresh/guest"
	"github.com/tocsin/tocsin/internal/refresh/hook"
	"github.com/tocsin/tocsin/internal/textfile"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/signing"
)

const (
	contractVersion    = 1
	defaultPeerPort    = 7410
	defaultTimeout     = time.Minute
	defaultBootTimeout = 10 * time.Minute
)

// Config describes the program.
type Config struct {
	// Run is the program and its first arguments. The verb is added as the last.
	Run []string `yaml:"run"`
	// Dir is its working folder.
	Dir string `yaml:"-"`
	// Secrets maps the name of an environment variable to the file that holds its value.
	Secrets map[string]string `yaml:"secrets"`
	// PeerPort is where brokers listen for each other, by default 7410. Gossip uses the next.
	PeerPort int `yaml:"peer_port"`
	// BootTimeout bounds a boot, by default to ten minutes, and Timeout any other call, by default to one.
	BootTimeout time.Duration `yaml:"boot_timeout"`
	Timeout     time.Duration `yaml:"timeout"`
}

// A Cloud implements [cloud.Cloud]. It has no state of its own.
type Cloud struct {
	config  Config
	cluster *guest.Cluster
}

var _ cloud.Cloud = (*Cloud)(nil)

// New checks the configuration. It does not run the program.
func New(config Config, cluster *signing.Cluster) (*Cloud, error) {
	config.PeerPort = cmp.Or(config.PeerPort, defaultPeerPort)
	config.Timeout, config.BootTimeout = cmp.Or(config.Timeout, defaultTimeout), cmp.Or(config.BootTimeout, defaultBootTimeout)
	switch {
	case len(config.Run) == 0 || config.Run[0] == "":
		return nil, errors.New(`the setting "command.run" is required: the program and its arguments, such as [./driver]`)
	case config.PeerPort < 1 || config.PeerPort > 65534:
		return nil, fmt.Errorf(`the setting "command.peer_port" must be from 1 to 65534, not %d`, config.PeerPort)
	case config.Timeout < 0 || config.BootTimeout < 0:
		return nil, errors.New(`the timeouts of "command" cannot be negative`)
	}
	return &Cloud{config, guest.NewCluster(cluster)}, nil
}

// A request is the program's standard input. Fields that a verb does not need are left out.
type request struct {
	Version int    `json:"version"`
	Prefix  string `json:"prefix"`

	Instance      string          `json:"instance,omitempty"`
	Slot          int             `json:"slot,omitempty"`
	PublicAddress string          `json:"public_address,omitempty"`
	Image         string          `json:"image,omitempty"`
	Zone          string          `json:"zone,omitempty"`
	Replaces      string          `json:"replaces,omitempty"`
	PeerPort      int             `json:"peer_port,omitempty"`
	BrokerConfig  json.RawMessage `json:"broker_config,omitempty"`
	UserData      string          `json:"user_data,omitempty"`

	secrets []string
}

// Boot implements [cloud.Cloud].
func (c *Cloud) Boot(ctx context.Context, spec cloud.Spec) (server cloud.Server, err error) {
	slot := int(spec.Broker.GetSlot())
	asked := request{
		Instance: spec.Broker.GetInstance(), Slot: slot, PublicAddress: c.cluster.Address(slot), PeerPort: c.config.PeerPort,
		Image: spec.Image, Zone: spec.Zone, Replaces: spec.Replaces, UserData: spec.UserData,
		secrets: []string{base64.StdEncoding.EncodeToString(spec.Broker.GetToken()), spec.UserData},
	}
	if spec.UserData == "" {
		if asked.BrokerConfig, err = guest.Config(c.cluster, spec.Broker, c.config.PeerPort, 0); err != nil {
			return server, err
		}
	}
	err = c.call(ctx, "boot", asked, func(output []byte) (err error) {
		server, err = readBooted(output, asked.Instance, slot)
		return err
	})
	return server, err
}

// List implements [cloud.Cloud].
func (c *Cloud) List(ctx context.Context) (servers []cloud.Server, err error) {
	err = c.call(ctx, "list", request{}, func(output []byte) (err error) {
		servers, err = readListing(output, c.cluster.ID)
		return err
	})
	return servers, err
}

// MoveAddress implements [cloud.Cloud].
func (c *Cloud) MoveAddress(ctx context.Context, slot int, instance string) error {
	return c.call(ctx, "move-address", request{Instance: instance, Slot: slot, PublicAddress: c.cluster.Address(slot)}, readDone)
}

// Quarantine implements [cloud.Cloud].
func (c *Cloud) Quarantine(ctx context.Context, instance string) error {
	return c.call(ctx, "quarantine", request{Instance: instance}, readDone)
}

// Delete implements [cloud.Cloud].
func (c *Cloud) Delete(ctx context.Context, instance string) error {
	return c.call(ctx, "delete", request{Instance: instance}, readDone)
}

// Resize implements [cloud.Resizer]. The program learns each new address with the slot's first boot.
func (c *Cloud) Resize(_ context.Context, addresses []string) error {
	c.cluster.Resize(addresses)
	return nil
}

func (c *Cloud) call(ctx context.Context, verb string, asked request, read func(output []byte) error) error {
	if verb != "list" && !guest.Owns(c.cluster.ID, asked.Instance) {
		return fmt.Errorf("%q is not the name of one of this cluster's instances", asked.Instance)
	}
	asked.Version, asked.Prefix = contractVersion, guest.Prefix(c.cluster.ID)
	var input bytes.Buffer
	encoder := json.NewEncoder(&input)
	// An escaped secret would not be recognised if the program repeated it.
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(asked); err != nil {
		return err
	}
	call := hook.Call{
		Command: append(append([]string{}, c.config.Run...), verb), Dir: c.config.Dir,
		Input: &input, Limit: c.config.Timeout, Secrets: asked.secrets,
	}
	if verb == "boot" {
		call.Limit = c.config.BootTimeout
	}
	// They are read for each call, so that a credential can be renewed without a restart.
	for name, path := range c.config.Secrets {
		secret, err := textfile.ReadSecret(path)
		if err != nil {
			return fmt.Errorf("the secret %s: %w", name, err)
		}
		call.Env, call.Secrets = append(call.Env, name+"="+secret), append(call.Secrets, secret)
	}
	output, err := call.Run(ctx)
	if err == nil {
		if err = read(output); err != nil {
			// The mistake may quote the output.
			err = errors.New(call.Quote([]byte(err.Error())))
		}
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", c.config.Run[0], verb, err)
	}
	return nil
}
