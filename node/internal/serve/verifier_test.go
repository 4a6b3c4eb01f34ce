package serve

import (
	"sync"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

func TestRequestsVerifiedTogetherEachGetTheirOwnVerdict(t *testing.T) {
	var cluster signing.ClusterID
	key, stream := signing.GenerateKey(), signing.NewStreamID(time.Now())
	var shared verifier
	var callers sync.WaitGroup
	start := make(chan struct{})
	for sequence := uint64(1); sequence <= 2*fullGroup; sequence++ {
		request, err := signing.SignRequest(key, &api.RequestBody{Cluster: cluster[:], Generation: 1, Stream: stream[:], Sequence: sequence}, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		forged := sequence%7 == 0
		if forged {
			request.Wire.Signature[40] ^= 1
		}
		callers.Go(func() {
			<-start
			if err := shared.verify(request, cluster, 1); (err != nil) != forged {
				t.Errorf("request %d, forged %t, got %v", sequence, forged, err)
			}
		})
	}
	close(start)
	callers.Wait()
}
