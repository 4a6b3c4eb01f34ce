package source

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/fileinput"
	"github.com/tocsin/tocsin/client/gateway/internal/feed"
	"github.com/tocsin/tocsin/client/internal/webhook"
	"github.com/tocsin/tocsin/internal/wait"
)

const (
	maxDocumentBytes = 64 << 20
	maxRows          = 200_000
	fetchTimeout     = 5 * time.Minute
	// After a failure the next poll comes this soon at first, and then ever later, up to the usual interval.
	firstRetry = 5 * time.Second
)

// A Poll reads a whole catalogue again and again, and publishes the rows that are new or changed.
// A row is known by its id, or else by its content.
type Poll struct {
	// Either URL or File is set.
	URL, File string
	Header    http.Header
	TLS       *tls.Config
	Every     time.Duration

	http  *http.Client
	place pollPlace
}

type pollPlace struct {
	// Round counts the polls that found a change. It is part of each id, so that a row can change back to what it was.
	Round uint64 `json:"round"`
	// Rows maps a digest of each row's key to one of its content.
	Rows map[string]string `json:"rows"`
}

func (p *Poll) open(in *Input) error {
	p.http, p.place = webhook.NewClient(p.TLS), pollPlace{}
	if err := in.load(&p.place); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (p *Poll) close() { p.http.CloseIdleConnections() }

func (p *Poll) run(ctx context.Context, in *Input) error {
	for retry := firstRetry; ; {
		in.Meter.Behind()
		pause := p.Every
		if err := p.poll(ctx, in); err == nil {
			in.caughtUp()
			retry = firstRetry
		} else if ctx.Err() == nil {
			in.fail(err)
			pause, retry = min(retry, p.Every), min(2*retry, p.Every)
		}
		if !wait.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// poll publishes nothing of a catalogue that it cannot read to the end.
func (p *Poll) poll(ctx context.Context, in *Input) error {
	text, err := p.fetch(ctx)
	if err != nil {
		return err
	}
	in.bad = nil
	rows, changed, err := p.compare(in, text)
	if err != nil {
		return err
	}
	if len(rows) == 0 && len(in.bad) > 0 {
		return fmt.Errorf("the catalogue has no good row: %s", in.bad[0].Reason)
	} else if len(rows) == 0 && len(bytes.TrimSpace(text)) == 0 {
		return errors.New("the catalogue is empty")
	}
	// A bad row is remembered like any other, so that it is set aside once.
	in.bad = slices.DeleteFunc(in.bad, func(row fileinput.BadRow) bool {
		key := digest([]byte("bad "), []byte(cmp.Or(row.Text, row.Reason)))
		rows[key] = key
		return p.place.Rows[key] != ""
	})
	if maps.Equal(rows, p.place.Rows) {
		return nil
	}
	// Until they are published, the cluster may hold either version of the rows that changed. So those are forgotten first.
	maps.DeleteFunc(p.place.Rows, func(key, content string) bool { return rows[key] != content })
	if err := in.save(p.place); err != nil {
		return err
	}
	if err := in.publish(ctx, changed); err != nil {
		return err
	}
	p.place = pollPlace{p.place.Round + 1, rows}
	return in.save(p.place)
}

func (p *Poll) compare(in *Input, text []byte) (rows map[string]string, changed []client.Notification, err error) {
	rows = map[string]string{}
	in.reader.Reset(bytes.NewReader(text))
	for size := 0; ; {
		row, err := in.reader.Next()
		if errors.Is(err, io.EOF) {
			return rows, changed, nil
		} else if err != nil {
			return nil, nil, err
		}
		n := row.Notification
		encoded, err := n.MarshalJSON()
		if err != nil {
			return nil, nil, err
		}
		content := digest(encoded)
		key := digest([]byte(n.Channel), []byte{0}, []byte(cmp.Or(n.ID, content)))
		if earlier, twice := rows[key]; twice && earlier != content {
			in.refuse(n, errors.New("an earlier row has the same id and other content"))
		} else if rows[key] = content; !twice && p.place.Rows[key] != content {
			n.ID = cmp.Or(n.ID, in.Name) + "@" + digest(fmt.Appendf(nil, "%s %d ", in.Name, p.place.Round), encoded)
			changed, size = append(changed, n), size+feed.Size(n)
		}
		if len(rows) > maxRows || size > 2*maxDocumentBytes {
			return nil, nil, fmt.Errorf("the catalogue makes more than the limit of %d rows, or of %d bytes of notifications", maxRows, 2*maxDocumentBytes)
		}
	}
}

func (p *Poll) fetch(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	body, err := p.body(ctx)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, maxDocumentBytes+1))
	if len(text) > maxDocumentBytes {
		return nil, fmt.Errorf("the catalogue is larger than the limit of %d bytes", maxDocumentBytes)
	}
	return text, err
}

func (p *Poll) body(ctx context.Context) (io.ReadCloser, error) {
	if p.File != "" {
		return os.Open(p.File)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "tocsin")
	maps.Copy(request.Header, p.Header)
	response, err := p.http.Do(request)
	if withURL := (*url.Error)(nil); errors.As(err, &withURL) {
		// The URL may hold a secret, so it stays out of the log.
		return nil, withURL.Err
	} else if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	_ = response.Body.Close()
	if response.StatusCode/100 == 3 {
		return nil, fmt.Errorf("the server answered %d, and a redirect is not followed: give the final address", response.StatusCode)
	}
	return nil, fmt.Errorf("the server answered %d", response.StatusCode)
}
