package client_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

func TestQueriesSelect(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		rater := signing.GenerateKey()
		public := rater.Public()
		cluster := unattended(t, testbed.Options{Principals: []*api.Principal{{Name: "rater", Roles: []string{"publisher"}, Keys: [][]byte{public[:]}}}})
		c := cluster.Client(cluster.PublisherKey)
		threat := func(service, subtype string, level float64) client.Notification {
			return client.Notification{Service: service, Type: client.ThreatLevelChange, Subtype: subtype, Value: client.Number(level)}
		}
		flaw := threat("maps.v1", "flaw", 0.4)
		flaw.Attributes = map[string]client.Value{"cve": client.Text("007")}
		must(c.PublishAll(patient(t), []client.Notification{threat("maps", "DDoS", 1), flaw, numbered("maps", 3)}))(t)
		must(cluster.Client(rater).Publish(patient(t), threat("maps", "DDoS", 0)))(t)
		all := history(t, c, client.Query{})

		for name, test := range map[string]struct {
			query client.Query
			want  []uint64
		}{
			"service":           {client.Query{Service: "maps"}, []uint64{1, 3, 4}},
			"type":              {client.Query{Type: client.ContextChange}, []uint64{3}},
			"subtype":           {client.Query{Subtype: "flaw"}, []uint64{2}},
			"attribute":         {client.Query{Attributes: map[string]client.Value{"cve": client.Text("007")}}, []uint64{2}},
			"condition":         {client.Query{Where: "e.value > 0.5"}, []uint64{1, 3}},
			"publisher":         {client.Query{Publishers: []string{"rater"}}, []uint64{4}},
			"nobody":            {client.Query{Publishers: []string{"admin"}}, nil},
			"offsets":           {client.Query{From: client.AtOffset(2), To: client.AtOffset(3)}, []uint64{2, 3}},
			"cursor in a batch": {client.Query{From: client.AtCursor(all[0].Cursor)}, []uint64{2, 3, 4}},
			"up to a cursor":    {client.Query{To: client.AtCursor(all[1].Cursor)}, []uint64{1, 2}},
			"time":              {client.Query{From: client.AtTime(all[3].Time)}, []uint64{4}},
			"age":               {client.Query{From: client.Ago(time.Hour)}, []uint64{1, 2, 3, 4}},
		} {
			if got := offsets(history(t, c, test.query)); !slices.Equal(got, test.want) {
				t.Errorf("%s: got offsets %v, not %v", name, got, test.want)
			}
		}
		if got := history(t, c, client.Query{Publishers: []string{"rater"}, Proofs: true}); len(got) != 1 || got[0].Publisher != "rater" || *got[0].SignedBy != public {
			t.Errorf("the rater's own signature: %+v", got)
		}
		if got := offsets(must(c.Latest(patient(t), client.Query{Service: "maps"}))(t)); !slices.Equal(got, []uint64{3, 4}) {
			t.Errorf("the latest are offsets %v", got)
		}

		_, err := c.Subscribe(patient(t), client.Query{Where: "e.value >"})
		expectFailure(t, err, client.ErrInvalid, "bad_filter")
		_, err = c.Subscribe(patient(t), client.Query{From: client.AtCursor(client.CursorAtRecord(1 << 30))})
		expectFailure(t, err, client.ErrInvalid, "bad_cursor")
	})
}

func TestCursorOfAnotherClusterIsRefused(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T) *client.Client {
		cluster := unattended(t, testbed.Options{})
		c := cluster.Client(cluster.PublisherKey)
		must(c.PublishAll(patient(t), []client.Notification{numbered("s", 1), numbered("s", 2)}))(t)
		return c
	}
	var text string
	synctest.Test(t, func(t *testing.T) { text = history(t, start(t), client.Query{})[0].Cursor.String() })
	synctest.Test(t, func(t *testing.T) {
		c := start(t)
		foreign := must(client.ParsePosition(text))(t)
		for _, query := range []client.Query{{From: foreign}, {From: client.Beginning(), To: foreign}, {From: foreign, Name: "d"}} {
			_, err := c.Subscribe(patient(t), query)
			expectFailure(t, err, client.ErrInvalid, "bad_cursor")
		}
		durable := must(c.Subscribe(patient(t), client.Query{Name: "d"}))(t)
		defer durable.Close()
		durable.Ack(must(client.ParseCursor(text))(t))
		_, err := durable.Next(patient(t))
		expectFailure(t, err, client.ErrInvalid, "bad_cursor")
	})
}

