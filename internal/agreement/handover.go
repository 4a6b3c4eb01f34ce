package agreement

import (
	"crypto/sha256"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

// A handover is a view change whose proposer is the refresher, and whose start names the next roster.
//
// Clients follow the highest signed roster that anyone shows them, so a roster that may yet be dropped must not
// be seen. It comes sealed, and each member gets a share of the key. A member gives its share up only when a quorum
// has confirmed the start. By then f+1 honest members have stored theirs, which is enough, and f liars' is not.
//
// So the members need the refresher for nothing after its offer. If the offer does not come, or reaches too
// few, a leader starts an ordinary view. And of two refreshers' offers at most one is ever opened.

// mostHold is the longest, in timeouts, that a view is kept free for the refresher.
const mostHold = 4

type handoverState struct {
	// Until holdUntil, if that is not 0, the member neither makes nor takes a leader's proposal, and asks for no other leader.
	holdUntil time.Duration
	// confirmed is the start that ends the epoch. It need not be stored, since every later view would repeat it.
	confirmed Start
}

func (s Start) handsOver() bool { return s.Successor != signing.Hash{} }

// NameOf returns what a start calls a sealed roster.
func NameOf(sealed *peerapi.SealedRoster) signing.Hash {
	parts := append([][]byte{sealed.GetBody(), sealed.GetSealedSignature()}, sealed.GetShareHashes()...)
	var hashes []byte
	for _, part := range parts {
		hash := sha256.Sum256(part)
		hashes = append(hashes, hash[:]...)
	}
	return sha256.Sum256(hashes)
}

// Pause takes the refresher's word that a handover is due. The member only wishes, so it never leaves its view alone.
func (m *Member) Pause(hold time.Duration) {
	if !m.Roster.HasViews() || m.Closed() {
		return
	}
	m.holdFor(min(max(hold, 1), mostHold*m.Timeout))
	m.decided.Wish = max(m.decided.Wish, m.handoverView())
	m.act()
}

// handoverView is the same for all who run one view, since the refresher needs a quorum's answers
// for one. It lies beyond every view that a liar may have drawn a lone wish for.
func (m *Member) handoverView() uint64 {
	return m.decided.Running.View + uint64(len(m.Roster.Members)) + 1
}

func (m *Member) holdFor(span time.Duration) {
	m.handover.holdUntil = m.now + span
}

// expectOffer takes the wish of f+1 members for a pause, which may be slower to come than they are.
func (m *Member) expectOffer(joined uint64) {
	if joined == m.handoverView() && joined > m.decided.Wish {
		m.holdFor(m.Timeout)
	}
}

func (m *Member) holding() bool { return m.handover.holdUntil != 0 }

func (m *Member) endHold() {
	if m.holding() && m.now >= m.handover.holdUntil {
		m.handover.holdUntil, m.change.began, m.pace.missLeaderAt = 0, m.now, m.now+1
		m.remindAll()
	}
}

// OwnAnswer returns the member's answer for the view that it has asked for, once it is moving there, or nil.
func (m *Member) OwnAnswer() *peerapi.Answer {
	if answer := m.peers[m.Slot].answer; !m.inView() && answer.GetView() == m.decided.Wish {
		return answer
	}
	return nil
}

// Offer takes the refresher's proposal for a roster with the given base, and reports whether the member accepts it.
func (m *Member) Offer(proposal *peerapi.Proposal, base signing.Tree, escrow *peerapi.Escrow) bool {
	// An earlier handover may yet be taken up again, and then its share is needed. Only a view that runs rules that out.
	if !m.Roster.HasViews() || !m.mayAccept(proposal.GetView()) || m.decided.Escrow != nil {
		return false
	}
	claim, sound := m.checkProposal(proposal)
	if !sound || claim.Base() != base || claim.Successor() != (signing.Hash{}) {
		return false
	}
	m.decided.Escrow = escrow
	m.accept(claim, proposal, NameOf(escrow.Roster))
	m.act()
	return true
}

func (m *Member) close(confirmed Start) {
	m.handover.confirmed, m.wishes.leaveBy = confirmed, 0
	m.remindAll()
}

// Closed reports whether the member knows that a handover has ended the epoch.
func (m *Member) Closed() bool { return m.handover.confirmed.handsOver() }

// MayBeOver reports whether the member has confirmed a handover that it does not know to be dropped. The next epoch may then have
// acknowledged more, so it must tell clients nothing. That epoch needs f+1 honest confirmations, and the rest make no quorum.
func (m *Member) MayBeOver() bool { return m.stored.Chosen.handsOver() }

// ownShare returns nil unless the epoch has ended in favour of the roster that the member holds a share of.
func (m *Member) ownShare() []byte {
	if escrow := m.decided.Escrow; escrow != nil && NameOf(escrow.Roster) == m.handover.confirmed.Successor {
		return escrow.Share
	}
	return nil
}

// Successor returns the roster that has ended the epoch, and by slot the shares that have come, which are not
// verified. A member that missed the offer returns nil, and gets the roster from a peer that has opened it.
func (m *Member) Successor() (sealed *peerapi.SealedRoster, shares [][]byte) {
	own := m.ownShare()
	if own == nil {
		return nil, nil
	}
	for slot := range m.peers {
		shares = append(shares, m.peers[slot].share)
	}
	shares[m.Slot] = own
	return m.decided.Escrow.Roster, shares
}
