// Package local is a cloud whose servers are processes on this machine, each with a folder and keys of its own.
//
// It isolates nothing: every broker runs as the same user. It is for development and tests.
package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/internal/disk"
	"github.com/tocsin/tocsin/internal/refresh/guest"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/signing"
)

// The files in an instance's folder.
const (
	// recordFile is written last and removed first, so a folder that has one is whole.
	recordFile = "server.json"
	configFile = "broker.json"
	dataDir    = "data"
	logFile    = "broker.log"
	lockFile   = "alive.lock"
	pidFile    = "pid"
	// dataLockFile is in dataDir, and is the broker's own.
	dataLockFile = "lock"
)

const recordVersion = 1

// Config describes a local cloud.
type Config struct {
	// Dir holds one folder for each instance. It belongs to one cluster.
	Dir string `yaml:"dir"`
	// Port is the lowest port to give to brokers for their peers. Each takes three of the 90 from there up.
	Port int `yaml:"port"`
	// Program is the tocsin binary, by default the running one. An image is the path of another.
	Program string `yaml:"program"`
	// Attached keeps brokers in the caller's process group, so that they end with its terminal.
	// Either way they outlive the caller.
	Attached bool `yaml:"-"`
}

// A Cloud implements [cloud.Cloud]. All of its state is in its folder, so a new one adopts the brokers of an earlier one.
type Cloud struct {
	config Config
	// mu keeps two boots off one port, and a broker from being started twice.
	mu sync.Mutex
}

var _ cloud.Cloud = (*Cloud)(nil)

type record struct {
	Version     int       `json:"version"`
	Slot        int       `json:"slot"`
	Port        int       `json:"port"`
	Image       string    `json:"image,omitempty"`
	Zone        string    `json:"zone,omitempty"`
	Created     time.Time `json:"created"`
	Quarantined bool      `json:"quarantined,omitempty"`
}

// New returns the cloud in config.Dir, which it makes if need be.
func New(config Config) (*Cloud, error) {
	if config.Dir == "" {
		return nil, errors.New("the local cloud needs a folder")
	}
	if config.Port < 1 || config.Port > 1<<16-portRange {
		return nil, fmt.Errorf("the local cloud needs a port from 1 to %d, not %d", 1<<16-portRange, config.Port)
	}
	var err error
	if config.Dir, err = filepath.Abs(config.Dir); err != nil {
		return nil, err
	}
	if config.Program == "" {
		if config.Program, err = os.Executable(); err != nil {
			return nil, err
		}
	}
	return &Cloud{config: config}, disk.MakeDir(config.Dir)
}

// Boot implements [cloud.Cloud].
func (c *Cloud) Boot(_ context.Context, spec cloud.Spec) (cloud.Server, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	name := spec.Broker.GetInstance()
	server, err := c.read(name)
	if errors.Is(err, fs.ErrNotExist) {
		server, err = c.create(spec)
	}
	if err == nil {
		err = c.start(name, server)
	}
	if err != nil {
		return cloud.Server{}, err
	}
	return c.describe(name)
}

func (c *Cloud) create(spec cloud.Spec) (record, error) {
	broker := proto.CloneOf(spec.Broker)
	cluster, err := signing.ParseCluster([]byte(broker.ClusterFile))
	if err != nil {
		return record{}, err
	}
	if broker.Slot < 1 || int(broker.Slot) > len(cluster.Slots) {
		return record{}, fmt.Errorf("the cluster has no slot %d", broker.Slot)
	}
	port, err := c.freePorts()
	if err != nil {
		return record{}, err
	}
	broker.PublicListen, broker.PeerListen, broker.MetricsListen = cluster.Slots[broker.Slot-1], loopback(port), loopback(port+2)
	text, err := protojson.MarshalOptions{UseProtoNames: true, Multiline: true}.Marshal(broker)
	if err != nil {
		return record{}, err
	}
	if err := disk.MakeDir(c.path(broker.Instance)); err != nil {
		return record{}, err
	}
	if err := disk.Replace(c.path(broker.Instance, configFile), text, 0o600); err != nil {
		return record{}, err
	}
	server := record{Version: recordVersion, Slot: int(broker.Slot), Port: port, Image: spec.Image, Zone: spec.Zone, Created: time.Now()}
	return server, c.write(broker.Instance, server)
}

