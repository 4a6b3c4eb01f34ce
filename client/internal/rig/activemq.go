package rig

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
)

// activeMQPath is Debian's ActiveMQ, with the library that its MQTT connector needs and its package leaves out.
const activeMQPath = "/usr/share/activemq/lib/*:/usr/share/activemq/lib/optional/*:/usr/share/java/mqtt-client.jar"

// ActiveMQ is a real broker on loopback, with MQTT over TLS and plain STOMP. It keeps nothing on disk.
type ActiveMQ struct {
	MQTTURL, STOMPPort string
	Certificate        Certificate
}

// StartActiveMQ runs one until the test ends.
func StartActiveMQ(t *testing.T) ActiveMQ {
	testkit.Program(t, "activemq")
	dir, certificate := t.TempDir(), NewCertificate(t)
	keys := filepath.Join(dir, "keys.p12")
	check(t, exec.Command(testkit.Program(t, "openssl"), "pkcs12", "-export", "-in", certificate.CertFile, "-inkey", certificate.KeyFile, "-out", keys, "-passout", "pass:password").Run())
	mqtt, stomp := freePort(t), freePort(t)
	broker := exec.CommandContext(t.Context(), testkit.Program(t, "java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m", "-cp", activeMQPath,
		"-Djavax.net.ssl.keyStore="+keys, "-Djavax.net.ssl.keyStorePassword=password", "org.apache.activemq.console.command.ShellCommand", "start",
		fmt.Sprintf("broker:(mqtt+ssl://127.0.0.1:%s,stomp://127.0.0.1:%s)?persistent=false&useJmx=false", mqtt, stomp))
	broker.Dir, broker.Stdout, broker.Stderr = dir, t.Output(), t.Output()
	check(t, broker.Start())
	ended := make(chan struct{})
	go func() { _ = broker.Wait(); close(ended) }()
	t.Cleanup(func() { <-ended })
	for deadline := time.After(Patience); ; {
		if connection, err := net.Dial("tcp", "127.0.0.1:"+stomp); err == nil {
			connection.Close()
			return ActiveMQ{"mqtts://127.0.0.1:" + mqtt, stomp, certificate}
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ended:
			t.Fatal("ActiveMQ ended")
		case <-deadline:
			t.Fatal("ActiveMQ did not start")
		}
	}
}

// stompReader prints the destination and the body of each message.
const stompReader = `
import signal, sys, stomp
class Printer(stomp.ConnectionListener):
    def on_receipt(self, frame): print("subscribed", flush=True)
    def on_message(self, frame): print(frame.headers["destination"], frame.body, flush=True)
connection = stomp.Connection([("127.0.0.1", int(sys.argv[1]))])
connection.set_listener("", Printer())
connection.connect(wait=True)
connection.subscribe(sys.argv[2], id="1", receipt="1")
signal.pause()
`

// Subscribe starts Debian's stomp.py on a destination, and returns its lines once the broker has confirmed the subscription.
func (a ActiveMQ) Subscribe(t *testing.T, destination string) <-chan string {
	reader := exec.CommandContext(t.Context(), testkit.Program(t, "/usr/bin/python3"), "-c", stompReader, a.STOMPPort, destination)
	reader.Stderr = os.Stderr
	output, err := reader.StdoutPipe()
	check(t, err)
	check(t, reader.Start())
	t.Cleanup(func() { _ = reader.Wait() })
	scanner, lines := bufio.NewScanner(output), make(chan string, 100)
	if !scanner.Scan() || !strings.HasPrefix(scanner.Text(), "subscribed") {
		t.Fatal("the STOMP client did not subscribe")
	}
	go func() {
		for scanner.Scan() {
			lines <- scanner.Text()
		}
	}()
	return lines
}

func freePort(t *testing.T) string { return strings.TrimPrefix(testkit.FreeAddress(t), "127.0.0.1:") }
