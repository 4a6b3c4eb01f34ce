package client

import (
	"errors"
	"sync"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

// maxUnanswered is far more than an honest broker leaves open, since it answers each copy of a request within 30 s.
const maxUnanswered = 16 * maxInFlight

var errUnanswered = errors.New("it leaves too many requests unanswered")

// A pipe is one sender's share of a conduit.
type pipe struct {
	slot    int
	conduit *conduit
	events  *mailbox

	// The conduit's mu guards the rest.
	outgoing   []*signing.Request
	unanswered int
}

// offer reports false if the pipe is full.
func (p *pipe) offer(request *signing.Request) bool {
	d := p.conduit
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended || len(p.outgoing) == maxInFlight {
		return false
	}
	if p.unanswered == maxUnanswered {
		p.events.put(pipeEvent{pipe: p, err: errUnanswered})
		return false
	}
	if p.outgoing = append(p.outgoing, request); len(p.outgoing) == 1 {
		d.ready = append(d.ready, p)
	}
	d.awaited[request.Hash] = awaited{p, d.awaited[request.Hash].copies + 1}
	p.unanswered++
	signal(d.filled)
	return true
}

// drained reports whether all that was offered has been sent.
func (p *pipe) drained() bool {
	p.conduit.mu.Lock()
	defer p.conduit.mu.Unlock()
	return len(p.outgoing) == 0
}

// A pipeEvent is a reply, or the error that ended the pipe.
type pipeEvent struct {
	pipe  *pipe
	reply *api.SubmitReply
	// roster is the verified roster of the latest receipt that had one.
	roster *signing.Roster
	err    error
}

// A mailbox holds a sender's events, so that a conduit never waits for one of its senders.
type mailbox struct {
	mu     sync.Mutex
	events []pipeEvent
	wake   chan<- struct{}
}

func (m *mailbox) put(event pipeEvent) {
	m.mu.Lock()
	m.events = append(m.events, event)
	m.mu.Unlock()
	signal(m.wake)
}

func (m *mailbox) take() []pipeEvent {
	m.mu.Lock()
	defer m.mu.Unlock()
	events := m.events
	m.events = nil
	return events
}
