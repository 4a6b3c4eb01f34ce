package gossip

import (
	"errors"
	"syscall"
)

const (
	maxDataBytes = 512 << 20
	// An idle child needs days to use this much. A flooded one is ended, and restarted ever more slowly.
	maxCPUSeconds = 120
)

// Confine limits the memory and processor time of the calling process.
func Confine() error {
	return errors.Join(lower(syscall.RLIMIT_DATA, maxDataBytes), lower(syscall.RLIMIT_CPU, maxCPUSeconds), lower(syscall.RLIMIT_CORE, 0))
}

func lower(resource int, most uint64) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(resource, &limit); err != nil {
		return err
	}
	most = min(most, limit.Max)
	return syscall.Setrlimit(resource, &syscall.Rlimit{Cur: most, Max: most})
}
