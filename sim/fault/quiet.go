package fault

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

// The attacks of this file leave no proof, and are timed to stay under a threshold.

// privateCertificates keeps a leader's commits and certificates to itself, and starves one follower of blocks.
// The leader can then acknowledge what too few others can vouch for.
func privateCertificates() Behaviour {
	return Func(func(intruder Intruder, message *Message) {
		roster := intruder.Roster()
		if !message.Outgoing || roster == nil {
			return
		}
		starved := message.Peer == intruder.Slot()%len(roster.Members)+1
		switch body := message.Body.(type) {
		case *peerapi.Update:
			body.Votes, body.Certificate = slices.DeleteFunc(body.Votes, (*peerapi.Vote).GetCommit), nil
			if starved {
				body.CommittedIndex, body.CommittedTerm = 0, 0
			}
			intruder.Fired()
		case *peerapi.AppendRequest:
			if starved {
				body.CommitIndex, body.Entries = 0, nil
			}
		case *peerapi.PollReply:
			body.Certificate, body.Complaints = nil, nil
		}
	})
}

// isFromUser reports whether a message brings any request but the refresher's canary.
func isFromUser(message *Message) bool {
	body := requestIn(message)
	return body != nil && !strings.HasPrefix(body.GetPublish().GetChannel(), "$")
}

// requestIn returns the body of a request that a client or a peer brings, or nil.
func requestIn(message *Message) *api.RequestBody {
	request, _ := message.Body.(*api.Request)
	if forwarded, ok := message.Body.(*peerapi.Forwarded); ok {
		request = forwarded.Request
	}
	body := new(api.RequestBody)
	if request == nil || message.Outgoing || proto.Unmarshal(request.Body, body) != nil {
		return nil
	}
	return body
}

// holdRequests lets users' requests in only at the end of each period, which it chooses by how long it has been at work.
func holdRequests(period func(elapsed time.Duration) time.Duration) Behaviour {
	began := time.Now()
	var opens atomic.Int64
	return Func(func(intruder Intruder, message *Message) {
		if !isFromUser(message) {
			return
		}
		// What has queued behind a held request passes with it.
		const ajar = time.Millisecond
		elapsed := time.Since(began)
		if last := opens.Load(); elapsed > time.Duration(last)+ajar {
			opens.CompareAndSwap(last, int64(elapsed+period(elapsed)))
		}
		intruder.Fired()
		intruder.Sleep(time.Duration(opens.Load()) - elapsed)
	})
}

func dawdle() Behaviour {
	return holdRequests(func(time.Duration) time.Duration { return 2500 * time.Millisecond })
}

// creep slows down by 20 ms a second, so that whatever adapts to it never sees a step.
func creep() Behaviour {
	return holdRequests(func(elapsed time.Duration) time.Duration { return elapsed / 50 })
}

const (
	// A blinker is quiet towards each follower in turn, for a little over the default election timeout.
	blinkTurn, blinkQuiet = 800 * time.Millisecond, 600 * time.Millisecond
	blinkHeartbeat        = 50 * time.Millisecond
)

// A blinker censors every user, and has each follower lose sight of it just often enough to start counting afresh.
type blinker struct {
	last atomic.Pointer[peerapi.AppendRequest]
}

func (b *blinker) Intercept(intruder Intruder, message *Message) {
	if isFromUser(message) {
		message.Drop = true
		intruder.Fired()
	}
	if body, ok := message.Body.(*peerapi.AppendRequest); ok && message.Outgoing {
		b.last.Store(&peerapi.AppendRequest{RosterHash: body.RosterHash, View: body.View, Term: body.Term})
		members := len(intruder.Roster().Members)
		phase := time.Duration(time.Now().UnixNano()) % (time.Duration(members-1) * blinkTurn)
		turn := (message.Peer-intruder.Slot()+members)%members - 1
		body.RestingAt, message.Drop = 0, int(phase/blinkTurn) == turn && phase%blinkTurn < blinkQuiet
	}
}

// Run sends heartbeats of its own, so that no follower rests through its turn.
func (b *blinker) Run(ctx context.Context, intruder Intruder) {
	for ; ctx.Err() == nil; intruder.Sleep(blinkHeartbeat) {
		if heartbeat := b.last.Load(); heartbeat != nil {
			for _, member := range intruder.Roster().Members {
				sendAppend(ctx, intruder, member.Slot, heartbeat)
			}
		}
	}
}

// sendAppend does not care what the member answers.
func sendAppend(ctx context.Context, intruder Intruder, slot int, request *peerapi.AppendRequest) {
	if peer := intruder.Peer(slot); peer != nil {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		_, _ = peer.Append(ctx, request)
	}
}

// frameLeader claims each leader's term at one other member, in the hope that this one
// takes the true leader for the impostor, and complains of the leader to second it.
func frameLeader() Behaviour {
	claimed := newRecent[bool]()
	return Func(func(intruder Intruder, message *Message) {
		roster, slot := intruder.Roster(), intruder.Slot()
		if roster == nil {
			return
		}
		switch body := message.Body.(type) {
		case *peerapi.AppendRequest:
			if !message.Outgoing && claimed.put(fmt.Sprintf("%x %d %d", body.RosterHash, body.View, body.Term), true) {
				dupe := slices.IndexFunc(roster.Members, func(m signing.Member) bool { return m.Slot != slot && m.Slot != message.Peer }) + 1
				// The next term is claimed too, before any leader can.
				for _, term := range []uint64{body.Term, body.Term + 1} {
					sendAppend(context.Background(), intruder, dupe, &peerapi.AppendRequest{RosterHash: body.RosterHash, View: body.View, Term: term})
				}
			}
		case *peerapi.PollReply:
			if message.Outgoing && body.Leader != 0 && int(body.Leader) != slot {
				complaint := encode(&peerapi.Complaint{Kind: peerapi.Complaint_KIND_GUARD, Accused: body.Leader, Time: body.Time})
				body.Complaints = []*api.Attestation{roster.Attest(intruder.Key(roster), slot, signing.ComplaintStatement, complaint)}
				intruder.Fired()
			}
		}
	})
}
