package client

import (
	"cmp"
	"context"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

// A moment is where the cluster stands, as a quorum tells it.
type moment struct {
	generation uint64
	// Every record that was acknowledged before the question is below now, and all below it are final.
	now   uint64
	floor uint64
	clock time.Time
}

// findMoment resolves "now". A certificate may be known to a liar alone, so it takes the highest
// lock among a quorum. A lock can be undone by an epoch change, so it then waits until an honest
// broker has certified that much, and starts over if the epoch changes first.
func (c *Client) findMoment(ctx context.Context) (moment, error) {
	bounded, cancel := context.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	var roster *signing.Roster
	var found moment
	last, ok := c.surveyUntil(bounded, func(s *survey) bool {
		if !s.hasQuorum() {
			return false
		}
		if roster == nil || roster.Hash != s.roster.Hash {
			roster = s.roster
			found = moment{roster.Delegation.Generation, roster.Base.Size, s.honestBound((*api.Head).GetFloor), s.clock()}
			for _, head := range s.heads {
				found.now = max(found.now, head.Lock.GetSize())
			}
		}
		return found.now == roster.Base.Size || s.honestBound((*api.Head).GetCertified) >= found.now
	})
	switch {
	case ok:
		return found, nil
	case last.hasQuorum():
		return moment{}, c.unavailable(ctx, reasonStale, "the brokers answer, but do not certify their latest records")
	}
	return moment{}, c.unavailable(ctx, reasonStale, last.trouble())
}

// floorHasRisen reports whether retention has moved the beginning since a moment.
func (c *Client) floorHasRisen(ctx context.Context, since moment) bool {
	m, err := c.findMoment(ctx)
	return err == nil && m.floor > since.floor
}

// checkReached fails for a cursor that this ledger cannot have given. A broker would take it for its own lag, and wait.
func (m moment) checkReached(positions ...Position) error {
	for _, p := range positions {
		if p.kind == atCursor && p.cursor.generation == m.generation && p.cursor.record > m.now {
			return &Error{ErrInvalid, "bad_cursor", p.cursor.String() + " lies beyond the end of the ledger: is it from another cluster?"}
		}
	}
	return nil
}

// bound returns a position as every broker is to see it. A signed subscription has a now of its own: its record.
func (m moment) bound(p Position, signed bool) *api.Bound {
	atRecord := func(record uint64) *api.Bound {
		return &api.Bound{At: &api.Bound_Cursor{Cursor: &api.Cursor{Generation: m.generation, Record: record}}}
	}
	switch p.kind {
	case atBeginning:
		return atRecord(m.floor)
	case atNow:
		if signed {
			return &api.Bound{At: &api.Bound_OwnRecord{OwnRecord: true}}
		}
		return atRecord(m.now)
	case atCursor:
		return &api.Bound{At: &api.Bound_Cursor{Cursor: p.cursor.wire()}}
	case atOffset:
		return &api.Bound{At: &api.Bound_Offset{Offset: p.offset}}
	case atAge:
		return m.bound(AtTime(m.clock.Add(-p.age)), signed)
	case atTime:
		if p.time.After(latestTime) {
			p.time = latestTime
		}
		return &api.Bound{At: &api.Bound_Time{Time: later(p.time, time.Unix(0, 0)).UnixNano()}}
	}
	return nil
}

func (q *Query) validate() error {
	switch {
	case q.To.kind == atBeginning:
		return failure(ErrInvalid, "a subscription cannot end at the beginning")
	case q.Interval < 0 || q.IdleExpiry < 0 || q.MaxStale < 0:
		return failure(ErrInvalid, "a duration cannot be negative")
	case q.From.kind == atOffset && q.To.kind == atOffset && q.From.offset > q.To.offset,
		q.From.kind == atTime && q.To.kind == atTime && q.From.time.After(q.To.time),
		q.From.kind == atAge && q.To.kind == atAge && q.From.age < q.To.age:
		return failure(ErrInvalid, "the subscription ends before it starts")
	}
	for name, value := range q.Attributes {
		if value.kind == KindAbsent || value.kind == KindJSON {
			return failure(ErrInvalid, "attribute %.80q must be text, a number or a boolean", name)
		}
	}
	return nil
}

// plan fixes a query's bounds at a moment.
func (q *Query) plan(m moment, signed, latest bool) plan {
	optional := func(text string) *string {
		if text == "" {
			return nil
		}
		return &text
	}
	from := q.From
	if from.kind == unset {
		from = Now()
	}
	s := &api.Subscription{
		Channel: cmp.Or(q.Channel, DefaultChannel), Service: optional(q.Service), Type: optional(q.Type), Subtype: optional(q.Subtype),
		Where: q.Where, Publishers: q.Publishers, During: q.During, NotDuring: q.NotDuring,
		From: m.bound(from, signed), To: m.bound(q.To, signed), Proofs: q.Proofs, Interval: int64(q.Interval), Latest: latest,
	}
	for _, name := range sortedNames(q.Attributes) {
		attribute := &api.Attribute{Name: name}
		switch value := q.Attributes[name]; value.kind {
		case KindNumber:
			attribute.Value = &api.Attribute_Number{Number: value.number}
		case KindBool:
			attribute.Value = &api.Attribute_Flag{Flag: value == Bool(true)}
		default:
			attribute.Value = &api.Attribute_Text{Text: value.text}
		}
		s.Equals = append(s.Equals, attribute)
	}
	return plan{subscription: s, generation: m.generation, start: cursorOf(s.From.GetCursor())}
}

// authorise records a subscription in the ledger, which is what lets its key read.
func (c *Client) authorise(ctx context.Context, q *Query, p plan) (plan, error) {
	idleSeconds := int64((q.IdleExpiry + time.Second - 1) / time.Second)
	result, err := c.request(ctx, &api.RequestBody{Action: &api.RequestBody_Subscribe{
		Subscribe: &api.Subscribe{Subscription: p.subscription, Name: q.Name, IdleSeconds: idleSeconds},
	}})
	if err != nil {
		return plan{}, err
	}
	p.receipt = result.batch.receipt
	from, record := p.subscription.From, p.receipt.Index
	if durable := result.batch.record.GetOutcome().GetDurable(); durable != nil {
		from, record = durable.From, durable.Origin
	}
	if p.start = cursorOf(from.GetCursor()); from.GetOwnRecord() {
		p.start = Cursor{generation: p.generation, record: record}
	}
	return p, nil
}
