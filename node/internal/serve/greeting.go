package serve

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/feed"
	"github.com/tocsin/tocsin/node/internal/intake"
	"github.com/tocsin/tocsin/node/internal/state"
)

// These bound what a reader can make a broker hold before it has proved anything.
// Lists are bounded apart from bytes, since an empty entry takes 2 bytes, and about 90 once parsed.
const (
	// maxGreetingBytes is for the Attaches of one connection whose readers count against no other limit yet.
	maxGreetingBytes = 32 << 20
	maxProofBytes    = 256
	// maxEnvelopeBytes is what a ReadRequest may add to an Attach.
	maxEnvelopeBytes = 16
	// maxReceiptFields is ample for an audit path and a certificate.
	maxReceiptFields = 256
	// maxFilterEntries is as for a signed subscription.
	maxFilterEntries = 1024
)

var errTooManyGreetings = status.Error(codes.ResourceExhausted, "too many subscriptions are being opened on this connection at once")

// checkGreetingSize measures the whole message, because unknown fields are kept with it.
func checkGreetingSize(request *api.ReadRequest) error {
	switch size := proto.Size(request); {
	case request.GetProof() != nil && size > maxProofBytes:
		return invalidArgument("a proof takes at most %d bytes", maxProofBytes)
	case len(request.GetAttach()) > maxAttachBytes || size > maxAttachBytes+maxEnvelopeBytes:
		return invalidArgument("an Attach takes at most %d bytes", maxAttachBytes)
	}
	return nil
}

func (r *reader) beginGreeting(size int) error {
	r.greetingBytes = int64(size)
	intake.CallOf(r.ctx).Hold(size)
	if r.client.greetingBytes.Add(r.greetingBytes) > maxGreetingBytes {
		r.endGreeting()
		return errTooManyGreetings
	}
	return nil
}

func (r *reader) endGreeting() {
	r.client.greetingBytes.Add(-r.greetingBytes)
	intake.CallOf(r.ctx).Release(int(r.greetingBytes))
	r.greetingBytes = 0
}

// receiptFields counts the fields of a serialized Attach's receipt and of its certificate, without parsing them.
func receiptFields(attach []byte) (count int) {
	const receiptField, certificateField = 12, 4
	eachField(attach, func(number protowire.Number, receipt []byte) {
		if number != receiptField {
			return
		}
		eachField(receipt, func(number protowire.Number, certificate []byte) {
			if count++; number == certificateField {
				eachField(certificate, func(protowire.Number, []byte) { count++ })
			}
		})
	})
	return count
}

// eachField visits the length-delimited fields of a message. It stops where parsing would fail.
func eachField(message []byte, visit func(protowire.Number, []byte)) {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return
		}
		if kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagSize:])
			visit(number, value)
		}
		message = message[size:]
	}
}

// parseSubscription returns the subscription, or else the end that its reader gets.
func parseSubscription(encoded []byte) (*api.Subscription, *api.End) {
	subscription, detail := new(api.Subscription), ""
	switch {
	case len(encoded) > state.MaxSubscriptionBytes:
		detail = fmt.Sprintf("a subscription takes at most %d bytes", state.MaxSubscriptionBytes)
	case proto.Unmarshal(encoded, subscription) != nil:
		detail = "the subscription cannot be read"
	case len(subscription.Equals)+len(subscription.Publishers) > maxFilterEntries:
		detail = fmt.Sprintf("a subscription lists at most %d attributes and publishers", maxFilterEntries)
	default:
		return subscription, nil
	}
	return nil, &api.End{Reason: feed.EndBadSubscription, Detail: detail}
}
