package node_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/node"
	"github.com/tocsin/tocsin/signing"
)

func TestABadConfigurationIsNamed(t *testing.T) {
	root, err := signing.NewRoot(time.Now())
	testkit.Check(t, err)
	cluster, err := root.Cluster([]string{"127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3", "127.0.0.1:4"})
	testkit.Check(t, err)
	file, err := cluster.Encode()
	testkit.Check(t, err)
	for words, spoil := range map[string]func(*peerapi.BrokerConfig){
		"version 2":      func(c *peerapi.BrokerConfig) { c.Version = 2 },
		"cluster_file":   func(c *peerapi.BrokerConfig) { c.ClusterFile = "{}" },
		"slots 1 to 4":   func(c *peerapi.BrokerConfig) { c.Slot = 5 },
		"token":          func(c *peerapi.BrokerConfig) { c.Token = nil },
		"peer_listen":    func(c *peerapi.BrokerConfig) { c.PeerListen = "7400" },
		"public_listen":  func(c *peerapi.BrokerConfig) { c.PublicListen = "" },
		"metrics_listen": func(c *peerapi.BrokerConfig) { c.MetricsListen = "7400" },
	} {
		broker := &peerapi.BrokerConfig{Version: 1, ClusterFile: string(file), Slot: 1, Instance: "one", Token: []byte{1}, PeerListen: "127.0.0.1:0", PublicListen: "127.0.0.1:0"}
		spoil(broker)
		if started, err := node.Start(node.Config{Broker: broker, Dir: t.TempDir()}); err == nil {
			t.Errorf("it started in spite of %s: %v", words, started.Close())
		} else if !strings.Contains(err.Error(), words) {
			t.Errorf("%q does not say %q", err, words)
		}
	}

	path := filepath.Join(t.TempDir(), "broker.json")
	testkit.Check(t, os.WriteFile(path, []byte("{\n\"slott\": 1}"), 0o600))
	if _, err := node.LoadBrokerConfig(path); err == nil || !strings.Contains(err.Error(), "line 2") || !strings.Contains(err.Error(), "slott") {
		t.Error(err)
	}
}
