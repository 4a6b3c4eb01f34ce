package gateway

import (
	"context"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/tocsin/tocsin/client/gateway/internal/relay"
	"github.com/tocsin/tocsin/internal/textfile"
)

const (
	maxPull     = 100
	maxPullWait = time.Minute
)

func (g *Gateway) queue(r *http.Request) (*relay.Queue, error) {
	if queue := g.queues[r.PathValue("name")]; queue != nil {
		return queue, nil
	}
	return nil, refusal(http.StatusNotFound, "no_queue", "the gateway's file names no queue %.80q", r.PathValue("name"))
}

func (g *Gateway) postPull(w http.ResponseWriter, r *http.Request) error {
	queue, err := g.queue(r)
	if err != nil {
		return err
	}
	p, err := readParameters(r, "limit", "wait")
	if err != nil {
		return err
	}
	limit, err := p.limit(1, maxPull)
	if err != nil {
		return err
	}
	wait, err := p.span("wait", maxPullWait)
	if err != nil {
		return err
	}
	// Only once its body has been read does the server notice that a worker has gone, and stop waiting for it.
	if _, err := readBody(w, r); err != nil {
		return err
	}
	ctx, cancel := g.whileRunning(r.Context())
	defer cancel()
	ctx, timedOut := context.WithTimeout(ctx, wait)
	defer timedOut()
	return writeList(w, http.StatusOK, struct{}{}, "leases", queue.Pull(ctx, limit), asJSON)
}

// settlement is the body of ack, nack and extend.
type settlement struct {
	Leases []string `json:"leases"`
	Reason string   `json:"reason"`
}

// settle answers with the leases that were already over. It has acted on the others.
func (g *Gateway) settle(w http.ResponseWriter, r *http.Request, act func(queue *relay.Queue, lease, reason string) bool) error {
	queue, err := g.queue(r)
	if err != nil {
		return err
	}
	r.Body = http.MaxBytesReader(w, r.Body, smallBodyBytes)
	text, err := readBody(w, r)
	if err != nil {
		return err
	}
	var body settlement
	if err := json.Unmarshal(textfile.Decode(text), &body, json.RejectUnknownMembers(true)); err != nil || len(body.Leases) == 0 || len(body.Leases) > maxPull {
		return invalid(`the body is {"leases":[...]}, with 1 to %d of them, and for a nack perhaps a "reason"`, maxPull)
	}
	over := []string{}
	for _, lease := range body.Leases {
		if !act(queue, lease, body.Reason) {
			over = append(over, lease)
		}
	}
	return writeJSON(w, http.StatusOK, map[string]any{"expired": over})
}

func (g *Gateway) postAck(w http.ResponseWriter, r *http.Request) error {
	if _, err := readParameters(r); err != nil {
		return err
	}
	return g.settle(w, r, func(queue *relay.Queue, lease, _ string) bool { return queue.Ack(lease) })
}

func (g *Gateway) postExtend(w http.ResponseWriter, r *http.Request) error {
	if _, err := readParameters(r); err != nil {
		return err
	}
	return g.settle(w, r, func(queue *relay.Queue, lease, _ string) bool { return queue.Extend(lease) })
}

func (g *Gateway) postNack(w http.ResponseWriter, r *http.Request) error {
	p, err := readParameters(r, "delay")
	if err != nil {
		return err
	}
	delay, err := p.span("delay", maxAckTimeout)
	if err != nil {
		return err
	}
	return g.settle(w, r, func(queue *relay.Queue, lease, reason string) bool { return queue.Nack(lease, reason, delay) })
}
