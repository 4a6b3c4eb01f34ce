package node_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tocsin/tocsin/api"
)

func TestAReaderWithoutAKeyHoldsLittle(t *testing.T) {
	c := start(t, "", nil)
	c.StopRefresher()
	broker := api.NewBrokerClient(c.dial(1))
	plain := c.encode(&api.Subscription{Channel: "pub", Service: new("nothing")})

	for cause, entries := range map[string]int{"attributes and publishers": 2000, "bytes": 200_000} {
		a, err := c.attach(broker, &api.Attach{Slot: 1, Subscription: c.encode(&api.Subscription{Channel: "pub", Equals: slices.Repeat([]*api.Attribute{{}}, entries)})})
		c.check(err)
		if output, err := a.first(&api.ReaderProof{}); output.GetEnd().GetReason() != "bad_subscription" || !strings.HasSuffix(output.End.Detail, cause) {
			t.Errorf("%d attributes give %v, %v", entries, output, err)
		}
	}
	for _, receipt := range []*api.Receipt{{Path: make([][]byte, 1000)}, {Certificate: &api.Quorum{Signatures: slices.Repeat([]*api.SlotSignature{{}}, 1000)}}} {
		if _, err := c.attach(broker, &api.Attach{Slot: 1, Subscription: plain, Receipt: receipt}); status.Code(err) != codes.InvalidArgument {
			t.Errorf("a receipt with a long list gives %v", err)
		}
	}
	a, err := c.attach(broker, &api.Attach{Slot: 1, Subscription: plain, Record: new(uint64(1))})
	c.check(err)
	if _, err := a.first(&api.ReaderProof{Key: make([]byte, 1<<20)}); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a large proof gives %v", err)
	}

	large := &api.Attach{Slot: 1, Subscription: plain, Record: new(uint64(1)), Receipt: &api.Receipt{Record: make([]byte, 500<<10)}}
	brief := *c
	var leave context.CancelFunc
	brief.ctx, leave = context.WithCancel(c.ctx)
	defer leave()
	for held := 0; ; held++ {
		if _, err = brief.attach(broker, large); status.Code(err) == codes.ResourceExhausted {
			break
		} else if err != nil || held > 200 {
			t.Fatalf("%d calls wait for their proofs: %v", held, err)
		}
	}
	leave()
	c.eventually("there is room again", func() bool {
		_, err := c.attach(broker, large)
		return err == nil
	})
}
