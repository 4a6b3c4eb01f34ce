package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// Only odd ports are used: Linux prefers even ones for outgoing connections.
	firstPort, lastPort = 35001, 35999

	tmpfsMagic     = 0x01021994
	ticksPerSecond = 100 // USER_HZ, the unit of CPU time in /proc
)

// A cluster owns the data directory, ports and processes of one run.
type cluster struct {
	dir      string
	nextPort int
	fail     func(error)

	mu    sync.Mutex
	procs []*process
	// beforeUsage, if set, lets a driver adopt processes that its servers have started.
	beforeUsage func()
}

type process struct {
	name   string
	pid    int
	killed atomic.Bool
	exited chan struct{}
	last   usage // kept so that a killed server still counts; guarded by cluster.mu
}

type usage struct{ cpuSeconds, peakRSSMiB float64 }

func newCluster(parent string, fail func(error)) (*cluster, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return nil, err
	}
	var fs syscall.Statfs_t
	if err := syscall.Statfs(parent, &fs); err != nil {
		return nil, fmt.Errorf("%s: %w", parent, err)
	}
	if fs.Type == tmpfsMagic {
		return nil, fmt.Errorf("%s is in memory, where fsync is free: pass -dir", parent)
	}
	dir, err := os.MkdirTemp(parent, "peerbench-")
	return &cluster{dir: dir, nextPort: firstPort, fail: fail}, err
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// ports returns n free ports that it has not returned before.
func (c *cluster) ports(n int) ([]int, error) {
	var free []int
	for ; len(free) < n; c.nextPort += 2 {
		if c.nextPort > lastPort {
			return nil, errors.New("no free port")
		}
		if ln, err := net.Listen("tcp", loopback(c.nextPort)); err == nil {
			ln.Close()
			free = append(free, c.nextPort)
		}
	}
	return free, nil
}

func (c *cluster) path(elem ...string) string {
	return filepath.Join(append([]string{c.dir}, elem...)...)
}

// isolate keeps the caller's environment from reconfiguring a server.
func (c *cluster) isolate(cmd *exec.Cmd, env []string) {
	cmd.Dir = c.dir
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.dir, "LANG=C.UTF-8"}, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// output runs a short-lived tool and returns what it printed.
func (c *cluster) output(ctx context.Context, env []string, bin string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, bin, args...)
	c.isolate(cmd, env)
	cmd.WaitDelay = time.Second
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s%s", bin, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

// spawn starts a server. The run fails if it exits without being killed.
func (c *cluster) spawn(name string, env []string, bin string, args ...string) error {
	log, err := os.Create(c.path(name + ".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(bin, args...)
	c.isolate(cmd, env)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	p := &process{name: name, pid: cmd.Process.Pid, exited: make(chan struct{})}
	go func() {
		err := cmd.Wait()
		close(p.exited)
		if !p.killed.Load() {
			c.fail(fmt.Errorf("%s exited by itself: %w", name, cmp.Or(err, errors.New("exit status 0"))))
		}
	}()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.procs = append(c.procs, p)
	return nil
}

func nodeName(i int) string { return "node" + strconv.Itoa(i) }

// kill sends SIGKILL to the server spawned under nodeName(i).
func (c *cluster) kill(i int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.procs {
		if p.name == nodeName(i) {
			p.kill()
			return nil
		}
	}
	return fmt.Errorf("no server %d", i)
}

func (c *cluster) killAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.procs {
		p.kill()
	}
}

func (c *cluster) close() {
	c.killAll()
	if err := os.RemoveAll(c.dir); err != nil {
		fmt.Fprintln(os.Stderr, "peerbench:", err)
	}
}

// usage sums CPU time since start and peak resident memory over all servers.
func (c *cluster) usage() (sum usage) {
	if c.beforeUsage != nil {
		c.beforeUsage()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.procs {
		p.sample()
		sum.cpuSeconds += p.last.cpuSeconds
		sum.peakRSSMiB += p.last.peakRSSMiB
	}
	return sum
}

func (c *cluster) printLogTails(w io.Writer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.procs {
		if b, _ := os.ReadFile(c.path(p.name + ".log")); len(b) > 0 {
			fmt.Fprintf(w, "--- %s\n%s\n", p.name, b[max(0, len(b)-1000):])
		}
	}
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) kill() {
	if !p.running() {
		return
	}
	p.sample()
	p.killed.Store(true)
	// A server leads its own process group, but a server's child may not.
	if syscall.Kill(-p.pid, syscall.SIGKILL) != nil {
		_ = syscall.Kill(p.pid, syscall.SIGKILL)
	}
	select {
	case <-p.exited:
	case <-time.After(10 * time.Second):
		fmt.Fprintf(os.Stderr, "peerbench: %s (pid %d) is slow to exit\n", p.name, p.pid)
	}
}

func (p *process) sample() {
	if !p.running() {
		return
	}
	if u, err := readUsage(p.pid); err == nil {
		p.last = u
	}
}

func readUsage(pid int) (usage, error) {
	stat, err1 := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	status, err2 := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err := errors.Join(err1, err2); err != nil {
		return usage{}, err
	}
	// Fields 14 and 15 are user and system time; field 3 follows the name.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var user, sys, kib float64
	_, err := fmt.Sscan(fields[11]+" "+fields[12]+" "+peak, &user, &sys, &kib)
	return usage{(user + sys) / ticksPerSecond, kib / 1024}, err
}

// machineCPU returns the seconds for which any core was busy or stolen.
func machineCPU() float64 {
	stat, _ := os.ReadFile("/proc/stat")
	var user, nice, sys, idle, iowait, irq, softirq, steal float64
	if _, err := fmt.Sscanf(string(stat), "cpu %f %f %f %f %f %f %f %f", &user, &nice, &sys, &idle, &iowait, &irq, &softirq, &steal); err != nil {
		return 0
	}
	return (user + nice + sys + irq + softirq + steal) / ticksPerSecond
}

// waitListening waits until a server accepts connections on port.
func waitListening(ctx context.Context, port int) error {
	return poll(ctx, time.Minute, func() error {
		conn, err := net.DialTimeout("tcp", loopback(port), time.Second)
		if err == nil {
			conn.Close()
		}
		return err
	})
}

// findGoBinary looks on PATH, then where "go install" puts programs.
func findGoBinary(name string) (string, error) {
	candidates := []string{name}
	if out, err := exec.Command("go", "env", "GOBIN", "GOPATH").Output(); err == nil {
		gobin, gopath, _ := strings.Cut(string(out), "\n")
		candidates = append(candidates, filepath.Join(gobin, name), filepath.Join(strings.TrimSpace(gopath), "bin", name))
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed: see README.md", name)
}
