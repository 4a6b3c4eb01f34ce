package outbound

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/gateway/internal/relay"
	"github.com/tocsin/tocsin/client/internal/jq"
	"github.com/tocsin/tocsin/internal/display"
	"github.com/tocsin/tocsin/internal/wait"
)

// SyslogSettings say how each delivery becomes one message of RFC 5424.
type SyslogSettings struct {
	// URL is tls://HOST, tcp://HOST or udp://HOST. Beyond loopback the last two need Cleartext.
	URL       string
	TLS       *tls.Config
	Cleartext bool
	// Facility is its number, and MaxBytes the longest message that the receiver takes whole.
	Facility, MaxBytes int
	Body               *jq.Program
}

type syslogSender struct {
	SyslogSettings
	server     endpoint
	host       string
	connection net.Conn
	// hungUp is closed when the receiver has ended the connection.
	hungUp chan struct{}
}

// NewSyslog checks the settings, and connects to nothing yet.
func NewSyslog(settings SyslogSettings) (relay.Destination, error) {
	server, err := parseEndpoint(settings.URL, settings.TLS, map[string]string{"tls": "6514", "tcp": "514", "udp": "514"})
	if err == nil && server.scheme != "tls" && !server.loopback && !settings.Cleartext {
		err = errors.New("alerts would cross the network in clear: use tls://, or say cleartext: true")
	}
	host, _ := os.Hostname()
	if host == "" || strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' }) {
		host = "-"
	}
	return &syslogSender{SyslogSettings: settings, server: server, host: host}, err
}

// severity is critical, error or warning for a threat, by its level, and notice for all else.
func severity(n client.Notification) int {
	switch level, _ := n.Value.Number(); {
	case n.Type != client.ThreatLevelChange || level == 0:
		return 5
	case level >= 0.9:
		return 2
	case level >= 0.5:
		return 3
	default:
		return 4
	}
}

func (s *syslogSender) Send(ctx context.Context, deliveries []client.Delivery) (int, error) {
	delivery := deliveries[0]
	body, err := render(s.Body, delivery)
	if err != nil {
		return 0, err
	} else if body == nil {
		return 1, nil
	}
	if text, isText := unquote(body); isText {
		// Receivers write a message as a line of a log, so it must not hold another.
		body = []byte(display.Printable(string(text)))
	}
	message := fmt.Appendf(nil, "<%d>1 %s %s tocsin - - - %s", s.Facility*8+severity(delivery.Notification),
		delivery.Time.Format("2006-01-02T15:04:05.000000Z07:00"), s.host, body)
	if len(message) > s.MaxBytes {
		return 0, relay.Undeliverable(fmt.Errorf("the message takes %d bytes, and max_bytes is %d", len(message), s.MaxBytes))
	}
	if s.server.scheme != "udp" {
		message = fmt.Appendf(nil, "%d %s", len(message), message)
	}
	if err := s.connect(ctx); err != nil {
		return 0, err
	}
	defer bound(ctx, s.connection)()
	if _, err := s.connection.Write(message); err != nil {
		s.Close()
		return 0, err
	}
	return 1, nil
}

// connect replaces a connection that the receiver has ended. Syslog acknowledges nothing, so a write to one would be lost unseen.
func (s *syslogSender) connect(ctx context.Context) error {
	if wait.Closed(s.hungUp) {
		s.Close()
	}
	if s.connection != nil {
		return nil
	}
	connection, err := s.server.dial(ctx, strings.Replace(s.server.scheme, "tls", "tcp", 1), s.server.scheme == "tls")
	if err != nil {
		return err
	}
	hungUp := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, connection)
		close(hungUp)
	}()
	s.connection, s.hungUp = connection, hungUp
	return nil
}

func (s *syslogSender) Close() {
	if s.connection != nil {
		_ = s.connection.Close()
		<-s.hungUp
		s.connection, s.hungUp = nil, nil
	}
}
