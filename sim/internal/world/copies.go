package world

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/internal/simnet"
)

// copy returns a stopped server with all that is on this one's disk, synced or not.
func (s *Server) copy(kind Kind) *Server {
	s.faulty.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	everything := vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(0, 0))} //nolint:gosec // Nothing is left to chance.
	other := &Server{Name: s.Name, Slot: s.Slot, Kind: kind, world: s.world, config: s.config, keys: s.keys, link: s.link, disk: s.disk.CrashClone(everything)}
	other.faulty.Store(true)
	return other
}

// Twin returns, not yet started, a second, unmodified broker with this one's identity.
func (s *Server) Twin() *Server {
	s.keys.Share()
	twin := s.copy(Twin)
	s.world.add(twin)
	return twin
}

// Steal copies the disk, and with it whatever keys are still there, to a server that is not started.
func (s *Server) Steal() (*Server, error) {
	ghost := s.copy(Ghost)
	files := map[string][]byte{}
	err := readTree(ghost.disk, brokerDir, files)
	ghost.keys = s.keys.FoundIn(bytes.Join(slices.Collect(maps.Values(files)), nil))
	s.world.add(ghost)
	return ghost, err
}

// Haunt starts a ghost on a network, and returns the roster that it wakes with.
func (s *Server) Haunt(network *simnet.Network) (*signing.Roster, error) {
	if err := s.startOn(network); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.life.node.View().Roster, nil
}

func signedRoster(broker *node.Node) *api.SignedRoster {
	if roster := broker.View().Roster; roster != nil {
		return roster.Signed
	}
	return nil
}
