package gateway_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/gateway"
)

func TestTopicsAreReversible(t *testing.T) {
	name := rapid.StringOf(rapid.OneOf(rapid.SampledFrom([]rune("/+#%$\x00\u0085\uffff 2F")), rapid.Rune()))
	rapid.Check(t, func(t *rapid.T) {
		n := client.Notification{Channel: "$" + name.Draw(t, "channel"), Service: name.Draw(t, "service"), Type: name.Draw(t, "type"), Subtype: name.Draw(t, "subtype")}
		topic := gateway.MQTTTopic("tocsin", n)
		levels := strings.Split(topic, "/")
		for i := range levels {
			levels[i], _ = url.PathUnescape(levels[i])
		}
		if strings.ContainsAny(topic, "+#$\x00\u0085\uffff") || !slices.Equal(levels, []string{"tocsin", n.Channel, n.Service, n.Type, n.Subtype}) {
			t.Fatalf("%q became %q", topic, levels)
		}
	})
}

// mosquitto is a real broker on loopback, with TLS, a password and persistence.
type mosquitto struct {
	t            *testing.T
	config, port string
	certificate  certificate
	process      *exec.Cmd
}

func newMosquitto(t *testing.T) *mosquitto {
	dir := t.TempDir()
	m := &mosquitto{t: t, config: filepath.Join(dir, "mosquitto.conf"), certificate: newCertificate(t)}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	_, m.port, _ = net.SplitHostPort(free.Addr().String())
	check(t, free.Close())
	me, err := user.Current()
	check(t, err)
	check(t, exec.Command(program(t, "mosquitto_passwd"), "-c", "-b", filepath.Join(dir, "passwords"), "user", "password").Run())
	check(t, os.WriteFile(m.config, fmt.Appendf(nil, "user %s\npersistence true\npersistence_location %s/\npassword_file %[2]s/passwords\n"+
		"listener %s 127.0.0.1\ncertfile %s\nkeyfile %s\n", me.Username, dir, m.port, m.certificate.certFile, m.certificate.keyFile), 0o600))
	t.Cleanup(m.stop)
	m.start()
	return m
}

func (m *mosquitto) start() {
	m.process = exec.Command(program(m.t, "mosquitto", "/usr/sbin/mosquitto"), "-c", m.config)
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
	if !receive(m.t, running) {
		m.t.Fatal("Mosquitto did not start")
	}
}

func (m *mosquitto) stop() {
	if m.process != nil && m.process.Process != nil {
		_ = m.process.Process.Signal(syscall.SIGTERM)
		_ = m.process.Wait()
	}
	m.process = nil
}

func (m *mosquitto) subscriber(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, program(m.t, "mosquitto_sub"), append([]string{
		"-h", "127.0.0.1", "-p", m.port, "--cafile", m.certificate.certFile, "-u", "user", "-P", "password", "-q", "1",
	}, args...)...)
}

func (m *mosquitto) awaitStatus(want string) {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), patience)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if got, _ := m.subscriber(ctx, "-t", "tocsin/$status/phones", "-C", "1").Output(); string(got) == want+"\n" {
			return
		}
	}
	m.t.Fatalf("the status never became %s", want)
}

func (m *mosquitto) bridge() gateway.MQTT {
	return gateway.MQTT{Name: "phones", URL: "mqtts://127.0.0.1:" + m.port, TLS: m.certificate.client, Username: "user", Password: "password"}
}

func TestMosquittoDeviceThatWasOfflineMissesNothing(t *testing.T) {
	t.Parallel()
	m := newMosquitto(t)
	options := gateway.Options{MQTT: []gateway.MQTT{m.bridge()}, StateDir: t.TempDir()}
	s := startSite(t, options)
	s.cluster.StopRefresher()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	const service, level = "https://maps.example/a+b#c", "tocsin/pub/https:%2F%2Fmaps.example%2Fa%2Bb%23c/"
	device := []string{"-i", "phone", "-c", "-t", level + "#"}
	check(t, m.subscriber(ctx, append(device, "-E")...).Run())
	m.awaitStatus("live")

	s.publish(threat(service, "", 1), threat("https://maps.example/a", "another service", 1), threat(service, "nul\x00 50% né\uffff", 1))
	m.stop()
	s.publish(threat(service, "while Mosquitto was down", 1))
	m.start()
	m.awaitStatus("live")
	check(t, s.Close())
	m.awaitStatus("offline")
	s.publish(threat(service, "while the gateway was down", 0))
	s.start(options)
	m.awaitStatus("live")

	returned := m.subscriber(ctx, append(device, "-F", "%q\t%t\t%p")...)
	output, err := returned.StdoutPipe()
	check(t, err)
	check(t, returned.Start())
	defer func() { _, _ = returned.Process.Kill(), returned.Wait() }()
	var got []string
	for lines, last := bufio.NewScanner(output), uint64(0); last < 5 && lines.Scan(); {
		parts := strings.SplitN(lines.Text(), "\t", 3)
		var delivery client.Delivery
		check(t, json.Unmarshal([]byte(parts[2]), &delivery))
		// QoS 1 may repeat, and a device drops repeats by offset.
		if delivery.Offset > last {
			last, got = delivery.Offset, append(got, fmt.Sprint(parts[0], " ", strings.TrimPrefix(parts[1], level), " ", delivery.Value))
		}
	}
	if want := []string{
		"1 ThreatLevelChange/ 1", "1 ThreatLevelChange/nul%00 50%25 né%EF%BF%BF 1",
		"1 ThreatLevelChange/while Mosquitto was down 1", "1 ThreatLevelChange/while the gateway was down 0",
	}; !slices.Equal(got, want) {
		t.Fatalf("the device got %q", got)
	}

	s.cluster.Crash(1)
	s.cluster.Crash(2)
	m.awaitStatus("stale")
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestMosquittoWithAnUntrustedCertificateIsRefused(t *testing.T) {
	t.Parallel()
	bridge, log := newMosquitto(t).bridge(), make(logLines, 10)
	bridge.TLS = newCertificate(t).client
	startSite(t, gateway.Options{MQTT: []gateway.MQTT{bridge}, Logger: slog.New(slog.NewTextHandler(log, nil))})
	if line := receive(t, log); !strings.Contains(line, "x509") {
		t.Fatal(line)
	}
}
