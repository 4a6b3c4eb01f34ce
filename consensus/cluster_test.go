package consensus_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/consensus/internal/wire"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

const (
	patience        = time.Minute
	electionTimeout = 100 * time.Millisecond
)

// A testCluster is replicas on in-memory disks and connections, with the test as their refresher.
type testCluster struct {
	t           *testing.T
	root        *signing.Root
	cluster     *signing.Cluster
	credentials *signing.Credentials
	retention   *api.Retention
	semantics   uint32
	bulky       bool
	roster      *signing.Roster
	members     []*broker
	booted      int
	listeners   sync.Map
	// drop, if set, may discard or alter a message on its way into a broker.
	drop atomic.Pointer[func(to *broker, message any) bool]
	// forge, if set, may answer a call in a broker's place. It returns nil to leave that to the broker.
	forge atomic.Pointer[func(to *broker, request any) any]
	// rewrite, if set, may alter an update, and is told who sent it.
	rewrite atomic.Pointer[func(from signing.Hash, to *broker, update *peerapi.Update)]
	timeout time.Duration

	key      *signing.PrivateKey
	stream   signing.StreamID
	sequence uint64
}

type broker struct {
	*consensus.Replica
	c    *testCluster
	slot int
	name string
	disk *vfs.MemFS
	full atomic.Bool
	skew atomic.Int64
	// toil is how long a look at the clock takes. A follower takes one for each block, so that stands for its work.
	toil    atomic.Int64
	appends sync.Map
	muted   atomic.Bool
	machine *digestMachine
	tlsKey  signing.Hash
	control peerapi.ControlClient
}

func must[V any](value V, err error) func(testkit.T) V { return testkit.Got(value, err) }

var eventually = testkit.Poll{Every: 5 * time.Millisecond, Patience: patience}.Until

// A shape describes a test cluster. The zero value is four brokers with views that retain everything.
type shape struct {
	size      int
	semantics uint32
	retention *api.Retention
	timeout   time.Duration
	// bulky tests write much and cut no power. A disk that can lose power copies a whole file at each sync.
	bulky bool
}

// virtually runs a test in virtual time, so that the machine's load changes nothing.
func virtually(t *testing.T, of shape, test func(*testing.T, *testCluster)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		// Time stops when the test returns, and closed connections have timers left.
		t.Cleanup(func() { time.Sleep(time.Hour) })
		test(t, startCluster(t, of))
	})
}

func startCluster(t *testing.T, of shape) *testCluster {
	size := cmp.Or(of.size, 4)
	c := &testCluster{t: t, semantics: cmp.Or(of.semantics, agreement.ViewSemantics), retention: of.retention, bulky: of.bulky, key: signing.GenerateKey(), stream: signing.NewStreamID(time.Now())}
	c.timeout = cmp.Or(of.timeout, electionTimeout)
	c.root = must(signing.NewRoot(time.Now()))(t)
	var slots []string
	for range size {
		slots = append(slots, fmt.Sprint("127.0.0.1:", len(slots)+1))
	}
	c.cluster = must(c.root.Cluster(slots))(t)
	c.credentials = c.delegate(1)
	var members []*broker
	for slot := 1; slot <= size; slot++ {
		members = append(members, c.boot(slot))
	}
	c.install(&api.Roster{Epoch: 1, Leader: 1}, members, members)
	return c
}

func (c *testCluster) delegate(serial uint64) *signing.Credentials {
	return must(c.root.Delegate(signing.Terms{Serial: serial, Generation: 1, Issued: time.Now(), Expires: time.Now().Add(1000 * time.Hour)}))(c.t)
}

func (c *testCluster) dial(ctx context.Context, address string) (net.Conn, error) {
	listener, ok := c.listeners.Load(address)
	if !ok {
		return nil, net.ErrClosed
	}
	return listener.(*bufconn.Listener).DialContext(ctx)
}

func (c *testCluster) connect(b *broker, as *signing.Credentials) *grpc.ClientConn {
	config := signing.PeerTLS(must(as.TLSCertificate())(c.t), func(certificate *x509.Certificate) error {
		if b.tlsKey == (signing.Hash{}) {
			b.tlsKey = signing.TLSKeyOf(certificate)
		}
		return signing.Pinned(b.tlsKey)(certificate)
	})
	connection := must(grpc.NewClient("passthrough:///"+b.name, grpc.WithContextDialer(c.dial),
		grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithDefaultCallOptions(grpc.WaitForReady(true))))(c.t)
	c.t.Cleanup(func() { _ = connection.Close() })
	return connection
}

func (c *testCluster) boot(slot int) *broker {
	c.booted++
	b := &broker{c: c, slot: slot, name: fmt.Sprintf("broker-%d", c.booted), disk: vfs.NewCrashableMem()}
	if c.bulky {
		b.disk = vfs.NewMem()
	}
	b.start()
	reply := must(b.control.Enrol(c.t.Context(), &peerapi.EnrolRequest{Delegation: c.credentials.Delegation.Signed}))(c.t)
	if !hmac.Equal(reply.TokenProof, signing.TokenProof([]byte(b.name), b.tlsKey)) {
		c.t.Fatal("the token proof is wrong")
	}
	return b
}

