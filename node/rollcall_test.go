package node_test

import (
	"bytes"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

func (c *cluster) openRoll(broker api.BrokerClient) func(nonce []byte, handles ...uint64) ([]*api.Vouch, error) {
	stream, err := broker.RollCall(c.ctx)
	c.check(err)
	return func(nonce []byte, handles ...uint64) ([]*api.Vouch, error) {
		_ = stream.Send(&api.RollCallRequest{Nonce: nonce, Handles: handles}) // Recv has the error.
		reply, err := stream.Recv()
		return reply.GetVouches(), err
	}
}

func testRollCall(c *cluster) {
	c.StopRefresher()
	defer c.StartRefresher()
	const handle, unknown = 7, 8
	broker, nonce := api.NewBrokerClient(c.dial(1)), []byte("now")
	reader, err := c.attach(broker, &api.Attach{Slot: 1, Handle: handle, Subscription: c.encode(&api.Subscription{Channel: "filters", Service: new("nobody")})})
	c.check(err)
	call := c.openRoll(broker)
	awaitPosition := func(beyond uint64) (position uint64) {
		c.eventually("the roll call vouches for the reader", func() bool {
			vouches, err := call(nonce, unknown, handle)
			c.check(err)
			if len(vouches[0].Mac) > 0 {
				c.t.Fatal("there is a vouch for a handle that no reader has")
			}
			position = vouches[1].Position
			return reader.session.VerifyVouch(vouches[1]) && bytes.Equal(vouches[1].Nonce, nonce) && position > beyond
		})
		return position
	}
	first := awaitPosition(0)
	c.publish(note("filters", "somebody", 1))
	awaitPosition(first)

	if vouches, err := c.openRoll(api.NewBrokerClient(c.dial(1)))(nonce, handle); err != nil || len(vouches[0].Mac) > 0 {
		c.t.Errorf("another connection gets %v, %v", vouches, err)
	}
	if _, err := c.openRoll(broker)(nonce, handle); status.Code(err) != codes.ResourceExhausted {
		c.t.Errorf("a second roll call on the connection gets %v", err)
	}
	if _, err := c.openRoll(api.NewBrokerClient(c.dial(1)))(make([]byte, 65), handle); status.Code(err) != codes.InvalidArgument {
		c.t.Errorf("a long nonce gets %v", err)
	}
	if _, err := call(nonce, make([]uint64, 4097)...); status.Code(err) != codes.InvalidArgument {
		c.t.Errorf("too many handles get %v", err)
	}
}

// The reader's own stream gets no nonce, so only the roll call can give the expiry away.
func testExpiryWhileAttached(c *cluster) {
	c.StopRefresher()
	defer c.StartRefresher()
	const handle, idle = 1, 2 * time.Second
	broker := api.NewBrokerClient(c.dial(1))
	subscription := &api.Subscription{Channel: "durable", Service: new("nobody"), From: &api.Bound{At: &api.Bound_OwnRecord{OwnRecord: true}}}
	body := &api.RequestBody{Action: &api.RequestBody_Subscribe{Subscribe: &api.Subscribe{Name: "asleep", IdleSeconds: int64(idle.Seconds()), Subscription: subscription}}}
	record := c.submit(broker, c.sign(c.ann, signing.NewStreamID(time.Now()), 1, body, nil)).GetReceipt().GetIndex()
	reader, err := c.attach(broker, &api.Attach{Slot: 1, Handle: handle, Subscription: c.encode(subscription), Record: &record})
	c.check(err)
	c.check(reader.Send(&api.ReadRequest{Step: &api.ReadRequest_Proof{Proof: reader.session.ProveReader(c.ann)}}))
	time.Sleep(idle + idle/4)
	c.submit(broker, c.batch(c.PublisherKey, signing.NewStreamID(time.Now()), 1, "later"))
	if vouches, err := c.openRoll(broker)([]byte("now"), handle); err != nil || len(vouches[0].Mac) > 0 {
		c.t.Errorf("the roll call vouches past the expiry: %v, %v", vouches, err)
	}
}
