// Package keyring keeps a broker's private keys in files of their own. In Pebble
// an erased key would linger in logs and tables.
package keyring

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/signing"
)

const (
	epochKeyName    = "epoch-%d-%d.key"
	temporarySuffix = ".new"
)

// A Keyring is not safe for concurrent use.
type Keyring struct {
	fs  vfs.FS
	dir string
}

// Open creates the folder if need be, and erases what a crash left half written.
func Open(fs vfs.FS, dir string) (*Keyring, error) {
	if err := store.MakeFolder(fs, dir); err != nil {
		return nil, err
	}
	k := &Keyring{fs, dir}
	return k, k.erase(func(name string) bool { return strings.HasSuffix(name, temporarySuffix) })
}

// EpochKey returns the key for an epoch, or nil if there is none.
func (k *Keyring) EpochKey(rank signing.Rank) (*signing.PrivateKey, error) {
	name := fmt.Sprintf(epochKeyName, rank.Delegation, rank.Epoch)
	text, err := k.read(name)
	if text == nil {
		return nil, err
	}
	defer clear(text)
	key := new(signing.PrivateKey)
	if err := key.UnmarshalText(text); err != nil {
		return nil, k.damaged(name, err)
	}
	return key, nil
}

// Announce returns the public key for an epoch, having made and synced the key if there was none.
func (k *Keyring) Announce(rank signing.Rank, generate func(signing.Rank) *signing.PrivateKey) (signing.PublicKey, error) {
	key, err := k.EpochKey(rank)
	if err != nil {
		return signing.PublicKey{}, err
	}
	if key == nil {
		key = generate(rank)
		var text []byte
		if text, err = key.MarshalText(); err == nil {
			err = k.write(fmt.Sprintf(epochKeyName, rank.Delegation, rank.Epoch), text)
		}
		clear(text)
	}
	key.Erase()
	return key.Public(), err
}

// EraseEpochs destroys the keys of the epochs that have ended.
func (k *Keyring) EraseEpochs(ended func(signing.Rank) bool) error {
	return k.erase(func(name string) bool {
		var rank signing.Rank
		_, err := fmt.Sscanf(name, epochKeyName, &rank.Delegation, &rank.Epoch)
		return err == nil && ended(rank)
	})
}

func (k *Keyring) erase(chosen func(name string) bool) error {
	names, err := k.fs.List(k.dir)
	if err != nil {
		return err
	}
	erased := false
	for _, name := range names {
		if chosen(name) {
			if err := k.shred(k.fs.PathJoin(k.dir, name)); err != nil {
				return err
			}
			erased = true
		}
	}
	if !erased {
		return nil
	}
	return store.SyncFolder(k.fs, k.dir)
}

func (k *Keyring) shred(path string) error {
	info, err := k.fs.Stat(path)
	if err != nil {
		return err
	}
	if err := k.overwrite(path, make([]byte, info.Size())); err != nil {
		return err
	}
	return k.fs.Remove(path)
}

func (k *Keyring) overwrite(path string, data []byte) error {
	file, err := k.fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	// vfs has no modes. The folder is private, which covers the moment before this.
	if file.Fd() != vfs.InvalidFd {
		err = os.Chmod(path, 0o600)
	}
	if err == nil {
		_, err = file.WriteAt(data, 0)
	}
	return errors.Join(err, file.Sync(), file.Close())
}

func (k *Keyring) write(name string, data []byte) error {
	path := k.fs.PathJoin(k.dir, name)
	if err := k.overwrite(path+temporarySuffix, data); err != nil {
		return err
	}
	if err := k.fs.Rename(path+temporarySuffix, path); err != nil {
		return err
	}
	return store.SyncFolder(k.fs, k.dir)
}

// read returns nil for a file that does not exist.
func (k *Keyring) read(name string) ([]byte, error) {
	file, err := k.fs.Open(k.fs.PathJoin(k.dir, name))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text := bytes.NewBuffer(make([]byte, 0, 4096))
	if _, err := io.Copy(text, io.LimitReader(file, 2048)); err != nil {
		return nil, err
	}
	return text.Bytes(), nil
}

func (k *Keyring) damaged(name string, cause error) error {
	return fmt.Errorf("%w: %s: %w", store.ErrDamaged, k.fs.PathJoin(k.dir, name), cause)
}
