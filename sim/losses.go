package sim

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/internal/tap"
	"github.com/tocsin/tocsin/sim/internal/world"
)

// messageKinds are what a step can lose. A lock counts as witnesses, and a certificate as commits.
var messageKinds = Names{"witness", "commit", "append", "elect", "forward", "fetch", "wedge", "wedge-answer", "install"}

// A loss picks messages by kind and by slot. An empty list of slots picks any, and the refresher too.
type loss struct {
	kinds    Names
	from, to []int
	count    atomic.Int64
}

// losses are the network's own choice of what not to deliver. No broker is at fault.
type losses struct {
	mu    sync.Mutex
	rules []*loss
	pin   pin
}

// A pin lets only one slot stand for election in one epoch. The zero value pins nothing.
type pin struct {
	epoch uint64
	slot  int
}

// pinLeader keeps a hiccup of the machine from deposing a leader whose misdeeds a scenario is about.
func (r *run) pinLeader(ctx context.Context, _ Step) error {
	return r.await(ctx, "a leader", func() bool {
		wanted := pin{r.record.epoch(), r.world.Leader()}
		r.losses.mu.Lock()
		defer r.losses.mu.Unlock()
		// Only a leader that is still there on the next look had no rival under way.
		held := wanted.slot != 0 && wanted == r.losses.pin
		if r.losses.pin = wanted; wanted.slot == 0 {
			r.losses.pin = pin{}
		}
		return held
	})
}

func (r *run) lose(ctx context.Context, step Step) error {
	slots := func(names Names) (slots []int, err error) {
		servers, err := r.servers(ctx, names)
		for _, server := range servers {
			slots = append(slots, server.Slot)
		}
		return slots, err
	}
	from, fromErr := slots(step.From)
	to, toErr := slots(step.To)
	rule := &loss{kinds: step.Messages, from: from, to: to}
	name := "the loss of " + strings.Join(step.Messages, ", ")
	r.record.note(0, "%s from %v to %v", name, from, to)
	r.aimed = append(r.aimed, aimedFault{name, func() bool { return rule.count.Load() > 0 }})
	r.losses.mu.Lock()
	defer r.losses.mu.Unlock()
	r.losses.rules = append(r.losses.rules, rule)
	return cmp.Or(fromErr, toErr)
}

func (l *losses) clear() (hadAny bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	hadAny, l.rules, l.pin = len(l.rules) > 0, nil, pin{}
	return hadAny
}

func (l *losses) apply(server *world.Server, wiretap *tap.Tap, message *fault.Message) {
	l.mu.Lock()
	rules, pinned := l.rules, l.pin
	l.mu.Unlock()
	if request, ok := message.Body.(*peerapi.ElectRequest); ok && message.Outgoing && server.Slot != pinned.slot {
		if roster := wiretap.RosterOf(request.RosterHash); roster != nil && roster.Epoch == pinned.epoch {
			message.Drop = true
		}
	}
	from, to := message.Peer, server.Slot
	if message.Outgoing {
		from, to = to, from
	}
	for _, rule := range rules {
		if (rule.from == nil || slices.Contains(rule.from, from)) && (rule.to == nil || slices.Contains(rule.to, to)) && rule.apply(message) {
			rule.count.Add(1)
		}
	}
}

func (l *loss) apply(message *fault.Message) bool {
	var kind string
	switch body := message.Body.(type) {
	case *peerapi.Update:
		kept := proto.CloneOf(body)
		if slices.Contains(l.kinds, "witness") {
			kept.Votes, kept.Lock = slices.DeleteFunc(kept.Votes, func(v *peerapi.Vote) bool { return !v.Commit }), nil
		}
		if slices.Contains(l.kinds, "commit") {
			kept.Votes, kept.Certificate = slices.DeleteFunc(kept.Votes, (*peerapi.Vote).GetCommit), nil
		}
		message.Body = kept
		return !proto.Equal(kept, body)
	case *peerapi.AppendRequest:
		kind = "append"
	case *peerapi.ElectRequest:
		kind = "elect"
	case *peerapi.Forwarded:
		kind = "forward"
	case *peerapi.TipReply, *peerapi.Chunk, *peerapi.SnapshotPart:
		kind = "fetch"
	case *peerapi.WedgeRequest:
		kind = "wedge"
	case *peerapi.WedgeReply:
		kind = "wedge-answer"
	case *peerapi.InstallRequest:
		kind = "install"
	}
	lost := slices.Contains(l.kinds, kind)
	message.Drop = message.Drop || lost
	return lost
}
