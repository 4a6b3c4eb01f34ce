// Package feed works out what a subscription receives.
//
// The outputs are a function of the certified ledger, the subscription and the cursor alone:
// not of how far the ledger has grown, where a reader paused, or which snapshot the state came
// from. The exceptions are the ends that depend on when a reader attaches, such as a gap. They are
// only ever a feed's first output. A feed that meets one later fails with [ErrReattach].
// The rows of a query that count from the oldest retained record depend on the floor at which a reader attaches.
package feed

import (
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node/internal/policy"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

// Reasons for which a feed ends, besides the policy's and those of a durable subscription.
const (
	EndComplete        = "complete"
	EndGap             = "gap"
	EndBadSubscription = "bad_subscription"
	EndBadCursor       = "bad_cursor"
	EndWrongGeneration = "wrong_generation"
	EndKeyRevoked      = "key_revoked"
	EndTooManyKeys     = "too_many_keys"
)

// ErrReattach ends a feed that retention has overtaken, or whose reader's key has been revoked.
// Brokers would each say so at a different output, so the reader must ask all again from one cursor.
var ErrReattach = errors.New("the feed cannot go on from here; attach again")

// A Host runs a feed. An error from any method ends [Run].
type Host interface {
	// Deliver takes the next output.
	Deliver(*Output) error
	// Reach says that no output is missing from records before this one. It is called
	// often while the feed works, so it is also the host's chance to pause it.
	Reach(record uint64) error
	// Await is called when the feed has dealt with a ledger of the given size, and
	// returns a new horizon, which may be the same. No record from size up to quiet is of interest.
	Await(size uint64, interest Interest) (h Horizon, quiet uint64, err error)
}

// A Source is what feeds read.
type Source struct {
	*Library
	// State must have applied every record of each horizon that a feed is given.
	State *state.State
}

// A Request is one attachment.
type Request struct {
	Subscription *api.Subscription
	// Grant is set for a signed subscription.
	Grant *state.Grant
	// Reader is the key that signed the attachment, if there is a grant.
	Reader signing.PublicKey
	// Cursor is where to go on, or nil.
	Cursor *api.Cursor
}

// An ending is how the last output travels up to Run.
type ending struct{ reason, detail string }

func (e *ending) Error() string { return e.reason + ": " + e.detail }

var (
	complete   = &ending{reason: EndComplete}
	gap        = &ending{EndGap, "retention has erased records that the subscription needs"}
	keyRevoked = &ending{EndKeyRevoked, "the reader's key is not, or no longer, one of the subscriber's"}
	foreign    = &ending{EndWrongGeneration, "a cursor is from a history that this cluster does not have"}
)

func refused(refusal *policy.Refusal) error { return &ending{refusal.Reason, refusal.Detail} }

// Run gives the host every output of a request, starting with a horizon that holds the
// request's record. It returns nil once it has delivered an end, and otherwise why it stopped.
func Run(source Source, request Request, h Horizon, host Host) error {
	f := &feed{Source: source, Request: request, host: host, horizon: h}
	err := f.admit()
	if err == nil && state.IsQuery(f.Subscription.Channel) {
		err = f.answer()
	} else if err == nil {
		err = f.follow()
	}
	if end := new(ending); errors.As(err, &end) {
		return host.Deliver(&Output{End: &api.End{Reason: end.reason, Detail: end.detail}})
	}
	if errors.Is(err, consensus.ErrErased) {
		return ErrReattach
	}
	return err
}

type feed struct {
	Source
	Request
	host    Host
	horizon Horizon

	scanner *scanner
	// at is the place before which all is done.
	at Place
	// seeking is set while the ledger has not reached the start.
	seeking bool
	// stop is where `to` lies, once the ledger has reached it.
	stop    *Place
	sampler *sampler
	// onCutReplay, if set, hears of a replay that retention has cut short, and the feed gives what is left of it.
	onCutReplay func()
}

func (f *feed) admit() error {
	if f.Grant != nil {
		// The key comes first, so that a stranger cannot test guesses at a subscription.
		if !f.readerIsValid() {
			return keyRevoked
		}
		if !proto.Equal(f.Subscription, f.Grant.Asked) {
			return &ending{EndBadSubscription, "the record holds another subscription"}
		}
		f.Subscription = f.Grant.Subscription
	}
	if err := state.CheckSubscription(f.Subscription, f.Grant != nil); err != nil {
		return &ending{EndBadSubscription, err.Error()}
	}
	for _, cursor := range []*api.Cursor{f.Cursor, f.Subscription.From.GetCursor(), f.Subscription.To.GetCursor()} {
		if cursor != nil && !f.State.Shares(cursor) {
			return foreign
		}
	}
	if !state.ValidCursor(f.Cursor) {
		return &ending{EndBadCursor, "the cursor is out of range"}
	}
	if f.Grant == nil && state.IsQuery(f.Subscription.Channel) {
		return &ending{state.RefusedNotPermitted, "reading " + f.Subscription.Channel + " takes a key"}
	}
	return nil
}

// readerIsValid goes by the present, or a stolen key could go on reading a backlog.
func (f *feed) readerIsValid() bool {
	return f.State.HoldsKey(f.Grant.Principal, f.Reader, f.horizon.Size-1)
}

func (f *feed) open() error {
	var request policy.Request
	if f.Grant != nil {
		request = f.Grant.Request()
	} else {
		last := f.horizon.Size - 1
		request = policy.Request{Subscription: f.Subscription, Record: last, Since: last, Past: true, Future: true}
		if refusal := f.State.Context().Authorize(request); refusal != nil {
			return refused(refusal)
		}
	}
	reader, refusal := f.State.Context().Reader(request)
	if refusal != nil {
		return refused(refusal)
	}
	f.scanner = newScanner(f, reader)
	if f.Subscription.Latest || f.Subscription.Interval > 0 {
		f.sampler = &sampler{feed: f}
	}
	return f.start()
}

func (f *feed) follow() error {
	if err := f.open(); err != nil {
		return err
	}
	if err := f.reach(f.at.Record); err != nil {
		return err
	}
	for first := true; ; first = false {
		until, end, err := f.limit()
		if err == nil && first {
			err = f.scanner.checkReplaysBefore(until)
		}
		if err != nil {
			return err
		}
		if err := f.advance(until, end); err != nil {
			return err
		}
		if err := f.await(); err != nil {
			return err
		}
	}
}

// advance delivers what lies before a place, and then returns the end that lies there, if any.
func (f *feed) advance(until Place, end *ending) error {
	err := f.scanner.run(until)
	if err == nil && end != nil {
		err = end
	}
	if f.sampler != nil {
		err = f.sampler.settle(err)
	}
	if err != nil {
		return err
	}
	return f.reach(f.at.Record)
}

func (f *feed) reach(record uint64) error {
	if f.seeking {
		// A reader makes a cursor of the position, and this one would lie before its start.
		return nil
	}
	if f.sampler != nil {
		record = f.sampler.holdBack(record)
	}
	return f.host.Reach(record)
}

func (f *feed) await() error {
	interest := Interest{Key: f.scanner.key, Context: f.Grant != nil}
	if f.Grant != nil && f.Grant.Durable != nil {
		interest.Durable, interest.Origin = DurableName{f.Grant.Principal, f.Grant.Name}, f.Grant.Durable.Origin
	}
	interest.Everything = f.Subscription.To != nil || f.sampler != nil && f.sampler.holding()
	h, quiet, err := f.host.Await(f.horizon.Size, interest)
	if err != nil {
		return err
	}
	f.horizon, f.scanner.quiet = h, quiet
	if f.at.Record < h.Floor || f.Grant != nil && !f.readerIsValid() {
		return ErrReattach
	}
	return f.seek(true)
}
