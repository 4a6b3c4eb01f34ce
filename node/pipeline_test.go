package node_test

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

func TestEachRequestOfAMessageIsJudgedByItself(t *testing.T) {
	c := start(t, "", nil)
	c.publish(note("", "maps", 1))
	pipeline, err := api.NewBrokerClient(c.dial(1)).Pipeline(c.ctx)
	c.check(err)
	const good = 300
	stream := signing.NewStreamID(time.Now())
	forged := c.batch(c.PublisherKey, stream, good+1, "forged")
	forged.Signature[40] ^= 1
	message := &api.Requests{Requests: []*api.Request{forged, {}}}
	for sequence := range uint64(good) {
		message.Requests = append(message.Requests, c.batch(c.PublisherKey, stream, sequence+1, "good"))
	}
	c.check(pipeline.Send(message))

	whole, proved, certificates, others := new(api.Receipt), map[uint64]bool{}, 0, 0
	for len(proved)+others < len(message.Requests) {
		answer, err := pipeline.Recv()
		c.check(err)
		for _, reply := range answer.Replies {
			receipt := reply.GetReceipt()
			if receipt == nil {
				others++
				continue
			}
			if receipt.Certificate != nil {
				certificates++
			}
			receipt.Certificate, receipt.Roster = cmp.Or(receipt.Certificate, whole.Certificate), cmp.Or(receipt.Roster, whole.Roster)
			_, err := c.File.VerifyReceipt(receipt)
			c.check(err)
			whole, proved[receipt.Index] = receipt, true
		}
	}
	if len(proved) != good || certificates == good {
		t.Errorf("%d requests have a receipt, and %d of those their own certificate", len(proved), certificates)
	}
}

func TestAMessageOfTooManyRequestsEndsTheCall(t *testing.T) {
	c := start(t, "", nil)
	for count, want := range map[int]string{1024: "", 1025: "at most 1024 requests"} {
		pipeline, err := api.NewBrokerClient(c.dial(1)).Pipeline(c.ctx)
		c.check(err)
		c.check(pipeline.Send(&api.Requests{Requests: make([]*api.Request, count)}))
		if _, err := pipeline.Recv(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%d requests give %v", count, err)
		}
	}
}
