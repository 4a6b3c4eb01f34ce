package wire

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/credentials"

	"github.com/tocsin/tocsin/internal/testkit"
)

// A patientConn counts its writes, and waits for its reader for ever.
type patientConn struct {
	net.Conn
	writes atomic.Int64
}

func (c *patientConn) Write(data []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(data)
}

func (c *patientConn) SetWriteDeadline(time.Time) error { return nil }

func gatheringPair(t *testing.T) (writer net.Conn, below *patientConn, reader *tls.Conn) {
	public, private, err := ed25519.GenerateKey(nil)
	testkit.Check(t, err)
	certificate, err := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), public, private)
	testkit.Check(t, err)
	near, far := net.Pipe()
	t.Cleanup(func() { far.Close() })
	below = &patientConn{Conn: near}
	reader = tls.Server(far, &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}}, NextProtos: []string{"h2"}, SessionTicketsDisabled: true,
	})
	go reader.Handshake() //nolint:errcheck // The other side reports a failure.
	writer, _, err = gathering{credentials.NewTLS(&tls.Config{InsecureSkipVerify: true})}.ClientHandshake(t.Context(), "peer", below)
	testkit.Check(t, err)
	return writer, below, reader
}

func TestEachWriteArrivesWholeInOneSystemCall(t *testing.T) {
	writer, below, reader := gatheringPair(t)
	for _, size := range []int{8 * recordBytes, 1, recordBytes + 1} {
		sent, got, before := make([]byte, size), make([]byte, size), below.writes.Load()
		rand.Read(sent)
		go writer.Write(sent) //nolint:errcheck // The reader reports a failure.
		if _, err := io.ReadFull(reader, got); err != nil || !bytes.Equal(got, sent) || below.writes.Load() != before+1 {
			t.Fatalf("%d bytes took %d writes: %v", size, below.writes.Load()-before, err)
		}
	}
}

func TestCloseBreaksOffAWriteThatNobodyReads(t *testing.T) {
	writer, _, reader := gatheringPair(t)
	failed := make(chan error, 1)
	go func() {
		_, err := writer.Write(make([]byte, 8*recordBytes))
		failed <- err
	}()
	testkit.Got(reader.NetConn().Read(make([]byte, 1)))(t)
	go writer.Close()
	select {
	case err := <-failed:
		if err == nil {
			t.Error("the write succeeded")
		}
	case <-time.After(time.Minute):
		t.Error("Close waits for the write")
	}
}
