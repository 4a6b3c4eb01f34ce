// Package link connects the refresher to brokers.
package link

import (
	"context"
	"crypto/hmac"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

// maxReplyBytes bounds whatever a broker says to the refresher.
const maxReplyBytes = 2 << 20

// A Dialer makes connections under one delegation.
type Dialer struct {
	own        tls.Certificate
	delegation *api.SignedDelegation
	options    []grpc.DialOption
}

// NewDialer returns a dialer that adds the options to its own.
func NewDialer(identity *signing.Credentials, options []grpc.DialOption) (*Dialer, error) {
	own, err := identity.TLSCertificate()
	return &Dialer{own, identity.Delegation.Signed, options}, err
}

func (d *Dialer) dial(address string, accept func(*x509.Certificate) error) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address, append([]grpc.DialOption{
		grpc.WithTransportCredentials(credentials.NewTLS(signing.PeerTLS(d.own, accept))),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
		grpc.WithNoProxy(),
		// A fixed window spares the ping with which gRPC would follow every reply to size it.
		grpc.WithStaticStreamWindowSize(maxReplyBytes),
	}, d.options...)...)
}

// meet makes one call to a server whose key is not known yet, and returns the key that answered.
func (d *Dialer) meet(address string, call func(peerapi.ControlClient, grpc.CallOption) error) (signing.Hash, error) {
	conn, err := d.dial(address, func(*x509.Certificate) error { return nil })
	if err != nil {
		return signing.Hash{}, err
	}
	defer conn.Close()
	var other peer.Peer
	if err := call(peerapi.NewControlClient(conn), grpc.Peer(&other)); err != nil {
		return signing.Hash{}, err
	}
	info, ok := other.AuthInfo.(credentials.TLSInfo)
	if !ok {
		return signing.Hash{}, errors.New("the connection does not use TLS")
	}
	return signing.TLSKeyOf(info.State.PeerCertificates[0]), nil
}

// Enrol returns the TLS key of the server at address, if that server knows the token.
func (d *Dialer) Enrol(ctx context.Context, address string, token []byte) (signing.Hash, error) {
	var reply *peerapi.EnrolReply
	key, err := d.meet(address, func(control peerapi.ControlClient, option grpc.CallOption) (err error) {
		reply, err = control.Enrol(ctx, &peerapi.EnrolRequest{Delegation: d.delegation}, option)
		return err
	})
	if err != nil {
		return signing.Hash{}, err
	}
	if !hmac.Equal(reply.TokenProof, signing.TokenProof(token, key)) {
		return signing.Hash{}, errors.New("the server does not know its enrolment token")
	}
	return key, nil
}

// Fence shows the delegation to whichever server is at address, and returns its account and its TLS key.
func (d *Dialer) Fence(ctx context.Context, address string) (reply *peerapi.PollReply, key signing.Hash, err error) {
	key, err = d.meet(address, func(control peerapi.ControlClient, option grpc.CallOption) (err error) {
		reply, err = control.Poll(ctx, &peerapi.PollRequest{Delegation: d.delegation}, option)
		return err
	})
	return reply, key, err
}

// A Link leads to one address, and only while the holder of one TLS key is there.
type Link struct {
	dialer  *Dialer
	address string
	key     signing.Hash
	seen    atomic.Pointer[x509.Certificate]

	mu     sync.Mutex
	conn   *grpc.ClientConn
	closed bool
}

// Open returns a link, which connects when it is first used.
func (d *Dialer) Open(address string, key signing.Hash) *Link {
	return &Link{dialer: d, address: address, key: key}
}

// Certificate returns what the other end last showed, or nil before the first connection.
func (l *Link) Certificate() *x509.Certificate { return l.seen.Load() }

// Call runs one exchange. If the connection has failed or gone silent, the next call makes a new one,
// which finds a healed network or a moved address sooner than TCP's and gRPC's own back-off would.
func (l *Link) Call(call func(grpc.ClientConnInterface) error) error {
	conn, err := l.connect()
	if err != nil {
		return err
	}
	err = call(conn)
	if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded {
		l.mu.Lock()
		if l.conn == conn {
			l.conn = nil
		}
		l.mu.Unlock()
		conn.Close()
	}
	return err
}

func (l *Link) connect() (conn *grpc.ClientConn, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, errors.New("the link is closed")
	}
	if l.conn == nil {
		l.conn, err = l.dialer.dial(l.address, func(certificate *x509.Certificate) error {
			if err := signing.Pinned(l.key)(certificate); err != nil {
				return err
			}
			l.seen.Store(certificate)
			return nil
		})
	}
	return l.conn, err
}

// Close ends the link's calls. It may wait for a silent peer for some seconds.
func (l *Link) Close() {
	l.mu.Lock()
	conn := l.conn
	l.conn, l.closed = nil, true
	l.mu.Unlock()
	if conn != nil {
		conn.Close()
	}
}
