// Package journal keeps the refresher's folder: its state, its lock and the evidence that it has collected.
package journal

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/tocsin/tocsin/internal/disk"
)

const (
	format    = "tocsin-journal"
	version   = 1
	stateFile = "journal.json"
)

// ErrLocked is returned by Open while the folder is open elsewhere.
var ErrLocked = errors.New("another refresher is running")

// A Journal is an open, locked folder.
type Journal struct {
	dir  string
	lock *os.File
}

type envelope struct {
	Format  string          `json:"format"`
	Version int             `json:"version"`
	SHA256  string          `json:"sha256"`
	State   json.RawMessage `json:"state"`
}

// Open locks the folder, making it if need be, and returns the state in it, which is empty in a new folder.
func Open(dir string) (*Journal, *State, error) {
	if err := disk.MakeDir(dir); err != nil {
		return nil, nil, err
	}
	lock, err := disk.Lock(filepath.Join(dir, "lock"))
	if errors.Is(err, disk.ErrLocked) {
		return nil, nil, fmt.Errorf("%w on %s", ErrLocked, dir)
	} else if err != nil {
		return nil, nil, err
	}
	journal := &Journal{dir, lock}
	state, err := Read(dir)
	if err != nil {
		return nil, nil, errors.Join(err, journal.Close())
	}
	return journal, state, nil
}

// Read returns the state that was last saved, or an empty one. It needs no lock, since Save replaces the file whole.
func Read(dir string) (*State, error) {
	path := filepath.Join(dir, stateFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return new(State), nil
	} else if err != nil {
		return nil, err
	}
	state, err := decode(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return state, nil
}

// Close releases the folder.
func (j *Journal) Close() error { return disk.Unlock(j.lock) }

// Save returns once the state would survive a power cut.
func (j *Journal) Save(state *State) error {
	text, err := encode(state)
	if err != nil {
		return err
	}
	return disk.Replace(filepath.Join(j.dir, stateFile), text, 0o600)
}

func encode(state *State) ([]byte, error) {
	body, err := json.Marshal(state)
	if err != nil {
		return nil, err
	}
	text, err := json.MarshalIndent(envelope{format, version, checksum(body), body}, "", "  ")
	return append(text, '\n'), err
}

func decode(text []byte) (*State, error) {
	const remedy = "move it away and start with --standby, or with credentials from `tocsin delegate`"
	var file envelope
	if err := json.Unmarshal(text, &file); err != nil || file.Format != format {
		return nil, errors.New("the journal is damaged, or is no journal: " + remedy)
	}
	if file.Version != version {
		return nil, fmt.Errorf("the journal has format version %d, and this program reads version %d", file.Version, version)
	}
	var body bytes.Buffer
	state := new(State)
	if json.Compact(&body, file.State) != nil || checksum(body.Bytes()) != file.SHA256 ||
		json.Unmarshal(file.State, state) != nil || slices.Contains(state.Instances, nil) {
		return nil, errors.New("the journal is damaged: " + remedy)
	}
	return state, nil
}

func checksum(body []byte) string { return fmt.Sprintf("%x", sha256.Sum256(body)) }
