package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
)

// A crowd is callers who send a request, or a part of one, and never read the answer.
type crowd struct {
	t       *testing.T
	address string
	writers sync.WaitGroup
}

func (c *crowd) send(callers int, request string) {
	// Small buffers and segments leave the gateway holding what the kernel would otherwise take off it.
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(socket uintptr) {
			_ = syscall.SetsockoptInt(int(socket), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4096)
			_ = syscall.SetsockoptInt(int(socket), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1400)
		})
	}}
	bytes := []byte(request)
	for range callers {
		connection, err := dialer.Dial("tcp", c.address)
		storageCheck(c.t, err)
		context.AfterFunc(c.t.Context(), func() { connection.Close() })
		c.writers.Go(func() { _, _ = connection.Write(bytes) })
	}
}

func (c *crowd) get(callers int, path string) {
	c.send(callers, "GET "+path+" HTTP/1.1\r\nHost: localhost\r\n\r\n")
}

// post leaves out the last bytes of the body, if any are withheld.
func (c *crowd) post(callers int, path, mediaType, body string, withheld int) {
	c.send(callers, fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s", path, mediaType, len(body), body[:len(body)-withheld]))
}

// TestAGatewayAtAllItsLimits fills every kind of place, and the line for it, while ordinary callers come and go.
func TestAGatewayAtAllItsLimits(t *testing.T) {
	if os.Getenv("TOCSIN_TEST_FLOOD") == "" {
		t.Skip("it takes both processors for a minute: set TOCSIN_TEST_FLOOD=1")
	}
	c := devtest.Start(t, devtest.Options{})
	gateway, url := spawnGateway(t, c)
	publisher, published := c.Client(c.PublisherKey), 0
	publish := func(count, size int) {
		for range count {
			published++
			_, err := publisher.Publish(t.Context(), client.Notification{
				Service: "bulk", Type: client.ContextChange, Subtype: strconv.Itoa(published), Value: client.Text(strings.Repeat("x", size)),
			})
			storageCheck(t, err)
		}
	}
	publish(80, 250_000)
	call := func(method, path, body string) (*http.Response, error) {
		request, err := http.NewRequestWithContext(t.Context(), method, url+path, strings.NewReader(body))
		storageCheck(t, err)
		return (&http.Client{Timeout: 2 * devtest.Patience}).Do(request)
	}
	// An ordinary caller obeys a 429, as the manual tells it to.
	var turnedAway int
	served := func(method, path, body string) io.ReadCloser {
		t.Helper()
		for deadline := time.Now().Add(devtest.Patience); ; turnedAway++ {
			response, err := call(method, path, body)
			if storageCheck(t, err); response.StatusCode == http.StatusOK {
				return response.Body
			}
			text, _ := io.ReadAll(response.Body)
			if response.Body.Close(); response.StatusCode != http.StatusTooManyRequests || time.Now().After(deadline) {
				t.Fatalf("%s %s: %s", method, path, text)
			}
		}
	}
	text := func(method, path, body string) string {
		answer := served(method, path, body)
		defer answer.Close()
		all, err := io.ReadAll(answer)
		storageCheck(t, err)
		return string(all)
	}
	stream := served("GET", "/v1/stream?service=ordinary", "")
	defer stream.Close()
	events := bufio.NewScanner(stream)

	var batch strings.Builder
	for i := range 16384 {
		fmt.Fprintf(&batch, `,{"specversion":"1.0","id":"%d","source":"s","type":"t","data":"%0400d"}`, i, i)
	}
	empties := strings.Repeat("{},", (8<<20-20)/3) + "{}]"
	flood := &crowd{t: t, address: strings.TrimPrefix(url, "http://")}
	t.Cleanup(flood.writers.Wait)
	flood.get(200, "/v1/stream?from=beginning")
	for open := 0; open < 1024; open += 64 {
		flood.get(64, "/v1/stream?service=bulk")
		text("GET", "/v1/status", "")
	}
	for round := range 3 {
		flood.get(64, "/v1/stream?from=beginning")
		flood.get(35, "/v1/notifications?limit=1000")
		flood.get(35, "/v1/latest")
		flood.post(512, "/v1/notifications", "application/json", strings.Repeat(" ", 32<<10), 1)
		flood.post(32, "/v1/notifications", "application/json", strings.Repeat(" ", 8<<20), 1)
		flood.post(16, "/v1/alertmanager", "application/json", `{"alerts":[`+empties+"}", 0)
		flood.post(16, "/v1/cloudevents", "application/cloudevents-batch+json", "["+empties, 0)
		flood.post(3, "/v1/cloudevents", "application/cloudevents-batch+json", "["+batch.String()[1:]+"]", 0)
		streams := regexp.MustCompile(`(?m)^tocsin_gateway_streams .*`).FindString(text("GET", "/metrics", ""))
		publish(2, 250_000)

		began, word := time.Now(), fmt.Sprint("round-", round)
		text("POST", "/v1/notifications", `{"service":"ordinary","type":"ContextChange","value":"`+word+`"}`)
		if page := text("GET", "/v1/notifications?service=ordinary", ""); !strings.Contains(page, word) {
			t.Errorf("history lacks %s: %s", word, page)
		}
		for !strings.Contains(events.Text(), word) {
			if !events.Scan() {
				t.Fatal("the ordinary stream ended:", events.Err())
			}
		}
		t.Logf("%s; publishing, a page and the event took %v; %d answers of 429 so far", streams, time.Since(began).Round(time.Millisecond), turnedAway)
	}
	served("GET", "/v1/stream?service=ordinary", "").Close()
	peak := storedPeakMiB(t, gateway.PID())
	if t.Logf("the gateway's peak was %.0f MiB", peak); peak >= 512 {
		t.Error("that is above 512 MiB")
	}
}
