package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	paho "github.com/eclipse/paho.mqtt.golang"

	"github.com/tocsin/tocsin/client"
)

const (
	atLeastOnce = 1
	mqttTimeout = 30 * time.Second
	// mqttGoodbye is how long a bridge that is closing waits to say so.
	mqttGoodbye = time.Second
)

// MQTT is a bridge that publishes each delivery as JSON to an MQTT broker, with QoS 1, under [MQTTTopic].
// It keeps "live", "stale" or "offline" retained at PREFIX/$status/NAME, so that devices can tell silence from failure.
type MQTT struct {
	// Name is what its place is saved under.
	Name  string
	Query client.Query
	// URL is mqtts://HOST or mqtts://HOST:PORT.
	URL string
	// TLS replaces the system's trust in certificates, and may hold the bridge's own.
	TLS                *tls.Config
	Username, Password string
	// ClientID is "tocsin-NAME" by default.
	ClientID string
	// Prefix starts every topic. It is "tocsin" by default.
	Prefix string
	// Retain asks the broker to keep the last notification of each topic for new subscribers.
	Retain bool
}

// MQTTTopic returns PREFIX/CHANNEL/SERVICE/TYPE/SUBTYPE. In the four names, "%", "/", "+", "#", "$" and what
// MQTT brokers refuse (controls and non-characters) are percent-encoded, so any URL decoder reverses each.
func MQTTTopic(prefix string, n client.Notification) string {
	var topic strings.Builder
	topic.WriteString(prefix)
	for _, name := range []string{cmp.Or(n.Channel, client.DefaultChannel), n.Service, n.Type, n.Subtype} {
		topic.WriteByte('/')
		for _, r := range name {
			if !strings.ContainsRune("%/+#$", r) && !refusedByMQTT(r) {
				topic.WriteRune(r)
				continue
			}
			for _, c := range []byte(string(r)) {
				fmt.Fprintf(&topic, "%%%02X", c)
			}
		}
	}
	return topic.String()
}

func refusedByMQTT(r rune) bool {
	return unicode.IsControl(r) || unicode.Is(unicode.Noncharacter_Code_Point, r)
}

func (m MQTT) describe() (string, client.Query) { return m.Name, m.Query }

func (m MQTT) runner(r *relay) (func(context.Context), error) {
	broker, err := url.Parse(m.URL)
	if err != nil || !slices.Contains([]string{"mqtts", "ssl", "tls"}, broker.Scheme) || broker.Hostname() == "" || broker.User != nil {
		return nil, errors.New("the url must be mqtts://HOST or mqtts://HOST:PORT, since the bridge speaks only TLS")
	}
	m.URL = "mqtts://" + net.JoinHostPort(broker.Hostname(), cmp.Or(broker.Port(), "8883"))
	m.Prefix, m.ClientID = cmp.Or(strings.TrimSuffix(m.Prefix, "/"), "tocsin"), cmp.Or(m.ClientID, "tocsin-"+m.Name)
	if strings.ContainsAny(m.Prefix, "+#$") || strings.ContainsFunc(m.Prefix, refusedByMQTT) || len(m.Prefix) > 256 {
		return nil, errors.New("the prefix is at most 256 bytes, with no +, #, $ or control character")
	}
	return func(ctx context.Context) { r.persist(ctx, func() error { return m.session(ctx, r) }) }, nil
}

// session lasts for one connection. The next starts from the relay's place, so paho need remember nothing.
func (m MQTT) session(ctx context.Context, r *relay) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	statusTopic := m.Prefix + "/$status/" + m.Name
	connection := paho.NewClient(paho.NewClientOptions().
		AddBroker(m.URL).SetTLSConfig(m.TLS).SetClientID(m.ClientID).SetUsername(m.Username).SetPassword(m.Password).
		SetProtocolVersion(4).SetAutoReconnect(false).SetConnectTimeout(mqttTimeout).SetWriteTimeout(mqttTimeout).
		SetWill(statusTopic, "offline", atLeastOnce, true).
		SetConnectionLostHandler(func(_ paho.Client, err error) { cancel(fmt.Errorf("lost the MQTT broker: %w", err)) }))
	defer func() {
		if connection.IsConnectionOpen() {
			connection.Publish(statusTopic, atLeastOnce, true, "offline").WaitTimeout(mqttGoodbye)
		}
		connection.Disconnect(0)
	}()
	if err := await(ctx, connection.Connect()); err != nil {
		return fmt.Errorf("connecting to %s: %w", m.URL, err)
	}
	r.logger.Info("connected", "broker", m.URL)
	announced := ""
	err := r.follow(ctx, func(feed *feed, found news) error {
		if status := map[bool]string{false: "live", true: "stale"}[feed.Stale()]; status != announced {
			if err := await(ctx, connection.Publish(statusTopic, atLeastOnce, true, status)); err != nil {
				return err
			}
			announced = status
		}
		return m.forward(ctx, connection, r, found.deliveries)
	})
	return cmp.Or(context.Cause(ctx), err)
}

// mqttWindow is within the 20 unacknowledged messages that Mosquitto allows by default.
const mqttWindow = 16

func (m MQTT) forward(ctx context.Context, connection paho.Client, r *relay, deliveries []client.Delivery) error {
	for window := range slices.Chunk(deliveries, mqttWindow) {
		tokens := make([]paho.Token, len(window))
		for i, delivery := range window {
			body, err := delivery.MarshalJSON()
			if err != nil {
				return err
			}
			tokens[i] = connection.Publish(MQTTTopic(m.Prefix, delivery.Notification), atLeastOnce, m.Retain, body)
		}
		for i, token := range tokens {
			if err := await(ctx, token); err != nil {
				return err
			}
			r.advance(window[i].Cursor, saveEvery)
		}
	}
	return nil
}

func await(ctx context.Context, token paho.Token) error {
	select {
	case <-token.Done():
		return token.Error()
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(mqttTimeout):
		return errors.New("the MQTT broker does not answer")
	}
}
