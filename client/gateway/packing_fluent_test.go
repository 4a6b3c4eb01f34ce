package gateway_test

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tocsin/tocsin/client/gateway"
)

// A batch is judged by the state before it, so calls that share one do not see each other's fluents.
func TestARuleThatAllowsAnEventOnceHoldsAcrossCallers(t *testing.T) {
	t.Parallel()
	s := startSite(t, gateway.Options{})
	s.applyPolicy(`
version: 1
fluents:
  claimed: {channel: pub, type: ContextChange, key: [service], holds: "true"}
channels:
  pub: {open: true, publish: {allow: "!claimed(e.service)"}}
`)
	for round := range 30 {
		// The bystanders keep requests under way, so that the two rivals are likely to wait for the same batch.
		services := []string{"a", "b", "c", "d", "e", "f", "rival", "rival", "g", "h", "i", "j"}
		var accepted atomic.Int32
		var callers sync.WaitGroup
		for _, service := range services {
			callers.Go(func() {
				got, err := s.post(t.Context(), "", fmt.Sprintf(`{"service":"%s%d","type":"ContextChange","value":"mine"}`, service, round))
				if got.status == http.StatusOK {
					accepted.Add(1)
				} else if got.status != http.StatusForbidden {
					t.Errorf("status %d: %s %v", got.status, got.Message, err)
				}
			})
		}
		if callers.Wait(); int(accepted.Load()) != len(services)-1 {
			t.Fatalf("in round %d, %d claims of %d services were accepted", round, accepted.Load(), len(services)-1)
		}
	}
}
