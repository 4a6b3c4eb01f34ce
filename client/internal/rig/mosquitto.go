package rig

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
)

// The only account of a [Mosquitto].
const (
	MQTTUser     = "user"
	MQTTPassword = "password"
)

// Mosquitto is a real broker on loopback, with TLS, a password and persistence.
type Mosquitto struct {
	URL         string
	Certificate Certificate

	t            *testing.T
	config, port string
	process      *exec.Cmd
}

// StartMosquitto runs one until the test ends, with more lines of settings.
func StartMosquitto(t *testing.T, settings ...string) *Mosquitto {
	dir := t.TempDir()
	m := &Mosquitto{t: t, config: filepath.Join(dir, "mosquitto.conf"), Certificate: NewCertificate(t)}
	m.port = freePort(t)
	m.URL = "mqtts://127.0.0.1:" + m.port
	me, err := user.Current()
	check(t, err)
	check(t, exec.Command(testkit.Program(t, "mosquitto_passwd"), "-c", "-b", filepath.Join(dir, "passwords"), MQTTUser, MQTTPassword).Run())
	check(t, os.WriteFile(m.config, fmt.Appendf(nil, "user %s\npersistence true\npersistence_location %s/\npassword_file %[2]s/passwords\n"+
		"listener %s 127.0.0.1\ncertfile %s\nkeyfile %s\n%s\n", me.Username, dir, m.port, m.Certificate.CertFile, m.Certificate.KeyFile, strings.Join(settings, "\n")), 0o600))
	t.Cleanup(m.Stop)
	m.Start()
	return m
}

// Start undoes Stop.
func (m *Mosquitto) Start() {
	m.process = exec.Command(testkit.Program(m.t, "mosquitto", "/usr/sbin/mosquitto"), "-c", m.config)
	log, err := m.process.StderrPipe()
	check(m.t, err)
	check(m.t, m.process.Start())
	running := make(chan bool, 2)
	go func() {
		for lines := bufio.NewScanner(log); lines.Scan(); {
			if strings.HasSuffix(lines.Text(), " running") {
				running <- true
			}
		}
		running <- false
	}()
	if !<-running {
		m.t.Fatal("Mosquitto did not start")
	}
}

// Stop lets the broker save its sessions and exit.
func (m *Mosquitto) Stop() {
	if m.process != nil && m.process.Process != nil {
		_ = m.process.Process.Signal(syscall.SIGTERM)
		_ = m.process.Wait()
	}
	m.process = nil
}

// Subscriber returns mosquitto_sub with QoS 1 and the broker's address and account.
func (m *Mosquitto) Subscriber(ctx context.Context, args ...string) *exec.Cmd {
	return m.command(ctx, "mosquitto_sub", args)
}

// Publish runs mosquitto_pub likewise.
func (m *Mosquitto) Publish(args ...string) {
	m.t.Helper()
	check(m.t, m.command(m.t.Context(), "mosquitto_pub", args).Run())
}

func (m *Mosquitto) command(ctx context.Context, name string, args []string) *exec.Cmd {
	return exec.CommandContext(ctx, testkit.Program(m.t, name), append([]string{
		"-h", "127.0.0.1", "-p", m.port, "--cafile", m.Certificate.CertFile, "-u", MQTTUser, "-P", MQTTPassword, "-q", "1",
	}, args...)...)
}

// AwaitRetained waits until a topic holds a text.
func (m *Mosquitto) AwaitRetained(topic, want string) {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), Patience)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if got, _ := m.Subscriber(ctx, "-t", topic, "-C", "1").Output(); string(got) == want+"\n" {
			return
		}
	}
	m.t.Fatalf("%s never became %s", topic, want)
}
