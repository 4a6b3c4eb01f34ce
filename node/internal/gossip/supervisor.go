// Package gossip tells which peers seem down, by memberlist.
//
// One message from a member can crash memberlist or exhaust its memory, so it runs in
// a child process that is given no key. Its verdicts are hints, and decide nothing.
package gossip

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os/exec"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

const (
	// rosterPoll is how often a broker without a child looks whether it is a member.
	// Starting one the moment that an epoch does would lengthen the pause of a refresh.
	rosterPoll   = 500 * time.Millisecond
	verdictPause = 500 * time.Millisecond
	minBackoff   = time.Second
	maxBackoff   = 5 * time.Minute
	// steadyLife is how long a child must have run for its end not to count as one of a series.
	steadyLife = 10 * time.Minute
)

// An order is one line from the parent. The child answers with a line whenever its [verdict] changes.
type order struct {
	PeerListen string `json:"peer_listen"`
	Slot       int    `json:"slot"`
	Peers      []peer `json:"peers"`
}

// A peer fills the slot that is its place in the list.
type peer struct {
	Instance    string `json:"instance"`
	PeerAddress string `json:"peer_address"`
}

type verdict struct {
	// Down holds instances, so that a verdict cannot outlive the broker that it concerns.
	Down  []string `json:"down"`
	Error string   `json:"error,omitempty"`
}

// Config describes the broker that gossips.
type Config struct {
	// Command starts a process that calls [RunChild].
	Command              []string
	Instance, PeerListen string
	Slot                 int
	Logger               *slog.Logger
}

// A Supervisor keeps the child running while its broker is a member.
type Supervisor struct {
	config Config
	down   atomic.Pointer[[]int]
}

// NewSupervisor returns a supervisor that takes nobody for down until it is run.
func NewSupervisor(config Config) *Supervisor { return &Supervisor{config: config} }

// Down returns the slots that the child takes for down.
func (s *Supervisor) Down() []int {
	if down := s.down.Load(); down != nil {
		return slices.Clone(*down)
	}
	return nil
}

// A Membership returns the broker's roster, or nil, and a channel that is closed by the time that there is another.
type Membership func() (*signing.Roster, <-chan struct{})

// Run returns once ctx has ended and the child with it.
func (s *Supervisor) Run(ctx context.Context, membership Membership) {
	for backoff := minBackoff; ctx.Err() == nil; {
		pause := rosterPoll
		if roster, _ := membership(); s.peersOf(roster) != nil {
			started := time.Now()
			err := s.runChild(ctx, membership)
			s.down.Store(nil)
			if time.Since(started) > steadyLife {
				backoff = minBackoff
			}
			if err != nil && ctx.Err() == nil {
				s.config.Logger.Warn("the gossip process ended", "error", err, "restart_in", backoff.String())
				pause, backoff = backoff, min(2*backoff, maxBackoff)
			}
		}
		wait.Sleep(ctx, pause)
	}
}

// peersOf returns nil unless the roster lists this broker.
func (s *Supervisor) peersOf(roster *signing.Roster) []peer {
	if roster == nil || roster.Member(s.config.Slot) == nil || roster.Member(s.config.Slot).Instance != s.config.Instance {
		return nil
	}
	var peers []peer
	for _, member := range roster.Members {
		peers = append(peers, peer{member.Instance, member.PeerAddress})
	}
	return peers
}

func (s *Supervisor) runChild(ctx context.Context, membership Membership) error {
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	child := exec.CommandContext(ctx, s.config.Command[0], s.config.Command[1:]...)
	child.Env, child.Dir = []string{"GOMAXPROCS=1", "GOMEMLIMIT=64MiB"}, "/"
	// The child ends when this pipe closes, which it does however the parent dies.
	stdin, err := child.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := child.StdoutPipe()
	if err != nil {
		return err
	}
	if err := child.Start(); err != nil {
		return err
	}
	verdicts, heard := make(chan *verdict), make(chan error, 1)
	go func() { heard <- listen(ctx, stdout, verdicts) }()

	var told []peer
	var latest *verdict
	for {
		roster, outdated := membership()
		peers := s.peersOf(roster)
		if peers == nil {
			break
		}
		if !slices.Equal(peers, told) {
			told = peers
			json.NewEncoder(stdin).Encode(order{s.config.PeerListen, s.config.Slot, peers}) //nolint:errcheck // A child that has gone shows on stdout.
		}
		s.publish(peers, latest)
		select {
		case <-outdated:
		case latest = <-verdicts:
		case err := <-heard:
			kill()
			return errors.Join(err, child.Wait())
		}
	}
	kill()
	<-heard      //nolint:errcheck // Its output has closed because it was killed.
	child.Wait() //nolint:errcheck // It was killed.
	return nil
}

func listen(ctx context.Context, stdout io.Reader, verdicts chan<- *verdict) error {
	lines := bufio.NewScanner(stdout)
	for lines.Scan() {
		heard := new(verdict)
		if err := json.Unmarshal(lines.Bytes(), heard); err != nil {
			return fmt.Errorf("it said something other than a verdict: %w", err)
		}
		if heard.Error != "" {
			return errors.New(heard.Error)
		}
		select {
		case verdicts <- heard:
		case <-ctx.Done():
		}
		// A child that has been taken over must not keep its broker busy, or fill its log.
		wait.Sleep(ctx, verdictPause)
	}
	return errors.Join(errors.New("it closed its output"), lines.Err())
}

func (s *Supervisor) publish(peers []peer, latest *verdict) {
	var down []int
	for i, peer := range peers {
		if latest != nil && slices.Contains(latest.Down, peer.Instance) {
			down = append(down, i+1)
		}
	}
	if !slices.Equal(down, s.Down()) {
		s.config.Logger.Info("gossip changed its verdict", "down", down)
	}
	s.down.Store(&down)
}
