package client

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/tally"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/signing/seal"
)

// maxOutputsPerReply keeps a reply of empty outputs from costing far more memory than it has bytes.
const maxOutputsPerReply = 1 << 16

var errMalformedOutput = errors.New("it sent a malformed output")

// An output is an api.Output, read without allocating.
type output struct {
	// cursor lacks its generation.
	cursor                                    Cursor
	offset                                    uint64
	time                                      int64
	publisher, proof, end, salt, notification []byte
	replayed, transformed                     bool
}

func (o *output) parse(raw []byte) error {
	*o = output{}
	for len(raw) > 0 {
		field, wireType, n := protowire.ConsumeTag(raw)
		if n < 0 {
			return errMalformedOutput
		}
		raw = raw[n:]
		var number uint64
		var data []byte
		switch wireType {
		case protowire.VarintType:
			number, n = protowire.ConsumeVarint(raw)
		case protowire.BytesType:
			data, n = protowire.ConsumeBytes(raw)
		default:
			n = protowire.ConsumeFieldValue(field, wireType, raw)
		}
		if n < 0 {
			return errMalformedOutput
		}
		raw = raw[n:]
		switch field {
		case 1:
			o.cursor.record = number
		case 2:
			o.cursor.item = uint32(number)
		case 3:
			o.cursor.replay = number
		case 4:
			o.offset = number
		case 5:
			o.time = int64(number)
		case 6:
			o.publisher = data
		case 7:
			o.replayed = number != 0
		case 8:
			o.transformed = number != 0
		case 9:
			o.proof = data
		case 10:
			o.end = data
		case 14:
			o.salt = data
		case 15:
			o.notification = data
		}
	}
	return nil
}

// linkOutputs splits a serialized api.Outputs and extends the chain over it.
func linkOutputs(chain *signing.Chain, list []byte) ([]tally.Output, error) {
	count := 0
	for rest := list; len(rest) > 0; count++ {
		var err error
		if _, rest, err = signing.NextItem(rest); err != nil || count == maxOutputsPerReply {
			return nil, errMalformedOutput
		}
	}
	outputs := make([]tally.Output, 0, count)
	var parsed output
	for raw := range eachItem(list) {
		if parsed.parse(raw) != nil || chain.LinkOutput(raw) != nil {
			return nil, errMalformedOutput
		}
		outputs = append(outputs, tally.Output{Raw: raw, Digest: chain.Digest, Record: parsed.cursor.record, End: parsed.end != nil})
	}
	return outputs, nil
}

// endError says why a subscription ended, given a serialized api.End.
func endError(encoded []byte) error {
	var end api.End
	if err := proto.Unmarshal(encoded, &end); err != nil {
		return errMalformedOutput
	}
	switch end.Reason {
	case "complete":
		return io.EOF
	case "gap", "wrong_generation":
		return &Error{ErrGap, end.Reason, end.Detail}
	case "bad_filter", "bad_subscription", "bad_cursor":
		return &Error{ErrInvalid, end.Reason, end.Detail}
	}
	return &Error{ErrRefused, end.Reason, end.Detail}
}

// A decoder turns verified outputs into deliveries.
type decoder struct {
	cluster    signing.ClusterID
	generation uint64
	channel    string
	proofs     bool
	box        *seal.Box

	// Neighbours mostly share their publisher and their request.
	publisher string
	request   *signing.Request
}

func (d *decoder) decode(raw []byte) (Delivery, error) {
	var o output
	if err := o.parse(raw); err != nil {
		return Delivery{}, err
	}
	n, err := decodeNotification(d.channel, o.notification)
	if err != nil {
		return Delivery{}, err
	}
	if d.publisher != string(o.publisher) {
		d.publisher = string(o.publisher)
	}
	o.cursor.generation = d.generation
	delivery := Delivery{
		Notification: n, Offset: o.offset, Time: time.Unix(0, o.time).UTC(), Publisher: d.publisher,
		Cursor: o.cursor, Replayed: o.replayed, Transformed: o.transformed,
	}
	// A transformed notification is not what its publisher signed, so only the quorum answers for it.
	if d.proofs && !o.transformed {
		if delivery.SignedBy, err = d.checkProof(&o); err != nil {
			return Delivery{}, err
		}
	}
	delivery.open(d.box, o.notification)
	return delivery, nil
}

func (d *decoder) checkProof(o *output) (*signing.PublicKey, error) {
	var proof api.PublisherProof
	if err := proto.Unmarshal(o.proof, &proof); err != nil {
		return nil, errMalformedOutput
	}
	if d.request == nil || !bytes.Equal(d.request.Wire.Body, proof.Body) {
		request, err := signing.ParseRequest(&api.Request{Body: proof.Body, Signature: proof.Signature})
		if err != nil || !request.Signed() || !bytes.Equal(request.Body.Cluster, d.cluster[:]) ||
			request.Body.GetPublish().GetChannel() != d.channel || len(request.Body.GetPublish().GetRoot()) != len(signing.Hash{}) {
			return nil, notAuthentic("offset %d lacks its publisher's signature for this channel", o.offset)
		}
		d.request = request
	}
	publish := d.request.Body.GetPublish()
	batch := signing.Tree{Size: uint64(publish.Count), Root: signing.Hash(publish.Root)}
	if !batch.Includes(uint64(proof.Index), slices.Concat(o.salt, o.notification), proof.Path) {
		return nil, notAuthentic("offset %d is not what its publisher signed", o.offset)
	}
	key := d.request.Key
	return &key, nil
}
