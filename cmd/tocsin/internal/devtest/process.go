package devtest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/setup"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/local"
)

// shownLogBytes is how much of the end of each log a failed test prints.
const shownLogBytes = 8 << 10

// startWatchdog starts the leader of a new process group, which kills that group when its input closes:
// at the end of the test, or of the test binary. While it lives, the group's id cannot pass to another.
func (c *Cluster) startWatchdog() {
	c.t.Helper()
	watchdog := exec.Command("/bin/sh", "-c", `trap '' HUP; read line; kill -9 0`)
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := watchdog.StdinPipe()
	if err == nil {
		err = watchdog.Start()
	}
	testkit.Check(c.t, err)
	c.group = watchdog.Process.Pid
	c.t.Cleanup(func() {
		input.Close()
		_ = watchdog.Wait()
		if c.refresher != nil {
			<-c.refresher.ended
		}
		c.Eventually("the brokers have ended", func() bool { return len(c.Running()) == 0 })
		if c.t.Failed() {
			c.printLogs()
		}
	})
}

func (c *Cluster) printLogs() {
	brokers, _ := filepath.Glob(filepath.Join(c.Dir, setup.DevBrokersDir, "*", "broker.log"))
	for _, path := range append(c.logs, brokers...) {
		text, _ := os.ReadFile(path)
		c.t.Logf("---- %s\n%s", path, text[max(len(text)-shownLogBytes, 0):])
	}
}

// A Process is a tocsin command in the background.
type Process struct {
	command *exec.Cmd
	log     string
	ended   chan struct{}
}

// Spawn starts a tocsin command, which ends with the test at the latest.
func (c *Cluster) Spawn(args ...string) *Process {
	c.t.Helper()
	log, err := os.CreateTemp(filepath.Dir(c.Dir), args[0]+"-*.log")
	testkit.Check(c.t, err)
	defer log.Close()
	p := &Process{c.Command(context.Background(), args...), log.Name(), make(chan struct{})}
	p.command.Stdout, p.command.Stderr = log, log
	testkit.Check(c.t, p.command.Start())
	c.logs = append(c.logs, p.log)
	go func() {
		_ = p.command.Wait()
		close(p.ended)
	}()
	return p
}

// PID returns the process's id.
func (p *Process) PID() int { return p.command.Process.Pid }

// Output returns what it has written so far to stdout and stderr.
func (p *Process) Output() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

// Ended reports whether it has ended.
func (p *Process) Ended() bool { return wait.Closed(p.ended) }

// Kill is `kill -9`, and waits.
func (p *Process) Kill() { p.End(syscall.SIGKILL) }

// End sends a signal and returns the exit status. It kills a process that outlasts Patience.
func (p *Process) End(signal os.Signal) int {
	_ = p.command.Process.Signal(signal)
	defer time.AfterFunc(Patience, func() { _ = p.command.Process.Kill() }).Stop()
	<-p.ended
	return p.command.ProcessState.ExitCode()
}

// Servers returns every broker that has a folder, member or not.
func (c *Cluster) Servers() []cloud.Server {
	c.t.Helper()
	processes, err := local.New(local.Config{Dir: filepath.Join(c.Dir, setup.DevBrokersDir), Port: c.Port})
	testkit.Check(c.t, err)
	servers, err := processes.List(context.Background())
	testkit.Check(c.t, err)
	return servers
}

// Running returns the brokers whose processes are alive.
func (c *Cluster) Running() (running []cloud.Server) {
	c.t.Helper()
	c.Eventually("every broker has noted its pid", func() bool {
		running = slices.DeleteFunc(c.Servers(), func(server cloud.Server) bool { return server.State != cloud.Running })
		return !slices.ContainsFunc(running, func(server cloud.Server) bool { return server.PID == 0 })
	})
	return running
}

// Broker returns the one that was last given a slot's address. It works without a quorum or a refresher.
func (c *Cluster) Broker(slot int) cloud.Server {
	c.t.Helper()
	servers := c.Servers()
	i := slices.IndexFunc(servers, func(server cloud.Server) bool { return server.Slot == slot && server.HoldsAddress })
	if i < 0 {
		c.t.Fatalf("no broker has the address of slot %d", slot)
	}
	return servers[i]
}

// Signal sends a signal, such as SIGSTOP, to the broker in a slot.
func (c *Cluster) Signal(slot int, signal syscall.Signal) {
	c.t.Helper()
	server := c.Broker(slot)
	if server.PID == 0 {
		c.t.Fatalf("the broker in slot %d does not run", slot)
	}
	testkit.Check(c.t, syscall.Kill(server.PID, signal))
}

// KillBroker is `kill -9` of the broker in a slot, and waits. Unless the refresher is killed first, it replaces the broker.
func (c *Cluster) KillBroker(slot int) {
	c.t.Helper()
	victim := c.Broker(slot).Instance
	c.Signal(slot, syscall.SIGKILL)
	c.Eventually(victim+" has ended", func() bool {
		return !slices.ContainsFunc(c.Running(), func(server cloud.Server) bool { return server.Instance == victim })
	})
}

// StartNode runs a broker on the files in a server's folder, or a copy of them.
func (c *Cluster) StartNode(dir string) *Process {
	c.t.Helper()
	return c.Spawn("node", "--config", filepath.Join(dir, "broker.json"), "--dir", filepath.Join(dir, "data"))
}

// Logged reports whether the latest `tocsin dev` has written the text.
func (c *Cluster) Logged(text string) bool { return strings.Contains(c.refresher.Output(), text) }
