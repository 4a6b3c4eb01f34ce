package store

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tocsin/tocsin/internal/wait"
)

// roomRetry is how often a write that found no room tries again.
const roomRetry = 100 * time.Millisecond

// A PatientFS makes a write that finds the disk full wait for room instead of failing, since
// Pebble can neither go on after a failed write nor be opened again in the same process.
//
// A sync is never tried again: the system may have dropped the data, and would then report success.
type PatientFS struct {
	vfs.FS
	ctx     context.Context
	waiting atomic.Int64
}

// WaitForRoom wraps a file system whose writes wait until ctx ends.
func WaitForRoom(ctx context.Context, fs vfs.FS) *PatientFS {
	return &PatientFS{FS: fs, ctx: ctx}
}

// Waiting reports whether a write is waiting for room.
func (fs *PatientFS) Waiting() bool { return fs.waiting.Load() > 0 }

func noRoom(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

func (fs *PatientFS) persist(attempt func() error) error {
	err := attempt()
	if !noRoom(err) {
		return err
	}
	fs.waiting.Add(1)
	defer fs.waiting.Add(-1)
	for ; noRoom(err); err = attempt() {
		if !wait.Sleep(fs.ctx, roomRetry) {
			return err
		}
	}
	return err
}

func (fs *PatientFS) openFile(open func() (vfs.File, error)) (vfs.File, error) {
	var file vfs.File
	if err := fs.persist(func() (err error) { file, err = open(); return err }); err != nil {
		return nil, err
	}
	return patientFile{file, fs}, nil
}

// Create implements [vfs.FS].
func (fs *PatientFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return fs.openFile(func() (vfs.File, error) { return fs.FS.Create(name, category) })
}

// OpenReadWrite implements [vfs.FS].
func (fs *PatientFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	return fs.openFile(func() (vfs.File, error) { return fs.FS.OpenReadWrite(name, category, options...) })
}

// ReuseForWrite implements [vfs.FS].
func (fs *PatientFS) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return fs.openFile(func() (vfs.File, error) { return fs.FS.ReuseForWrite(from, to, category) })
}

// Rename implements [vfs.FS].
func (fs *PatientFS) Rename(from, to string) error {
	return fs.persist(func() error { return fs.FS.Rename(from, to) })
}

// MkdirAll implements [vfs.FS].
func (fs *PatientFS) MkdirAll(dir string, mode os.FileMode) error {
	return fs.persist(func() error { return fs.FS.MkdirAll(dir, mode) })
}

// Unwrap implements [vfs.FS].
func (fs *PatientFS) Unwrap() vfs.FS { return fs.FS }

type patientFile struct {
	vfs.File
	fs *PatientFS
}

func (f patientFile) Write(data []byte) (written int, err error) {
	err = f.fs.persist(func() error {
		n, err := f.File.Write(data[written:])
		written += n
		return err
	})
	return written, err
}

func (f patientFile) WriteAt(data []byte, offset int64) (written int, err error) {
	err = f.fs.persist(func() (err error) {
		written, err = f.File.WriteAt(data, offset)
		return err
	})
	return written, err
}
