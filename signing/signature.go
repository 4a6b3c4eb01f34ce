package signing

import (
	"fmt"

	"github.com/oasisprotocol/curve25519-voi/primitives/ed25519"
	"github.com/oasisprotocol/curve25519-voi/primitives/ed25519/extra/cache"
	"google.golang.org/protobuf/proto"
)

// A label starts every signed, hashed or authenticated message, so that one kind can never pass for another.
type label string

const (
	labelDelegation label = "tocsin/v1/delegation"
	labelRoster     label = "tocsin/v1/roster"
	labelRequest    label = "tocsin/v1/request"
	labelApproval   label = "tocsin/v1/approval"
	labelReport     label = "tocsin/v1/report"
	labelWedge      label = "tocsin/v1/wedge"
	labelPass       label = "tocsin/v1/pass"
	labelEnrolment  label = "tocsin/v1/enrolment"
	labelReader     label = "tocsin/v1/reader"
	labelExport     label = "tocsin/v1/export"
	labelChain      label = "tocsin/v1/chain"
	labelVouch      label = "tocsin/v1/vouch"
)

// message joins its parts without lengths, so at most one part may vary in length.
func (l label) message(parts ...[]byte) []byte {
	size := len(l) + 1
	for _, part := range parts {
		size += len(part)
	}
	message := append(append(make([]byte, 0, size), l...), 0)
	for _, part := range parts {
		message = append(message, part...)
	}
	return message
}

// zip215 is the one rule of validity. Brokers that differed on a single odd
// signature would fork, and under this rule a batch and its members always agree.
var zip215 = &ed25519.Options{Verify: ed25519.VerifyOptionsZIP_215}

// knownKeys keeps the keys that were used lately unpacked, at 1.6 KiB each, which saves a fifth of each check.
var knownKeys = cache.NewVerifier(cache.NewLRUCache(1024))

func (k *PrivateKey) sign(l label, parts ...[]byte) []byte {
	return ed25519.Sign(k.key, l.message(parts...))
}

func (k PublicKey) verify(signature []byte, l label, parts ...[]byte) bool {
	return knownKeys.VerifyWithOptions(k[:], l.message(parts...), signature, zip215)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

func marshal(m proto.Message) ([]byte, error) {
	return proto.MarshalOptions{Deterministic: true}.Marshal(m)
}
