package refresh

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/internal/judge"
)

const (
	canaryChannel  = "$canary"
	commandChannel = "$refresh"
	// readerStaleAfter is long because the refresher does not act on a stale feed, and each check wakes every broker.
	readerStaleAfter = 15 * time.Second
)

// canary is the refresher as an ordinary client. It tells operators whether the cluster works
// from end to end. Brokers with views get past a bad leader without it.
type canary struct {
	client                               *client.Client
	publishing, reading, readingCommands job
	// waiting is true from sent until a canary is certified. Neither means anything until begun is set.
	begun, waiting bool
	sent           time.Duration
	took           judge.Peak
	// problem is why the cluster turns canaries down.
	problem   string
	delivered time.Time
}

func (r *Refresher) sendCanary() {
	c := &r.canary
	if !r.state.Certified || !r.watch.reachable || r.state.Change != nil {
		return
	}
	if c.client == nil {
		var err error
		c.client, err = client.New(r.config.Cluster, client.Options{
			Key: r.config.Credentials.Key, Timeout: r.timeouts.Dead, StaleAfter: readerStaleAfter, DialOptions: r.config.Seams.DialOptions,
		})
		if err != nil {
			r.fail(err)
			return
		}
	}
	if r.due(&c.publishing) && (!c.begun || c.waiting || r.reached(r.nextCanary())) {
		r.publishCanary()
	}
	if r.due(&c.reading) {
		r.read(&c.reading, client.Query{Channel: canaryChannel}, func(client.Delivery) { c.delivered = r.now() })
	}
	if r.due(&c.readingCommands) {
		// Earlier commands may lie in the archive, and new ones must not wait for its store.
		r.read(&c.readingCommands, client.Query{Channel: commandChannel, From: client.AtOffset(r.state.WishesRead + 1)}, r.takeCommand)
	}
}

// nextCanary is midway between two polls, which would otherwise find the canary waiting and end the calm.
func (r *Refresher) nextCanary() time.Duration {
	t := r.timeouts
	return (r.canary.sent + r.pause(t.canary(), t.calmCanary()) - t.Poll/2).Truncate(t.Poll) + t.Poll/2
}

func (r *Refresher) publishCanary() {
	c := &r.canary
	if !c.waiting {
		c.begun, c.waiting, c.sent = true, true, r.awake
	}
	cluster, roster, sent := c.client, r.roster, r.awake
	canary := client.Notification{Channel: canaryChannel, Service: "tocsin", Type: client.ContextChange, Value: client.Number(float64(roster.Epoch))}
	r.start(&c.publishing, pacing{r.timeouts.Dead, r.timeouts.hurry(), r.timeouts.Poll}, func(ctx context.Context) error {
		_, err := cluster.Publish(ctx, canary)
		return err
	}, func(err error) {
		if errors.Is(err, client.ErrRefused) || errors.Is(err, client.ErrRejected) {
			// The cluster answers, so no new leader would help.
			c.waiting, c.problem = false, words(err)
			c.publishing.notBefore = r.awake + r.timeouts.canary()
		}
		if err != nil {
			return
		}
		c.waiting, c.problem = false, ""
		if roster == r.roster {
			c.took.Add(r.awake-sent, r.awake)
			r.noteProgress()
		}
	})
}

// read follows a channel until the refresher stops, or for a day, after which it subscribes afresh.
// If retention has erased the start, it reads what is left.
func (r *Refresher) read(j *job, query client.Query, take func(client.Delivery)) {
	cluster := r.canary.client
	r.start(j, pacing{longestTimeout, r.timeouts.Poll, r.timeouts.Stall}, func(ctx context.Context) error {
		query.OnNotice = func(notice client.Notice) {
			if notice.Kind == client.Lied {
				go r.post(func() { r.takeLie(notice) })
			}
		}
		subscription, err := cluster.Subscribe(ctx, query)
		if errors.Is(err, client.ErrGap) {
			query.From = client.Beginning()
			subscription, err = cluster.Subscribe(ctx, query)
		}
		if err != nil {
			return err
		}
		defer subscription.Close()
		for {
			delivery, err := subscription.Next(ctx)
			if err != nil {
				return err
			}
			r.post(func() { take(delivery) })
		}
	}, func(err error) {
		r.config.Logger.Debug("a subscription ended", "channel", query.Channel, "error", err)
	})
}

// takeLie acts on a broker that told the refresher's own client what f+1 others contradict.
func (r *Refresher) takeLie(notice client.Notice) {
	if b := r.find(notice.Instance); b != nil && b.Role == journal.Member {
		r.suspect(b, journal.Suspected, fmt.Sprintf("in epoch %d it lied to a reader: %s", notice.Epoch, printable(notice.Detail)))
	}
}
