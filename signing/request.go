package signing

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/bits"
	"sync"
	"time"

	"github.com/oasisprotocol/curve25519-voi/primitives/ed25519"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
)

// Limits of one request.
const (
	MaxBodyBytes  = 512 << 10
	MaxItemsBytes = 1 << 20
	MaxItems      = 8192
	// maxListEntries bounds what a body expands to: an empty entry takes 2 bytes, and about 90 once parsed.
	maxListEntries = 1024
)

// Reasons for which a request is rejected. A rejected request leaves no record.
const (
	RejectMalformed    = "malformed"
	RejectOversized    = "oversized"
	RejectWrongCluster = "wrong_cluster"
	RejectBadSignature = "bad_signature"
	RejectWrongItems   = "wrong_items"
	RejectUnknownKey   = "unknown_key"
)

// A RejectionError says why a request cannot enter the ledger.
type RejectionError struct {
	// Reason is one of the Reject constants.
	Reason string
	Detail string
}

func (e *RejectionError) Error() string { return e.Reason + ": " + e.Detail }

func reject(reason, format string, args ...any) error {
	return &RejectionError{reason, fmt.Sprintf(format, args...)}
}

// A StreamID names one ordered series of a key's requests.
type StreamID [16]byte

// NewStreamID returns a random id that was created at the given time of the cluster.
func NewStreamID(created time.Time) StreamID {
	var id StreamID
	binary.BigEndian.PutUint64(id[:], uint64(created.UnixNano()))
	rand.Read(id[8:])
	return id
}

// Created returns the time in the id.
func (id StreamID) Created() time.Time { return time.Unix(0, int64(binary.BigEndian.Uint64(id[:]))) }

// A Request is a parsed api.Request. Verify it before it is shared, and then treat it as read-only.
type Request struct {
	Wire   *api.Request
	Body   *api.RequestBody
	Hash   Hash
	Key    PublicKey
	Stream StreamID
	// itemHashes is set once the items are verified.
	itemHashes []Hash
}

// SignRequest fills in the body's version and key and signs it. Items go with a Publish.
// If workBits is positive, it first searches for that much proof of work.
func SignRequest(key *PrivateKey, body *api.RequestBody, items []byte, workBits int) (*Request, error) {
	public := key.Public()
	body.Version, body.Key = formatVersion, public[:]
	for {
		encoded, err := marshal(body)
		if err != nil {
			return nil, err
		}
		if workBits <= 0 || leadingZeros(sha256.Sum256(encoded)) >= workBits {
			return ParseRequest(&api.Request{Body: encoded, Signature: key.sign(labelRequest, encoded), Items: items})
		}
		body.Work++
	}
}

// ParseRequest checks a request's size and shape, but not its signature or items.
// Its errors are of type [*RejectionError].
func ParseRequest(wire *api.Request) (*Request, error) {
	if len(wire.GetBody()) > MaxBodyBytes || len(wire.GetItems()) > MaxItemsBytes {
		return nil, reject(RejectOversized, "a request holds at most %d bytes of body and %d of items, and this has %d and %d",
			MaxBodyBytes, MaxItemsBytes, len(wire.Body), len(wire.Items))
	}
	// These are subscribe.subscription.equals, subscribe.subscription.publishers and admin.approvals.
	if encoded := wire.GetBody(); len(encoded) > maxListEntries &&
		countEntries(encoded, 11, 1, 5)+countEntries(encoded, 11, 1, 7)+countEntries(encoded, 14, 2) > maxListEntries {
		return nil, reject(RejectOversized, "a request lists at most %d attributes, publishers or approvals", maxListEntries)
	}
	body := new(api.RequestBody)
	switch err := proto.Unmarshal(wire.GetBody(), body); {
	case err != nil:
		return nil, reject(RejectMalformed, "the body is not a RequestBody")
	case body.Version != formatVersion:
		return nil, reject(RejectMalformed, "the request has format version %d, not %d", body.Version, formatVersion)
	case len(body.Key) != len(PublicKey{}) || len(body.Stream) != len(StreamID{}) || body.Sequence == 0:
		return nil, reject(RejectMalformed, "a request needs a key of 32 bytes, a stream of 16 and a sequence number from 1 up")
	case body.GetPublish().GetCount() > MaxItems:
		return nil, reject(RejectOversized, "a batch holds at most %d notifications, and this has %d", MaxItems, body.GetPublish().Count)
	case len(wire.Signature) != ed25519.SignatureSize:
		return nil, reject(RejectBadSignature, "a signature has %d bytes", ed25519.SignatureSize)
	}
	// Unknown fields of the envelope are unsigned and unbounded, so they are left behind.
	clean := &api.Request{Body: wire.Body, Signature: wire.Signature, Items: wire.Items}
	return &Request{Wire: clean, Body: body, Hash: sha256.Sum256(wire.Body), Key: PublicKey(body.Key), Stream: StreamID(body.Stream)}, nil
}