type meteredFS struct {
	vfs.FS
	full *atomic.Bool
}

func (fs meteredFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	if fs.full.Load() {
		return vfs.DiskUsage{TotalBytes: 1 << 40}, nil
	}
	return vfs.DiskUsage{TotalBytes: 1 << 40, AvailBytes: 1 << 39}, nil
}

func (b *broker) open() (*consensus.Replica, error) {
	c, listener := b.c, bufconn.Listen(1<<20)
	c.listeners.Store(b.name, listener)
	b.machine = &digestMachine{retention: c.retention}
	return consensus.Open(consensus.Config{
		Cluster: c.cluster, Slot: b.slot, Instance: b.name, Token: []byte(b.name), Dir: "data", Listener: listener,
		Machine: b.machine, Semantics: 2, ElectionTimeout: c.timeout,
		Logger: slog.New(slog.NewTextHandler(c.t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})).With("broker", b.name),
		Seams: consensus.Seams{
			FS:            meteredFS{b.disk, &b.full},
			Now:           b.now,
			DialOptions:   []grpc.DialOption{grpc.WithContextDialer(c.dial), grpc.WithChainUnaryInterceptor(b.noteAppend)},
			ServerOptions: []grpc.ServerOption{grpc.UnaryInterceptor(b.interceptCall), grpc.StreamInterceptor(b.interceptStream)},
		},
	})
}

func (b *broker) now() time.Time {
	time.Sleep(time.Duration(b.toil.Load()))
	return time.Now().Add(time.Duration(b.skew.Load()))
}

func (b *broker) start() {
	replica := must(b.open())(b.c.t)
	b.c.t.Cleanup(func() { _ = replica.Close() })
	b.Replica = replica
	b.control = peerapi.NewControlClient(b.c.connect(b, b.c.credentials))
}

func (b *broker) drops(message any) bool {
	drop := b.c.drop.Load()
	return drop != nil && (*drop)(b, message)
}

func (b *broker) interceptCall(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if b.drops(request) {
		return nil, status.Error(codes.Unavailable, "dropped")
	}
	if forge := b.c.forge.Load(); forge != nil {
		if reply := (*forge)(b, request); reply != nil {
			return reply, nil
		}
	}
	return handle(ctx, request)
}

type lossyStream struct {
	grpc.ServerStream
	to *broker
}

func (s lossyStream) RecvMsg(message any) error {
	for {
		if err := s.ServerStream.RecvMsg(message); err != nil || !s.to.drops(message) {
			if update, ok := message.(*peerapi.Update); ok && err == nil && s.to.c.rewrite.Load() != nil {
				(*s.to.c.rewrite.Load())(signing.TLSKeyOf(wire.Caller(s.Context())), s.to, update)
			}
			return err
		}
		proto.Reset(message.(proto.Message))
	}
}

func (b *broker) interceptStream(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return handle(server, lossyStream{stream, b})
}

func (c *testCluster) dropping(drop func(to *broker, message any) bool) {
	if drop == nil {
		c.drop.Store(nil)
	} else {
		c.drop.Store(&drop)
	}
}

// crash cuts the power to all the brokers at once: what they have not synced is gone.
func crash(brokers ...*broker) {
	c := brokers[0].c
	before := c.drop.Load()
	// Nothing that a broker does after its disk is copied may be heard, so everyone is deaf for a moment.
	c.dropping(func(*broker, any) bool { return true })
	for _, b := range brokers {
		b.disk = b.disk.CrashClone(vfs.CrashCloneCfg{})
	}
	for _, b := range brokers {
		_ = b.Close()
	}
	time.Sleep(20 * time.Millisecond)
	c.drop.Store(before)
}

func (b *broker) poll(request *peerapi.PollRequest) *peerapi.PollReply {
	request.Delegation = b.c.credentials.Delegation.Signed
	return must(b.control.Poll(b.c.t.Context(), request))(b.c.t)
}

// install signs a roster of members and sends it to those who are reachable, which also are the ones that get a key.
func (c *testCluster) install(draft *api.Roster, members, reachable []*broker) {
	keys := map[*broker][]byte{}
	for _, b := range reachable {
		keys[b] = b.poll(&peerapi.PollRequest{AnnounceEpoch: draft.Epoch}).AnnouncedKey
	}
	draft.Semantics, draft.Issued = c.semantics, time.Now().UnixNano()
	for _, b := range members {
		draft.Members = append(draft.Members, &api.Member{Instance: b.name, PeerAddress: b.name, TlsKey: b.tlsKey[:], SigningKey: keys[b]})
	}
	c.roster, c.members = must(c.credentials.SignRoster(draft))(c.t), members
	for _, b := range reachable {
		must(b.control.Install(c.t.Context(), &peerapi.InstallRequest{Delegation: c.credentials.Delegation.Signed, Roster: c.roster.Signed}))(c.t)
	}
}

