package client_test

import (
	"bytes"
	"crypto/tls"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/testbed"
)

// A plainPublisher makes its own requests, as one in another language would.
type plainPublisher struct {
	t       *testing.T
	cluster *testbed.Cluster
	brokers []api.BrokerClient
	stream  signing.StreamID
}

func newPlainPublisher(t *testing.T, cluster *testbed.Cluster) *plainPublisher {
	p := &plainPublisher{t: t, cluster: cluster, stream: signing.NewStreamID(time.Now())}
	for _, address := range cluster.File.Slots {
		connection := must(grpc.NewClient(address, append(cluster.DialOptions(), grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: cluster.File.CertPool()})))...))(t)
		t.Cleanup(func() { connection.Close() })
		p.brokers = append(p.brokers, api.NewBrokerClient(connection))
	}
	return p
}

func (p *plainPublisher) sign(key *signing.PrivateKey, sequence uint64, text string, edit func(*api.RequestBody)) *api.Request {
	n := &api.Notification{Service: "maps", Type: client.ContextChange, Value: &api.Notification_Text{Text: text}}
	items := signing.AppendItem(nil, must(proto.Marshal(n))(p.t))
	body := &api.RequestBody{
		Cluster: p.cluster.File.ID[:], Generation: 1, Stream: p.stream[:], Sequence: sequence,
		Action: &api.RequestBody_Publish{Publish: must(signing.DescribeItems("pub", items))(p.t)},
	}
	if edit != nil {
		edit(body)
	}
	return must(signing.SignRequest(key, body, items, 0))(p.t).Wire
}

// submit asks one broker until it no longer defers.
func (p *plainPublisher) submit(slot int, request *api.Request) (reply *api.SubmitReply) {
	p.t.Helper()
	eventually(p.t, "the broker takes the request", func() bool {
		reply = must(p.brokers[slot-1].Submit(patient(p.t), request))(p.t)
		return reply.GetDeferral() == nil
	})
	return reply
}

func TestBadRequestsAreRejectedByNameAndLeaveNothing(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{})
		p, key := newPlainPublisher(t, cluster), cluster.PublisherKey
		p.submit(1, p.sign(key, 1, "first", nil))
		before := p.submit(1, p.sign(key, 2, "second", nil)).GetReceipt()

		good := p.sign(key, 3, "third", nil)
		spoiled := func(data []byte) []byte { return append(slices.Clone(data[:len(data)-1]), data[len(data)-1]^1) }
		for _, bad := range []struct {
			reason  string
			request *api.Request
		}{
			{"unknown_key", p.sign(signing.GenerateKey(), 1, "stranger", nil)},
			{"bad_signature", &api.Request{Body: good.Body, Signature: spoiled(good.Signature), Items: good.Items}},
			{"wrong_items", &api.Request{Body: good.Body, Signature: good.Signature, Items: spoiled(good.Items)}},
			{"wrong_cluster", p.sign(key, 3, "astray", func(body *api.RequestBody) { body.Cluster = spoiled(body.Cluster) })},
			{"wrong_cluster", p.sign(key, 3, "early", func(body *api.RequestBody) { body.Generation++ })},
			{"oversized", &api.Request{Body: good.Body, Signature: good.Signature, Items: make([]byte, signing.MaxItemsBytes+1)}},
			{"malformed", &api.Request{Body: []byte("hello"), Signature: good.Signature}},
		} {
			for slot := 1; slot <= 4; slot++ {
				reply := p.submit(slot, bad.request)
				if reply.RejectionReason != bad.reason {
					t.Fatalf("slot %d answers %v in place of %s", slot, reply, bad.reason)
				}
				roster := must(cluster.File.VerifyRoster(reply.Roster))(t)
				if err := roster.VerifyAttestation(slot, signing.RejectionStatement, reply.GetRejection()); err != nil {
					t.Error(err)
				}
			}
		}

		if after := p.submit(1, good).GetReceipt(); after.GetIndex() != before.GetIndex()+1 {
			t.Errorf("record %d follows record %d", after.GetIndex(), before.GetIndex())
		}
		if got := history(t, cluster.Client(nil), client.Query{}); len(got) != 3 || got[2].Value != client.Text("third") {
			t.Errorf("delivered %+v", got)
		}
	})
}

func TestReplayedRequestDeliversNothingTwice(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := testbed.StartVirtual(t, testbed.Options{})
		p := newPlainPublisher(t, cluster)
		request := p.sign(cluster.PublisherKey, 1, "once", nil)
		first := p.submit(1, request).GetReceipt()
		cluster.Refresh(2)
		// The second has the first one's place in the stream, so it gets the proof of a conflict.
		for _, again := range []*api.Request{request, p.sign(cluster.PublisherKey, 1, "usurper", nil)} {
			for slot := 1; slot <= 4; slot++ {
				var receipt *api.Receipt
				// The replaced broker's connection fails once.
				eventually(t, "the slot answers", func() bool {
					reply, _ := p.brokers[slot-1].Submit(patient(t), again)
					receipt = reply.GetReceipt()
					return receipt != nil
				})
				if record := must(cluster.File.VerifyReceipt(receipt))(t); receipt.Index != first.Index || !bytes.Equal(record.Body, request.Body) {
					t.Errorf("slot %d answers with record %d, not %d", slot, receipt.Index, first.Index)
				}
			}
		}
		if got := history(t, cluster.Client(nil), client.Query{}); len(got) != 1 || got[0].Value != client.Text("once") {
			t.Errorf("delivered %+v", got)
		}
	})
}
