package refresh

import (
	"context"
	"errors"

	"github.com/tocsin/tocsin/api"
)

var errPending = errors.New("refresh: the refresher is not built yet")

// A Refresher looks after one cluster.
type Refresher struct{}

// New checks the configuration. It touches neither the journal nor the cloud.
func New(Config) (*Refresher, error) { return nil, errPending }

// Run locks the journal, founds the cluster if there is none, and looks after it until ctx
// ends, when it returns nil. It leaves the brokers running. Call it once.
func (r *Refresher) Run(context.Context) error { return errPending }

// Ready is closed once an epoch has a certificate and a quorum serves clients.
func (r *Refresher) Ready() <-chan struct{} { return nil }

// Refresh replaces the broker now in a slot, or with 0 whichever is next, and waits until its server is deleted.
func (r *Refresher) Refresh(context.Context, int) error { return errPending }

// Report returns the latest heartbeat, or nil before the first. Treat it as read-only.
func (r *Refresher) Report() *api.Report { return nil }
