package tap

import (
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
)

// A readStream unpacks a Read for behaviours. If an intruder was there from its start, the
// stream makes its own key agreement with the reader, and vouches for whatever it really sent.
type readStream struct {
	grpc.ServerStream
	tap *Tap

	// attach is the reader's own, and is nil unless the stream is taken over.
	attach      *api.Attach
	attachBytes []byte
	session     *signing.Session
	chain       signing.Chain
}

func (s *readStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	request, attach := message.(*api.ReadRequest), new(api.Attach)
	if request.GetAttach() == nil || proto.Unmarshal(request.GetAttach(), attach) != nil {
		return nil
	}
	// A reader's proof covers the key agreement, so a stream that needs one cannot be taken over.
	if len(s.tap.inside()) == 0 || attach.Record != nil || len(attach.Digest) != len(signing.Hash{}) {
		s.tap.wire(s.tap, &fault.Message{Body: attach})
		return nil
	}
	s.attach, s.attachBytes = proto.CloneOf(attach), request.GetAttach()
	s.chain = signing.Chain{Count: attach.Count, Digest: signing.Hash(attach.Digest)}
	if !s.tap.receive(fault.Message{Body: attach}) {
		return errLost
	}
	// Colluders must see the outputs, to vouch for the same lie.
	attach.Source = true
	inward, err := proto.Marshal(attach)
	request.Step = &api.ReadRequest_Attach{Attach: inward}
	return err
}

func (s *readStream) SendMsg(message any) error {
	if len(s.tap.inside()) == 0 {
		return s.ServerStream.SendMsg(message)
	}
	reply := proto.CloneOf(message.(*api.ReadReply))
	if reply.Hello != nil && s.attach != nil {
		if err := s.agree(reply); err != nil {
			return err
		}
	}
	if len(reply.Outputs) > 0 {
		if err := s.deliver(reply); err != nil {
			return err
		}
	}
	if reply.Vouch != nil && s.session != nil {
		reply.Vouch = s.session.Vouch(s.chain, reply.Vouch.Position, reply.Vouch.Nonce)
	}
	return s.ServerStream.SendMsg(reply)
}

func (s *readStream) agree(reply *api.ReadReply) error {
	hello, _ := s.tap.pass(fault.Message{Body: reply.Hello, Outgoing: true}).(*api.Hello)
	roster := s.tap.Learn(hello.GetRoster())
	if roster == nil {
		return errLost
	}
	session, agreement, err := roster.AnswerAttach(s.tap.slot, s.attachBytes, s.attach.Share)
	hello.Agreement = roster.Attest(intruder{Tap: s.tap}.Key(roster), s.tap.slot, signing.AgreementStatement, agreement)
	s.session, reply.Hello = session, hello
	return err
}

func (s *readStream) deliver(reply *api.ReadReply) (err error) {
	batch := new(api.Outputs)
	if err := proto.Unmarshal(reply.Outputs, batch); err != nil {
		return err
	}
	batch, _ = s.tap.pass(fault.Message{Body: batch, Outgoing: true}).(*api.Outputs)
	for _, output := range batch.GetOutputs() {
		_ = s.chain.LinkOutput(output) // A client hangs up at an output that has no link.
	}
	reply.Outputs = nil
	if s.attach == nil || s.attach.Source {
		reply.Outputs, err = proto.Marshal(batch)
	}
	return err
}
