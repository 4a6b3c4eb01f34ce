package signing

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net"
	"time"
)

const (
	rootCAYears = 30
	// backdating lets a client whose clock is behind accept a new certificate.
	backdating = 24 * time.Hour
)

// An authority is an X.509 CA. It uses P-256 because some stock gRPC clients refuse Ed25519 certificates.
type authority struct {
	key         *ecdsa.PrivateKey
	certificate *x509.Certificate
}

type authorityFile struct {
	Key         string `json:"key"`
	Certificate string `json:"certificate"`
}

// newAuthority makes a root if parent is nil.
func newAuthority(parent *authority, name string, issued, expires time.Time) (authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return authority{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: issued.Add(-backdating), NotAfter: expires,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: parent != nil, KeyUsage: x509.KeyUsageCertSign,
	}
	if parent == nil {
		parent = &authority{key, template}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.certificate, key.Public(), parent.key)
	if err != nil {
		return authority{}, err
	}
	certificate, err := x509.ParseCertificate(der)
	return authority{key, certificate}, err
}

func (a authority) certificatePEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw}))
}

func (a authority) MarshalJSON() ([]byte, error) {
	key, err := marshalPEMKey(a.key)
	if err != nil {
		return nil, err
	}
	return json.Marshal(authorityFile{string(key), a.certificatePEM()})
}

func (a *authority) UnmarshalJSON(text []byte) error {
	var file authorityFile
	err := json.Unmarshal(text, &file)
	if err != nil {
		return err
	}
	if a.key, err = parsePEMKey[*ecdsa.PrivateKey]([]byte(file.Key), "ECDSA"); err != nil {
		return err
	}
	block, _ := pem.Decode([]byte(file.Certificate))
	if block == nil {
		return errors.New("the CA has no PEM certificate")
	}
	a.certificate, err = x509.ParseCertificate(block.Bytes)
	return err
}

// IssueCertificate returns the DER chain, leaf first, that a broker with the given TLS key
// serves at a slot's host:port. It expires with the delegation at the latest.
func (c *Credentials) IssueCertificate(key crypto.PublicKey, address string, issued, expires time.Time) ([][]byte, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if expires.After(c.Delegation.Expires) {
		expires = c.Delegation.Expires
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Tocsin broker"}, NotBefore: issued.Add(-backdating), NotAfter: expires,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames: []string{ServerName},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = append(template.DNSNames, host)
	}
	leaf, err := x509.CreateCertificate(rand.Reader, template, c.ca.certificate, key, c.ca.key)
	if err != nil {
		return nil, err
	}
	return [][]byte{leaf, c.ca.certificate.Raw}, nil
}
