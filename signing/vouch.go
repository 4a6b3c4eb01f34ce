package signing

import (
	"bytes"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"

	"github.com/tocsin/tocsin/api"
)

// A Session is the key that one broker and one reader share for one attachment.
type Session struct {
	key []byte
	// transcript covers the roster, the slot, the Attach and both shares.
	transcript []byte
}

// NewShare returns a reader's secret for one attachment. Its public key is the Attach's share.
func NewShare() (*ecdh.PrivateKey, error) { return ecdh.X25519().GenerateKey(rand.Reader) }

// AnswerAttach is the broker's half of the key agreement. It takes the serialized
// api.Attach and the share in it, and returns the body of an [AgreementStatement].
func (r *Roster) AnswerAttach(slot int, attach, readerShare []byte) (*Session, []byte, error) {
	secret, err := NewShare()
	if err != nil {
		return nil, nil, err
	}
	attachHash := sha256.Sum256(attach)
	agreement := append(attachHash[:], secret.PublicKey().Bytes()...)
	session, err := r.newSession(slot, agreement, secret, readerShare)
	return session, agreement, err
}

// AcceptAgreement is the reader's half: it checks that the member in slot answered this very Attach.
func (r *Roster) AcceptAgreement(slot int, attach []byte, secret *ecdh.PrivateKey, agreement *api.Attestation) (*Session, error) {
	if err := r.VerifyAttestation(slot, AgreementStatement, agreement); err != nil {
		return nil, err
	}
	attachHash := sha256.Sum256(attach)
	brokerShare, ok := bytes.CutPrefix(agreement.Body, attachHash[:])
	if !ok {
		return nil, invalid("slot %d answered another attachment", slot)
	}
	return r.newSession(slot, agreement.Body, secret, brokerShare)
}

func (r *Roster) newSession(slot int, agreement []byte, secret *ecdh.PrivateKey, otherShare []byte) (*Session, error) {
	other, err := ecdh.X25519().NewPublicKey(otherShare)
	if err != nil {
		return nil, invalid("key share: %v", err)
	}
	shared, err := secret.ECDH(other)
	if err != nil {
		return nil, invalid("key share: %v", err)
	}
	transcript := append(r.speaker(slot), agreement...)
	key, err := hkdf.Key(sha256.New, shared, nil, string(labelVouch.message(transcript)), sha256.Size)
	return &Session{key, transcript}, err
}

// Erase overwrites the key. A broker does so when the epoch ends.
func (s *Session) Erase() { clear(s.key) }

// Vouch states that the chain holds every output of the records before position.
func (s *Session) Vouch(chain Chain, position uint64, nonce []byte) *api.Vouch {
	vouch := &api.Vouch{Count: chain.Count, Digest: chain.Digest[:], Position: position, Nonce: nonce}
	vouch.Mac = s.mac(vouch)
	return vouch
}

// VerifyVouch reports whether the other end of the session made the vouch.
func (s *Session) VerifyVouch(vouch *api.Vouch) bool {
	return len(vouch.GetDigest()) == len(Hash{}) && hmac.Equal(vouch.Mac, s.mac(vouch))
}

func (s *Session) mac(vouch *api.Vouch) []byte {
	numbers := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, vouch.Count), vouch.Position)
	mac := hmac.New(sha256.New, s.key)
	mac.Write(labelVouch.message(numbers, vouch.Digest, vouch.Nonce))
	return mac.Sum(nil)
}

// ProveReader signs this session, and so its subscription and slot, with a reader's key.
func (s *Session) ProveReader(key *PrivateKey) *api.ReaderProof {
	public := key.Public()
	return &api.ReaderProof{Key: public[:], Signature: key.sign(labelReader, s.transcript)}
}

// VerifyReader returns the key that signed this session.
func (s *Session) VerifyReader(proof *api.ReaderProof) (PublicKey, error) {
	if len(proof.GetKey()) != len(PublicKey{}) || !PublicKey(proof.Key).verify(proof.Signature, labelReader, s.transcript) {
		return PublicKey{}, invalid("the reader's signature is not for this connection")
	}
	return PublicKey(proof.Key), nil
}
