// Package archiving joins an archiver to its cluster: it gives it the brokers' state machine, and a client with the refresher's key.
package archiving

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/settings"
	"github.com/tocsin/tocsin/consensus/archiver"
	"github.com/tocsin/tocsin/internal/disk"
	"github.com/tocsin/tocsin/internal/textfile"
	"github.com/tocsin/tocsin/node"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/signing"
)

const (
	// noteFile lies beside the journal once the cluster depends on an archive. Without an archiver, newcomers would not learn where that is.
	noteFile     = "archive.json"
	noteVersion  = 1
	maxNoteBytes = 64 << 10
	// stopTimeout is for a folder whose mount hangs, since a write to that cannot be interrupted.
	stopTimeout = 5 * time.Second
)

type note struct {
	Version int `json:"version"`
	settings.Archive
}

// InUse returns the archive that the cluster with this journal folder depends on, or nil.
func InUse(journal string) (*settings.Archive, error) {
	archive, err := textfile.Load(filepath.Join(journal, noteFile), maxNoteBytes, func(text []byte) (*settings.Archive, error) {
		var noted note
		if err := json.Unmarshal(text, &noted); err != nil {
			return nil, err
		}
		if noted.Version != noteVersion {
			return nil, fmt.Errorf("this is version %d of the format, and this program reads version %d", noted.Version, noteVersion)
		}
		return &noted.Archive, nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return archive, err
}

// A Job is the archiving beside one refresher. A nil one does nothing.
type Job struct {
	archiver *archiver.Archiver
	client   *client.Client
	archive  settings.Archive
	journal  string
	noted    bool
}

// New returns nil if there is no archive. It touches neither the store nor the cluster. Close the job when done.
func New(archive *settings.Archive, config refresh.Config) (*Job, error) {
	if archive == nil {
		used, err := InUse(config.Dir)
		if used != nil {
			err = fmt.Errorf("this cluster keeps history in %s, so the setting \"archive\" is required; if all that is lost or past retention, delete %s",
				used.Location, filepath.Join(config.Dir, noteFile))
		}
		return nil, err
	}
	j := &Job{archive: *archive, journal: config.Dir}
	if err := j.open(config); err != nil {
		j.Close()
		return nil, fmt.Errorf("the archive: %w", err)
	}
	return j, nil
}

func (j *Job) open(config refresh.Config) error {
	reader, writer, err := j.archive.Access()
	if err != nil {
		return err
	}
	if writer == nil {
		return fmt.Errorf(`%s: the setting "writer" is required`, j.archive.Keys)
	}
	tail, err := j.archive.TailBytes()
	if err != nil {
		return err
	}
	if j.client, err = client.New(config.Cluster, client.Options{Key: config.Credentials.Key, DialOptions: config.Seams.DialOptions}); err != nil {
		return err
	}
	j.archiver, err = archiver.New(archiver.Config{
		Cluster: config.Cluster, Credentials: config.Credentials, Writer: writer, Reader: reader, TailBytes: tail, SaveEvery: j.archive.SaveEvery,
		Machine: node.NewMachine(config.Cluster.ID), Roster: j.roster, List: j.list, Logger: config.Logger, Metrics: config.Metrics,
		DialOptions: config.Seams.DialOptions,
	})
	return err
}

func (j *Job) roster(ctx context.Context) (*signing.Roster, error) {
	status, err := j.client.Status(ctx)
	if err != nil {
		return nil, err
	}
	return status.Roster, nil
}

func (j *Job) list(ctx context.Context, volume *peerapi.Volume) (refused bool, err error) {
	if !j.noted {
		text, err := json.Marshal(note{noteVersion, j.archive})
		if err == nil {
			err = disk.Replace(filepath.Join(j.journal, noteFile), append(text, '\n'), 0o600)
		}
		if j.noted = err == nil; err != nil {
			return false, err
		}
	}
	encoded, err := proto.Marshal(volume)
	if err != nil {
		return false, err
	}
	_, err = j.client.Publish(ctx, client.Notification{
		Channel: node.ArchiveChannel, Service: "tocsin", Type: client.ContextChange, Value: client.Text(base64.StdEncoding.EncodeToString(encoded)),
	})
	return errors.Is(err, client.ErrRefused), err
}

// Check tests the store and its keys.
func (j *Job) Check(ctx context.Context) error {
	if j == nil {
		return nil
	}
	if err := j.archiver.Check(ctx); err != nil {
		return fmt.Errorf("the archive: %w", err)
	}
	return nil
}

// Beside runs a refresher, and the archiver for as long as that runs.
func (j *Job) Beside(ctx context.Context, refresher func(context.Context) error) error {
	if j == nil {
		return refresher(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		j.archiver.Run(ctx)
	}()
	err := refresher(ctx)
	cancel()
	select {
	case <-stopped:
	case <-time.After(stopTimeout):
	}
	return err
}

// Close ends the job's connections.
func (j *Job) Close() {
	if j != nil && j.client != nil {
		j.client.Close()
	}
}
