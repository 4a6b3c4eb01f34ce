package tap

import (
	"bytes"
	"crypto/rand"
	"slices"
	"sync"

	"github.com/tocsin/tocsin/signing"
)

// A Keyring has a copy of each epoch key that one server was given. The zero value is empty.
type Keyring struct {
	mu   sync.Mutex
	keys []epochKey
	// shared makes twins, who ask separately, get the same key.
	shared bool
}

type epochKey struct {
	rank signing.Rank
	seed [32]byte
	key  *signing.PrivateKey
}

// NewEpochKey is the seam of that name.
func (k *Keyring) NewEpochKey(rank signing.Rank) *signing.PrivateKey {
	k.mu.Lock()
	defer k.mu.Unlock()
	if i := slices.IndexFunc(k.keys, func(e epochKey) bool { return e.rank == rank }); i >= 0 && k.shared {
		return signing.KeyFromSeed(k.keys[i].seed)
	}
	var seed [32]byte
	rand.Read(seed[:])
	k.keys = append(k.keys, epochKey{rank, seed, signing.KeyFromSeed(seed)})
	return signing.KeyFromSeed(seed)
}

// Share makes the keyring fit for twins.
func (k *Keyring) Share() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.shared = true
}

// FoundIn returns those of the keys that a thief would find in the contents of a disk.
func (k *Keyring) FoundIn(contents []byte) *Keyring {
	k.mu.Lock()
	defer k.mu.Unlock()
	found := new(Keyring)
	for _, e := range k.keys {
		text, err := e.key.MarshalText()
		if bytes.Contains(contents, e.seed[:]) || err == nil && bytes.Contains(contents, bytes.Split(text, []byte("\n"))[1]) {
			found.keys = append(found.keys, e)
		}
	}
	return found
}

// best returns the listed key, or else the newest, or else one that is worth nothing.
func (k *Keyring) best(listed *signing.PublicKey) *signing.PrivateKey {
	k.mu.Lock()
	defer k.mu.Unlock()
	for i, e := range k.keys {
		if listed != nil && e.key.Public() == *listed || i == len(k.keys)-1 {
			return e.key
		}
	}
	return signing.GenerateKey()
}
