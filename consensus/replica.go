package consensus

import (
	"context"
	"crypto/tls"
	"errors"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

var errPending = errors.New("consensus: the replica is not built yet")

// A Replica is one broker's part in the ledger.
type Replica struct{}

// Open recovers the replica in config.Dir, or makes an empty one, and serves its peer port.
// The machine may be called before it returns.
func Open(Config) (*Replica, error) { return nil, errPending }

// Close stops the replica and waits for it.
func (r *Replica) Close() error { return errPending }

// View returns the current view. It is cheap.
func (r *Replica) View() *View { return nil }

// Submit takes a verified request and returns at once. Until ctx ends or the request's
// standing is Never, the replica keeps offering it to whoever leads, across elections
// and epochs, in the order of submission. Watch the ledger for the result.
func (r *Replica) Submit(context.Context, *signing.Request) error { return errPending }

// Entry reads a certified record. Recent ones come from memory.
func (r *Replica) Entry(uint64) (*Entry, error) { return nil, errPending }

// Header is [Replica.Entry] without the cost of reading the items, which may be left out.
func (r *Replica) Header(uint64) (*Entry, error) { return nil, errPending }

// Next returns the first certified record from index `from` and before `to` that has the tag, or `to` if there is none.
func (r *Replica) Next(_ Tag, _, _ uint64) (uint64, error) { return 0, errPending }

// Receipt proves a certified record under the latest certificate.
func (r *Replica) Receipt(uint64) (*api.Receipt, error) { return nil, errPending }

// Attest signs a statement with the key of the given roster's epoch, if that still runs.
func (r *Replica) Attest(*signing.Roster, signing.Statement, []byte) (*api.Attestation, error) {
	return nil, errPending
}

// Certificate returns what to serve to clients, or nil before enrolment. Its key is the broker's TLS key.
func (r *Replica) Certificate() *tls.Certificate { return nil }
