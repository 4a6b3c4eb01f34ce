package signing

import (
	"bytes"
	"encoding/binary"

	"github.com/tocsin/tocsin/api"
)

// A Round is one of the two rounds of votes on a ledger.
type Round string

const (
	// Witness votes make a lock.
	Witness Round = "tocsin/v1/witness"
	// Commit votes make a certificate.
	Commit Round = "tocsin/v1/commit"
)

// Vote signs for a ledger as the member in slot.
func (r *Roster) Vote(key *PrivateKey, slot int, round Round, ledger Tree) []byte {
	return key.sign(label(round), r.speaker(slot), ledger.encode())
}

// VerifyVote reports whether the member in slot signed this vote.
func (r *Roster) VerifyVote(slot int, round Round, ledger Tree, signature []byte) bool {
	return r.verifyMember(slot, signature, label(round), ledger.encode())
}

// VerifyQuorum checks a lock (round Witness) or a certificate (round Commit), and returns its ledger.
func (r *Roster) VerifyQuorum(round Round, quorum *api.Quorum) (Tree, error) {
	if !bytes.Equal(quorum.GetRosterHash(), r.Hash[:]) {
		return Tree{}, invalid("the quorum is of another roster")
	}
	if len(quorum.Root) != len(Hash{}) || quorum.Size <= r.Base.Size || quorum.Size > maxTreeSize {
		return Tree{}, invalid("the quorum names no ledger of its epoch")
	}
	if len(quorum.Signatures) < r.Quorum() {
		return Tree{}, invalid("%d signatures are fewer than a quorum of %d", len(quorum.Signatures), r.Quorum())
	}
	ledger := Tree{quorum.Size, Hash(quorum.Root)}
	previous := 0
	for _, signature := range quorum.Signatures {
		slot := int(signature.GetSlot())
		if slot <= previous {
			return Tree{}, invalid("the quorum's slots do not ascend")
		}
		if !r.VerifyVote(slot, round, ledger, signature.GetSignature()) {
			return Tree{}, invalid("the signature of slot %d is wrong", slot)
		}
		previous = slot
	}
	return ledger, nil
}

func (t Tree) encode() []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, 40), t.Size), t.Root[:]...)
}

// speaker starts whatever a member signs.
func (r *Roster) speaker(slot int) []byte {
	return append(append(make([]byte, 0, 33), r.Hash[:]...), byte(slot))
}

func (r *Roster) verifyMember(slot int, signature []byte, l label, body []byte) bool {
	member := r.Member(slot)
	return member != nil && member.SigningKey != nil && member.SigningKey.verify(signature, l, r.speaker(slot), body)
}
