package feed_test

import (
	"bytes"
	"errors"
	"flag"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/node/internal/feed"
	"github.com/tocsin/tocsin/node/internal/ledgertest"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

var seeds = flag.Uint64("seeds", 10, "how many random histories each property is tried on")

func sameOutputs(a, b []*api.Output) bool {
	return slices.EqualFunc(a, b, func(x, y *api.Output) bool { return proto.Equal(x, y) })
}

func TestMachinesFromDifferentSnapshotsAgreeOnVerdictsAndState(t *testing.T) {
	for seed := range *seeds {
		h := newHistory(t, seed, true)
		h.Checkpoint(0)
		for _, start := range h.checkpoints {
			machine := h.Restored(start)
			for _, entry := range h.Entries[start:] {
				if entry.Request != nil {
					if outcome := machine.Decide(entry.Request, entry.Index, time.Unix(0, entry.Record.Time)); !proto.Equal(outcome, entry.Record.Outcome) {
						t.Fatalf("seed %d: from record %d, the verdict on record %d is %v, not %v", seed, start, entry.Index, outcome, entry.Record.Outcome)
					}
				} else if entry.Record.Checkpoint != nil {
					if snapshot, err := machine.Snapshot(); err != nil || !bytes.Equal(snapshot, h.Snapshots[entry.Index]) {
						t.Fatalf("seed %d: from record %d, the state at record %d differs: %v", seed, start, entry.Index, err)
					}
				}
				machine.Apply(entry)
			}
		}
	}
}

// laggard is a broker that starts from a random snapshot, and certifies in random steps behind its state.
func (h *history) laggard(needs uint64) *host {
	start := pick(h, h.checkpoints...)
	b := &host{Ledger: h.Ledger, machine: h.Restored(start), size: max(start, needs, h.Floor)}
	b.grow = func() {
		b.size = min(b.size+1+h.Uint64N(pick[uint64](h, 2, 30)), h.Size())
		for ahead := min(b.size+h.Uint64N(10), h.Size()); start < ahead; start++ {
			b.machine.Apply(h.Entries[start])
		}
	}
	b.grow()
	return b
}

func (h *history) requests() (requests []feed.Request) {
	for _, record := range h.grants {
		if record >= h.Floor {
			requests = append(requests, signed(h.Ledger, record))
		}
	}
	for range 10 {
		requests = append(requests, feed.Request{Subscription: h.subscription("pub")})
	}
	return requests
}

func TestOutputsDependOnlyOnTheLedgerTheSubscriptionAndTheCursor(t *testing.T) {
	seen := map[string]bool{}
	for seed := range *seeds {
		h := newHistory(t, seed, true)
		for _, request := range h.requests() {
			whole := newHost(h.Ledger)
			if err := whole.run(request); err != nil {
				t.Fatalf("seed %d, %v: %v", seed, request.Subscription, err)
			}
			for _, output := range whole.outputs {
				seen[output.End.GetReason()] = true
				seen["replayed by a rule"] = seen["replayed by a rule"] || output.Replayed && output.Replay > 0
				seen["transformed"] = seen["transformed"] || output.Transformed
			}
			// The policy is in force before anyone reads.
			needs := uint64(2)
			if request.Grant != nil {
				needs = request.Grant.Record
			}
			points := []resume{{}}
			for range min(6, len(whole.resumes)) {
				points = append(points, pick(h, whole.resumes[0], pick(h, whole.resumes...), pick(h, whole.resumes...)))
			}
			for _, point := range points {
				request.Cursor = point.cursor
				other := h.laggard(needs)
				err := other.run(request)
				if errors.Is(err, feed.ErrReattach) && request.Subscription.From.GetOffset() > 0 && len(other.outputs) == 0 {
					continue // It cannot tell yet whether the offset is erased.
				}
				if errors.Is(err, feed.ErrReattach) && request.Grant != nil && summary(whole.outputs) == "gap" {
					// It met a replay that is cut short only on its way, and says so when the reader comes back.
					request.Cursor, other = other.resumes[len(other.resumes)-1].cursor, newHost(h.Ledger)
					err = other.run(request)
				}
				if want := whole.outputs[point.count:]; err != nil || !sameOutputs(other.outputs, want) {
					t.Fatalf("seed %d, %v, record %d, from %v: %v\n got %s\nwant %s", seed, request.Subscription, needs, point.cursor, err, summary(other.outputs), summary(want))
				}
			}
		}
	}
	for _, kind := range []string{"replayed by a rule", "transformed", "complete", "gap", "not_permitted", "superseded", "deleted", "expired"} {
		if !seen[kind] {
			t.Errorf("no history had an output of the kind %q", kind)
		}
	}
}

// An event is a notification on pub, with all that the model needs.
type event struct {
	*api.Notification
	offset    uint64
	time      int64
	before    *api.Cursor
	publisher string
	alarm     bool
}

func (h *history) events(t *testing.T) (events []event) {
	alarms := map[string]bool{}
	for _, entry := range h.Entries {
		if entry.Request == nil || entry.Request.Body.GetPublish().GetChannel() != "pub" {
			continue
		}
		for i, item := range state.NewItems(entry) {
			e := event{new(api.Notification), uint64(len(events) + 1), entry.Record.Time, h.Cursor(entry.Index), entry.Record.Outcome.Principal, false}
			testkit.Check(t, proto.Unmarshal(item[signing.SaltSize:], e.Notification))
			if e.Type == "ServiceChange" {
				alarms[e.Service] = e.GetNumber() > 1
			}
			e.before.Item, e.alarm = i, alarms[e.Service]
			events = append(events, e)
		}
	}
	return events
}

func (e event) matches(s *api.Subscription) bool {
	differs := func(wanted *string, actual string) bool { return wanted != nil && *wanted != actual }
	spelt := func(attributes []*api.Attribute) string {
		if len(attributes) == 0 {
			return ""
		} else if attributes[0].GetNumber() == 7 {
			return "7"
		}
		return attributes[0].GetText() + map[bool]string{true: "true"}[attributes[0].GetFlag()]
	}
	_, toOffset := s.To.GetAt().(*api.Bound_Offset)
	for _, excluded := range []bool{
		differs(s.Service, e.Service), differs(s.Type, e.Type), differs(s.Subtype, e.Subtype),
		s.Equals != nil && spelt(s.Equals) != spelt(e.Attributes), s.Where != "" && e.GetNumber() < 2, s.Publishers != nil && e.publisher != "admin",
		s.During != "" && !e.alarm, s.NotDuring != "" && e.alarm,
		e.offset < s.From.GetOffset(), e.time < s.From.GetTime(), state.CompareCursors(e.before, s.From.GetCursor()) < 0,
		toOffset && e.offset > s.To.GetOffset(), s.To.GetTime() != 0 && e.time > s.To.GetTime(),
		s.To.GetCursor() != nil && state.CompareCursors(e.before, s.To.GetCursor()) >= 0,
	} {
		if excluded {
			return false
		}
	}
	return true
}

func TestAnOpenChannelIsReadAsANaiveModelReadsIt(t *testing.T) {
	matched := 0
	for seed := range *seeds {
		h := newHistory(t, seed, false)
		// This passes every bound in time or records, and closes every span.
		for range 100 {
			h.Wait(time.Minute)
			h.Must(h.As("publisher").Publish("ward", ledgertest.Note("maps", 0)))
		}
		for range 80 {
			h.Must(h.As("publisher").Publish("pub", ledgertest.Note("mail", 0)))
		}
		h.Wait(time.Hour)
		h.Checkpoint(0)
		events := h.events(t)
		for range 30 {
			s := h.subscription("pub")
			matches := slices.DeleteFunc(slices.Clone(events), func(e event) bool { return !e.matches(s) })
			var want []*api.Output
			for i, e := range matches {
				if !slices.ContainsFunc(matches[i+1:], func(later event) bool {
					together := s.Latest || s.Interval > 0 && later.time/s.Interval == e.time/s.Interval
					return together && later.Service == e.Service && later.Type == e.Type && later.Subtype == e.Subtype
				}) {
					want = append(want, &api.Output{Offset: e.offset})
				}
			}
			if matched += len(want); s.To != nil {
				want = append(want, &api.Output{End: &api.End{Reason: feed.EndComplete}})
			}
			broker := newHost(h.Ledger)
			if err := broker.run(feed.Request{Subscription: s}); err != nil || summary(broker.outputs) != summary(want) {
				t.Fatalf("seed %d, %v: %v\n got %s\nwant %s", seed, s, err, summary(broker.outputs), summary(want))
			}
		}
	}
	if matched < 5000 {
		t.Fatalf("only %d notifications matched", matched)
	}
}
