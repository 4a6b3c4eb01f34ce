package archiver

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// A brokerError is one that another broker, or the next roster, may not give.
type brokerError struct{ error }

func (e brokerError) Unwrap() error { return e.error }

// members are the brokers of one roster.
type members struct {
	roster *signing.Roster
	pass   *peerapi.Pass
	// peers is indexed by slot, and source is the one to copy from.
	peers    []peerapi.PeerClient
	archives []peerapi.ArchiveClient
	source   int
	// doubted is set if the roster may have been succeeded.
	doubted bool
	// latest is the last volume of the catalogue, by which brokers test their access.
	latest atomic.Pointer[peerapi.Volume]

	introduced bool
	cancel     context.CancelFunc
	calls      sync.WaitGroup
}

func (m *members) peer() peerapi.PeerClient { return m.peers[m.source] }

func (m *members) moveOn() { m.source = m.source%len(m.roster.Members) + 1 }

func (m *members) failed(err error) error {
	m.doubted = true
	return brokerError{fmt.Errorf("slot %d: %w", m.source, err)}
}

func (a *Archiver) findRoster(ctx context.Context) error {
	if !a.checked {
		return nil
	}
	roster, err := a.config.Roster(ctx)
	switch own := a.config.Credentials.Delegation.Serial; {
	case err != nil:
		return brokerError{err}
	case roster == nil:
		return brokerError{errors.New("the cluster has no roster yet")}
	case roster.Delegation.Serial != own:
		// Any order under new credentials would fence the old ones, which is the refresher's to do.
		return brokerError{fmt.Errorf("the cluster runs under credentials with serial %d, and these have %d", roster.Delegation.Serial, own)}
	case roster.Semantics < agreement.ViewSemantics:
		return brokerError{errors.New("an archive needs semantics version 2, so it waits until all brokers are upgraded")}
	case a.members != nil && a.members.roster.Hash == roster.Hash:
		a.members.doubted = false
		return nil
	}
	m := &members{roster: roster, pass: a.config.Credentials.Pass(roster, a.tlsKey)}
	if a.members != nil {
		m.source = a.members.source % len(roster.Members)
	}
	a.leaveRoster()
	if m.peers, err = a.dialer.Connect(roster); err != nil {
		return err
	}
	for i := range roster.Members {
		m.archives = append(m.archives, a.dialer.Archive(&roster.Members[i]))
	}
	a.members = m
	a.introduce(ctx)
	return nil
}

// introduce keeps telling each member where the archive is, until it can read there. It waits for the catalogue to be known.
func (a *Archiver) introduce(ctx context.Context) {
	m := a.members
	if a.place == nil {
		return
	}
	if n := len(a.place.catalogue); n > 0 {
		m.latest.Store(a.place.catalogue[n-1])
	}
	if m.introduced {
		return
	}
	m.introduced = true
	ctx, m.cancel = context.WithCancel(ctx)
	for _, member := range m.archives {
		m.calls.Go(func() {
			for rest := pollInterval; a.connect(ctx, member, m.latest.Load()) != nil && wait.Sleep(ctx, rest); {
				rest = min(2*rest, longestRest)
			}
		})
	}
}

func (a *Archiver) leaveRoster() {
	if m := a.members; m != nil && m.introduced {
		m.cancel()
		m.calls.Wait()
	}
	a.members = nil
}

func (a *Archiver) connect(ctx context.Context, member peerapi.ArchiveClient, volume *peerapi.Volume) error {
	ctx, cancel := context.WithTimeout(ctx, longestRest)
	defer cancel()
	_, err := member.Connect(ctx, &peerapi.ConnectRequest{Delegation: a.config.Credentials.Delegation.Signed, Access: a.config.Reader, Volume: volume})
	return err
}

// confirm returns once a quorum has read a volume. It finds the store that only the archiver can reach, before anything depends on it.
func (a *Archiver) confirm(ctx context.Context, volume *peerapi.Volume) error {
	m := a.members
	ctx, cancel := context.WithCancel(ctx)
	var calls sync.WaitGroup
	defer calls.Wait()
	defer cancel()
	results := make(chan error, len(m.archives))
	for i, member := range m.archives {
		calls.Go(func() {
			err := a.connect(ctx, member, volume)
			if err != nil {
				err = fmt.Errorf("slot %d says %.300q", i+1, err.Error())
			}
			results <- err
		})
	}
	var failures []error
	for confirmed := 0; confirmed < m.roster.Quorum(); {
		if err := <-results; err == nil {
			confirmed++
		} else if failures = append(failures, err); len(failures) > m.roster.Faults() {
			m.doubted = true
			return fmt.Errorf("too few brokers can read the archive: %w", errors.Join(failures...))
		}
	}
	return nil
}

// A tip is a certified ledger.
type tip struct {
	ledger.Target
	reply *peerapi.TipReply
}

// findTip asks the members in turn, so that one with an old certificate holds nothing back.
func (a *Archiver) findTip(ctx context.Context) (tip, error) {
	if a.members == nil || a.members.doubted {
		if err := a.findRoster(ctx); err != nil {
			return tip{}, err
		}
	}
	m := a.members
	m.moveOn()
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	reply, err := m.peer().Tip(ctx, &peerapi.TipRequest{Pass: m.pass})
	if err != nil {
		return tip{}, m.failed(err)
	}
	// Only the present roster's certificates count: old keys may have been stolen since.
	tree, err := m.roster.VerifyQuorum(signing.Commit, reply.Certificate)
	if err != nil {
		return tip{}, m.failed(err)
	}
	reply.Roster = m.roster.Signed
	return tip{ledger.Target{Tree: tree, Certified: true, Generation: a.generation}, reply}, nil
}
