package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"regexp"
	"sync"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/fileinput"
	"github.com/tocsin/tocsin/client/gateway/internal/feed"
	"github.com/tocsin/tocsin/internal/exactjson"
	"github.com/tocsin/tocsin/internal/textfile"
	"github.com/tocsin/tocsin/signing"
)

const maxBodyBytes = 8 << 20

type result struct {
	Outcome client.Outcome
	Offset  uint64
	Time    time.Time
	Receipt receipt
}

// MarshalJSON puts the receipt inside a string. As an object, callers' JSON tools would respell its numbers, and it would no longer verify.
func (r result) MarshalJSON() ([]byte, error) {
	proof, err := r.Receipt.MarshalText()
	var w exactjson.Writer
	w.AnyString("outcome", string(r.Outcome))
	if r.Offset > 0 {
		w.Count("offset", r.Offset)
	}
	w.Time("time", r.Time)
	w.String("receipt", string(proof))
	return w.Close(), err
}

// A receipt is made only as it is written, since it is many times larger than a small notification.
type receipt struct{ of *client.Result }

func (r receipt) MarshalText() ([]byte, error) {
	if r.of == nil {
		return nil, nil
	}
	made, err := r.of.Receipt()
	if err != nil {
		return nil, err
	}
	return made.MarshalJSON()
}

// A posting is a publishing call, read and checked.
type posting struct {
	parameters
	body     []byte
	channel  string
	receipts bool
}

func readPosting(w http.ResponseWriter, r *http.Request, receipts bool, extra ...string) (p posting, err error) {
	if p.parameters, err = readParameters(r, append(extra, "channel", "receipts")...); err != nil {
		return p, err
	}
	p.channel = p.Get("channel")
	if p.receipts, err = p.flag("receipts", receipts); err != nil {
		return p, err
	}
	p.body, err = readBody(w, r)
	return p, err
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, refusal(http.StatusUnsupportedMediaType, "", "the body must not be compressed")
	}
	controller := http.NewResponseController(w)
	_ = controller.SetReadDeadline(time.Now().Add(writePatience))
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	switch tooLarge := (*http.MaxBytesError)(nil); {
	case errors.As(err, &tooLarge):
		return nil, refusal(http.StatusRequestEntityTooLarge, "oversized", "the body is larger than the limit of %d bytes", tooLarge.Limit)
	case errors.Is(err, errBusy):
		return nil, err
	case err != nil:
		return nil, invalid("reading the body: %v", err)
	}
	_ = controller.SetReadDeadline(time.Time{})
	return text, nil
}

func (g *Gateway) postNotifications(w http.ResponseWriter, r *http.Request) error {
	p, err := readPosting(w, r, true)
	if err != nil {
		return err
	}
	format := fileinput.JSON
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType == "text/csv" {
		format = fileinput.CSV
	}
	notifications, err := decodeNotifications(p.body, format)
	if err != nil {
		return invalid("%v", err)
	}
	for i := range notifications {
		n := &notifications[i]
		if n.Channel = cmp.Or(n.Channel, p.channel); p.channel != "" && n.Channel != p.channel {
			return invalid("notification %d is for channel %.80q, but the URL says %.80q", i+1, n.Channel, p.channel)
		}
	}
	results, err := g.publish(r.Context(), notifications, p.receipts)
	return answer(w, results, err)
}

// maxRequestSize is the most that [feed.Size] can come to for notifications that fit one request.
const maxRequestSize = 5 * signing.MaxItemsBytes

// smallBodyReaders holds readers of JSON, since making one costs more than reading an alert. Each keeps its last body in memory.
var smallBodyReaders sync.Pool

