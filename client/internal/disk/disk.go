// Package disk reads the settings of the gateway and the reactor, and writes their state so that it survives a crash.
package disk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Read refuses a file of more than limit bytes.
func Read(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(text) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", path, limit)
	}
	return text, err
}

// ReadSecret leaves out what editors add around a line.
func ReadSecret(path string) (string, error) {
	text, err := Read(path, 64<<10)
	return strings.TrimRight(strings.TrimPrefix(string(text), "\ufeff"), "\r\n"), err
}

// Replace makes one line the content of a file, wholly or not at all.
func Replace(path string, line []byte, mode os.FileMode) error {
	if err := writeLine(path+".new", os.O_TRUNC, line, mode); err != nil {
		return err
	}
	if err := os.Rename(path+".new", path); err != nil {
		return err
	}
	return syncFolderOf(path)
}

// Append adds a line to a private file.
func Append(path string, line []byte) error {
	if err := writeLine(path, os.O_APPEND, line, 0o600); err != nil {
		return err
	}
	return syncFolderOf(path)
}

func writeLine(path string, flag int, line []byte, mode os.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, mode)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%s\n", line)
	return errors.Join(err, file.Sync(), file.Close())
}

func syncFolderOf(path string) error {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// Claim makes a private folder if it is missing, and keeps other processes from claiming it until release is called.
func Claim(dir string) (release func(), err error) {
	if err := errors.Join(os.MkdirAll(dir, 0o700), syncFolderOf(filepath.Clean(dir))); err != nil {
		return nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		folder.Close()
		return nil, fmt.Errorf("another process uses the state folder %s: %w", dir, err)
	}
	return func() {
		// Closing alone would leave the lock with a child that is between fork and exec.
		_ = syscall.Flock(int(folder.Fd()), syscall.LOCK_UN)
		folder.Close()
	}, nil
}
