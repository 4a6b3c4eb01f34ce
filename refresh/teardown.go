package refresh

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/cloud"
)

// TearDown deletes every server of a cluster, and with them its ledger, calling deleted for each.
// It holds the journal in dir meanwhile, so it fails with [ErrLocked] while the refresher runs.
func TearDown(ctx context.Context, from cloud.Cloud, dir string, deleted func(instance string)) error {
	locked, _, err := journal.Open(dir)
	if err != nil {
		return err
	}
	defer locked.Close()
	bounded := func(call func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, teardownCall)
		defer cancel()
		return call(ctx)
	}
	var servers []cloud.Server
	err = bounded(func(ctx context.Context) (err error) {
		servers, err = from.List(ctx)
		return err
	})
	for _, server := range servers {
		if failure := bounded(func(ctx context.Context) error { return from.Delete(ctx, server.Instance) }); failure != nil {
			err = errors.Join(err, fmt.Errorf("deleting %s: %w", server.Instance, failure))
		} else {
			deleted(server.Instance)
		}
	}
	return err
}

// teardownCall bounds each call to the cloud.
const teardownCall = 10 * time.Minute
