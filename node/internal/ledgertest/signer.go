package ledgertest

import (
	"crypto/sha256"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

// A Signer sends one key's requests, in turn.
type Signer struct {
	Key *signing.PrivateKey
	// Work is the proof of work that its requests carry.
	Work int

	ledger   *Ledger
	stream   signing.StreamID
	sequence uint64
}

// As returns the signer with a name, whose key follows from that name.
func (l *Ledger) As(name string) *Signer {
	if l.signers[name] == nil {
		l.signers[name] = &Signer{Key: signing.KeyFromSeed(sha256.Sum256([]byte(name))), ledger: l}
	}
	return l.signers[name]
}

// Principal describes a principal that holds the key of the signer with its name.
func (l *Ledger) Principal(name string, roles ...string) *api.Principal {
	return &api.Principal{Name: name, Roles: roles, Keys: [][]byte{l.As(name).Public()}}
}

// Public returns the signer's public key.
func (s *Signer) Public() []byte {
	public := s.Key.Public()
	return public[:]
}

// Sign makes a request for any place in any stream.
func (s *Signer) Sign(stream signing.StreamID, sequence uint64, body *api.RequestBody, items []byte) *signing.Request {
	l := s.ledger
	body.Cluster, body.Generation, body.Stream, body.Sequence = l.cluster[:], l.generation, stream[:], sequence
	request, err := signing.SignRequest(s.Key, body, items, s.Work)
	testkit.Check(l.t, err)
	return request
}

// Send orders the signer's next request.
func (s *Signer) Send(body *api.RequestBody, items []byte) *api.Outcome {
	if s.ledger.Now.Sub(s.stream.Created()) > time.Minute {
		s.stream, s.sequence = signing.NewStreamID(s.ledger.Now), 0
		// Without its random half, the same steps always give the same state.
		clear(s.stream[8:])
	}
	outcome := s.ledger.Order(s.Sign(s.stream, s.sequence+1, body, items))
	if outcome != nil {
		s.sequence++
	}
	return outcome
}

// Batch returns the body and items that publish notifications.
func (l *Ledger) Batch(channel string, notifications ...*api.Notification) (body *api.RequestBody, items []byte) {
	for _, n := range notifications {
		items = signing.AppendItem(items, l.encode(n))
	}
	publish, err := signing.DescribeItems(channel, items)
	testkit.Check(l.t, err)
	return &api.RequestBody{Action: &api.RequestBody_Publish{Publish: publish}}, items
}

func (l *Ledger) encode(message proto.Message) []byte {
	encoded, err := proto.Marshal(message)
	testkit.Check(l.t, err)
	return encoded
}

// Publish sends one batch.
func (s *Signer) Publish(channel string, notifications ...*api.Notification) *api.Outcome {
	return s.Send(s.ledger.Batch(channel, notifications...))
}

// Subscribe records a subscription.
func (s *Signer) Subscribe(subscribe *api.Subscribe) *api.Outcome {
	return s.Send(&api.RequestBody{Action: &api.RequestBody_Subscribe{Subscribe: subscribe}}, nil)
}

// Acknowledge moves a durable subscription that is held by the Subscribe in a record.
func (s *Signer) Acknowledge(name string, record uint64, cursor *api.Cursor) *api.Outcome {
	return s.Send(&api.RequestBody{Action: &api.RequestBody_Acknowledge{Acknowledge: &api.Acknowledge{Name: name, Record: record, Cursor: cursor}}}, nil)
}

// Unsubscribe deletes a durable subscription.
func (s *Signer) Unsubscribe(name string) *api.Outcome {
	return s.Send(&api.RequestBody{Action: &api.RequestBody_Unsubscribe{Unsubscribe: &api.Unsubscribe{Name: name}}}, nil)
}

// Admin addresses a command to the cluster, with others' approvals.
func (l *Ledger) Admin(command *api.Command, approvers ...string) *api.Admin {
	command.Cluster, command.Generation = l.cluster[:], l.generation
	admin := &api.Admin{Command: l.encode(command)}
	for _, name := range approvers {
		admin.Approvals = append(admin.Approvals, signing.Approve(l.As(name).Key, admin.Command))
	}
	return admin
}

// Administer sends a command.
func (s *Signer) Administer(admin *api.Admin) *api.Outcome {
	return s.Send(&api.RequestBody{Action: &api.RequestBody_Admin{Admin: admin}}, nil)
}

// Put creates or replaces a principal.
func (s *Signer) Put(principal *api.Principal) *api.Outcome {
	return s.Administer(s.ledger.Admin(&api.Command{Action: &api.Command_PutPrincipal{PutPrincipal: principal}}))
}

// Remove deletes a principal.
func (s *Signer) Remove(name string) *api.Outcome {
	return s.Administer(s.ledger.Admin(&api.Command{Action: &api.Command_RemovePrincipal{RemovePrincipal: name}}))
}

// Apply puts a policy in force.
func (s *Signer) Apply(policy string) *api.Outcome {
	return s.Administer(s.ledger.Admin(&api.Command{Action: &api.Command_ApplyPolicy{ApplyPolicy: policy}}))
}

// Must fails the test unless a request was accepted, and returns its record.
func (l *Ledger) Must(outcome *api.Outcome) uint64 {
	if outcome == nil || outcome.Refusal != "" {
		l.t.Helper()
		l.t.Fatal("the request was not accepted: ", outcome)
	}
	return l.Last().Index
}

// Note returns a ContextChange with a number for its value.
func Note(service string, value float64) *api.Notification {
	return &api.Notification{Service: service, Type: "ContextChange", Value: &api.Notification_Number{Number: value}}
}
