// Package serve is the broker's public gRPC service.
package serve

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node/internal/feed"
	"github.com/tocsin/tocsin/node/internal/intake"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

const maxNonceBytes = 64

// A Replica is what the service needs of [consensus.Replica].
type Replica interface {
	feed.Ledger
	View() *consensus.View
	Submit(context.Context, *signing.Request) error
	Receipt(index uint64) (*api.Receipt, error)
	History(wait func(done <-chan struct{}) error) consensus.History
	Attest(*signing.Roster, signing.Statement, []byte) (*api.Attestation, error)
}

// Config describes a service. Every field is required.
type Config struct {
	Cluster *signing.Cluster
	Slot    int
	Replica Replica
	Machine *state.Machine
	Now     func() time.Time
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// A Service implements [api.BrokerServer].
type Service struct {
	api.UnimplementedBrokerServer
	Config

	library  *feed.Library
	waiting  waitingRequests
	verifier verifier
	accounts accounts
	readers  readerIndex
	workers  seats
	metrics  *metrics

	intake                 *intake.Budget
	evictionLog, readerLog rate.Sometimes

	epochMu sync.Mutex
	epoch   epoch
}

// New returns a service, which answers nothing until [Service.Run] is called.
func New(config Config) *Service {
	s := &Service{Config: config, library: feed.NewLibrary(config.Replica), workers: newWorkers()}
	s.intake = intake.NewBudget(intake.Limits{Connection: maxConnectionBytes, Total: maxIntakeBytes}, s.noteEviction)
	s.evictionLog.Interval, s.readerLog.Interval = time.Second, time.Second
	s.waiting.init()
	s.accounts.init()
	s.readers.init()
	s.metrics = newMetrics(s)
	return s
}

// Status implements [api.BrokerServer].
func (s *Service) Status(ctx context.Context, request *api.StatusRequest) (*api.StatusReply, error) {
	if len(request.Nonce) > maxNonceBytes {
		return nil, errLongNonce
	}
	client := connectionOf(ctx)
	if err := s.takeWorker(ctx, client, quickLane); err != nil {
		return nil, status.FromContextError(err).Err()
	}
	defer s.leaveWorker(client, quickLane)
	view, now := s.Replica.View(), s.Now().UnixNano()
	if view.Roster == nil {
		return nil, status.Error(codes.Unavailable, "this broker has no roster yet")
	}
	head := &api.Head{Nonce: request.Nonce, Time: now, Lock: view.Lock, Certified: view.Certified, Leader: uint32(view.Leader)}
	// Readers go by the state's floor, which rises before the store erases anything.
	head.Floor = min(max(view.Floor, s.Machine.State().Floor()), view.Certified)
	if view.Fault != nil {
		head.Fault = view.Fault.Error()
	}
	reply := &api.StatusReply{Roster: view.Roster.Signed, Time: now, Generation: view.Roster.Delegation.Generation, Report: view.Report}
	// Without a key the rest is still worth telling.
	reply.Head, _ = s.attest(view.Roster, signing.HeadStatement, head)
	return reply, nil
}

var errLongNonce = status.Errorf(codes.InvalidArgument, "a nonce has at most %d bytes", maxNonceBytes)

func (s *Service) attest(roster *signing.Roster, statement signing.Statement, body proto.Message) (*api.Attestation, error) {
	encoded, err := proto.Marshal(body)
	if err != nil {
		return nil, err
	}
	return s.Replica.Attest(roster, statement, encoded)
}

// current returns a view and a state that has applied all that the view certifies, or a nil state while there is none.
func (s *Service) current() (*consensus.View, *state.State) {
	// In this order, the state cannot be one that was rolled back before the view was made.
	view := s.Replica.View()
	current := s.Machine.State()
	if view.Roster == nil || view.Certified == 0 || current.Mark().Size < view.Certified {
		return view, nil
	}
	return view, current
}

// An epoch is the life of one signing key, as a context.
type epoch struct {
	ended <-chan struct{}
	ctx   context.Context
}

// epochContext costs one goroutine for all of an epoch's readers.
func (s *Service) epochContext(view *consensus.View) context.Context {
	s.epochMu.Lock()
	defer s.epochMu.Unlock()
	if s.epoch.ended != view.EpochEnded {
		ctx, cancel := context.WithCancel(context.Background())
		s.epoch = epoch{view.EpochEnded, ctx}
		go func() {
			<-view.EpochEnded
			cancel()
		}()
	}
	return s.epoch.ctx
}
