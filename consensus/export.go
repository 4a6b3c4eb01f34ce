package consensus

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/signing"
)

// Export writes a backup of the certified ledger while the replica goes on working.
// It gives ErrErased if retention overtakes it.
func (r *Replica) Export(ctx context.Context, w io.Writer) error {
	r.mu.Lock()
	tip := r.certificate
	r.mu.Unlock()
	return writeArchive(ctx, w, r.ledger, tip)
}

// ExportDir writes a backup of the certified ledger in the folder of a replica that is not running. It changes nothing there.
func ExportDir(ctx context.Context, cluster *signing.Cluster, dir string, w io.Writer) (err error) {
	r := &Replica{config: withDefaults(Config{Cluster: cluster, Dir: dir})}
	fs := r.config.Seams.FS
	if _, err := fs.Stat(fs.PathJoin(dir, "ledger")); err != nil {
		return fmt.Errorf("not a broker's data folder: %w", err)
	}
	lock, err := r.lockDir()
	if err != nil {
		return err
	}
	defer lock.Close()
	if r.store, err = store.OpenReadOnly(fs, dir, r.config.Logger); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.store.Close()) }()
	if err := r.recoverCertificate(); err != nil {
		return err
	}
	return writeArchive(ctx, w, ledger.New(cluster, r.store, nil), r.certificate)
}
