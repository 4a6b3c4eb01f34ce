package gateway

import (
	"context"
	"sync"
	"time"

	"github.com/tocsin/tocsin/client"
)

const (
	// heartbeat is how long a feed waits before it reports that nothing has happened.
	heartbeat = 5 * time.Second
	maxBatch  = 256
	// maxNotices bounds what a reader that has stopped can pile up. The newest are kept.
	maxNotices = 64
)

// A feed is a subscription whose deliveries, notices and silences come from one call.
type feed struct {
	*client.Subscription
	mu      sync.Mutex
	notices []client.Notice
	wake    context.CancelFunc
}

type news struct {
	notices    []client.Notice
	deliveries []client.Delivery
	// idle is set after a heartbeat with neither.
	idle bool
}

func (g *Gateway) openFeed(ctx context.Context, query client.Query) (f *feed, err error) {
	f = &feed{wake: func() {}}
	also := query.OnNotice
	query.OnNotice = func(notice client.Notice) {
		if notice.Kind == client.Lied {
			g.logger.Warn("a broker lied", "slot", notice.Slot, "instance", notice.Instance, "detail", notice.Detail)
		}
		if also != nil {
			also(notice)
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.notices = append(f.notices[max(0, len(f.notices)-maxNotices):], notice)
		f.wake()
	}
	f.Subscription, err = g.client.Subscribe(ctx, query)
	return f, err
}

// next waits for at most a heartbeat. Its news counts even when it comes with an error.
func (f *feed) next(ctx context.Context) (found news, err error) {
	waiting, cancel := context.WithTimeout(ctx, heartbeat)
	defer cancel()
	f.mu.Lock()
	if f.wake = cancel; len(f.notices) > 0 {
		cancel()
	}
	f.mu.Unlock()
	for len(found.deliveries) == 0 || len(found.deliveries) < maxBatch && f.Buffered() > 0 {
		var delivery client.Delivery
		if delivery, err = f.Next(waiting); err != nil {
			break
		}
		found.deliveries = append(found.deliveries, delivery)
	}
	f.mu.Lock()
	found.notices, f.notices = f.notices, nil
	f.mu.Unlock()
	// An error of the subscription's own is not lost here: Next returns it again.
	if waiting.Err() != nil {
		err = ctx.Err()
	}
	found.idle = err == nil && len(found.deliveries)+len(found.notices) == 0
	return found, err
}
