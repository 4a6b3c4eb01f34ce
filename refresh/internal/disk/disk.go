// Package disk writes files that survive a crash, and locks that end with their process.
package disk

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// ErrLocked is returned by Lock when another process, or another caller, holds the lock.
var ErrLocked = errors.New("locked")

// Replace makes data the file's content, wholly or not at all, and syncs it. Only the owner can read it.
func Replace(path string, data []byte) error {
	draft := path + ".new"
	if err := write(draft, os.O_TRUNC, data); err != nil {
		return err
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// Append adds data to the file, which it makes if need be, and syncs it.
func Append(path string, data []byte) error {
	if err := write(path, os.O_APPEND, data); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

func write(path string, flag int, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

// MakeDir makes a private folder, if it is missing, and syncs its name.
func MakeDir(path string) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(filepath.Clean(path)))
}

// SyncDir syncs the names in a folder.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Lock takes an exclusive lock, which lasts until Unlock or until every process that has the file open has ended.
func Lock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, &os.PathError{Op: "flock", Path: path, Err: err}
	}
	return file, nil
}

// Unlock ends a lock at once. Closing would not, if a child between fork and exec had a copy of the file.
func Unlock(file *os.File) error {
	return errors.Join(syscall.Flock(int(file.Fd()), syscall.LOCK_UN), file.Close())
}

// Locked reports whether someone holds the lock. It creates nothing, and one look never passes for a holder to another.
func Locked(path string) (bool, error) {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return true, file.Close()
	}
	return false, errors.Join(err, Unlock(file))
}
