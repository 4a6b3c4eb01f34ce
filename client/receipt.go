package client

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/internal/exactjson"
	"github.com/tocsin/tocsin/signing"
)

const (
	receiptFormat  = "tocsin-receipt"
	receiptVersion = 1
)

// A Receipt proves offline what became of one notification, and reveals nothing about
// the others in its batch. Its JSON form is one line of a receipts file.
type Receipt struct {
	Notification Notification
	Outcome      Outcome
	// Reason names the cause of a refusal.
	Reason    string
	Offset    uint64
	Time      time.Time
	Publisher string

	// The proof holds no second copy of the content: Notification itself is hashed.
	salt     []byte
	item     uint64
	itemPath [][]byte
	// ledger is a serialized api.Receipt.
	ledger []byte
}

// Receipt builds the proof of a notification's certified result. It costs nothing until it is asked for.
func (r Result) Receipt() (*Receipt, error) {
	b := r.batch
	if b == nil || b.Count == 0 {
		return nil, failure.New(ErrInvalid, "only a notification with a certified outcome has a receipt")
	}
	item, path := b.Item(r.index)
	n, err := decodeNotification(b.Channel, item[signing.SaltSize:])
	if err != nil {
		return nil, err
	}
	ledger, err := b.EncodedReceipt()
	if err != nil {
		return nil, err
	}
	verdict := b.Record.GetOutcome()
	return &Receipt{
		Notification: n, Outcome: r.Outcome, Reason: verdict.GetRefusal(), Offset: r.Offset, Time: r.Time, Publisher: verdict.GetPrincipal(),
		salt: item[:signing.SaltSize], item: uint64(r.index), itemPath: path, ledger: ledger,
	}, nil
}

// Verify checks the proof from the cluster's root key down, and every field against it.
// A receipt that is not authentic gives a [signing.ErrInvalid].
func (r *Receipt) Verify(cluster *signing.Cluster) error { return NewVerifier(cluster).Verify(r) }

// A Verifier checks many receipts faster than [Receipt.Verify], because neighbours share
// most of their proof. It is not safe for concurrent use.
type Verifier struct {
	cluster *signing.Cluster
	ledger  []byte
	record  *api.Record
	publish *api.Publish
}

// NewVerifier returns a verifier of one cluster's receipts.
func NewVerifier(cluster *signing.Cluster) *Verifier { return &Verifier{cluster: cluster} }

// Verify is [Receipt.Verify].
func (v *Verifier) Verify(r *Receipt) error {
	if v.record == nil || !bytes.Equal(v.ledger, r.ledger) {
		if err := v.load(r.ledger); err != nil {
			return err
		}
	}
	item, err := r.Notification.appendChecked(slices.Clone(r.salt))
	batch := signing.Tree{Size: uint64(v.publish.Count), Root: signing.Hash(v.publish.Root)}
	if err != nil || len(r.salt) != signing.SaltSize || !batch.Includes(r.item, item, r.itemPath) {
		return failure.NotAuthentic("the content is not what its publisher signed")
	}
	verdict := v.record.GetOutcome()
	outcome, offset := outcomeOf(verdict, int(r.item))
	for _, field := range []struct {
		name  string
		right bool
	}{
		{"channel", r.Notification.channel() == v.publish.Channel},
		{"outcome", r.Outcome == outcome},
		{"reason", r.Reason == verdict.GetRefusal()},
		{"offset", r.Offset == offset},
		{"time", r.Time.Equal(time.Unix(0, v.record.Time))},
		{"publisher", r.Publisher == verdict.GetPrincipal()},
	} {
		if !field.right {
			return failure.NotAuthentic("the %s is not what the cluster certified", field.name)
		}
	}
	return nil
}

func (v *Verifier) load(ledger []byte) error {
	var receipt api.Receipt
	if err := proto.Unmarshal(ledger, &receipt); err != nil {
		return failure.NotAuthentic("the proof is damaged")
	}
	record, err := v.cluster.VerifyReceipt(&receipt)
	if err != nil {
		return err
	}
	request, err := signing.ParseRequest(&api.Request{Body: record.Body, Signature: record.Signature})
	if err != nil || !request.Signed() || len(request.Body.GetPublish().GetRoot()) != len(signing.Hash{}) {
		return failure.NotAuthentic("the record is no signed publish")
	}
	v.ledger, v.record, v.publish = ledger, record, request.Body.GetPublish()
	return nil
}

// MarshalJSON writes the readable content, then the proof.
func (r Receipt) MarshalJSON() ([]byte, error) {
	var w exactjson.Writer
	w.String("format", receiptFormat)
	w.Count("version", receiptVersion)
	w.String("outcome", string(r.Outcome))
	w.String("reason", r.Reason)
	if r.Offset > 0 {
		w.Count("offset", r.Offset)
	}
	w.Time("time", r.Time)
	w.String("publisher", r.Publisher)
	err := r.Notification.writeJSON(&w)
	w.Begin("proof")
	w.Bytes("salt", r.salt)
	w.Count("item", r.item)
	w.Raw("path", exactjson.List(r.itemPath, exactjson.AppendBytes))
	w.Bytes("ledger", r.ledger)
	w.End()
	return w.Close(), err
}

// UnmarshalJSON reads what MarshalJSON writes, strictly. It verifies nothing.
func (r *Receipt) UnmarshalJSON(text []byte) error {
	*r = Receipt{}
	var format string
	var version uint64
	err := r.Notification.readJSON(text, func(name string, value []byte) (err error) {
		switch name {
		case "format":
			format, err = exactjson.String(value)
		case "version":
			if version, err = exactjson.Count(value); err == nil && version != receiptVersion {
				err = fmt.Errorf("is %d, and this program reads version %d of receipts", version, receiptVersion)
			}
		case "outcome":
			var outcome string
			outcome, err = exactjson.String(value)
			r.Outcome = Outcome(outcome)
		case "reason":
			r.Reason, err = exactjson.String(value)
		case "offset":
			r.Offset, err = exactjson.Count(value)
		case "time":
			r.Time, err = exactjson.Time(value)
		case "publisher":
			r.Publisher, err = exactjson.String(value)
		case "proof":
			err = exactjson.Object(value, r.readProof)
		default:
			err = exactjson.ErrUnknownField
		}
		return err
	})
	if err == nil && (format != receiptFormat || version == 0 || r.ledger == nil) {
		return failure.New(ErrInvalid, `this is no receipt: it needs "format":%q, a "version" and a "proof"`, receiptFormat)
	}
	return err
}

func (r *Receipt) readProof(name string, value []byte) (err error) {
	switch name {
	case "salt":
		r.salt, err = exactjson.Bytes(value)
	case "item":
		r.item, err = exactjson.Count(value)
	case "path":
		r.itemPath, err = exactjson.Array(value, exactjson.Bytes)
	case "ledger":
		r.ledger, err = exactjson.Bytes(value)
	default:
		err = exactjson.ErrUnknownField
	}
	return err
}
