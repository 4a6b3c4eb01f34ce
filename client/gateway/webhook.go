package gateway

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tocsin/tocsin/client"
)

const (
	webhookTimeout = 15 * time.Second
	// unacceptableAttempts is how often a notification is offered to a receiver that calls it bad.
	unacceptableAttempts = 3
	maxRetryAfter        = 10 * time.Minute
	minSecretBytes       = 24
)

// unacceptable are the statuses that blame the notification. Any other failure is the receiver's, and may pass.
var unacceptable = []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}

// A Webhook is sent each delivery as JSON, in order and at least once, signed as Standard Webhooks describes.
type Webhook struct {
	// Name is what its place is saved under.
	Name  string
	Query client.Query
	// URL must be https, unless it is on loopback.
	URL string
	// Secret is "whsec_" and then at least 24 random bytes in base64. The prefix may be left out.
	Secret string
	// TLS replaces the system's trust in certificates.
	TLS *tls.Config
}

func (w Webhook) describe() (string, client.Query) { return w.Name, w.Query }

func (w Webhook) runner(r *relay) (func(context.Context), error) {
	target, err := url.Parse(w.URL)
	if err != nil || target.Host == "" || target.Scheme != "https" && (target.Scheme != "http" || !isLoopback(target.Hostname())) {
		return nil, errors.New("the url must start with https://, or with http:// on loopback")
	}
	secret, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(w.Secret, "whsec_"))
	if err != nil || len(secret) < minSecretBytes {
		return nil, fmt.Errorf("the secret must be at least %d bytes in base64, such as `openssl rand -base64 32` prints", minSecretBytes)
	}
	sender := &webhookSender{relay: r, url: w.URL, secret: secret, http: &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: w.TLS, IdleConnTimeout: time.Minute},
		Timeout:   webhookTimeout,
		// A redirect would send the alert where the operator never said.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	return sender.run, nil
}

func isLoopback(host string) bool {
	address, _ := netip.ParseAddr(host)
	return address.IsLoopback() || strings.EqualFold(host, "localhost")
}

type webhookSender struct {
	*relay
	url    string
	secret []byte
	http   *http.Client
}

func (s *webhookSender) run(ctx context.Context) {
	defer s.http.CloseIdleConnections()
	s.persist(ctx, func() error {
		return s.follow(ctx, func(_ *feed, found news) error {
			for _, delivery := range found.deliveries {
				if err := s.deliver(ctx, delivery); err != nil {
					return err
				}
				s.advance(delivery.Cursor, saveEvery)
			}
			return nil
		})
	})
}

func (s *webhookSender) deliver(ctx context.Context, delivery client.Delivery) error {
	body, err := delivery.MarshalJSON()
	if err != nil {
		return err
	}
	var pause backoff
	for refusals := 0; ; {
		status, retryAfter, err := s.post(ctx, delivery.Cursor.String(), body)
		if err == nil || ctx.Err() != nil {
			return err
		}
		if slices.Contains(unacceptable, status) {
			refusals++
		}
		// With nowhere to set it aside, it is never given up.
		if refusals >= unacceptableAttempts && s.path != "" {
			s.logger.Error("the receiver will not take a notification, so it is set aside", "offset", delivery.Offset, "status", status, "file", s.path+".failed.jsonl")
			return writeSynced(s.path+".failed.jsonl", os.O_APPEND, body)
		}
		s.logger.Warn("will try again", "offset", delivery.Offset, "error", err)
		if !pause.wait(ctx, retryAfter) {
			return ctx.Err()
		}
	}
}

func (s *webhookSender) post(ctx context.Context, id string, body []byte) (status int, retryAfter time.Duration, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return 0, 0, err
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "tocsin-gateway")
	request.Header.Set("Webhook-Id", id)
	request.Header.Set("Webhook-Timestamp", timestamp)
	request.Header.Set("Webhook-Signature", webhookSignature(s.secret, id, timestamp, body))
	response, err := s.http.Do(request)
	if withURL := (*url.Error)(nil); errors.As(err, &withURL) {
		// The URL is often a secret itself, so it stays out of the log.
		return 0, 0, withURL.Err
	} else if err != nil {
		return 0, 0, err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10)
	if response.StatusCode/100 == 2 {
		return response.StatusCode, 0, nil
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 31)
	return response.StatusCode, min(time.Duration(seconds)*time.Second, maxRetryAfter), fmt.Errorf("the receiver answered %d", response.StatusCode)
}

func webhookSignature(secret []byte, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, secret)
	fmt.Fprintf(mac, "%s.%s.%s", id, timestamp, body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}
