package backup

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

func TestAnEndlessCopyIsGivenUp(t *testing.T) {
	root, err := signing.NewRoot(time.Now())
	testkit.Check(t, err)
	cluster, err := root.Cluster([]string{"127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3", "127.0.0.1:4"})
	testkit.Check(t, err)
	dir, taken := t.TempDir(), 0
	_, err = Write(t.Context(), cluster, filepath.Join(dir, "backup"), func(_ context.Context, w io.Writer) error {
		_, err := io.WriteString(w, "tocsin archive 1\n")
		for ; err == nil && taken < 16*downloadStepBytes; taken += 4096 {
			_, err = w.Write(make([]byte, 4096))
		}
		return err
	}, nil)
	if left, _ := os.ReadDir(dir); err == nil || taken > 2*downloadStepBytes || len(left) > 0 {
		t.Fatalf("%d bytes of nonsense were taken, %v is left, and the error is %v", taken, left, err)
	}
}

func TestACopyMustHoldTheHighestLockUnderTheCurrentDelegation(t *testing.T) {
	roster := &signing.Roster{Base: signing.Tree{Size: 5}, Delegation: &signing.Delegation{Serial: 7, Generation: 2}}
	complete := completeness(roster, []client.BrokerStatus{
		{Head: &api.Head{}}, {Head: &api.Head{Lock: &api.Quorum{Size: 9}}}, {Head: &api.Head{Lock: &api.Quorum{Size: 8}}},
	})
	for summary, want := range map[Summary]bool{
		{Records: 9, Delegation: 7, Generation: 2}:  true,
		{Records: 8, Delegation: 7, Generation: 2}:  false,
		{Records: 99, Delegation: 6, Generation: 2}: false,
		{Records: 99, Delegation: 7, Generation: 1}: false,
	} {
		if err := complete(summary); (err == nil) != want {
			t.Errorf("%+v gave %v", summary, err)
		}
	}
}
