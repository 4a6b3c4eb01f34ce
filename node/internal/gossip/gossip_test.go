package gossip

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

// TestMain lets this program be the child.
func TestMain(m *testing.M) {
	switch os.Args[len(os.Args)-1] {
	case "gossip-child":
		if gossip(context.Background(), os.Stdin, json.NewEncoder(os.Stdout), 200*time.Millisecond) != nil {
			os.Exit(1)
		}
	case "babbling-child":
		fmt.Println(strings.Repeat("babble ", 100_000))
		time.Sleep(time.Hour)
	default:
		m.Run()
	}
}

var eventually = testkit.Poll{Every: 20 * time.Millisecond, Patience: 3 * time.Minute}.Until

// newRoster lists peers whose gossip ports were free a moment ago.
func newRoster(t *testing.T, size int) *signing.Roster {
	roster := new(signing.Roster)
	for slot := 1; slot <= size; slot++ {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		testkit.Check(t, err)
		defer listener.Close()
		address := fmt.Sprint("127.0.0.1:", listener.Addr().(*net.TCPAddr).Port-1)
		roster.Members = append(roster.Members, signing.Member{Slot: slot, Instance: fmt.Sprint("broker-", slot), PeerAddress: address})
	}
	return roster
}

func supervise(t *testing.T, roster *signing.Roster, slot int, child string, logger *slog.Logger) (s *Supervisor, stop func()) {
	self, err := os.Executable()
	testkit.Check(t, err)
	member := roster.Member(slot)
	s = NewSupervisor(Config{Command: []string{self, child}, Instance: member.Instance, PeerListen: member.PeerAddress, Slot: slot, Logger: logger})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx, func() (*signing.Roster, <-chan struct{}) { return roster, nil }) })
	t.Cleanup(running.Wait)
	return s, func() { cancel(); running.Wait() }
}

func TestAPeerIsDownOnlyWhileItIsAway(t *testing.T) {
	t.Parallel()
	roster, quiet := newRoster(t, 2), slog.New(slog.DiscardHandler)
	first, _ := supervise(t, roster, 1, "gossip-child", quiet)
	secondIsDown := func() bool { return slices.Equal(first.Down(), []int{2}) }
	eventually(t, "a peer that never came is down", secondIsDown)
	_, stop := supervise(t, roster, 2, "gossip-child", quiet)
	eventually(t, "it is up", func() bool { return len(first.Down()) == 0 })
	stop()
	eventually(t, "it is down again", secondIsDown)
}

type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestAChildThatBabblesIsKilledAndStartedEverMoreSlowly(t *testing.T) {
	t.Parallel()
	logged := make(lines, 100)
	supervise(t, newRoster(t, 1), 1, "babbling-child", slog.New(slog.NewTextHandler(logged, nil)))
	for _, want := range []string{"restart_in=1s", "restart_in=2s"} {
		if line := <-logged; !strings.Contains(line, want) || !strings.Contains(line, "too long") {
			t.Fatal(line)
		}
	}
}

func TestOnlyTheRostersAddressesAreAdmittedOrContacted(t *testing.T) {
	g := new(gossiper)
	g.directory.Store(&directory{"broker-1": netip.MustParseAddrPort("127.0.0.1:7001")})
	for node, want := range map[*memberlist.Node]error{
		{Name: "broker-1", Addr: net.IPv4(127, 0, 0, 1), Port: 7001}: nil,
		{Name: "broker-1", Addr: net.IPv4(127, 0, 0, 1), Port: 7002}: errStranger,
		{Name: "broker-2", Addr: net.IPv4(127, 0, 0, 1), Port: 7001}: errStranger,
	} {
		if err := g.NotifyAlive(node); !errors.Is(err, want) {
			t.Errorf("%s at %s: %v", node.Name, node.Address(), err)
		}
	}
	// There is no transport behind the fence, so nothing can be sent.
	fence := &fencedTransport{gossiper: g}
	_, written := fence.WriteTo([]byte{0}, "127.0.0.1:7002")
	if _, dialled := fence.DialTimeout("127.0.0.1:7002", time.Second); !errors.Is(written, errStranger) || !errors.Is(dialled, errStranger) {
		t.Error(written, dialled)
	}
}
