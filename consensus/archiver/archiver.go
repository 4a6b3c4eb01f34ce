// Package archiver copies a cluster's certified ledger to an archive, so that its brokers need hold only the end.
//
// It runs beside the refresher, with the refresher's credentials and the only key that can write to the store. It
// believes no broker: it checks all that it copies against a certificate of the present roster. A volume enters the
// cluster's catalogue only after the archiver has read it back and a quorum of brokers has shown that it can read it.
// Brokers drop nothing that is not in the catalogue.
//
// An archiver keeps nothing of its own, so it can be killed at any moment. Several may run at once: they write the
// same bytes under the same names, and the catalogue takes only the volume that comes next.
package archiver

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/consensus/internal/volume"
	"github.com/tocsin/tocsin/consensus/internal/wire"
	"github.com/tocsin/tocsin/internal/bucket"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

const (
	defaultTailBytes = 32 << 20
	leastTailBytes   = 64 << 10
	defaultSaveEvery = 5 * time.Minute
	leastSaveEvery   = time.Second

	// pollInterval is the time between two looks at the ledger.
	pollInterval = 500 * time.Millisecond
	// After failures of the store the archiver rests for up to longestRest.
	longestRest = 30 * time.Second
	// brokerTimeout bounds a call that a broker answers from its disk, and storeTimeout whatever needs the store.
	brokerTimeout = 5 * time.Second
	storeTimeout  = 2 * time.Minute
	// quietFailures in a row are not worth a warning, since every epoch change causes some.
	quietFailures = 8
)

var errReaderWrites = errors.New("the brokers' key can change the archive, so it is not given to them: make it one that can only read")

// Config describes an archiver.
type Config struct {
	Cluster     *signing.Cluster
	Credentials *signing.Credentials
	// Writer is the archiver's own access. Reader is given to the brokers, and must not be able to write.
	Writer, Reader *peerapi.ArchiveAccess
	// TailBytes is how much of the ledger's end the brokers hold themselves. The default is 32 MiB.
	TailBytes uint64
	// SaveEvery is the time between save points, from which a cluster can be restored. The default is five minutes.
	SaveEvery time.Duration
	// Machine is the brokers' state machine. The archiver overwrites its state.
	Machine consensus.Cataloguer
	// Roster returns the cluster's highest roster, verified.
	Roster func(context.Context) (*signing.Roster, error)
	// List returns once the cluster's catalogue is certified to have the volume. With an error, refused says that the cluster has turned it down.
	List func(context.Context, *peerapi.Volume) (refused bool, err error)
	// The rest may be nil.
	Logger      *slog.Logger
	Metrics     prometheus.Registerer
	DialOptions []grpc.DialOption
}

// An Archiver looks after one archive.
type Archiver struct {
	config     Config
	generation uint64
	objects    bucket.Bucket
	// asReader is the store as brokers see it.
	asReader bucket.Bucket
	tlsKey   signing.Hash
	dialer   *wire.Dialer
	metrics  *metrics

	// All that follows belongs to the goroutine of Run.
	checked bool
	members *members
	// place is nil until it has been taken from a checkpoint.
	place *place
	// saved is when the last save point was begun, and savedSize its ledger's.
	saved     time.Time
	savedSize uint64
}

// New checks the configuration. It touches neither the store nor the cluster.
func New(config Config) (*Archiver, error) {
	config.TailBytes, config.SaveEvery = cmp.Or(config.TailBytes, defaultTailBytes), cmp.Or(config.SaveEvery, defaultSaveEvery)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	switch {
	case config.TailBytes < leastTailBytes:
		return nil, fmt.Errorf("the tail must be at least 64KiB, not %d bytes", config.TailBytes)
	case config.SaveEvery < leastSaveEvery:
		return nil, fmt.Errorf("the time between save points must be at least %v, not %v", leastSaveEvery, config.SaveEvery)
	}
	a := &Archiver{config: config, generation: config.Credentials.Delegation.Generation}
	identity, err := config.Credentials.TLSCertificate()
	if err != nil {
		return nil, err
	}
	a.tlsKey, a.dialer = signing.TLSKeyOf(identity.Leaf), wire.NewDialer(identity, time.Second, config.DialOptions)
	if a.objects, err = bucket.Open(config.Writer); err != nil {
		return nil, err
	}
	if a.asReader, err = bucket.Open(config.Reader); err != nil {
		return nil, err
	}
	a.metrics, err = newMetrics(config.Metrics)
	return a, err
}

