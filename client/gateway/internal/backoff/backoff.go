// Package backoff spaces out the attempts of the gateway's inputs and outputs.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/tocsin/tocsin/internal/wait"
)

const (
	first = 250 * time.Millisecond
	last  = time.Minute
)

// A Pause doubles each time, with jitter. Its zero value is the shortest.
type Pause struct{ span time.Duration }

// Wait reports false if the context ended first.
func (p *Pause) Wait(ctx context.Context, atLeast time.Duration) bool {
	p.span = min(max(2*p.span, first), last)
	return wait.Sleep(ctx, max(atLeast, p.span/2+rand.N(p.span/2))) //nolint:gosec // jitter is no secret
}