// countEntries counts the values at a path of field numbers without parsing them. It stops where parsing would fail.
func countEntries(message []byte, path ...protowire.Number) (count int) {
	if len(path) == 0 {
		return 1
	}
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			break
		}
		if number == path[0] && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagSize:])
			count += countEntries(value, path[1:]...)
		}
		message = message[size:]
	}
	return count
}

// WireHash names a request exactly as it was sent. A rejection carries it.
func WireHash(wire *api.Request) Hash {
	var hashes []byte
	for _, part := range [][]byte{wire.GetBody(), wire.GetSignature(), wire.GetItems()} {
		hash := sha256.Sum256(part)
		hashes = append(hashes, hash[:]...)
	}
	return sha256.Sum256(hashes)
}

// Size returns the bytes that the request takes, near enough for accounting.
func (r *Request) Size() int { return len(r.Wire.Body) + len(r.Wire.Signature) + len(r.Wire.Items) }

// Work returns the number of zero bits that the request's hash starts with, up to 64.
func (r *Request) Work() int { return leadingZeros(r.Hash) }

func leadingZeros(hash Hash) int { return bits.LeadingZeros64(binary.BigEndian.Uint64(hash[:])) }

// Verify checks that the request is for this generation of this cluster, is signed
// by its key and carries the items that it signed. Its errors are of type [*RejectionError].
func (r *Request) Verify(cluster ClusterID, generation uint64) error {
	return VerifyRequests([]*Request{r}, cluster, generation)[0]
}

// VerifyRequests gives the result of [Request.Verify] for each request, faster.
func VerifyRequests(requests []*Request, cluster ClusterID, generation uint64) []error {
	signed := checkSignatures(requests)
	results := make([]error, len(requests))
	for i, r := range requests {
		switch {
		case !bytes.Equal(r.Body.Cluster, cluster[:]):
			results[i] = reject(RejectWrongCluster, "the request is for another cluster than %s", cluster)
		case r.Body.Generation != generation:
			results[i] = reject(RejectWrongCluster, "the request is for generation %d, and the cluster is in generation %d", r.Body.Generation, generation)
		case !signed[i]:
			results[i] = reject(RejectBadSignature, "the signature is not that of key %s over this body", r.Key)
		default:
			results[i] = r.VerifyItems()
		}
	}
	return results
}

// smallestBatch is where batch verification starts to pay.
const smallestBatch = 4

var batchVerifiers = sync.Pool{New: func() any { return ed25519.NewBatchVerifier() }}

func checkSignatures(requests []*Request) []bool {
	if len(requests) < smallestBatch {
		valid := make([]bool, len(requests))
		for i, r := range requests {
			valid[i] = r.Signed()
		}
		return valid
	}
	batch := batchVerifiers.Get().(*ed25519.BatchVerifier)
	defer func() { batchVerifiers.Put(batch.Reset()) }()
	message := labelRequest.message()
	labelSize := len(message)
	for _, r := range requests {
		// The verifier hashes the message at once, and keeps none of it.
		message = append(message[:labelSize], r.Wire.Body...)
		knownKeys.AddWithOptions(batch, r.Key[:], message, r.Wire.Signature, zip215)
	}
	_, valid := batch.Verify(rand.Reader)
	return valid
}

// Signed reports whether the request's key signed its body.
func (r *Request) Signed() bool { return r.Key.verify(r.Wire.Signature, labelRequest, r.Wire.Body) }

// VerifyItems checks that the request carries the items that its body names, and no others.
func (r *Request) VerifyItems() error {
	publish := r.Body.GetPublish()
	if publish == nil {
		if len(r.Wire.Items) > 0 {
			return reject(RejectWrongItems, "only a publish carries items")
		}
		return nil
	}
	hashes := make([]Hash, 0, min(int(publish.Count), len(r.Wire.Items)/SaltSize))
	actual, err := treeOfItems(r.Wire.Items, func(hash Hash) { hashes = append(hashes, hash) })
	if err != nil {
		return reject(RejectWrongItems, "%v", err)
	}
	if actual.Size == 0 || actual.Size != uint64(publish.Count) || !bytes.Equal(actual.Root[:], publish.Root) {
		return reject(RejectWrongItems, "the %d items are not the %d that were signed, or there are none", actual.Size, publish.Count)
	}
	r.itemHashes = hashes
	return nil
}

// ItemHashes returns the [HashItem] of each item, or nil if they have not been verified. Treat it as read-only.
func (r *Request) ItemHashes() []Hash { return r.itemHashes }

// Approve signs a serialized api.Command as one of the admins whom it needs.
func Approve(key *PrivateKey, command []byte) *api.Approval {
	public := key.Public()
	return &api.Approval{Key: public[:], Signature: key.sign(labelApproval, command)}
}

// VerifyApproval returns the key that approved a serialized api.Command.
func VerifyApproval(approval *api.Approval, command []byte) (PublicKey, error) {
	if len(approval.GetKey()) != len(PublicKey{}) || !PublicKey(approval.Key).verify(approval.Signature, labelApproval, command) {
		return PublicKey{}, invalid("the approval is not for this command")
	}
	return PublicKey(approval.Key), nil
}
