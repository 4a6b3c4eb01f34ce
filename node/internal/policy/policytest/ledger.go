package policytest

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/policy"
	"github.com/tocsin/tocsin/signing/notification"
)

// start is the time at which every test begins.
var start = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// A ledger stands in for a cluster: one record to a step, and a clock that moves only when told.
type ledger struct {
	state   *policy.State
	size    uint64
	now     int64
	events  []labelledEvent
	streams map[string]*stream
}

type labelledEvent struct {
	policy.Event
	label string
}

// An output is a delivery, or the end of a stream.
type output struct {
	label                 string
	notification          *api.Notification
	publisher             string
	replayed, transformed bool
	end                   string
}

type stream struct {
	reader *policy.Reader
	// next is the first event not yet offered, and from the first position not yet asked for turns.
	next  int
	from  policy.Position
	ended bool
}

func newLedger(rules *policy.Policy) *ledger {
	l := &ledger{state: policy.NewState(), size: 1, now: start.UnixNano(), streams: map[string]*stream{}}
	l.state.SetPolicy(l.append(), rules)
	return l
}

func (l *ledger) append() uint64 {
	l.size++
	return l.size - 1
}

func (l *ledger) setPrincipal(name string, principal *api.Principal) {
	l.state.SetPrincipal(l.append(), name, principal)
}

func (l *ledger) publish(label, channel, publisher string, n *api.Notification) *policy.Refusal {
	view := new(notification.View)
	encoded, err := proto.Marshal(n)
	if err == nil {
		err = view.Parse(encoded)
	}
	if err == nil {
		err = view.Validate()
	}
	if err != nil {
		return &policy.Refusal{Reason: "invalid_notification", Detail: err.Error()}
	}
	gate, refusal := l.state.Publisher(channel, publisher, l.now)
	if refusal == nil {
		refusal = gate.Check(view)
	}
	if refusal != nil {
		return refusal
	}
	event := policy.Event{Position: policy.Position{Record: l.append()}, Time: l.now, Channel: channel, Publisher: publisher, Notification: encoded, View: view}
	l.state.Observe(&event)
	l.events = append(l.events, labelledEvent{event, label})
	return nil
}

func (l *ledger) subscribe(name string, request policy.Request) *policy.Refusal {
	request.Record, request.Time = l.append(), l.now
	request.Since = request.Record
	if refusal := l.state.Authorize(request); refusal != nil {
		return refusal
	}
	reader, refusal := l.state.Reader(request)
	l.streams[name] = &stream{reader: reader}
	return refusal
}

// read returns what a stream has been given since it was last read.
func (l *ledger) read(s *stream) (outputs []output) {
	offer := func(event *labelledEvent, deliver func(*policy.Event) (policy.Delivery, bool)) {
		if delivery, ok := deliver(&event.Event); ok {
			seen := new(api.Notification)
			_ = proto.Unmarshal(delivery.Notification, seen) // What it could not read would show as a difference.
			outputs = append(outputs, output{label: event.label, notification: seen, publisher: delivery.Publisher, replayed: delivery.Replayed, transformed: delivery.Transformed})
		}
	}
	for !s.ended {
		turn, found := s.reader.NextTurn(s.from, l.size)
		for ; s.next < len(l.events) && (!found || l.events[s.next].Before(turn.At)); s.next++ {
			offer(&l.events[s.next], s.reader.Deliver)
		}
		switch {
		case !found:
			s.from = policy.Position{Record: l.size}
			return outputs
		case turn.End != nil:
			outputs, s.ended = append(outputs, output{end: turn.End.Reason}), true
		default:
			for i := range s.next {
				offer(&l.events[i], turn.Replay.Deliver)
			}
			s.from = turn.At.Next()
		}
	}
	return outputs
}
