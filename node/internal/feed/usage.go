package feed

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

// Usage is what one principal published or, with a Subscriber, how much of that another acknowledged.
type Usage struct {
	// Publisher is empty where the policy hides it from the subscriber who asks.
	Publisher     string `json:"publisher"`
	Subscriber    string `json:"subscriber,omitempty"`
	Notifications uint64 `json:"notifications"`
	Bytes         uint64 `json:"bytes"`
	// Incomplete marks a subscriber who acknowledged, in the period, records that are no longer retained.
	Incomplete bool `json:"incomplete,omitempty"`
}

type account struct{ subscriber, publisher string }

// A Meter adds up usage from records. An acknowledgement counts for what its
// subscription delivers between the previous cursor and its own, worked out afresh.
type Meter struct {
	source Source
	floor  uint64
	only   string
	pause  func() error

	accounts   map[account]*Usage
	incomplete map[string]bool
}

// NewMeter returns a meter for a ledger that is retained from floor on. If only is set, it
// keeps just the rows that concern that principal. It calls pause often, and stops at its error.
func NewMeter(source Source, floor uint64, only string, pause func() error) *Meter {
	return &Meter{source, floor, only, pause, map[account]*Usage{}, map[string]bool{}}
}

// Count adds one record, which the source's state must have applied.
func (m *Meter) Count(record uint64) error {
	entry, err := m.source.Header(record)
	if err != nil {
		return err
	}
	if entry.Request != nil && entry.Record.Outcome.GetRefusal() == "" {
		switch action := entry.Request.Body.Action.(type) {
		case *api.RequestBody_Publish:
			err = m.countPublish(entry, action.Publish)
		case *api.RequestBody_Acknowledge:
			err = m.countAcknowledge(entry, action.Acknowledge)
		}
	}
	if err != nil {
		return err
	}
	return m.pause()
}

func (m *Meter) add(to account, bytes int) {
	usage := m.accounts[to]
	if usage == nil {
		usage = &Usage{Publisher: to.publisher, Subscriber: to.subscriber}
		m.accounts[to] = usage
	}
	usage.Notifications++
	usage.Bytes += uint64(bytes)
}

func (m *Meter) countPublish(header *consensus.Entry, publish *api.Publish) error {
	publisher := header.Record.Outcome.Principal
	if state.IsSystem(publish.Channel) || m.only != "" && m.only != publisher {
		return nil
	}
	entry, err := m.source.Entry(header.Index)
	if err != nil {
		return err
	}
	for _, item := range state.NewItems(entry) {
		m.add(account{publisher: publisher}, len(item)-signing.SaltSize)
	}
	return nil
}

func (m *Meter) countAcknowledge(entry *consensus.Entry, acknowledge *api.Acknowledge) error {
	before := entry.Record.Outcome.Durable
	if !state.Advances(before, acknowledge.Cursor) {
		return nil
	}
	hold, known := m.source.State.Hold(before.Origin)
	if !known {
		return ErrReattach
	}
	subscription := &api.Subscription{}
	if err := proto.Unmarshal(hold.Selection, subscription); err != nil {
		return err
	}
	if state.IsSystem(subscription.Channel) {
		return nil
	}
	subscription.From, subscription.Proofs = before.From, false
	grant := &state.Grant{Subscription: subscription, Principal: hold.Owner, Record: acknowledge.Record, Name: hold.Name, Durable: before}
	counter := &counter{Meter: m, subscriber: hold.Owner, through: placeOf(acknowledge.Cursor)}
	f := &feed{Source: m.source, Request: Request{Grant: grant, Subscription: subscription}, host: counter, horizon: Horizon{m.floor, entry.Index}}
	f.onCutReplay = func() { m.incomplete[hold.Owner] = true }
	err := f.open()
	if isGap(err) {
		m.incomplete[hold.Owner], f.at, err = true, Place{Record: m.floor}, nil
	}
	if err == nil && f.sampler != nil {
		err = f.countSampled()
	} else if err == nil {
		err = f.advance(counter.through, nil)
	}
	if errors.Is(err, errCounted) || errors.As(err, new(*ending)) {
		return nil
	}
	return err
}

// countSampled reads on past the cursor, since the choice depends on the rest of the span, or on where the reader's `to` cut it short.
func (f *feed) countSampled() error {
	until := Place{Record: f.horizon.Size}
	if f.Grant.Record < f.horizon.Floor {
		return f.advance(until, nil)
	}
	asked, err := f.Header(f.Grant.Record)
	if err != nil {
		return err
	}
	stop, err := f.seekStop(asked.Request.Body.GetSubscribe().GetSubscription().GetTo())
	if err != nil {
		return err
	}
	if stop != nil && !until.before(*stop) {
		return f.advance(*stop, complete)
	}
	return f.advance(until, nil)
}

func isGap(err error) bool { return errors.Is(err, gap) }

// Rows returns what was published, by publisher, and then what was acknowledged, by subscriber and publisher.
func (m *Meter) Rows() []Usage {
	rows := map[account]Usage{}
	billed := map[string]bool{}
	for to, usage := range m.accounts {
		usage.Incomplete = m.incomplete[to.subscriber]
		rows[to], billed[to.subscriber] = *usage, true
	}
	for subscriber := range m.incomplete {
		if !billed[subscriber] && (m.only == "" || m.only == subscriber) {
			rows[account{subscriber: subscriber}] = Usage{Subscriber: subscriber, Incomplete: true}
		}
	}
	return slices.SortedFunc(maps.Values(rows), func(a, b Usage) int {
		return cmp.Or(cmp.Compare(a.Subscriber, b.Subscriber), cmp.Compare(a.Publisher, b.Publisher))
	})
}

var errCounted = errors.New("the acknowledged cursor has been reached")

// A counter is the host of a feed that is run only to be measured.
type counter struct {
	*Meter
	subscriber string
	through    Place
}

func (c *counter) Deliver(output *Output) error {
	switch {
	case c.through.before(output.After):
		return errCounted
	case c.only == "" || c.only == output.author:
		c.add(account{c.subscriber, output.author}, len(output.Notification))
	case c.only == c.subscriber:
		c.add(account{c.subscriber, output.Publisher}, len(output.Notification))
	}
	return nil
}

func (c *counter) Reach(record uint64) error {
	if record > c.through.Record {
		return errCounted
	}
	return c.pause()
}

func (c *counter) Await(uint64, Interest) (Horizon, uint64, error) { return Horizon{}, 0, errCounted }
