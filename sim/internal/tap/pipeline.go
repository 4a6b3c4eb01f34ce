package tap

import (
	"slices"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/sim/fault"
)

// A pipelineStream shows behaviours the requests and replies of a Pipeline one by one, as they see those of a Submit.
type pipelineStream struct {
	grpc.ServerStream
	tap *Tap
}

func (s *pipelineStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	received := message.(*api.Requests)
	received.Requests = slices.DeleteFunc(received.Requests, func(request *api.Request) bool { return !s.tap.receive(fault.Message{Body: request}) })
	return nil
}

func (s *pipelineStream) SendMsg(message any) error {
	sent := new(api.SubmitReplies)
	for _, reply := range message.(*api.SubmitReplies).Replies {
		if passed, ok := s.tap.pass(fault.Message{Body: reply, Outgoing: true}).(*api.SubmitReply); ok {
			sent.Replies = append(sent.Replies, passed)
		}
	}
	if len(sent.Replies) == 0 {
		return nil
	}
	return s.ServerStream.SendMsg(sent)
}
