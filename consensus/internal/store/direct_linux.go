package store

import (
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// bypassCache makes writes to a file go straight to the disk. They must then be whole, aligned pages.
//
// Recent payloads are served from the broker's own memory, so a copy in the system's cache
// would only cost a fresh page for each 4 KiB.
func bypassCache(file vfs.File) {
	if fd := file.Fd(); fd != vfs.InvalidFd {
		// A file system that cannot do it stores the same bytes through its cache.
		_, _ = unix.FcntlInt(fd, unix.F_SETFL, unix.O_DIRECT)
	}
}
