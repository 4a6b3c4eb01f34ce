// Package tap puts interceptors on a broker's ports, to watch its messages and to let an intruder in.
package tap

import (
	"context"
	"crypto/sha256"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/node"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
)

// A Tap serves one broker from its start to its end.
type Tap struct {
	// Boot counts the server's starts. Set it before the broker runs.
	Boot int

	// life ends when the broker does.
	life    context.Context
	cluster *signing.Cluster
	slot    int
	keys    *Keyring
	// wire sees messages as the network carries them, and may drop or replace, but not edit, them.
	wire func(*Tap, *fault.Message)
	skew atomic.Int64
	// own gives the broker's roster, once it runs.
	own atomic.Pointer[func() *api.SignedRoster]

	mu        sync.Mutex
	intruders []intruder
	rosters   map[signing.Hash]*signing.Roster
	highest   *signing.Roster
	// conns and exchanges are the broker's own, by peer address.
	conns     map[string]*grpc.ClientConn
	exchanges map[string]*clientStream
}

// An Implant is a behaviour at work on one server, across its restarts.
type Implant struct {
	Behaviour fault.Behaviour
	// Fired counts what it has done.
	Fired atomic.Int64
}

// New returns a tap that changes nothing yet.
func New(life context.Context, cluster *signing.Cluster, slot int, keys *Keyring, wire func(*Tap, *fault.Message)) *Tap {
	return &Tap{
		life: life, cluster: cluster, slot: slot, keys: keys, wire: wire,
		rosters: map[signing.Hash]*signing.Roster{}, conns: map[string]*grpc.ClientConn{}, exchanges: map[string]*clientStream{},
	}
}

// Seams returns what attaches the tap to a broker.
func (t *Tap) Seams() node.Seams {
	serve := []grpc.ServerOption{grpc.ChainUnaryInterceptor(t.serveUnary), grpc.ChainStreamInterceptor(t.serveStream)}
	return node.Seams{ServerOptions: serve, Consensus: consensus.Seams{
		Now:           func() time.Time { return time.Now().Add(time.Duration(t.skew.Load())) },
		NewEpochKey:   t.keys.NewEpochKey,
		ServerOptions: serve,
		DialOptions:   []grpc.DialOption{grpc.WithChainUnaryInterceptor(t.callUnary), grpc.WithChainStreamInterceptor(t.callStream)},
	}}
}

// Insert lets a behaviour in.
func (t *Tap) Insert(implant *Implant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.intruders = append(t.intruders, intruder{t, implant})
	if runner, ok := implant.Behaviour.(fault.Runner); ok {
		go runner.Run(t.life, intruder{t, implant})
	}
}

func (t *Tap) inside() []intruder {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.intruders
}

// pass takes a message through the intruders and the wire, and returns what is left of it, or nil.
func (t *Tap) pass(message fault.Message) proto.Message {
	if carrier, ok := message.Body.(interface{ GetRoster() *api.SignedRoster }); ok {
		t.Learn(carrier.GetRoster())
	}
	// After a handover the broker runs a roster that no message has carried.
	if update, ok := message.Body.(*peerapi.Update); ok && t.RosterOf(update.RosterHash) == nil && t.own.Load() != nil {
		t.Learn((*t.own.Load())())
	}
	if !message.Outgoing {
		t.wire(t, &message)
	}
	if intruders := t.inside(); len(intruders) > 0 && !message.Drop {
		if message.Outgoing {
			// The broker may still use what it sends, or send it to others too.
			message.Body = proto.Clone(message.Body)
		}
		for _, intruder := range intruders {
			intruder.implant.Behaviour.Intercept(intruder, &message)
		}
	}
	if message.Outgoing && !message.Drop {
		t.wire(t, &message)
	}
	if message.Drop {
		return nil
	}
	return message.Body
}

// Follow has the tap learn the broker's roster, now and whenever it meets one that it does not know.
func (t *Tap) Follow(own func() *api.SignedRoster) {
	t.own.Store(&own)
	t.Learn(own())
}

// Learn remembers a roster, and returns it if it is valid.
func (t *Tap) Learn(signed *api.SignedRoster) *signing.Roster {
	if signed == nil {
		return nil
	}
	hash := sha256.Sum256(signed.Body)
	if known := t.RosterOf(hash[:]); known != nil {
		return known
	}
	roster, err := t.cluster.VerifyRoster(signed)
	if err != nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rosters[roster.Hash] = roster
	if t.highest == nil || roster.Rank().Compare(t.highest.Rank()) > 0 {
		t.highest = roster
	}
	return roster
}

// RosterOf returns the roster with a hash, if the tap has seen it.
func (t *Tap) RosterOf(hash []byte) *signing.Roster {
	if len(hash) != len(signing.Hash{}) {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.rosters[signing.Hash(hash)]
}

// Roster returns the highest roster that the tap has seen, or nil.
func (t *Tap) Roster() *signing.Roster {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.highest
}

// An intruder is the tap as one behaviour sees it.
type intruder struct {
	*Tap
	implant *Implant
}

func (i intruder) Slot() int                    { return i.slot }
func (i intruder) Fired()                       { i.implant.Fired.Add(1) }
func (i intruder) SkewClock(skew time.Duration) { i.skew.Store(int64(skew)) }

func (i intruder) Key(roster *signing.Roster) *signing.PrivateKey {
	return i.keys.best(roster.Member(i.slot).SigningKey)
}

func (i intruder) Sleep(duration time.Duration) {
	wait.Sleep(i.life, duration)
}

func (i intruder) linkTo(slot int) (*grpc.ClientConn, *clientStream) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.highest == nil || i.highest.Member(slot) == nil {
		return nil, nil
	}
	address := i.highest.Member(slot).PeerAddress
	return i.conns[address], i.exchanges[address]
}

func (i intruder) Peer(slot int) peerapi.PeerClient {
	if conn, _ := i.linkTo(slot); conn != nil {
		return peerapi.NewPeerClient(conn)
	}
	return nil
}

func (i intruder) Tell(slot int, update *peerapi.Update) bool {
	_, stream := i.linkTo(slot)
	if stream == nil {
		return false
	}
	message := fault.Message{Body: update, Outgoing: true, Peer: slot}
	i.wire(i.Tap, &message)
	return !message.Drop && stream.send(message.Body) == nil
}
