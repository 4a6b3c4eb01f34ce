package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/tocsin/tocsin/internal/disk"
	"github.com/tocsin/tocsin/internal/wait"
)

// A broker that was started here is alive exactly while its lock file is locked. The lock is the broker's standard input, which
// its own children do not inherit, so it ends with the process and a reused pid is never taken for a broker.
// The process notes its own pid, as its parent may be killed before it could. One that somebody
// started by hand has neither, and is known by the lock that every broker keeps on its data.
const launcher = `echo $$ >"$0" && exec "$@"`

// sharingCores goes before the launcher, unless the user has set GOMAXPROCS. Brokers that each counted on every core would keep waking
// threads to find the cores taken. And Go's monitor thread wakes every 20 µs in a busy process, which would take a
// tenth of the cores, so where Linux allows it their timers may be two milliseconds late.
func sharingCores() string {
	if os.Getenv("GOMAXPROCS") != "" {
		return ""
	}
	return fmt.Sprintf("export GOMAXPROCS=%d; { echo 2000000 >/proc/self/timerslack_ns; } 2>/dev/null; ", max(1, runtime.GOMAXPROCS(0)/2))
}

const (
	lookAgain = 2 * time.Millisecond
	lockTries = 500
	// stopGrace is how long Stop lets a broker shut down by itself.
	stopGrace = 3 * time.Second
)

// start does nothing if the broker runs or is in quarantine.
func (c *Cloud) start(name string, server record) error {
	if server.Quarantined {
		return nil
	}
	if alive, _, err := c.process(name); alive || err != nil {
		return err
	}
	lock, err := disk.Lock(c.path(name, lockFile))
	// Another process may just be looking.
	for tries := 0; errors.Is(err, disk.ErrLocked) && tries < lockTries; tries++ {
		time.Sleep(lookAgain)
		lock, err = disk.Lock(c.path(name, lockFile))
	}
	if err != nil {
		return fmt.Errorf("starting %s: %w", name, err)
	}
	defer lock.Close()
	program, err := exec.LookPath(cmp.Or(server.Image, c.config.Program))
	if err != nil {
		return err
	}
	if err := os.Remove(c.path(name, pidFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	log, err := os.OpenFile(c.path(name, logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.Command("/bin/sh", "-c", sharingCores()+launcher, c.path(name, pidFile),
		program, "node", "--config", c.path(name, configFile), "--dir", c.path(name, dataDir))
	command.Stdin, command.Stdout, command.Stderr = lock, log, log
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: !c.config.Attached}
	if err := command.Start(); err != nil {
		return err
	}
	go command.Wait() //nolint:errcheck // It only reaps the process. How a broker ended is in its log.
	return nil
}

// process reports whether the broker is alive, and its pid, which is 0 while it is starting.
func (c *Cloud) process(name string) (alive bool, pid int, err error) {
	if alive, err = disk.Locked(c.path(name, lockFile)); alive {
		return true, c.notedPID(name), err
	} else if err != nil {
		return false, 0, err
	}
	file, err := os.Open(c.path(name, dataDir, dataLockFile))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return false, 0, nil
	} else if err != nil {
		return false, 0, err
	}
	defer file.Close()
	holder := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &holder); err != nil {
		return false, 0, &os.PathError{Op: "fcntl", Path: file.Name(), Err: err}
	}
	// A holder in another container has no pid here.
	return holder.Type != syscall.F_UNLCK, max(int(holder.Pid), 0), nil
}

// notedPID returns 0 until the process has written the whole line.
func (c *Cloud) notedPID(name string) int {
	text, _ := os.ReadFile(c.path(name, pidFile))
	line, whole := strings.CutSuffix(string(text), "\n")
	if pid, err := strconv.Atoi(line); whole && err == nil && pid > 1 {
		return pid
	}
	return 0
}

// signal reports whether the broker was alive, and whether it could be told.
func (c *Cloud) signal(name string, signal os.Signal) (alive, sent bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	alive, pid, err := c.process(name)
	if pid == 0 || err != nil {
		return alive, false, err
	}
	// On Linux this is a handle, so if the pid is still the broker's after it was taken, it is the broker's for good.
	process, err := os.FindProcess(pid)
	if err != nil {
		return false, false, err
	}
	defer process.Release() //nolint:errcheck // It cannot fail on a first call.
	if _, still, err := c.process(name); still != pid || err != nil {
		return true, false, err
	}
	if err := process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return true, false, fmt.Errorf("signalling %s: %w", name, err)
	}
	return true, true, nil
}

// end returns once the broker's process is gone. For the length of grace it only asks.
func (c *Cloud) end(ctx context.Context, name string, grace time.Duration) error {
	for began, asked := time.Now(), false; ; {
		signal := syscall.SIGKILL
		if time.Since(began) < grace {
			signal = syscall.SIGTERM
			if asked {
				// A frozen broker can obey only once it is woken, and to others this means nothing.
				signal = syscall.SIGCONT
			}
		}
		alive, sent, err := c.signal(name, signal)
		if !alive || err != nil {
			return err
		}
		asked = asked || sent
		if !wait.Sleep(ctx, lookAgain) {
			return fmt.Errorf("%s is still running: %w", name, ctx.Err())
		}
	}
}

// Resume implements [cloud.Resumer].
func (c *Cloud) Resume() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	names, err := c.instances()
	for _, name := range names {
		// A folder without a sound record is left for the refresher to delete.
		if server, unsound := c.read(name); unsound == nil {
			err = errors.Join(err, c.start(name, server))
		}
	}
	return err
}

// Stop ends every broker, and keeps their folders for [Cloud.Resume].
func (c *Cloud) Stop(ctx context.Context) error {
	names, err := c.instances()
	errs := make([]error, len(names))
	var group sync.WaitGroup
	for i, name := range names {
		group.Go(func() { errs[i] = c.end(ctx, name, stopGrace) })
	}
	group.Wait()
	return errors.Join(err, errors.Join(errs...))
}