func TestFeedSaysWhenItIsStale(t *testing.T) {
	t.Parallel()
	for name, silence := range map[string]func(*testbed.Cluster, int) (undo func()){
		"two brokers down": func(cluster *testbed.Cluster, slot int) func() {
			cluster.Crash(slot)
			return func() { cluster.Restart(slot) }
		},
		"two brokers that vouch but echo no nonce": func(cluster *testbed.Cluster, slot int) func() {
			var over atomic.Bool
			cluster.Compromise(slot, fault.Func(func(_ fault.Intruder, message *fault.Message) {
				if request, ok := message.Body.(*api.ReadRequest); ok && request.GetNonce() != nil && !over.Load() {
					request.GetNonce()[0] ^= 1
				}
				if request, ok := message.Body.(*api.RollCallRequest); ok && !over.Load() {
					request.Nonce[0] ^= 1
				}
			}))
			return func() { over.Store(true) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := unattended(t, testbed.Options{})
				c := cluster.Client(cluster.PublisherKey)
				var heard notices
				s := must(c.Subscribe(patient(t), client.Query{OnNotice: heard.add}))(t)
				undo := []func(){silence(cluster, 1), silence(cluster, 2)}
				eventually(t, "the feed is stale", func() bool { return s.Stale() && len(heard.slots(client.Stale)) > 0 })
				undo[0]()
				eventually(t, "the feed is fresh", func() bool { return !s.Stale() && len(heard.slots(client.Fresh)) > 0 })
				must(c.Publish(patient(t), numbered("maps", 1)))(t)
				expectNumbers(t, s, "maps", 1, 1)
			})
		})
	}
}

// One broker is out of reach, and two answer promptly but say that nothing has happened, as a liar
// and a broker cut off from its peers would. The fourth knows better, so no quorum vouches for quiet.
func TestFeedIsNotQuietWhileOneOfItsQuorumKnowsMore(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{})
		for _, slot := range []int{2, 3} {
			cluster.Compromise(slot, fault.Func(func(_ fault.Intruder, message *fault.Message) {
				if batch, ok := message.Body.(*api.Outputs); ok {
					batch.Outputs = nil
				}
			}))
		}
		cluster.Crash(4)
		c := cluster.Client(cluster.PublisherKey)
		s := must(c.Subscribe(patient(t), client.Query{Source: 2}))(t)
		must(c.Publish(patient(t), numbered("maps", 1)))(t)
		eventually(t, "the feed is stale", s.Stale)
	})
}

// hideFloor makes the first quorum show no erasure for a moment: slot 1 lies, slot 2 stands for a member that lags, and slot 4 answers late.
func hideFloor(cluster *testbed.Cluster) {
	until := time.Now().Add(time.Second)
	for _, slot := range []int{1, 2, 4} {
		cluster.Compromise(slot, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
			reply, ok := message.Body.(*api.StatusReply)
			head := new(api.Head)
			if !ok || time.Now().After(until) || proto.Unmarshal(reply.Head.GetBody(), head) != nil {
				return
			}
			if slot == 4 {
				intruder.Sleep(time.Until(until))
				return
			}
			head.Floor = 0
			encoded, _ := proto.Marshal(head)
			reply.Head = intruder.Roster().Attest(intruder.Key(intruder.Roster()), slot, signing.HeadStatement, encoded)
		}))
	}
}

func TestBeginningFollowsRetention(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cluster := unattended(t, testbed.Options{Retention: &api.Retention{Bytes: 256 << 10}})
		c := cluster.Client(cluster.PublisherKey)
		erased := make(chan struct{})
		var once sync.Once
		erase := func() {
			defer close(erased)
			bulky := client.Notification{Service: "maps", Type: client.ContextChange, Value: client.Text(strings.Repeat("x", 64<<10))}
			for ctx := patient(t); ctx.Err() == nil; {
				_, err := c.Publish(ctx, bulky)
				status, _ := c.Status(ctx)
				if err == nil && status != nil && !slices.ContainsFunc(status.Brokers, func(b client.BrokerStatus) bool { return b.Head.GetFloor() == 0 }) {
					hideFloor(cluster)
					return
				}
			}
		}
		// Retention moves after this reader has found the beginning, and before it attaches.
		reader := connect(t, cluster, client.Options{Timeout: patience, DialOptions: []grpc.DialOption{grpc.WithStreamInterceptor(
			func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
				once.Do(func() { go erase() })
				<-erased
				return open(ctx, desc, cc, method, options...)
			})}})
		if got := history(t, reader, client.Query{}); len(got) == 0 {
			t.Error("nothing is retained")
		}
		_, err := reader.Subscribe(patient(t), client.Query{From: client.AtCursor(client.CursorAtRecord(0))})
		expectFailure(t, err, client.ErrGap, "gap")
	})
}

