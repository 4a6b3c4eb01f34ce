package signing

import (
	"bytes"

	"github.com/tocsin/tocsin/api"
)

// A Statement is a kind of thing that one broker says under its epoch key.
type Statement string

const (
	// HeadStatement has an api.Head for its body.
	HeadStatement Statement = "tocsin/v1/head"
	// RejectionStatement has an api.Rejection for its body.
	RejectionStatement Statement = "tocsin/v1/rejection"
	// ComplaintStatement has a peerapi.Complaint for its body.
	ComplaintStatement Statement = "tocsin/v1/complaint"
	// AgreementStatement has the body that [AnswerAttach] returns.
	AgreementStatement Statement = "tocsin/v1/agreement"
)

// Attest signs body as the member in slot.
func (r *Roster) Attest(key *PrivateKey, slot int, kind Statement, body []byte) *api.Attestation {
	return &api.Attestation{RosterHash: r.Hash[:], Slot: uint32(slot), Body: body, Signature: key.sign(label(kind), r.speaker(slot), body)}
}

// VerifyAttestation checks that the member in slot made the statement.
func (r *Roster) VerifyAttestation(slot int, kind Statement, attestation *api.Attestation) error {
	if !bytes.Equal(attestation.GetRosterHash(), r.Hash[:]) || int(attestation.GetSlot()) != slot {
		return invalid("the statement is not from slot %d of epoch %d", slot, r.Epoch)
	}
	if !r.verifyMember(slot, attestation.Signature, label(kind), attestation.Body) {
		return invalid("the signature of slot %d is wrong", slot)
	}
	return nil
}
