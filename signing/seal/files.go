package seal

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	formatVersion = 1
	maxFileBytes  = 4 << 20
)

func load[T any](path string, parse func([]byte) (*T, error)) (*T, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s: larger than the limit of %d bytes", path, maxFileBytes)
	}
	value, err := parse(bytes.TrimPrefix(text, []byte("\uFEFF")))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

// create claims a path before it asks for the content. It never overwrites: what it would replace may be the only copy of a key.
func create(path string, content func() ([]byte, error)) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	data, err := content()
	if err == nil {
		_, err = file.Write(data)
	}
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// UpdateGroup changes a group file whole or not at all. Of two changes at once, one fails,
// so that neither can undo the other's removal of a member.
func UpdateGroup(path string, change func(*Group) error) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	next := path + ".new"
	err = create(next, func() ([]byte, error) {
		group, err := LoadGroup(path)
		if err != nil {
			return nil, err
		}
		if err := change(group); err != nil {
			return nil, err
		}
		return group.encode()
	})
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("another change to the group is under way; if not, delete %s", next)
	} else if err != nil {
		return err
	}
	if err := os.Rename(next, path); err != nil {
		return errors.Join(err, os.Remove(next))
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