// wedge returns the draft of the next roster, with the base that the answers give.
func (c *testCluster) wedge(answering ...*broker) *api.Roster {
	roster := agreement.RosterOf(c.roster)
	highest := roster.FirstPromise().Claim()
	for _, b := range answering {
		reply := must(b.control.Wedge(c.t.Context(), c.credentials.Wedge(c.roster)))(c.t)
		if claim := must(roster.CheckClaim(reply.Start, reply.Lock))(c.t); claim.Rank().Compare(highest.Rank()) > 0 {
			highest = claim
		}
	}
	base := highest.Base()
	return &api.Roster{Epoch: c.roster.Epoch + 1, Leader: uint32(answering[0].slot), BaseSize: base.Size, BaseRoot: base.Root[:]}
}

func (c *testCluster) request(channel string, size int) *signing.Request {
	c.sequence++
	items := signing.AppendItem(nil, bytes.Repeat([]byte{byte(c.sequence)}, size))
	return must(signing.SignRequest(c.key, &api.RequestBody{
		Cluster: c.cluster.ID[:], Generation: c.credentials.Delegation.Generation, Stream: c.stream[:], Sequence: c.sequence,
		Action: &api.RequestBody_Publish{Publish: must(signing.DescribeItems(channel, items))(c.t)},
	}, items, 0))(c.t)
}

func (b *broker) submit(count, size int) (requests []*signing.Request) {
	for range count {
		request := b.c.request("pub", size)
		testkit.Check(b.c.t, b.Submit(b.c.t.Context(), request))
		requests = append(requests, request)
	}
	return requests
}

// find reports where a request is in the broker's certified ledger.
func (b *broker) find(request *signing.Request) (uint64, bool) {
	view := b.View()
	index, err := b.Next(consensus.Tag(request.Hash[:16]), view.Floor, view.Certified)
	return index, err == nil && index < view.Certified
}

// await checks that the broker comes to hold the requests, in order, whole and with receipts.
func (b *broker) await(requests ...*signing.Request) {
	t := b.c.t
	t.Helper()
	var previous uint64
	for _, request := range requests {
		var index uint64
		eventually(t, fmt.Sprintf("%s has request %d", b.name, request.Body.Sequence), func() (ok bool) {
			index, ok = b.find(request)
			return ok
		})
		record := must(b.c.cluster.VerifyReceipt(must(b.Receipt(index))(t)))(t)
		entry := must(b.Entry(index))(t)
		if index <= previous || !bytes.Equal(record.Body, request.Wire.Body) || !bytes.Equal(entry.Request.Wire.Items, request.Wire.Items) {
			t.Fatalf("%s holds request %d out of order or altered", b.name, request.Body.Sequence)
		}
		previous = index
	}
}

// publish submits requests one at a time, so that each has a block of its own.
func (b *broker) publish(count, size int) (requests []*signing.Request) {
	b.c.t.Helper()
	for range count {
		request := b.submit(1, size)[0]
		b.await(request)
		requests = append(requests, request)
	}
	return requests
}

func (c *testCluster) agree(brokers ...*broker) {
	c.t.Helper()
	eventually(c.t, "the brokers have one certified state", func() bool {
		first := must(brokers[0].machine.Snapshot())(c.t)
		for _, b := range brokers {
			reply := b.poll(&peerapi.PollRequest{})
			if reply.Size != reply.Certified || !bytes.Equal(must(b.machine.Snapshot())(c.t), first) {
				return false
			}
		}
		return true
	})
}

func (c *testCluster) leader() (leader *broker, followers []*broker) {
	eventually(c.t, "a member leads", func() bool {
		leader, followers = nil, nil
		for _, b := range c.members {
			if b.View().Leader == b.slot && leader == nil {
				leader = b
			} else {
				followers = append(followers, b)
			}
		}
		return leader != nil
	})
	return leader, followers
}

func (b *broker) complains(matches func(*peerapi.Complaint) bool) bool {
	return slices.ContainsFunc(b.poll(&peerapi.PollRequest{}).Complaints, func(signed *api.Attestation) bool {
		complaint := new(peerapi.Complaint)
		if b.c.roster.VerifyAttestation(b.slot, signing.ComplaintStatement, signed) != nil || proto.Unmarshal(signed.Body, complaint) != nil {
			b.c.t.Fatal("a complaint does not verify")
		}
		return matches(complaint)
	})
}

func (b *broker) awaitComplaint(matches func(*peerapi.Complaint) bool) {
	b.c.t.Helper()
	eventually(b.c.t, b.name+" complains", func() bool { return b.complains(matches) })
}
