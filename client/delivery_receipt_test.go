package client_test

import (
	"crypto/sha256"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

func TestAReaderGetsThePublishersReceipt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{})
		publisher, reader := connect(t, cluster, client.Options{Key: cluster.PublisherKey}), connect(t, cluster, client.Options{})
		publishRound(t, publisher, 0)
		publishRound(t, publisher, 1)
		read := history(t, reader, client.Query{Service: "maps", Proofs: true})
		expectReceipt := func(d client.Delivery) {
			t.Helper()
			receipt := must(reader.Receipt(patient(t), d))(t)
			if err := receipt.Verify(cluster.File); err != nil || receipt.Offset != d.Offset || receipt.Notification.Subtype != d.Subtype {
				t.Fatalf("offset %d has the receipt %+v: %v", d.Offset, receipt, err)
			}
		}
		for _, delivery := range read {
			expectReceipt(delivery)
		}
		_, err := reader.Receipt(patient(t), history(t, reader, client.Query{})[0])
		expectFailure(t, err, client.ErrInvalid, "no_receipt")

		t.Log("a liar that answers first, with the true receipt of another record, changes nothing")
		var first atomic.Pointer[api.Receipt]
		for slot := 1; slot <= 4; slot++ {
			cluster.Compromise(slot, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
				if receipt, ok := message.Body.(*api.Receipt); ok && slot > 1 {
					intruder.Sleep(time.Second)
				} else if ok && !first.CompareAndSwap(nil, proto.CloneOf(receipt)) {
					proto.Reset(receipt)
					proto.Merge(receipt, first.Load())
				}
			}))
		}
		expectReceipt(read[0])
		expectReceipt(read[len(read)-1])

		t.Log("without the request's hash, which only its readers know, brokers give nothing")
		guess := sha256.Sum256(nil)
		for slot := 1; slot <= 4; slot++ {
			cluster.Compromise(slot, fault.Func(func(_ fault.Intruder, message *fault.Message) {
				if request, ok := message.Body.(*api.ProveRequest); ok {
					request.RequestHash = guess[:]
				}
			}))
		}
		_, err = reader.Receipt(patient(t), read[0])
		expectFailure(t, err, client.ErrUnavailable, "")
	})
}
