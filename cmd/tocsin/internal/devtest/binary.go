package devtest

import (
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/setup"
	"github.com/tocsin/tocsin/internal/testkit"
)

// Test clusters keep below the ports that systems give to outgoing connections.
const (
	lowestPort  = 12000
	highestPort = 20000
)

// sharedDir is common to all of a user's test processes.
func sharedDir() (string, error) {
	dir := filepath.Join(os.TempDir(), "tocsin-devtest-"+strconv.Itoa(os.Getuid()))
	return dir, os.MkdirAll(dir, 0o700)
}

func lock(path string, how int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// build keeps one binary for each checkout. The go command links it again only if it is out of date.
var build = sync.OnceValues(func() (string, error) {
	dir, err := sharedDir()
	if err != nil {
		return "", err
	}
	_, source, _, _ := runtime.Caller(0)
	path := filepath.Join(dir, fmt.Sprintf("tocsin-%.6x", sha256.Sum256([]byte(source))))
	held, err := lock(path+".lock", syscall.LOCK_EX)
	if err != nil {
		return "", err
	}
	defer held.Close()
	output, err := exec.Command("go", "build", "-buildvcs=false", "-o", path, "github.com/tocsin/tocsin/cmd/tocsin").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("building tocsin: %w\n%s", err, output)
	}
	return path, nil
})

// Binary returns the path of the tocsin program, built from this checkout.
func Binary(t testing.TB) string {
	if testing.Short() {
		t.Skip("-short starts no real processes")
	}
	t.Helper()
	path, err := build()
	testkit.Check(t, err)
	return path
}

// Ports returns the first of 100 loopback ports that no other test has until this one ends.
func Ports(t testing.TB) int {
	t.Helper()
	dir, err := sharedDir()
	testkit.Check(t, err)
	for first := lowestPort; first < highestPort; first += setup.DevPorts {
		held, err := lock(filepath.Join(dir, fmt.Sprintf("ports-%d.lock", first)), syscall.LOCK_EX|syscall.LOCK_NB)
		if err != nil {
			continue
		}
		if allFree(first) {
			t.Cleanup(func() { held.Close() })
			return first
		}
		held.Close()
	}
	t.Fatalf("no range of ports from %d to %d is free", lowestPort, highestPort)
	return 0
}

func allFree(first int) bool {
	for port := first; port < first+setup.DevPorts; port++ {
		listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
		if err != nil {
			return false
		}
		listener.Close()
	}
	return true
}
