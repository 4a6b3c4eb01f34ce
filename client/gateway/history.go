package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/gateway/internal/feed"
)

const (
	defaultPage = 100
	maxPage     = 1000
	// maxPageBytes ends a page of large notifications early.
	maxPageBytes   = 8 << 20
	maxLatest      = 10000
	maxLatestBytes = 16 << 20
	queryPatience  = 2 * time.Minute
)

type page struct {
	// Notifications are written one at a time, by write.
	Notifications []client.Delivery `json:"-"`
	More          bool              `json:"more"`
	// Next is the `from` of the next page, or its `to` if the newest come first.
	Next string `json:"next,omitempty"`
}

func (p page) write(w http.ResponseWriter) error {
	return writeList(w, http.StatusOK, p, "notifications", p.Notifications, asJSON)
}

func (g *Gateway) getHistory(w http.ResponseWriter, r *http.Request) error {
	query, p, err := readQuery(r, "limit", "order")
	if err != nil {
		return err
	}
	limit, err := p.limit(defaultPage, maxPage)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), queryPatience)
	defer cancel()
	query.To = cmp.Or(query.To, client.Now())
	var found page
	switch order := p.Get("order"); {
	case order == "" || order == "oldest":
		query.From = cmp.Or(query.From, client.Beginning())
		found, err = g.oldestFirst(ctx, query, limit)
	case order != "newest":
		return invalid("order is oldest or newest")
	case p.Has("from"):
		return invalid("with order=newest, page with to, not from")
	default:
		last, notOffset := strconv.ParseUint(p.Get("to"), 10, 64)
		if notOffset != nil {
			if last, err = g.lastOffset(ctx, query); err != nil {
				return err
			}
		}
		found, err = g.newestFirst(ctx, query, last, limit)
	}
	if err != nil {
		return err
	}
	return found.write(w)
}

func (g *Gateway) oldestFirst(ctx context.Context, query client.Query, limit int) (page, error) {
	found, size := page{Notifications: []client.Delivery{}}, 0
	cursor, err := g.scan(ctx, query, func(delivery client.Delivery) bool {
		if found.More = len(found.Notifications) == limit || size > maxPageBytes; found.More {
			return false
		}
		found.Notifications, found.Next = append(found.Notifications, delivery), delivery.Cursor.String()
		size += feed.Size(delivery.Notification)
		return true
	})
	if !found.More && !cursor.IsZero() {
		found.Next = cursor.String()
	}
	return found, err
}

// newestFirst reads ever wider windows of offsets, since brokers read only forwards.
func (g *Gateway) newestFirst(ctx context.Context, query client.Query, last uint64, limit int) (page, error) {
	found, size := page{Notifications: []client.Delivery{}}, 0
	// A scan that ends at an offset would wait for it, so every scan ends now and is cut short.
	query.To = client.Now()
	for width := uint64(limit) + 1; last > 0 && !found.More; width = min(width*8, 1<<60) {
		first := last - min(width, last) + 1
		if query.From = client.AtOffset(first); first == 1 {
			query.From = client.Beginning()
		}
		var window []client.Delivery
		collect := func(delivery client.Delivery) bool {
			if delivery.Offset <= last {
				window, size = append(window, delivery), size+feed.Size(delivery.Notification)
			}
			for len(window) > 0 && (len(window)+len(found.Notifications) > limit || size > maxPageBytes) {
				size, found.More = size-feed.Size(window[0].Notification), true
				window[0], window = client.Delivery{}, window[1:]
			}
			return delivery.Offset < last
		}
		_, err := g.scan(ctx, query, collect)
		if errors.Is(err, client.ErrGap) && len(window) == 0 {
			query.From, first = client.Beginning(), 1
			_, err = g.scan(ctx, query, collect)
		}
		if err != nil {
			return page{}, err
		}
		slices.Reverse(window)
		found.Notifications, last = append(found.Notifications, window...), first-1
	}
	if count := len(found.Notifications); found.More && count > 0 {
		found.Next = strconv.FormatUint(found.Notifications[count-1].Offset-1, 10)
	}
	return found, nil
}

// lastOffset returns that of the last match, or 0.
func (g *Gateway) lastOffset(ctx context.Context, query client.Query) (last uint64, err error) {
	err = g.eachLatest(ctx, query, func(delivery client.Delivery) error {
		last = max(last, delivery.Offset)
		return nil
	})
	return last, err
}

// eachLatest visits the last match of each service, type and subtype, in the order of their offsets.
func (g *Gateway) eachLatest(ctx context.Context, query client.Query, visit func(client.Delivery) error) error {
	latest, err := g.reader.SubscribeLatest(ctx, query)
	if err != nil {
		return err
	}
	defer latest.Close()
	for delivery, err := range latest.All(ctx) {
		if err == nil {
			err = visit(delivery)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// scan visits deliveries until visit returns false or the query ends, and fails rather than wait on a stale feed.
func (g *Gateway) scan(ctx context.Context, query client.Query, visit func(client.Delivery) bool) (client.Cursor, error) {
	ctx, cancel := g.whileRunning(ctx)
	defer cancel()
	source, err := feed.Open(ctx, g.reader, query, g.logger)
	if err != nil {
		return client.Cursor{}, err
	}
	defer source.Close()
	for {
		news, err := source.Await(ctx, feed.Heartbeat)
		for _, delivery := range news.Deliveries {
			if !visit(delivery) {
				return delivery.Cursor, nil
			}
		}
		switch {
		case errors.Is(err, io.EOF):
			return source.Cursor(), nil
		case err != nil:
			return client.Cursor{}, err
		case news.Idle && source.Stale():
			return client.Cursor{}, &client.Error{Kind: client.ErrUnavailable, Reason: "stale", Detail: "no quorum of brokers vouches for the feed"}
		case news.Idle && query.To != client.Now():
			// The end may lie in the future, which a page does not wait for.
			return source.Cursor(), nil
		}
	}
}

func (g *Gateway) getLatest(w http.ResponseWriter, r *http.Request) error {
	query, p, err := readQuery(r, "limit")
	if err != nil {
		return err
	}
	limit, err := p.limit(maxLatest, maxLatest)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), queryPatience)
	defer cancel()
	var found page
	size := 0
	err = g.eachLatest(ctx, query, func(delivery client.Delivery) error {
		kept := append(found.Notifications, delivery)
		for size += feed.Size(delivery.Notification); len(kept) > limit || size > maxLatestBytes; found.More = true {
			size -= feed.Size(kept[0].Notification)
			kept[0], kept = client.Delivery{}, kept[1:]
		}
		found.Notifications = kept
		return nil
	})
	if err != nil {
		return err
	}
	slices.SortStableFunc(found.Notifications, func(a, b client.Delivery) int { return cmp.Compare(b.Offset, a.Offset) })
	return found.write(w)
}
