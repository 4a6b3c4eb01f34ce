package serve

import (
	"context"
	"crypto/subtle"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/internal/wait"
)

// A Prover implements [api.ProverServer].
type Prover struct {
	api.UnimplementedProverServer
	service *Service
}

// NewProver returns a prover that shares the service's workers.
func NewProver(service *Service) *Prover { return &Prover{service: service} }

// errNoSuchRecord is the one answer for every miss, so that a guess tells nothing about the ledger.
var errNoSuchRecord = status.Error(codes.NotFound, "this broker retains no such certified record")

// Prove implements [api.ProverServer].
func (p *Prover) Prove(ctx context.Context, request *api.ProveRequest) (*api.Receipt, error) {
	s, client := p.service, connectionOf(ctx)
	// Anyone may ask, and an old record comes from the disk.
	if err := s.takeWorker(ctx, client, slowLane); err != nil {
		return nil, status.FromContextError(err).Err()
	}
	working := true
	defer func() {
		if working {
			s.leaveWorker(client, slowLane)
		}
	}()
	history := s.Replica.History(func(done <-chan struct{}) error {
		s.leaveWorker(client, slowLane)
		err := wait.For(ctx, done)
		if err == nil {
			err = s.takeWorker(ctx, client, slowLane)
		}
		working = err == nil
		return err
	})
	entry, err := history.Header(request.Record)
	if err != nil {
		return nil, unproven(err)
	}
	if entry.Request == nil || subtle.ConstantTimeCompare(entry.Request.Hash[:], request.RequestHash) != 1 {
		return nil, errNoSuchRecord
	}
	receipt, err := history.Receipt(request.Record)
	if err != nil {
		return nil, unproven(err)
	}
	return receipt, nil
}

// unproven keeps a record that cannot be read just now from being taken for one that is gone.
func unproven(err error) error {
	if errors.Is(err, consensus.ErrErased) || errors.Is(err, consensus.ErrUncertified) {
		return errNoSuchRecord
	}
	return status.Error(codes.Unavailable, "this broker cannot read the record at the moment")
}
