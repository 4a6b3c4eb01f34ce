// Package devtest gives a test a cluster of real processes, run by `tocsin dev`.
//
//	cluster := devtest.Start(t, devtest.Options{})
//	cluster.MustRun("publish", "--service", "s", "--type", "ContextChange", "--value", "1")
//
// No process outlives the test, even if the test binary is killed. If the test fails, the logs are printed.
package devtest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/setup"
	"github.com/tocsin/tocsin/internal/health"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

// Patience bounds every wait. It is long, as the machine may be overloaded.
const Patience = 2 * time.Minute

// Options describe a cluster. The zero value has four brokers and no schedule.
type Options struct {
	Brokers int
	// Refresh is the value of --refresh.
	Refresh string
	// Flags are more flags for `tocsin dev`.
	Flags []string
}

// A Cluster runs until its test ends. Its methods fail the test, so call them from the test's goroutine.
type Cluster struct {
	Dir  string
	Port int
	// The paths of the files that `tocsin dev` wrote.
	ClusterFile, AdminKey, PublisherKey, CAFile string
	// Program is the binary that commands run from now on. It starts as [Binary].
	Program string
	// WorkDir, if set, is the folder that they run in, and Env is added to their environment.
	WorkDir string
	Env     []string

	t       testing.TB
	options Options
	// group is the process group of everything that the cluster starts.
	group     int
	refresher *Process
	logs      []string
}

// Start returns a cluster that is ready.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := Prepare(t, options)
	c.Restart()
	return c
}

// Prepare returns a cluster that has its ports, and whose folder is yet to be made.
func Prepare(t testing.TB, options Options) *Cluster {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "dev")
	c := &Cluster{
		Dir: dir, Program: Binary(t), Port: Ports(t), t: t, options: options,
		ClusterFile: filepath.Join(dir, setup.ClusterFile), CAFile: filepath.Join(dir, setup.CAFile),
		AdminKey: filepath.Join(dir, setup.AdminKeyFile), PublisherKey: filepath.Join(dir, setup.PublisherFile),
	}
	c.startWatchdog()
	return c
}

var readyLine = regexp.MustCompile(`(?m)^ready.*\n`)

// Restart runs `tocsin dev` again on the same folder, which also starts the brokers that are down, and waits until it is ready.
func (c *Cluster) Restart() {
	c.t.Helper()
	c.refresher = c.Spawn(append([]string{
		"dev", "--verbose", "--dir", c.Dir, "--port", strconv.Itoa(c.Port),
		"--brokers", strconv.Itoa(cmp.Or(c.options.Brokers, 4)), "--refresh", cmp.Or(c.options.Refresh, "off"),
	}, c.options.Flags...)...)
	c.Eventually("dev is ready", func() bool {
		if c.refresher.Ended() {
			c.t.Fatalf("dev ended before it was ready:\n%s", c.refresher.Output())
		}
		return readyLine.MatchString(c.refresher.Output())
	})
}

// Dev returns the latest `tocsin dev` process.
func (c *Cluster) Dev() *Process { return c.refresher }

// KillRefresher kills `tocsin dev` alone. The brokers go on, and nothing replaces those that a test kills.
func (c *Cluster) KillRefresher() { c.refresher.Kill() }

// KillAll is `kill -9` of everything. Restart resumes.
func (c *Cluster) KillAll() {
	c.t.Helper()
	c.KillRefresher()
	running := c.Running()
	for _, server := range running {
		_ = syscall.Kill(server.PID, syscall.SIGKILL)
	}
	c.Eventually("the brokers have ended", func() bool { return len(c.Running()) == 0 })
}

// A Result is the end of one command.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Command returns a tocsin command whose environment names the cluster and the publisher's key.
func (c *Cluster) Command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, c.Program, args...)
	command.Dir = c.WorkDir
	command.Env = slices.Concat(os.Environ(), []string{"TOCSIN_CLUSTER=" + c.ClusterFile, "TOCSIN_KEY=" + c.PublisherKey}, c.Env)
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: c.group}
	return command
}

// Run runs a tocsin command to its end.
func (c *Cluster) Run(args ...string) Result {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	command := c.Command(ctx, args...)
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); ctx.Err() != nil || err != nil && !errors.As(err, new(*exec.ExitError)) {
		c.t.Fatalf("tocsin %s: %v\n%s", strings.Join(args, " "), cmp.Or(ctx.Err(), err), &stderr)
	}
	return Result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// MustRun returns the output of a tocsin command that must succeed. Publishing and subscribing are patient, unless args say otherwise.
func (c *Cluster) MustRun(args ...string) string {
	c.t.Helper()
	if args[0] == "publish" || args[0] == "subscribe" {
		args = slices.Concat(args[:1], []string{"--timeout", Patience.String()}, args[1:])
	}
	result := c.Run(args...)
	if result.Code != 0 {
		c.t.Fatalf("tocsin %s exited %d:\n%s%s", strings.Join(args, " "), result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// Status returns the output of `tocsin status --json`, healthy or not.
func (c *Cluster) Status() (summary health.Summary) {
	c.t.Helper()
	result := c.Run("status", "--json")
	if err := json.Unmarshal([]byte(result.Stdout), &summary); err != nil {
		c.t.Fatalf("status: %v\n%s", err, result.Stderr)
	}
	return summary
}

// Healthy waits until the cluster is healthy and the refresher has nothing in hand, and returns its status.
// The refresher's report follows a new roster by a moment, and until then does not say where the newcomer runs.
func (c *Cluster) Healthy() (summary health.Summary) {
	c.t.Helper()
	c.Eventually("the cluster is healthy", func() bool {
		summary = health.Summary{}
		result := c.Run("status", "--json")
		return result.Code == 0 && json.Unmarshal([]byte(result.Stdout), &summary) == nil && summary.Refresher.Activity == "" &&
			!slices.ContainsFunc(summary.Brokers, func(broker health.Broker) bool { return broker.PID == 0 || broker.Dir == "" })
	})
	return summary
}

// Refresh replaces the broker in a slot, and waits until the old one is deleted.
func (c *Cluster) Refresh(slot int) {
	c.t.Helper()
	c.MustRun("refresh", strconv.Itoa(slot), "--key", c.AdminKey)
}

// Client returns a patient client that is closed with the test. The key file may be "".
func (c *Cluster) Client(keyFile string) *client.Client {
	c.t.Helper()
	options := client.Options{Timeout: Patience}
	cluster, err := signing.LoadCluster(c.ClusterFile)
	if err == nil && keyFile != "" {
		options.Key, err = signing.LoadKey(keyFile)
	}
	testkit.Check(c.t, err)
	connection, err := client.New(cluster, options)
	testkit.Check(c.t, err)
	c.t.Cleanup(func() { connection.Close() })
	return connection
}

// Eventually waits for a condition. It rests for longer after a look that took long, as one that starts a program does.
func (c *Cluster) Eventually(what string, holds func() bool) {
	c.t.Helper()
	for began := time.Now(); ; {
		looked := time.Now()
		if holds() {
			return
		}
		if time.Since(began) > Patience {
			c.t.Fatalf("waited %v in vain until %s", Patience, what)
		}
		time.Sleep(min(5*time.Millisecond+time.Since(began)/10+3*time.Since(looked), 400*time.Millisecond))
	}
}