// List implements [cloud.Cloud].
func (c *Cloud) List(context.Context) ([]cloud.Server, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	names, err := c.instances()
	if err != nil {
		return nil, err
	}
	servers := make([]cloud.Server, len(names))
	for i, name := range names {
		if servers[i], err = c.describe(name); err != nil {
			return nil, err
		}
	}
	return servers, nil
}

// instances passes over any folder that a user has put here, since what is listed may be deleted.
func (c *Cloud) instances() ([]string, error) {
	entries, err := os.ReadDir(c.config.Dir)
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && checkName(entry.Name()) == nil {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func (c *Cloud) describe(name string) (cloud.Server, error) {
	server := cloud.Server{Instance: name, State: cloud.Stopped, Dir: c.path(name)}
	stored, err := c.read(name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errDamaged) {
		return server, nil
	} else if err != nil {
		return server, err
	}
	server.Slot, server.PeerAddress, server.Created = stored.Slot, loopback(stored.Port), stored.Created
	server.Image, server.Zone = stored.Image, stored.Zone
	holder, _ := os.ReadFile(c.addressPath(stored.Slot))
	server.HoldsAddress = string(holder) == name
	alive, pid, err := c.process(name)
	if stored.Quarantined {
		server.State = cloud.Quarantined
	} else if alive {
		server.State, server.PID = cloud.Running, pid
	}
	return server, err
}

// MoveAddress implements [cloud.Cloud]. No proxy stands between clients and brokers, so it only notes
// the move: a member binds its address as soon as the last holder has released it or been ended.
func (c *Cloud) MoveAddress(_ context.Context, slot int, instance string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, err := c.read(instance); err != nil {
		return err
	}
	return os.WriteFile(c.addressPath(slot), []byte(instance), 0o600)
}

// Quarantine implements [cloud.Cloud] by ending the process for good.
func (c *Cloud) Quarantine(ctx context.Context, instance string) error {
	c.mu.Lock()
	server, err := c.read(instance)
	if err == nil {
		server.Quarantined = true
		err = c.write(instance, server)
	}
	c.mu.Unlock()
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errDamaged) {
		return err
	}
	return c.end(ctx, instance, 0)
}

// Delete implements [cloud.Cloud].
func (c *Cloud) Delete(ctx context.Context, instance string) error {
	if err := checkName(instance); err != nil {
		return err
	}
	if err := c.end(ctx, instance, 0); err != nil {
		return err
	}
	c.mu.Lock()
	err := os.Remove(c.path(instance, recordFile))
	c.mu.Unlock()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(c.path(instance))
}

// ReadLog implements [cloud.LogReader].
func (c *Cloud) ReadLog(_ context.Context, instance string) (string, error) {
	if err := checkName(instance); err != nil {
		return "", err
	}
	log, err := os.Open(c.path(instance, logFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer log.Close()
	info, err := log.Stat()
	if err != nil {
		return "", err
	}
	end, err := io.ReadAll(io.NewSectionReader(log, max(info.Size()-guest.LogBytes, 0), guest.LogBytes))
	return string(end), err
}

var errDamaged = errors.New("damaged")

func (c *Cloud) read(name string) (server record, err error) {
	if err := checkName(name); err != nil {
		return server, err
	}
	path := c.path(name, recordFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return server, err
	}
	if json.Unmarshal(text, &server) != nil || server.Version != recordVersion {
		return server, fmt.Errorf("%s is %w, or not of version %d", path, errDamaged, recordVersion)
	}
	return server, nil
}

func (c *Cloud) write(name string, server record) error {
	text, err := json.MarshalIndent(server, "", "  ")
	if err != nil {
		return err
	}
	return disk.Replace(c.path(name, recordFile), text, 0o600)
}

func checkName(name string) error {
	if !strings.HasPrefix(name, "tocsin-") || filepath.Base(name) != name {
		return fmt.Errorf("%q is not the name of an instance", name)
	}
	return nil
}

func (c *Cloud) path(parts ...string) string {
	return filepath.Join(c.config.Dir, filepath.Join(parts...))
}

func (c *Cloud) addressPath(slot int) string { return c.path("address-" + strconv.Itoa(slot)) }
