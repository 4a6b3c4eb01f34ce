package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/tocsin/tocsin/client"
)

// getStream sends server-sent events. Notifications have no event name, so that EventSource.onmessage gets them.
func (g *Gateway) getStream(w http.ResponseWriter, r *http.Request) error {
	query, _, err := readQuery(r)
	if err != nil {
		return err
	}
	if last := r.Header.Get("Last-Event-ID"); last != "" {
		cursor, err := client.ParseCursor(last)
		if err != nil {
			return fmt.Errorf("the Last-Event-ID: %w", err)
		}
		query.From = client.AtCursor(cursor)
	}
	ctx, cancel := g.whileRunning(r.Context())
	defer cancel()
	feed, err := g.openFeed(ctx, query)
	if err != nil {
		return err
	}
	defer feed.Close()
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	if r.Method == http.MethodHead {
		return nil
	}
	controller := http.NewResponseController(w)
	events := appendHeartbeat([]byte("retry: 1000\n"), feed.Cursor())
	for ended := false; ; {
		_ = controller.SetWriteDeadline(time.Now().Add(writePatience))
		if _, err := w.Write(events); err != nil || controller.Flush() != nil || ended {
			return nil
		}
		news, err := feed.next(ctx)
		if ctx.Err() != nil {
			return nil
		}
		events, ended = appendNews(events[:0], news, feed.Cursor(), err)
	}
}

func appendNews(events []byte, found news, cursor client.Cursor, err error) (_ []byte, ended bool) {
	for _, notice := range found.notices {
		events = appendEvent(events, "notice", notice)
	}
	for _, delivery := range found.deliveries {
		line, err := delivery.MarshalJSON()
		if err != nil {
			return appendEvent(events, "failure", problemOf(err)), true
		}
		events = fmt.Appendf(events, "id: %s\ndata: %s\n\n", delivery.Cursor, line)
	}
	switch {
	case errors.Is(err, io.EOF):
		events = appendEvent(events, "end", struct{}{})
	case err != nil:
		events = appendEvent(events, "failure", problemOf(err))
	case found.idle:
		events = appendHeartbeat(events, cursor)
	}
	return events, err != nil
}

// appendEvent takes only plain structs, which always marshal, and to one line.
func appendEvent(events []byte, name string, data any) []byte {
	line, _ := json.Marshal(data)
	return fmt.Appendf(events, "event: %s\ndata: %s\n\n", name, line)
}

// appendHeartbeat moves the reader's Last-Event-ID on without an event, so that it resumes in the right place.
func appendHeartbeat(events []byte, cursor client.Cursor) []byte {
	if !cursor.IsZero() {
		events = fmt.Appendf(events, "id: %s\n", cursor)
	}
	return append(events, ": alive\n\n"...)
}
