package consensus

import (
	"context"
	"time"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

// heartbeatTicks is how many ticks may pass without an update to a peer.
const heartbeatTicks = 6

// A contact is what this broker knows of one peer in this epoch.
type contact struct {
	heard time.Time
	// The sizes that the peer says it has.
	lock, certificate uint64
	// due asks for an update that repeats whatever the peer lacks.
	due bool
	// told describes the last update sent.
	told struct{ votes, committed, lock, certificate uint64 }
}

func (e *epoch) tellAll() {
	for _, wake := range e.toTell {
		wake.raise()
	}
}

// tell keeps one peer informed for as long as the epoch runs.
func (e *epoch) tell(slot int) {
	for delay := time.Millisecond; ; delay = min(2*delay, e.timeout/2) {
		opened := time.Now()
		e.tellOnce(slot)
		if time.Since(opened) > e.timeout {
			delay = time.Millisecond
		}
		if !sleep(e.ctx, delay) {
			return
		}
	}
}

func (e *epoch) tellOnce(slot int) {
	ctx, cancel := context.WithCancel(e.ctx)
	defer cancel()
	stream, err := e.peers[slot].Exchange(ctx, grpc.WaitForReady(true))
	if err != nil {
		return
	}
	for first := true; first || e.toTell[slot].wait(ctx); first = false {
		if update := e.nextUpdate(slot, first); update != nil && stream.Send(update) != nil {
			return
		}
	}
}

// nextUpdate returns nil if there is nothing to say.
func (e *epoch) nextUpdate(slot int, first bool) *peerapi.Update {
	committed, term := e.sequencer.CommitIndex()
	e.r.mu.Lock()
	defer e.r.mu.Unlock()
	peer := &e.contacts[slot]
	lock, certificate := e.tally.Highest(signing.Witness), e.tally.Highest(signing.Commit)
	update := &peerapi.Update{
		RosterHash: e.roster.Hash[:], Votes: e.votes.after(peer.told.votes), LockSize: lock.Size, CertificateSize: certificate.Size,
	}
	repeat := first || peer.due
	if e.leader == e.slot && (repeat || committed > peer.told.committed) {
		update.CommittedIndex, update.CommittedTerm = committed, term
		peer.told.committed = committed
	}
	if !repeat && len(update.Votes) == 0 && update.CommittedIndex == 0 {
		return nil
	}
	if repeat {
		if first || peer.heard.IsZero() {
			update.Roster = e.roster.Signed
		}
		// A peer that has restarted may have less than it last said.
		if first || peer.certificate < e.held.Size || certificate.Size < e.held.Size {
			update.Votes = append(update.Votes, e.votes.latest()...)
		}
		if first || peer.lock < lock.Size {
			update.Lock = lock.Wire
		}
		if first || peer.certificate < certificate.Size {
			update.Certificate = certificate.Wire
		}
	}
	peer.due = false
	peer.told.votes, peer.told.lock, peer.told.certificate = e.votes.count, lock.Size, certificate.Size
	return update
}

// remindPeers needs mu. On each tick it asks for an update to every peer that lacks something, or to all.
func (e *epoch) remindPeers(all bool) {
	lock, certificate := e.tally.Highest(signing.Witness), e.tally.Highest(signing.Commit)
	for slot, client := range e.peers {
		if client == nil {
			continue
		}
		peer := &e.contacts[slot]
		lacks := peer.lock < lock.Size || peer.certificate < max(certificate.Size, e.held.Size)
		news := peer.told.lock != lock.Size || peer.told.certificate != certificate.Size
		if all || lacks || news || certificate.Size < e.held.Size {
			peer.due = true
			e.toTell[slot].raise()
		}
	}
}

// hear takes an update from the member in slot.
func (e *epoch) hear(slot int, update *peerapi.Update) {
	e.sequencer.HearCommit(slot, update.CommittedIndex, update.CommittedTerm)
	e.r.mu.Lock()
	defer e.r.mu.Unlock()
	peer := &e.contacts[slot]
	peer.heard, peer.lock, peer.certificate = time.Now(), update.LockSize, update.CertificateSize
	changed := false
	for _, vote := range update.Votes[max(0, len(update.Votes)-2*votesLogged):] {
		changed = e.tally.Add(slot, vote, false) || changed
	}
	// The tally remembers who sent a forgery, and the watcher complains of them.
	newLock, _ := e.tally.AddQuorum(slot, signing.Witness, update.Lock)
	newCertificate, _ := e.tally.AddQuorum(slot, signing.Commit, update.Certificate)
	if changed || newLock || newCertificate {
		e.review()
	}
}
