package client

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/client/internal/reading"
	"github.com/tocsin/tocsin/internal/wait"
)

// checkReached fails for a cursor that this ledger cannot have given. A broker would take it for its own lag, and wait.
func checkReached(m reading.Moment, positions ...Position) error {
	for _, p := range positions {
		if p.kind == atCursor && p.cursor.at.Generation == m.Generation && p.cursor.at.Record > m.Now {
			return failure.Because(ErrInvalid, "bad_cursor", p.cursor.String()+" lies beyond the end of the ledger: is it from another cluster?")
		}
	}
	return nil
}

// bound returns a position as every broker is to see it. A signed subscription has a now of its own: its record.
func bound(m reading.Moment, p Position, signed bool) *api.Bound {
	atRecord := func(record uint64) *api.Bound {
		return &api.Bound{At: &api.Bound_Cursor{Cursor: &api.Cursor{Generation: m.Generation, Record: record}}}
	}
	switch p.kind {
	case atBeginning:
		return atRecord(m.Floor)
	case atNow:
		if signed {
			return &api.Bound{At: &api.Bound_OwnRecord{OwnRecord: true}}
		}
		return atRecord(m.Now)
	case atCursor:
		return &api.Bound{At: &api.Bound_Cursor{Cursor: p.cursor.at.Wire()}}
	case atOffset:
		return &api.Bound{At: &api.Bound_Offset{Offset: p.offset}}
	case atAge:
		return bound(m, AtTime(m.Clock.Add(-p.age)), signed)
	case atTime:
		if p.time.After(latestTime) {
			p.time = latestTime
		}
		return &api.Bound{At: &api.Bound_Time{Time: wait.Later(p.time, time.Unix(0, 0)).UnixNano()}}
	}
	return nil
}

func (q *Query) validate() error {
	switch {
	case q.To.kind == atBeginning:
		return failure.New(ErrInvalid, "a subscription cannot end at the beginning")
	case q.Interval < 0 || q.IdleExpiry < 0 || q.MaxStale < 0:
		return failure.New(ErrInvalid, "a duration cannot be negative")
	case q.From.kind == atOffset && q.To.kind == atOffset && q.From.offset > q.To.offset,
		q.From.kind == atTime && q.To.kind == atTime && q.From.time.After(q.To.time),
		q.From.kind == atAge && q.To.kind == atAge && q.From.age < q.To.age:
		return failure.New(ErrInvalid, "the subscription ends before it starts")
	}
	for name, value := range q.Attributes {
		if value.kind == KindAbsent || value.kind == KindJSON || value.kind == KindList {
			return failure.New(ErrInvalid, "attribute %.80q must be text, a number or a boolean", name)
		}
	}
	return nil
}

// plan fixes a query's bounds at a moment.
func (q *Query) plan(m reading.Moment, signed, latest bool) reading.Plan {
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
		From: bound(m, from, signed), To: bound(m, q.To, signed), Proofs: q.Proofs, Interval: int64(q.Interval), Latest: latest,
	}
	for _, name := range slices.Sorted(maps.Keys(q.Attributes)) {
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
	p := reading.Plan{Subscription: s, Generation: m.Generation, Start: reading.CursorOf(s.From.GetCursor()), Source: q.Source, MaxStale: q.MaxStale}
	if q.OnNotice != nil {
		p.OnNotice = func(n reading.Notice) { q.OnNotice(Notice{NoticeKind(n.Kind), n.Slot, n.Instance, n.Epoch, n.Detail}) }
	}
	return p
}

// authorise records a subscription in the ledger, which is what lets its key read.
func (c *Client) authorise(ctx context.Context, q *Query, p reading.Plan) (reading.Plan, error) {
	idleSeconds := int64((q.IdleExpiry + time.Second - 1) / time.Second)
	result, err := c.request(ctx, &api.RequestBody{Action: &api.RequestBody_Subscribe{
		Subscribe: &api.Subscribe{Subscription: p.Subscription, Name: q.Name, IdleSeconds: idleSeconds},
	}})
	if err != nil {
		return reading.Plan{}, err
	}
	p.Receipt = result.batch.Receipt
	from, record := p.Subscription.From, p.Receipt.Index
	if durable := result.batch.Record.GetOutcome().GetDurable(); durable != nil {
		from, record = durable.From, durable.Origin
	}
	if p.Start = reading.CursorOf(from.GetCursor()); from.GetOwnRecord() {
		p.Start = reading.Cursor{Generation: p.Generation, Record: record}
	}
	return p, nil
}
