package setup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/backup"
	"github.com/tocsin/tocsin/signing"
)

// A Restoration describes a new generation of a cluster.
type Restoration struct {
	Root   *signing.Root
	Backup string
	Dir    string
	Slots  []string
	// Generation is 0 for the one after the backup's.
	Generation uint64
	Valid      time.Duration
}

// Write verifies the backup and writes the files from which a refresher restores it: all of them or none, and over nothing.
func (r Restoration) Write() (summary backup.Summary, generation uint64, err error) {
	cluster, err := r.Root.Cluster(r.Slots)
	if err != nil {
		return summary, 0, err
	}
	if summary, err = backup.Verify(cluster, r.Backup); err != nil {
		return summary, 0, err
	}
	if generation = r.Generation; generation == 0 {
		generation = summary.Generation + 1
	} else if generation <= summary.Generation {
		return summary, 0, fmt.Errorf("the backup is of generation %d, so the new one must be higher than that", summary.Generation)
	}
	now := time.Now()
	credentials, err := r.Root.Delegate(signing.Terms{
		Serial: SerialAt(now), Generation: generation, Issued: now, Expires: now.Add(r.Valid), Origin: &summary.Origin,
	})
	if err != nil {
		return summary, 0, err
	}
	return summary, generation, saveAll(r.Dir, []file{
		{BackupFile, r.copyBackup}, {CredentialsFile, credentials.Save}, caFile(cluster), {ClusterFile, cluster.Save},
	})
}

// SerialAt returns a delegation's serial. The clock rises without anyone having to remember the last one.
func SerialAt(now time.Time) uint64 { return uint64(now.UnixMilli()) }

func (r Restoration) copyBackup(path string) error {
	source, err := os.Open(r.Backup)
	if err != nil {
		return err
	}
	defer source.Close()
	copied, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, source)
	if err = errors.Join(err, copied.Sync(), copied.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
