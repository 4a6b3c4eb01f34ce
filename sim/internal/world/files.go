package world

import (
	"io"
	"math/rand/v2"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Files returns, by path, a copy of every file on the server's disk.
func (s *Server) Files() (map[string][]byte, error) {
	s.mu.Lock()
	// The broker goes on writing, so read a copy that loses nothing.
	disk := s.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(0, 0))}) //nolint:gosec // It decides nothing.
	s.mu.Unlock()
	files := map[string][]byte{}
	return files, readTree(disk, "/", files)
}

func readTree(disk vfs.FS, path string, into map[string][]byte) error {
	info, err := disk.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		file, err := disk.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		into[path], err = io.ReadAll(file)
		return err
	}
	names, err := disk.List(path)
	for i := 0; i < len(names) && err == nil; i++ {
		err = readTree(disk, disk.PathJoin(path, names[i]), into)
	}
	return err
}
