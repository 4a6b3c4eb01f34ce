package serve

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

func TestRequestsVerifiedTogetherEachGetTheirOwnVerdict(t *testing.T) {
	var cluster signing.ClusterID
	key, stream := signing.GenerateKey(), signing.NewStreamID(time.Now())
	var shared verifier
	var callers sync.WaitGroup
	start := make(chan struct{})
	var requests []*signing.Request
	for sequence := uint64(1); sequence <= 2*fullGroup; sequence++ {
		request, err := signing.SignRequest(key, &api.RequestBody{Cluster: cluster[:], Generation: 1, Stream: stream[:], Sequence: sequence}, nil, 0)
		testkit.Check(t, err)
		if sequence%7 == 0 {
			request.Wire.Signature[40] ^= 1
		}
		requests = append(requests, request)
	}
	for message := range slices.Chunk(requests, 3) {
		callers.Go(func() {
			<-start
			verdicts := shared.verify(message, cluster, 1)
			for i, request := range message {
				if forged := request.Body.Sequence%7 == 0; (verdicts[i] != nil) != forged {
					t.Errorf("request %d, forged %t, got %v", request.Body.Sequence, forged, verdicts[i])
				}
			}
		})
	}
	close(start)
	callers.Wait()
}
