package signing

import (
	"bytes"
	"crypto/ecdh"
	"errors"
	"testing"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
)

func (v vectors) accept(slot int, attach []byte) (*Session, error) {
	agreement := &api.Attestation{RosterHash: v["roster_hash"], Slot: uint32(slot), Body: v["agreement_body"], Signature: v["agreement_signature"]}
	return v.roster().AcceptAgreement(slot, attach, must(ecdh.X25519().NewPrivateKey(v["reader_secret"])), agreement)
}

func TestVouchVector(t *testing.T) {
	v := loadVectors()
	chain := NewChain(v["subscription"], nil)
	testkit.Check(t, chain.LinkOutput(v["output"]))
	session := must(v.accept(2, v["attach"]))
	vouch := session.Vouch(chain, 2, v["nonce"])
	if chain != (Chain{1, Hash(v["chain1"])}) || !bytes.Equal(vouch.Mac, v["vouch_mac"]) || !session.VerifyVouch(vouch) {
		t.Errorf("got %v", vouch)
	}
	if proof := session.ProveReader(v.key("publisher")); !bytes.Equal(proof.Signature, v["reader_signature"]) {
		t.Errorf("got %v", proof)
	}
	for name, spoil := range map[string]func(*api.Vouch){
		"count":    func(v *api.Vouch) { v.Count++ },
		"position": func(v *api.Vouch) { v.Position++ },
		"digest":   func(v *api.Vouch) { v.Digest = flipped(v.Digest, 0) },
		"nonce":    func(v *api.Vouch) { v.Nonce = flipped(v.Nonce, 0) },
		"boundary": func(v *api.Vouch) { v.Digest, v.Nonce = append(v.Digest, v.Nonce[0]), v.Nonce[1:] },
	} {
		spoiled := session.Vouch(chain, 2, v["nonce"])
		if spoil(spoiled); session.VerifyVouch(spoiled) {
			t.Errorf("the %s may change", name)
		}
	}
}

func TestAgreementAnswersOneAttachFromOneSlot(t *testing.T) {
	v := loadVectors()
	if _, err := v.accept(3, v["attach"]); !errors.Is(err, ErrInvalid) {
		t.Errorf("from another slot: %v", err)
	}
	if _, err := v.accept(2, flipped(v["attach"], 9)); !errors.Is(err, ErrInvalid) {
		t.Errorf("for another attach: %v", err)
	}
	if _, _, err := v.roster().AnswerAttach(2, v["attach"], make([]byte, 32)); !errors.Is(err, ErrInvalid) {
		t.Errorf("with a share that fixes the key: %v", err)
	}
}

func TestSessionIsOfOneAttachmentUntilErased(t *testing.T) {
	v := loadVectors()
	roster, secret, attach := v.roster(), must(NewShare()), v["attach"]
	broker, body, err := roster.AnswerAttach(2, attach, secret.PublicKey().Bytes())
	testkit.Check(t, err)
	reader := must(roster.AcceptAgreement(2, attach, secret, roster.Attest(v.key("slot2"), 2, AgreementStatement, body)))
	other, proof := must(v.accept(2, attach)), reader.ProveReader(v.key("publisher"))
	if vouch := broker.Vouch(Chain{}, 1, nil); !reader.VerifyVouch(vouch) || other.VerifyVouch(vouch) {
		t.Error("a vouch is not for its own reader alone")
	}
	if key, err := broker.VerifyReader(proof); err != nil || key != PublicKey(v["publisher_key"]) {
		t.Errorf("got %v, %v", key, err)
	}
	if _, err := other.VerifyReader(proof); !errors.Is(err, ErrInvalid) {
		t.Errorf("a reader's proof can be used elsewhere: %v", err)
	}
	if broker.Erase(); reader.VerifyVouch(broker.Vouch(Chain{}, 1, nil)) {
		t.Error("an erased session vouches")
	}
}