// Check tests that the store can be written, and that the brokers' key can read it but not change it. It leaves nothing behind.
func (a *Archiver) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	name := a.probeName()
	if err := a.objects.Write(ctx, name, probe); err != nil {
		return err
	}
	_, err := a.asReader.Read(ctx, name, 0, uint64(len(probe)))
	if err != nil {
		err = fmt.Errorf("with the brokers' key: %w", err)
	}
	if err := errors.Join(err, a.objects.Delete(ctx, name)); err != nil {
		return err
	}
	return a.checkReader(ctx)
}

var probe = []byte("tocsin\n")

// probeName lies among the volumes, where the store's rules for those apply.
func (a *Archiver) probeName() string {
	return volume.Folder(a.config.Cluster.ID, a.generation) + "probe-" + rand.Text()
}

// checkReader needs no write to succeed, so that newcomers learn of a store that is full.
// A folder has no keys: it is for its owner to give brokers a mount that cannot be written.
func (a *Archiver) checkReader(ctx context.Context) error {
	if !bucket.IsURL(a.config.Reader.Location) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	name := a.probeName()
	for _, err := range []error{a.asReader.Write(ctx, name, probe), a.asReader.Delete(ctx, name)} {
		if err == nil {
			return errors.Join(errReaderWrites, a.objects.Delete(ctx, name))
		} else if !errors.Is(err, bucket.ErrDenied) {
			return fmt.Errorf("cannot tell whether the store refuses changes to the brokers' key: %w", err)
		}
	}
	return nil
}

// Run works until ctx ends. It outlasts every failure of the store and of the brokers. Call it once.
func (a *Archiver) Run(ctx context.Context) {
	defer a.dialer.Close()
	defer a.leaveRoster()
	var warned time.Time
	for failures := 0; ; {
		err, rest := a.round(ctx), pollInterval
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			if failures = 0; !warned.IsZero() {
				a.config.Logger.Info("archiving again")
				warned = time.Time{}
			}
		} else {
			failures++
			passing := errors.As(err, new(brokerError))
			if !passing {
				rest = min(pollInterval<<min(failures, 16), longestRest)
				a.metrics.failures.Inc()
			}
			if (!passing || failures > quietFailures) && time.Since(warned) >= time.Minute {
				a.config.Logger.Warn("cannot archive; the brokers keep what is not in the archive yet", "error", err)
				warned = time.Now()
			}
		}
		if !a.rest(ctx, rest) {
			return
		}
	}
}

// rest goes on telling newcomers where the archive is, since a store that cannot be written may still be read.
func (a *Archiver) rest(ctx context.Context, span time.Duration) bool {
	for ; wait.Sleep(ctx, min(span, 2*pollInterval)); _ = a.findRoster(ctx) {
		if span -= 2 * pollInterval; span <= 0 {
			return true
		}
	}
	return false
}

// round archives up to one broker's latest certificate.
func (a *Archiver) round(ctx context.Context) error {
	if !a.checked {
		if err := a.checkReader(ctx); err != nil {
			return err
		}
		a.checked = true
	}
	tip, err := a.findTip(ctx)
	if err != nil {
		return err
	}
	if a.place != nil && tip.Size < a.place.ledger.Size() {
		return nil
	}
	began := time.Now()
	saving := time.Since(a.saved) >= a.config.SaveEvery && tip.Size > a.savedSize
	var opening *checkpoint
	// A broker keeps a snapshot only until the next checkpoint, so this comes before the copy.
	if saving || a.place == nil {
		if opening, err = a.fetchCheckpoint(ctx, tip); err != nil {
			return err
		}
	}
	if a.place == nil {
		if err := a.resume(ctx, opening); err != nil {
			return err
		}
	}
	if err := a.copyUpTo(ctx, tip); err != nil || !saving {
		return err
	}
	// One that fails is not tried again at once, or it would hold the volumes up.
	a.saved = began
	return a.save(ctx, tip, opening)
}