// A meter counts the bytes that a client takes from its streams.
type meter struct {
	grpc.ClientStream
	bytes *atomic.Int64
}

func (m meter) RecvMsg(message any) error {
	err := m.ClientStream.RecvMsg(message)
	m.bytes.Add(int64(proto.Size(message.(proto.Message))))
	return err
}

func TestSlowReaderIsBoundedAndSlowsNobody(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const large, small, size = 400, 1100, 128 << 10
		cluster := unattended(t, testbed.Options{})
		var taken atomic.Int64
		slowClient := connect(t, cluster, client.Options{Timeout: patience, DialOptions: []grpc.DialOption{grpc.WithStreamInterceptor(
			func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
				stream, err := open(ctx, desc, cc, method, options...)
				return meter{stream, &taken}, err
			})}})
		var heard notices
		slow := must(slowClient.Subscribe(patient(t), client.Query{OnNotice: heard.add}))(t)
		// It shares the slow one's connections, and so their flow control.
		neighbour := must(slowClient.Subscribe(patient(t), client.Query{Subtype: numbered("maps", large+small).Subtype}))(t)
		c := cluster.Client(cluster.PublisherKey)
		fast := must(c.Subscribe(patient(t), client.Query{}))(t)
		publisher := must(c.NewPublisher(client.PublisherOptions{}))(t)
		for number := 1; number <= large; number++ {
			n := numbered("maps", number)
			n.Attributes = map[string]client.Value{"padding": client.Text(strings.Repeat("x", size))}
			must(publisher.Send(patient(t), n))(t)
		}
		expectNumbers(t, fast, "maps", 1, large)
		// The small ones come singly, so that there are more vouches than the slow reader will hold.
		for number := large + 1; number <= large+small; number++ {
			must(c.Publish(patient(t), numbered("maps", number)))(t)
			expectNumbers(t, fast, "maps", number, number)
		}
		expectNumbers(t, neighbour, "maps", large+small, large+small)
		if held := taken.Load(); held > large*size/2 {
			t.Errorf("a reader that has read nothing took %d of %d bytes", held, large*size)
		}
		expectNumbers(t, slow, "maps", 1, large+small)
		if accused := heard.slots(client.Lied); len(accused) > 0 {
			t.Errorf("slots %v are called liars", accused)
		}
	})
}

func TestClosingEndsAWaitingReader(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := unattended(t, testbed.Options{}).Client(nil)
		s := must(c.Subscribe(patient(t), client.Query{}))(t)
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := s.Next(impatient); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		go c.Close()
		if _, err := s.Next(patient(t)); !errors.Is(err, client.ErrClosed) {
			t.Errorf("got %v", err)
		}
		if _, err := c.Subscribe(patient(t), client.Query{}); !errors.Is(err, client.ErrClosed) {
			t.Errorf("got %v", err)
		}
	})
}

func TestIdleFeedsShareOneChallengeAndTheirCursorsMove(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const feeds = 5
		cluster := unattended(t, testbed.Options{})
		c := cluster.Client(cluster.PublisherKey)
		var idle []*client.Subscription
		for range feeds {
			idle = append(idle, must(c.Subscribe(patient(t), client.Query{Service: "nobody"}))(t))
		}
		var shared atomic.Bool
		cluster.Compromise(1, fault.Func(func(_ fault.Intruder, message *fault.Message) {
			if reply, ok := message.Body.(*api.RollCallReply); ok && len(reply.Vouches) == feeds &&
				!slices.ContainsFunc(reply.Vouches, func(vouch *api.Vouch) bool { return vouch.Mac == nil }) {
				shared.Store(true)
			}
		}))
		eventually(t, "one reply vouches for all", shared.Load)
		before := idle[0].Cursor()
		must(c.Publish(patient(t), numbered("maps", 1)))(t)
		eventually(t, "the cursor moves", func() bool { return idle[0].Cursor().Compare(before) > 0 })
		must(c.Publish(patient(t), numbered("nobody", 1)))(t)
		for _, s := range idle {
			expectNumbers(t, s, "nobody", 1, 1)
		}
	})
}
