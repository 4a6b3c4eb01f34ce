package serve

import (
	"context"
	"testing"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

func TestCallsThatHaveEndedDoNotPileUpOnARequest(t *testing.T) {
	var all waitingRequests
	all.init()
	waiting := &waitingRequest{Request: &signing.Request{Body: &api.RequestBody{Sequence: 1}}}
	all.add(waiting)
	const live = 40
	for i := range 10_000 {
		ctx, end := context.WithCancel(t.Context())
		defer end()
		if !all.join(waiting.Request, newOutbox(ctx)) {
			t.Fatalf("call %d has no place", i)
		}
		if i >= live {
			end()
		}
	}
	if held := len(waiting.outboxes); held < live || held > 4*live {
		t.Errorf("it holds %d calls, of which %d are open", held, live)
	}
}
