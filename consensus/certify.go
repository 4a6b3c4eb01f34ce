package consensus

import (
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/tally"
	"github.com/tocsin/tocsin/signing"
)

// The two rounds. Everything here but commitLocks and recallQuorums needs the replica's mu.

// recallQuorums gives a restarted epoch the lock and certificate that it had.
func (e *epoch) recallQuorums() {
	e.r.mu.Lock()
	defer e.r.mu.Unlock()
	// Both were verified when they were read.
	_, _ = e.tally.AddQuorum(0, signing.Witness, e.r.lock.Wire)
	if held := e.r.certificate; held.roster != nil && held.roster.Hash == e.roster.Hash {
		_, _ = e.tally.AddQuorum(0, signing.Commit, held.Wire)
	}
}

// witness signs for a ledger that is synced. Within an epoch the ledger only grows,
// on disk and so across restarts, which is what keeps all witnesses on one history.
func (e *epoch) witness(ledger signing.Tree) {
	e.held = ledger
	e.vote(signing.Witness, ledger)
}

func (e *epoch) vote(round signing.Round, ledger signing.Tree) {
	if e.key == nil {
		return
	}
	vote := &peerapi.Vote{
		Commit: round == signing.Commit, Slot: uint32(e.slot), Size: ledger.Size, Root: ledger.Root[:],
		Signature: e.roster.Vote(e.key, e.slot, round, ledger),
	}
	e.votes.add(vote)
	e.tellAll()
	e.tally.Add(e.slot, vote, true)
}

// review acts on the highest lock and certificate that the ledger has reached.
func (e *epoch) review() {
	if e.ctx.Err() != nil {
		return
	}
	r := e.r
	if reached := e.tally.Within(signing.Commit, e.held.Size); reached.Size > r.certificate.Size && e.holds(reached) {
		r.certificate = certificate{reached, e.roster}
		r.publishView()
	}
	if e.tally.Within(signing.Witness, e.held.Size).Size > e.votes.committed {
		e.toLock.raise()
	}
	if len(e.unsettled) > 0 && e.unsettled[0].Size <= r.certificate.Size {
		for len(e.unsettled) > 0 && e.unsettled[0].Size <= r.certificate.Size {
			e.settled.Store(e.unsettled[0].RaftIndex)
			e.unsettled = e.unsettled[1:]
		}
		e.toPropose.raise()
	}
}

// holds reports whether a quorum is on this broker's history. If not, a leader has forked it off for the rest of the epoch.
func (e *epoch) holds(quorum tally.Quorum) bool {
	held, err := e.r.store.Holds(quorum.Tree)
	if !held && err == nil && quorum.Size > e.r.store.Head().Floor {
		e.forked("a quorum has signed another ledger than this broker's")
	}
	return held
}

// commitLocks signs a commit for each new lock, but only once the lock is synced.
// So whoever helped to make a certificate still knows its lock when a wedge asks.
func (e *epoch) commitLocks() {
	r := e.r
	for e.toLock.wait(e.ctx) {
		r.mu.Lock()
		lock := e.tally.Within(signing.Witness, e.held.Size)
		due := lock.Size > e.votes.committed && lock.Size >= r.lock.Size && !r.diskFull.Load() && e.holds(lock)
		synced := lock.Size == r.lock.Size
		r.mu.Unlock()
		if !due {
			continue
		}
		if !synced && r.promise(metaLock, lock.Wire) != nil {
			return
		}
		r.mu.Lock()
		r.lock, e.votes.committed = lock, lock.Size
		// Readers ask for `now` through the view, so it shows the lock before any peer can count the commit.
		r.publishLock()
		e.vote(signing.Commit, lock.Tree)
		e.review()
		r.mu.Unlock()
	}
}

// votesLogged covers the votes that a busy peer connection can fall behind by and still need.
const votesLogged = 32

// A voteLog holds this broker's latest votes, for each peer to be sent at its own pace.
type voteLog struct {
	votes []*peerapi.Vote
	// count includes those that have been dropped.
	count uint64
	// committed is the size of the last lock that was acted on.
	committed           uint64
	witness, lastCommit *peerapi.Vote
}

func (l *voteLog) add(vote *peerapi.Vote) {
	if len(l.votes) == votesLogged {
		l.votes = l.votes[1:]
	}
	l.votes = append(l.votes, vote)
	l.count++
	if vote.Commit {
		l.lastCommit = vote
	} else {
		l.witness = vote
	}
}

// after returns the votes that followed the first `sent`, as far as they are kept.
func (l *voteLog) after(sent uint64) []*peerapi.Vote {
	return append([]*peerapi.Vote(nil), l.votes[len(l.votes)-int(min(l.count-sent, uint64(len(l.votes)))):]...)
}

// latest returns the last vote of each round.
func (l *voteLog) latest() (votes []*peerapi.Vote) {
	for _, vote := range []*peerapi.Vote{l.witness, l.lastCommit} {
		if vote != nil {
			votes = append(votes, vote)
		}
	}
	return votes
}
