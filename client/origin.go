package client

import (
	"crypto/sha256"
	"fmt"
	"maps"

	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/signing"
)

// The attributes that [Forward] adds.
const (
	// OriginCluster holds the id of the cluster that a notification came from.
	OriginCluster = "origin_cluster"
	// originProof holds its receipt there, without the content that the notification itself carries.
	originProof = "origin_proof"
)

// Forward returns a delivery as it is to be published in another cluster. Its id follows from its place in the origin,
// so it is taken once. It must not have been opened. Without a receipt it names its origin, and proves nothing.
func Forward(d Delivery, origin signing.ClusterID, receipt *Receipt) (Notification, error) {
	n := d.Notification
	if _, named := n.Attributes[OriginCluster]; named || n.Attributes[originProof].kind != KindAbsent || d.Opened {
		return Notification{}, failure.New(ErrInvalid, "a notification that was opened, or has the attribute %s or %s, cannot be forwarded", OriginCluster, originProof)
	}
	n.ID = forwardedID(origin, d.channel(), d.Offset, d.Time.UnixNano())
	n.Attributes = map[string]Value{OriginCluster: Text(origin.String())}
	maps.Copy(n.Attributes, d.Attributes)
	if receipt != nil {
		bare := *receipt
		bare.Notification = Notification{Channel: d.channel(), ID: d.ID}
		proof, err := bare.MarshalJSON()
		if err != nil {
			return Notification{}, err
		}
		n.Attributes[originProof] = Text(string(proof))
	}
	return n, n.Validate()
}

// forwardedID takes the time too, because a restore gives offsets out again.
func forwardedID(origin signing.ClusterID, channel string, offset uint64, at int64) string {
	hash := sha256.Sum256(fmt.Appendf(nil, "%s %q %d %d", origin, channel, offset, at))
	return fmt.Sprintf("origin:%x", hash[:16])
}

// VerifyOrigin checks that the verifier's cluster accepted a notification that was forwarded from it, and returns its
// receipt there. It trusts neither the forwarder nor the cluster in which the notification was read.
func (v *Verifier) VerifyOrigin(n Notification) (*Receipt, error) {
	switch origin := n.Attributes[OriginCluster]; {
	case origin != Text(v.cluster.ID.String()):
		return nil, failure.NotAuthentic("it names the origin %.80q, and the cluster file is that of %s", origin, v.cluster.ID)
	case n.Attributes[originProof].kind != KindText:
		return nil, failure.NotAuthentic("it has no proof of its origin, as when the origin's policy has altered it")
	}
	receipt := new(Receipt)
	if err := receipt.UnmarshalJSON([]byte(n.Attributes[originProof].text)); err != nil {
		return nil, failure.NotAuthentic("the proof of its origin is damaged: %v", err)
	}
	original := n
	original.Channel, original.ID, original.Attributes = receipt.Notification.Channel, receipt.Notification.ID, maps.Clone(n.Attributes)
	delete(original.Attributes, OriginCluster)
	delete(original.Attributes, originProof)
	receipt.Notification = original
	switch err := v.Verify(receipt); {
	case err != nil:
		return nil, err
	case receipt.Outcome != Accepted:
		return nil, failure.NotAuthentic("its origin did not accept it: the outcome there was %s", receipt.Outcome)
	case n.ID != forwardedID(v.cluster.ID, original.channel(), receipt.Offset, receipt.Time.UnixNano()):
		return nil, failure.NotAuthentic("its id does not follow from its origin, so it may be a repeat")
	}
	return receipt, nil
}
