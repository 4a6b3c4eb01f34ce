package signing

import (
	"bytes"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
)

// A Delegation is a verified grant from the root key to a refresher's key.
type Delegation struct {
	Serial     uint64
	Generation uint64
	Key        PublicKey
	// Expires ends its use on live connections. Receipts never expire.
	Expires time.Time
	Signed  *api.SignedDelegation
}

// VerifyDelegation checks the root's signature. Expiry is the caller's to check.
func (c *Cluster) VerifyDelegation(signed *api.SignedDelegation) (*Delegation, error) {
	if !c.RootKey.verify(signed.GetSignature(), labelDelegation, signed.GetBody()) {
		return nil, invalid("the delegation is not signed by this cluster's root key")
	}
	var body api.Delegation
	switch err := proto.Unmarshal(signed.GetBody(), &body); {
	case err != nil:
		return nil, invalid("delegation: %v", err)
	case body.Version != formatVersion:
		return nil, invalid("the delegation has format version %d, and this program reads %d", body.Version, formatVersion)
	case !bytes.Equal(body.Cluster, c.ID[:]):
		return nil, invalid("the delegation is for another cluster")
	case len(body.RefresherKey) != len(PublicKey{}):
		return nil, invalid("the delegation names no key")
	}
	signed = &api.SignedDelegation{Body: signed.Body, Signature: signed.Signature}
	return &Delegation{body.Serial, body.Generation, PublicKey(body.RefresherKey), time.Unix(0, body.Expires), signed}, nil
}
