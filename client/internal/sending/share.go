package sending

import (
	"errors"
	"sync"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// maxUnanswered is far more than an honest broker leaves open, since it answers each copy of a request within 30 s.
const maxUnanswered = 16 * maxInFlight

var errUnanswered = errors.New("it leaves too many requests unanswered")

// A share is one sender's part in a pipeline.
type share struct {
	slot     int
	pipeline *pipeline
	events   *mailbox

	// The pipeline's mu guards the rest.
	outgoing   []*signing.Request
	unanswered int
}

// offer reports false if the share is full.
func (p *share) offer(request *signing.Request) bool {
	d := p.pipeline
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended || len(p.outgoing) == maxInFlight {
		return false
	}
	if p.unanswered == maxUnanswered {
		p.events.put(shareEvent{share: p, err: errUnanswered})
		return false
	}
	if p.outgoing = append(p.outgoing, request); len(p.outgoing) == 1 {
		d.ready = append(d.ready, p)
	}
	d.awaited[request.Hash] = awaited{p, d.awaited[request.Hash].copies + 1}
	p.unanswered++
	wait.Signal(d.filled)
	return true
}

// drained reports whether all that was offered has been sent.
func (p *share) drained() bool {
	p.pipeline.mu.Lock()
	defer p.pipeline.mu.Unlock()
	return len(p.outgoing) == 0
}

// A shareEvent is a reply, or the error that ended the share.
type shareEvent struct {
	share *share
	reply *api.SubmitReply
	// roster is the verified roster of the latest receipt that had one.
	roster *signing.Roster
	err    error
}

// A mailbox holds a sender's events, so that a pipeline never waits for one of its senders.
type mailbox struct {
	mu     sync.Mutex
	events []shareEvent
	wake   chan<- struct{}
}

func (m *mailbox) put(event shareEvent) {
	m.mu.Lock()
	m.events = append(m.events, event)
	m.mu.Unlock()
	wait.Signal(m.wake)
}

func (m *mailbox) take() []shareEvent {
	m.mu.Lock()
	defer m.mu.Unlock()
	events := m.events
	m.events = nil
	return events
}
