package signing

import (
	"crypto"
	stded25519 "crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"time"
)

// ServerName is in every broker's certificate beside its slot's own host, for TLS
// libraries that cannot check a certificate against an IP address.
const ServerName = "broker.tocsin.invalid"

// TLSKeyOf returns the hash by which rosters name the key of a certificate.
func TLSKeyOf(certificate *x509.Certificate) Hash {
	return sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
}

// SelfSigned wraps a key for the peer port, where keys are pinned and certificates say nothing.
func SelfSigned(key crypto.Signer) (tls.Certificate, error) {
	template := &x509.Certificate{NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// TLSCertificate returns the identity with which the refresher calls brokers.
func (c *Credentials) TLSCertificate() (tls.Certificate, error) {
	return SelfSigned(stded25519.PrivateKey(c.Key.key))
}

// PeerTLS returns the configuration for dialling a peer port. The connection is
// made only if accept approves the other end's certificate, which no CA has checked.
func PeerTLS(own tls.Certificate, accept func(*x509.Certificate) error) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		Certificates:       []tls.Certificate{own},
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection pins the key instead.
		VerifyConnection:   func(state tls.ConnectionState) error { return accept(state.PeerCertificates[0]) },
	}
}

// Pinned accepts only the given TLS key.
func Pinned(tlsKey Hash) func(*x509.Certificate) error {
	return func(certificate *x509.Certificate) error {
		if TLSKeyOf(certificate) != tlsKey {
			return invalid("the server does not hold the TLS key that the roster lists")
		}
		return nil
	}
}
