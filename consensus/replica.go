package consensus

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/backlog"
	"github.com/tocsin/tocsin/consensus/internal/keyring"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/consensus/internal/volume"
	"github.com/tocsin/tocsin/consensus/internal/wire"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/signing"
)

// A Replica is one broker's part in the ledger. Its methods may be called from any goroutine.
type Replica struct {
	config   Config
	identity tls.Certificate
	tlsKey   signing.Hash
	disk     *store.PatientFS
	dirLock  io.Closer
	store    *store.Store
	ledger   *ledger.Ledger
	shelf    *volume.Shelf
	server   *grpc.Server
	metrics  *metrics
	pool     *backlog.Pool
	// submitted wakes the epoch's forwarder.
	submitted signal

	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
	// successors install the rosters that an epoch's own goroutines have learnt of.
	successors sync.WaitGroup
	close      func() error

	view        atomic.Pointer[View]
	public      atomic.Pointer[tls.Certificate]
	refresher   atomic.Pointer[signing.Delegation]
	diskFull    atomic.Bool
	keyFault    atomic.Pointer[error]
	prover      atomic.Pointer[certifiedProver]
	servingCopy sync.Map

	// control orders whatever starts or ends an epoch, and guards the fields down to mu.
	control  sync.Mutex
	keys     *keyring.Keyring
	dialer   *wire.Dialer
	follower *follower
	// fence is the lowest delegation that is still obeyed.
	fence uint64
	// wedged is the highest roster that has been ordered to end.
	wedged *signing.Roster
	leases leases

	// mu guards the rest. Epoch keys are used and erased only under it, which makes a wedge atomic with signing.
	// roster and epoch change only under both locks, so either is enough to read them.
	mu     sync.Mutex
	roster *signing.Roster
	// epoch is that of roster if this broker is a member, and stays after it has ended.
	epoch *epoch
	// promised is what is stored of roster's epoch.
	promised    agreement.Promise
	certificate certificate
	report      *api.SignedReport
	changed     chan struct{}
	// starting holds views back while a roster is set and its epoch is not.
	starting bool
}

// A certificate covers records that the replica holds. It may be of an earlier epoch.
type certificate struct {
	agreement.Quorum
	roster *signing.Roster
}

// Open recovers the replica in config.Dir, or makes an empty one, and serves its peer port.
// The machine may be called before it returns.
func Open(config Config) (*Replica, error) {
	r := &Replica{config: withDefaults(config), submitted: newSignal(), starting: true}
	r.pool = backlog.NewPool(r.submitted.raise)
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.close = sync.OnceValue(r.shutDown)
	if err := r.open(); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	r.server = wire.NewServer(r.identity, r.config.Seams.ServerOptions)
	peerapi.RegisterPeerServer(r.server, peerServer{Replica: r})
	peerapi.RegisterControlServer(r.server, controlServer{Replica: r})
	peerapi.RegisterHandoverControlServer(r.server, controlServer{Replica: r})
	peerapi.RegisterArchiveServer(r.server, archiveServer{Replica: r})
	r.background.Go(func() {
		if err := r.server.Serve(wire.Ration(r.config.Listener)); err != nil && r.ctx.Err() == nil {
			r.config.Logger.Error("the peer port has failed", "error", err)
		}
	})
	r.background.Go(r.maintain)
	return r, nil
}

func withDefaults(config Config) Config {
	config.ElectionTimeout = max(cmp.Or(config.ElectionTimeout, DefaultElectionTimeout), minElectionTimeout)
	config.Semantics = max(config.Semantics, 1)
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	if config.Seams.FS == nil {
		config.Seams.FS = vfs.Default
	}
	if config.Seams.Now == nil {
		config.Seams.Now = time.Now
	}
	if config.Seams.NewEpochKey == nil {
		config.Seams.NewEpochKey = func(signing.Rank) *signing.PrivateKey { return signing.GenerateKey() }
	}
	return config
}

