package keyring

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"

	"github.com/tocsin/tocsin/signing"
)

const identityName = "tls.key"

// Identity returns the TLS key that lasts as long as the server, making it on first use.
func (k *Keyring) Identity() (tls.Certificate, error) {
	text, err := k.read(identityName)
	if err != nil {
		return tls.Certificate{}, err
	}
	if text == nil {
		return k.newIdentity()
	}
	block, _ := pem.Decode(text)
	if block == nil {
		return tls.Certificate{}, k.damaged(identityName, errors.New("not PEM"))
	}
	key, err := x509.ParseECPrivateKey(block.Bytes)
	if err != nil {
		return tls.Certificate{}, k.damaged(identityName, err)
	}
	return signing.SelfSigned(key)
}

func (k *Keyring) newIdentity() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return tls.Certificate{}, err
	}
	if err := k.write(identityName, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})); err != nil {
		return tls.Certificate{}, err
	}
	return signing.SelfSigned(key)
}
