package serve

import (
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestNobodyWaitsForEverForARecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Service{Config: Config{Machine: newIndexRig(t).Machine}}
		s.readers.init()
		if _, _, err := newReader(t.Context(), s, nil).awaitRecord(1 << 60); status.Code(err) != codes.Unavailable {
			t.Fatal(err)
		}
	})
}
