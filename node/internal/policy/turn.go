package policy

import (
	"slices"
	"sort"

	"github.com/tocsin/tocsin/node/internal/policy/internal/expr"
)

// A Turn is something that happens to a stream just before the event at a position, which
// may be on another channel. Exactly one of End and Replay is set.
type Turn struct {
	At     Position
	End    *Refusal
	Replay *Replay
}

// A Replay is the past that a rule shows a reader when a fluent comes to hold.
type Replay struct {
	// Since is the time, in nanoseconds, of the oldest event that it can include.
	Since int64

	reader   *Reader
	grant    *grant
	at       Position
	triggers []trigger
}

type trigger struct {
	*replayRule
	rise
}

func (t *trigger) since() int64 { return t.Time - int64(t.last) }

// NextTurn returns the first turn at or after from, and in a record before the given one.
// It reads no events, so a caller may skip the records that cannot match.
func (r *Reader) NextTurn(from Position, before uint64) (Turn, bool) {
	if !r.request.Future {
		return Turn{}, false
	}
	limit := Position{Record: before}
	for at := later(from, Position{Record: r.request.Since}); at.Before(limit); {
		g := r.renew(&r.ahead, at, false)
		stop := earlier(g.until, limit)
		if g.refusal == nil {
			if replay := r.nextReplay(g, at, stop); replay != nil {
				return Turn{At: replay.at, Replay: replay}, true
			}
		} else if at.Record >= r.request.Record {
			return Turn{At: at, End: g.refusal}, true
		} else {
			// A durable subscription that was allowed again passes over the time in which it was not.
			stop = earlier(stop, Position{Record: r.request.Record})
		}
		at = stop
	}
	return Turn{}, false
}

// nextReplay joins the rules that the first relevant event from one position up to another triggers.
func (r *Reader) nextReplay(g *grant, from, stop Position) *Replay {
	if len(g.replays) == 0 {
		return nil
	}
	r.state.mu.RLock()
	defer r.state.mu.RUnlock()
	var replay *Replay
	for _, rule := range g.replays {
		rises := g.stores[rule.becomes.name].rises
		first := sort.Search(len(rises), func(i int) bool { return !rises[i].At.Before(from) })
		for _, rise := range rises[first:] {
			if !rise.At.Before(stop) {
				break
			}
			t := trigger{rule, rise.Value}
			if r.excludes(g, &t) {
				continue
			}
			if replay == nil || rise.At.Before(replay.at) {
				replay = &Replay{Since: t.since(), reader: r, grant: g, at: rise.At}
			}
			replay.triggers, replay.Since = append(replay.triggers, t), min(replay.Since, t.since())
			stop = rise.At.Next()
			break
		}
	}
	return replay
}

// excludes saves reading the past for a replay that the reader's parameters would leave empty.
func (r *Reader) excludes(g *grant, t *trigger) bool {
	return slices.ContainsFunc(t.match, func(place int) bool {
		field := t.becomes.key[place]
		wanted, given := r.scope.Request.Text(field)
		return given && wanted != t.Key[place] && (g.bound[field] || !g.rewrites(field))
	})
}

func (g *grant) rewrites(field string) bool {
	return slices.ContainsFunc(g.rules, func(rule grantedRule) bool {
		return slices.ContainsFunc(rule.transforms, func(t grantedTransform) bool {
			return t.sets(field) || field == "type" || field == "subtype"
		})
	})
}

// Deliver returns what the replay shows of an event, if anything. Offer it the channel's events in order.
func (p *Replay) Deliver(event *Event) (Delivery, bool) {
	view := event.view(&p.reader.original)
	if view == nil || !event.Before(p.at) {
		return Delivery{}, false
	}
	fields := expr.EventFields{View: view, Publisher: event.Publisher, Time: event.Time}
	for i := range p.triggers {
		if t := &p.triggers[i]; event.Time >= t.since() && t.picks(view) && t.matches(&fields) {
			delivery, ok := p.reader.show(p.grant, p.at, t.Time, event)
			delivery.Replayed = ok
			return delivery, ok
		}
	}
	return Delivery{}, false
}

func (t *trigger) matches(event *expr.EventFields) bool {
	return !slices.ContainsFunc(t.match, func(place int) bool {
		text, found := event.Text(t.becomes.key[place])
		return !found || text != t.Key[place]
	})
}
