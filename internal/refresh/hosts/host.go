package hosts

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tocsin/tocsin/internal/refresh/guest"
	"github.com/tocsin/tocsin/internal/refresh/hook"
	"github.com/tocsin/tocsin/refresh/cloud"
)

const (
	// portsEach are for peers, gossip and metrics, in that order.
	portsEach = 3
	// mostServers bounds those on one host, and so what a host in an intruder's hands can make up.
	mostServers   = 8
	recordVersion = 1
	startBroker   = "#!/bin/sh\nulimit -c 0\nexec ./tocsin node --config broker.json --dir data\n"
)

//go:embed remote.sh
var remoteScript string

// A host is a cloud of one machine.
type host struct {
	address string
	config  *Config
	cluster *guest.Cluster
}

// A record is the file server.json in an instance's folder.
type record struct {
	Version int       `json:"version"`
	Slot    int       `json:"slot"`
	Port    int       `json:"port"`
	Image   string    `json:"image,omitempty"`
	Created time.Time `json:"created"`
}

// remote runs a verb of remote.sh. Options on the command line win over those in a file, so none can unpin the key.
func (h host) remote(ctx context.Context, verb, name string, input io.Reader, limit time.Duration) ([]byte, error) {
	c := h.config
	if verb != "list" && !guest.Owns(h.cluster.ID, name) {
		return nil, fmt.Errorf("%q is not the name of one of this cluster's instances", name)
	}
	command := []string{"ssh", "-F", cmp.Or(c.SSHConfig, "none"), "-T"}
	for _, option := range []string{
		"BatchMode=yes", "StrictHostKeyChecking=yes", `UserKnownHostsFile="` + c.KnownHosts + `"`, "GlobalKnownHostsFile=/dev/null",
		"KnownHostsCommand=none", "VerifyHostKeyDNS=no", "NoHostAuthenticationForLocalhost=no", "UpdateHostKeys=no",
		// A shared connection was checked against the keys of whoever opened it.
		"ControlPath=none",
		"ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes", "LogLevel=ERROR", "ConnectTimeout=10", "ServerAliveInterval=10",
	} {
		command = append(command, "-o", option)
	}
	if c.Identity != "" {
		command = append(command, "-i", c.Identity, "-o", "IdentitiesOnly=yes")
	}
	if c.User != "" {
		command = append(command, "-l", c.User)
	}
	if c.SSHPort != 0 {
		command = append(command, "-p", strconv.Itoa(c.SSHPort))
	}
	command = append(command, "--", h.address, "sh -c "+hook.QuoteForShell(remoteScript)+" tocsin "+hook.QuoteForShell(c.RemoteDir)+" "+verb+" "+name)
	output, err := hook.Call{Command: command, Input: input, Limit: limit}.Run(ctx)
	if err != nil {
		return nil, fmt.Errorf("ssh: %w", err)
	}
	return output, nil
}

func (h host) List(ctx context.Context) ([]cloud.Server, error) {
	output, err := h.remote(ctx, "list", guest.Prefix(h.cluster.ID), nil, h.config.Timeout)
	if err != nil {
		return nil, err
	}
	return h.readListing(output)
}

// readListing passes over other lines, since a login script may print a greeting.
func (h host) readListing(output []byte) (servers []cloud.Server, err error) {
	for line := range strings.Lines(string(output)) {
		if strings.HasSuffix(line, "end of servers\n") {
			return servers, nil
		}
		_, entry, _ := strings.Cut(line, "server "+guest.Prefix(h.cluster.ID))
		words := strings.SplitN(guest.Prefix(h.cluster.ID)+entry, " ", 4)
		if len(words) != 4 || !guest.Owns(h.cluster.ID, words[0]) {
			continue
		}
		server := cloud.Server{Instance: words[0], State: cloud.Stopped, Host: h.address}
		var stored record
		err := json.Unmarshal([]byte(words[3]), &stored)
		if stored.Version > recordVersion {
			// Listed as half made, it would be deleted.
			return nil, fmt.Errorf("the record of %s has version %d, and this program reads version %d", words[0], stored.Version, recordVersion)
		}
		if err == nil && stored.Version == recordVersion && stored.Slot > 0 && stored.Slot <= mostHosts {
			server = h.describe(words[0], stored)
			server.State, server.HoldsAddress = cloud.Stopped, words[2] == "yes"
			if state := cloud.State(words[1]); state == cloud.Running || state == cloud.Quarantined {
				server.State = state
			}
		}
		if servers = append(servers, server); len(servers) > mostServers {
			return nil, fmt.Errorf("it lists more than %d servers", mostServers)
		}
	}
	return nil, errors.New("its list of servers has no end: does the account have a POSIX shell?")
}