func (r *Replica) open() (err error) {
	r.disk = store.WaitForRoom(r.ctx, r.config.Seams.FS)
	fs, dir := r.disk, r.config.Dir
	if err := store.MakeFolder(fs, dir); err != nil {
		return err
	}
	if r.dirLock, err = r.lockDir(); err != nil {
		return err
	}
	if r.keys, err = keyring.Open(fs, fs.PathJoin(dir, "keys")); err != nil {
		return err
	}
	if r.identity, err = r.keys.Identity(); err != nil {
		return err
	}
	r.tlsKey = signing.TLSKeyOf(r.identity.Leaf)
	r.dialer = wire.NewDialer(r.identity, r.config.ElectionTimeout/2, r.config.Seams.DialOptions)
	// The store may fail while its caller holds a lock, so it only signals.
	failed := newSignal()
	if r.store, err = store.Open(fs, dir, r.config.Logger, func(error) { failed.raise() }); err != nil {
		return err
	}
	r.ledger = ledger.New(r.config.Cluster, r.store, machineAdapter{r.config.Machine})
	if r.metrics, err = newMetrics(r); err != nil {
		return err
	}
	if err := r.openShelf(); err != nil {
		return err
	}
	r.checkDisk()
	if err := r.recover(); err != nil {
		return err
	}
	r.background.Go(func() {
		if failed.wait(r.ctx) {
			r.halt()
		}
	})
	return nil
}

func (r *Replica) lockDir() (io.Closer, error) {
	fs := r.config.Seams.FS
	lock, err := fs.Lock(fs.PathJoin(r.config.Dir, "lock"))
	// Only the making of the file fails with a path. A lock that is held can give EACCES too, but bare.
	if errors.As(err, new(*os.PathError)) {
		return nil, fmt.Errorf("the folder %s must exist and be writable: %w", r.config.Dir, err)
	} else if err != nil {
		return nil, fmt.Errorf("another broker may be using %s: %w", r.config.Dir, err)
	}
	return lock, nil
}

// halt stops a replica that has a lasting fault. It stays up to say so.
func (r *Replica) halt() {
	r.config.Logger.Error("this broker has stopped working", "error", r.fault())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endEpoch()
}

// Close stops the replica and waits for it.
func (r *Replica) Close() error { return r.close() }

func (r *Replica) shutDown() error {
	r.cancel()
	if r.server != nil {
		r.server.Stop()
	}
	_ = r.config.Listener.Close() // The server has closed it, if it got that far.
	r.background.Wait()
	// They can do nothing now, but may be waiting for control.
	defer r.successors.Wait()
	r.control.Lock()
	defer r.control.Unlock()
	var errs []error
	if r.view.Load() != nil {
		r.stopWork()
		r.noteProgress()
	}
	if r.dialer != nil {
		r.dialer.Close()
	}
	if r.store != nil {
		errs = append(errs, r.store.Close())
	}
	if r.dirLock != nil {
		errs = append(errs, r.dirLock.Close())
	}
	return errors.Join(errs...)
}

// Submit takes a verified request and returns at once. Until ctx ends or the request's
// standing is Never, the replica keeps offering it to whoever leads, across views
// and epochs, in the order of submission. Watch the ledger for the result.
func (r *Replica) Submit(ctx context.Context, request *signing.Request) error {
	if err := r.fault(); err != nil {
		return err
	}
	if !r.pool.Add(ctx, request, r.lineOf(request), time.Now()) {
		return ErrBusy
	}
	if view := r.View(); view.Leader != r.config.Slot && view.toTime != nil {
		view.toTime.raise()
	}
	return nil
}

// Attest signs a statement with the key of the given roster's epoch, if that still runs and this broker has confirmed no handover of it.
func (r *Replica) Attest(roster *signing.Roster, kind signing.Statement, body []byte) (*api.Attestation, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.epoch == nil || r.epoch.key == nil || roster == nil || roster.Hash != r.roster.Hash || r.epoch.rules.MayBeOver() {
		return nil, ErrNoKey
	}
	return roster.Attest(r.epoch.key, r.config.Slot, kind, body), nil
}

// Certificate returns what to serve to clients, or nil before enrolment. Its key is the broker's TLS key.
func (r *Replica) Certificate() *tls.Certificate { return r.public.Load() }
