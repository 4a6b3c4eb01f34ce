package serve

import (
	"bytes"
	"errors"
	"io"

	"google.golang.org/grpc/status"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/intake"
)

const (
	// maxUnanswered bounds one Pipeline. Past it the broker reads no more until the client does.
	maxUnanswered = 16384
	// answerBytes is charged for each of them, since a client that reads no replies leaves their answers here.
	answerBytes = 256
	// A message ends with the reply that reaches either of these. A reply without its record takes at most about 5 KiB.
	messageReplies     = 128
	messageRecordBytes = 64 << 10
)

// A pipeline is one call of Pipeline.
type pipeline struct {
	*Service
	stream     api.Broker_PipelineServer
	call       *intake.Call
	out        *outbox
	unanswered chan struct{}
	// certificate is that of the last receipt.
	certificate *api.Quorum
}

// Pipeline implements [api.BrokerServer].
func (s *Service) Pipeline(stream api.Broker_PipelineServer) error {
	ctx, received := stream.Context(), make(chan error, 1)
	p := &pipeline{Service: s, stream: stream, call: intake.CallOf(ctx), out: newOutbox(ctx), unanswered: make(chan struct{}, maxUnanswered)}
	go func() { received <- p.receive() }()
	for more := true; more || len(p.unanswered) > 0; {
		select {
		case err := <-received:
			if !errors.Is(err, io.EOF) {
				return err
			}
			more = false
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		case <-p.out.filled:
			if err := p.send(p.out.take()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *pipeline) receive() error {
	ctx := p.stream.Context()
	for {
		message, err := p.stream.Recv()
		if err != nil {
			return err
		}
		for range message.Requests {
			select {
			case p.unanswered <- struct{}{}:
			case <-ctx.Done():
				return status.FromContextError(ctx.Err()).Err()
			}
		}
		p.call.Hold(len(message.Requests) * answerBytes)
		p.admit(ctx, message.Requests, p.out)
	}
}

func (p *pipeline) send(answers []answer) error {
	client := connectionOf(p.stream.Context())
	for len(answers) > 0 {
		var replies []*api.SubmitReply
		for size := 0; len(answers) > 0 && len(replies) < messageReplies && size < messageRecordBytes; answers = answers[1:] {
			reply := p.reply(client, answers[0])
			if result, ok := reply.Result.(*api.SubmitReply_Receipt); ok {
				result.Receipt, p.certificate = abridged(result.Receipt, p.certificate), result.Receipt.Certificate
			}
			replies, size = append(replies, reply), size+len(reply.GetReceipt().GetRecord())
		}
		if err := p.stream.Send(&api.SubmitReplies{Replies: replies}); err != nil {
			return err
		}
		p.call.Release(len(replies) * answerBytes)
		for range replies {
			<-p.unanswered
		}
	}
	return nil
}

// abridged leaves out the roster and the certificate of a receipt where the one before it had the same.
func abridged(receipt *api.Receipt, previous *api.Quorum) *api.Receipt {
	if !bytes.Equal(previous.GetRosterHash(), receipt.Certificate.GetRosterHash()) {
		return receipt
	}
	short := &api.Receipt{Record: receipt.Record, Index: receipt.Index, Path: receipt.Path}
	if previous != receipt.Certificate {
		short.Certificate = receipt.Certificate
	}
	return short
}
