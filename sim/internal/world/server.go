package world

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/internal/simnet"
	"github.com/tocsin/tocsin/sim/internal/tap"
)

const brokerDir = "/broker"

// A Kind says how a server came to be.
type Kind int

const (
	// Original servers were booted by the cloud.
	Original Kind = iota
	// Twin is a copy that shares its original's addresses and fate.
	Twin
	// Ghost is a copy in an intruder's hands, out of the cloud's reach.
	Ghost
)

// A Server is one machine: a disk, and at most one running broker.
type Server struct {
	Name string
	Slot int
	Kind Kind

	world       *World
	config      *peerapi.BrokerConfig
	image, zone string
	created     time.Time
	keys        *tap.Keyring
	faulty      atomic.Bool
	room        room

	mu                   sync.Mutex
	disk                 *vfs.MemFS
	link                 simnet.Link
	implants             []*tap.Implant
	life                 *life
	boots                int
	lastTap              *tap.Tap
	quarantined, removed bool
}

// A life is one run of a broker.
type life struct {
	host *simnet.Host
	tap  *tap.Tap
	node *node.Node
	end  context.CancelFunc
}

func (w *World) add(server *Server) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.servers = append(w.servers, server)
}

// Start runs the broker from its disk, unless it runs or may not.
func (s *Server) Start() error { return s.startOn(s.world.Network) }

func (s *Server) startOn(network *simnet.Network) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life != nil || s.removed || s.quarantined {
		return nil
	}
	alive, end := context.WithCancel(context.Background())
	host := network.Host(s.Name, s.link)
	wiretap := tap.New(alive, s.world.Cluster, s.Slot, s.keys, func(t *tap.Tap, message *fault.Message) {
		// What a broker says after its crash has happened in no world.
		if message.Drop = alive.Err() != nil; !message.Drop && s.world.config.Wire != nil {
			s.world.config.Wire(s, t, message)
		}
	})
	s.boots++
	wiretap.Boot = s.boots
	// Behaviours outlive a restart, and the broker speaks before it can be asked for its roster.
	if s.lastTap != nil && s.lastTap.Roster() != nil {
		wiretap.Learn(s.lastTap.Roster().Signed)
	}
	s.lastTap = wiretap
	for _, implant := range s.implants {
		wiretap.Insert(implant)
	}
	seams := wiretap.Seams()
	seams.Listen, seams.Consensus.FS = host.Listen, boundedDisk{s.disk, &s.room}
	seams.Consensus.DialOptions = append(seams.Consensus.DialOptions, DialOptions(host)...)
	broker, err := node.Start(node.Config{Broker: s.config, Dir: brokerDir, Logger: s.world.config.Logger.With("host", s.String()), Seams: seams})
	if err != nil {
		end()
		return fmt.Errorf("%v: %w", s, err)
	}
	wiretap.Follow(func() *api.SignedRoster { return signedRoster(broker) })
	s.life = &life{host, wiretap, broker, end}
	s.world.closing.Go(func() {
		if err := broker.Wait(); err != nil && alive.Err() == nil {
			s.world.fail(fmt.Errorf("%v ended: %w", s, err))
		}
	})
	return nil
}

func (s *Server) String() string { return s.Name + [...]string{"", " (twin)", " (ghost)"}[s.Kind] }

// Crash cuts the power: whatever the broker had not synced is lost. It reports whether the broker ran.
func (s *Server) Crash() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.life
	if last == nil {
		return false
	}
	// Silence comes first, so that all that the broker has said rests on syncs that the copy holds.
	last.end()
	last.host.Off()
	s.life, s.disk = nil, s.disk.CrashClone(vfs.CrashCloneCfg{})
	s.world.closing.Go(func() { _ = last.node.Close() })
	return true
}

func (s *Server) quarantine() {
	s.mu.Lock()
	s.quarantined = true
	s.mu.Unlock()
	s.Crash()
}

func (s *Server) isQuarantined() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.quarantined
}

func (s *Server) remove() {
	s.mu.Lock()
	s.removed = true
	s.mu.Unlock()
	s.Crash()
	s.world.mu.Lock()
	defer s.world.mu.Unlock()
	s.world.servers = slices.DeleteFunc(s.world.servers, func(other *Server) bool { return other == s })
}

// Relink changes how the server is attached to the network, now and after a restart.
func (s *Server) Relink(change func(*simnet.Link)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.link)
	if s.life != nil {
		s.life.host.SetLink(s.link)
	}
}

// Reconnect breaks the broker's connections.
func (s *Server) Reconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life != nil {
		s.life.host.Reset()
	}
}

// Compromise lets a behaviour in, for as long as the server exists.
func (s *Server) Compromise(behaviour fault.Behaviour) *tap.Implant {
	s.faulty.Store(true)
	implant := &tap.Implant{Behaviour: behaviour}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.implants = append(s.implants, implant)
	if s.life != nil {
		s.life.tap.Insert(implant)
	}
	return implant
}

// Faulty reports whether the server has been compromised or copied.
func (s *Server) Faulty() bool { return s.faulty.Load() }

func (s *Server) leader() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life == nil {
		return 0
	}
	return s.life.node.View().Leader
}

// Certified returns the running broker's roster, or nil, and the size of its certified ledger.
func (s *Server) Certified() (*signing.Roster, uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life == nil {
		return nil, 0
	}
	view := s.life.node.View()
	return view.Roster, view.Certified
}

// View returns where the running broker stands, or nil.
func (s *Server) View() *consensus.View {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life == nil {
		return nil
	}
	return s.life.node.View()
}