// decodeNotifications reads a body as `tocsin publish --file` reads a file.
func decodeNotifications(body []byte, format fileinput.Format) (notifications []client.Notification, err error) {
	if len(bytes.TrimSpace(textfile.Decode(body))) == 0 {
		return nil, errors.New("the body is empty: send a JSON object, or an array of them")
	}
	var rows *fileinput.Reader
	if format == fileinput.JSON && len(body) <= smallBodyBytes {
		rows, _ = smallBodyReaders.Get().(*fileinput.Reader)
		defer func() { smallBodyReaders.Put(rows) }()
	}
	if rows != nil {
		rows.Reset(bytes.NewReader(body))
	} else if rows, err = fileinput.NewReader(bytes.NewReader(body), fileinput.Options{Format: format, NullValue: true}); err != nil {
		return nil, err
	}
	for size := 0; ; {
		row, err := rows.Next()
		if errors.Is(err, io.EOF) {
			return notifications, nil
		} else if err != nil {
			// The cure that a file's reader names is a flag, which a caller does not have.
			return nil, fmt.Errorf("notification %d: %s", len(notifications)+1, flagAdvice.ReplaceAllString(err.Error(), ""))
		}
		if size += feed.Size(row.Notification); len(notifications) == signing.MaxItems || size > maxRequestSize {
			return nil, fmt.Errorf("one request holds at most %d notifications and %d bytes", signing.MaxItems, signing.MaxItemsBytes)
		}
		notifications = append(notifications, row.Notification)
	}
}

var flagAdvice = regexp.MustCompile(`[:;] [^:;"]* --[a-z].*`)

// publish sends one request. A conflict shows only in its result.
func (g *Gateway) publish(ctx context.Context, notifications []client.Notification, receipts bool) ([]result, error) {
	if receipts && len(notifications) > smallReceipts {
		if err := callOf(ctx).enlarge(); err != nil {
			return nil, err
		}
	}
	outcomes, err := g.send(ctx, notifications)
	if err != nil {
		return nil, err
	}
	results := make([]result, len(outcomes))
	for i, outcome := range outcomes {
		if results[i] = (result{Outcome: outcome.Outcome, Offset: outcome.Offset, Time: outcome.Time}); receipts {
			results[i].Receipt.of = &outcomes[i]
		}
	}
	return results, nil
}

// send lets callers that bring one notification each share a signature, which costs far more than the rest of a call.
// The client still gets each of them a verdict of its own.
func (g *Gateway) send(ctx context.Context, notifications []client.Notification) ([]client.Result, error) {
	if len(notifications) != 1 {
		return g.client.PublishAll(ctx, notifications)
	}
	outcome, err := g.client.Publish(ctx, notifications[0])
	if outcome.Outcome == client.Conflict {
		err = nil
	}
	return []client.Result{outcome}, err
}

// publishInParts is for senders that cannot be asked for smaller batches. Their notifications
// have ids and are valid, so after a failure it is safe to send all of them again.
func (g *Gateway) publishInParts(ctx context.Context, notifications []client.Notification, p posting) ([]result, error) {
	results := []result{}
	for len(notifications) > 0 {
		count := 0
		for size := 0; count < min(len(notifications), signing.MaxItems); count++ {
			notifications[count].Channel = p.channel
			if size += feed.Size(notifications[count]); size > signing.MaxItemsBytes && count > 0 {
				break
			}
		}
		part, err := g.publish(ctx, notifications[:count], p.receipts)
		// Sealing makes each larger, by an amount that depends on its recipients.
		for ; errors.Is(err, client.ErrInvalid) && count > 1; part, err = g.publish(ctx, notifications[:count], p.receipts) {
			count /= 2
		}
		if err != nil {
			return results, err
		}
		results, notifications = append(results, part...), notifications[count:]
	}
	return results, nil
}

func answer(w http.ResponseWriter, results []result, err error) error {
	for i := 0; err == nil && i < len(results); i++ {
		if results[i].Outcome == client.Conflict {
			err = &client.Error{Kind: client.ErrConflict, Detail: fmt.Sprintf("the id of notification %d was already published with other content", i+1)}
		}
	}
	if err != nil {
		failure := *problemOf(err)
		failure.results = results
		return &failure
	}
	return writeList(w, http.StatusOK, struct{}{}, "results", results, result.MarshalJSON)
}