func (h host) peerAddress(port int) string { return net.JoinHostPort(h.address, strconv.Itoa(port)) }

func (h host) describe(name string, stored record) cloud.Server {
	return cloud.Server{
		Instance: name, Slot: stored.Slot, State: cloud.Running, PeerAddress: h.peerAddress(stored.Port),
		Host: h.address, Image: stored.Image, Created: stored.Created,
	}
}

// Boot expects to be the only one under way on its host.
func (h host) Boot(ctx context.Context, spec cloud.Spec) (cloud.Server, error) {
	name := spec.Broker.GetInstance()
	present, err := h.List(ctx)
	if err != nil {
		return cloud.Server{}, err
	}
	others := slices.DeleteFunc(present, func(server cloud.Server) bool { return server.Instance == name })
	if len(others) >= mostServers {
		return cloud.Server{}, fmt.Errorf("it has %d servers already", len(others))
	}
	stored := record{recordVersion, int(spec.Broker.GetSlot()), h.config.PeerPort, spec.Image, time.Now().UTC()}
	for slices.ContainsFunc(others, func(server cloud.Server) bool { return server.PeerAddress == h.peerAddress(stored.Port) }) {
		stored.Port += portsEach
	}
	folder, err := h.pack(spec, stored)
	if err != nil {
		return cloud.Server{}, err
	}
	if _, err := h.remote(ctx, "boot", name, folder, h.config.BootTimeout); err != nil {
		return cloud.Server{}, err
	}
	// If an earlier call got this far, the record that counts is that call's.
	present, err = h.List(ctx)
	i := slices.IndexFunc(present, func(server cloud.Server) bool { return server.Instance == name && server.State == cloud.Running })
	if i < 0 {
		return cloud.Server{}, cmp.Or(err, errors.New("the server ended as soon as it was started"))
	}
	return present[i], nil
}

// pack returns the instance's folder as a tar archive. It travels on standard input, as it holds a secret.
func (h host) pack(spec cloud.Spec, stored record) (io.Reader, error) {
	files, err := h.files(spec, stored.Port)
	if err != nil {
		return nil, err
	}
	if files["server.json"], err = json.Marshal(stored); err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for name, content := range files {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o700, Size: int64(len(content))}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(content); err != nil {
			return nil, err
		}
	}
	return &packed, archive.Close()
}

func (h host) files(spec cloud.Spec, port int) (map[string][]byte, error) {
	if spec.UserData != "" {
		if !strings.HasPrefix(spec.UserData, "#!/") {
			return nil, errors.New(`on plain hosts, user data must be a script that starts with "#!"`)
		}
		start := "#!/bin/sh\nexport TOCSIN_ADDRESS=" + hook.QuoteForShell(h.address) + "\nexec ./user-data\n"
		return map[string][]byte{"start": []byte(start), "user-data": []byte(spec.UserData)}, nil
	}
	metricsPort := 0
	if h.config.Metrics {
		metricsPort = port + 2
	}
	broker, err := guest.Config(h.cluster, spec.Broker, port, metricsPort)
	if err != nil {
		return nil, err
	}
	program, err := os.ReadFile(h.config.program(spec.Image))
	return map[string][]byte{"start": []byte(startBroker), "broker.json": broker, "tocsin": program}, err
}

func (h host) MoveAddress(ctx context.Context, slot int, instance string) error {
	if c := h.config; len(c.MoveAddress) > 0 {
		address := h.cluster.Address(slot)
		if address == "" {
			return fmt.Errorf("the cluster has no slot %d", slot)
		}
		_, err := hook.Call{Command: c.MoveAddress, Dir: c.Dir, Limit: c.Timeout, Env: []string{
			"TOCSIN_HOST=" + h.address, "TOCSIN_SLOT=" + strconv.Itoa(slot), "TOCSIN_PUBLIC_ADDRESS=" + address,
		}}.Run(ctx)
		if err != nil {
			return fmt.Errorf("move_address: %w", err)
		}
	}
	// A member opens its slot's port as soon as the last holder on the host has closed it, so this is only a note.
	return h.change(ctx, "addressed", instance)
}

func (h host) Quarantine(ctx context.Context, instance string) error {
	return h.change(ctx, "quarantine", instance)
}

func (h host) ReadLog(ctx context.Context, instance string) (string, error) {
	output, err := h.remote(ctx, "log", instance, nil, h.config.Timeout)
	// The login shell may have printed something first.
	_, log, _ := strings.Cut(string(output), "start of log\n")
	return log, err
}

func (h host) Delete(ctx context.Context, instance string) error {
	return h.change(ctx, "delete", instance)
}

func (h host) change(ctx context.Context, verb, instance string) error {
	_, err := h.remote(ctx, verb, instance, nil, h.config.Timeout)
	return err
}
